"""What Outgate keeps: documents, each task's journal, and recent events.

Every method answers within a few seconds or raises `Unavailable`, and works again by itself once
the cause is gone. A write that raised may still have happened.
"""

from collections.abc import Sequence
from typing import Final, NamedTuple, Protocol

from outgate._base.errors import UsageError

FORMAT: Final = 1
"""Raised with any change that an older Outgate would misread."""
TASKS: Final = "tasks"
"""The space whose documents each own a journal, which expires and is deleted with them."""
PAUSE: Final = "pause", "all"
"""The space and key of the document that says whether all tasks are paused."""
PAGE_BYTES: Final = 256 * 1024
"""About the most of a journal that one call returns."""


class Document(NamedTuple):
    value: bytes
    version: str
    """Different after every write."""
    expires_at: float | None


class Position(NamedTuple):
    """How far a process has read a journal."""

    generation: int = 0
    """Rises each time the journal starts again. 0 before the first read."""
    length: int = 0
    mark: bytes = b""
    """The store's own proof that the journal still holds what was read."""


class Tail(NamedTuple):
    version: str
    """Of the task's document."""
    position: Position
    """After `entries`. With a new generation, they are the journal's first."""
    entries: Sequence[bytes]
    more: bool = False
    lost: bool = False
    """Entries have gone missing. It stays so until the journal starts again."""
    pause_version: str | None = None
    """Of the `PAUSE` document, in a shared store that has one."""


class Store(Protocol):
    shared: bool
    """Other processes write to it too."""
    stored_events: int
    """How many events are kept. The registry sets it from the policy."""
    password: str | None

    async def ping(self) -> None:
        """Prove that the store takes writes."""

    def check_settled(self) -> None:
        """Raises Unavailable just after the server restarts, when a loss may not have been noticed yet."""

    async def close(self) -> None: ...

    async def get(self, space: str, key: str) -> Document | None:
        """None if it is absent or has expired."""

    async def documents(self, space: str) -> dict[str, Document]: ...

    async def put(
        self,
        space: str,
        key: str,
        value: bytes,
        *,
        replaces: str | None = None,
        expires_at: float | None = None,
        new_journal: bool = False,
        even_if_full: bool = False,
    ) -> Document | None:
        """Write if the stored version is `replaces` (None: if there is none). Otherwise return None.

        `even_if_full` is for small documents that only an operator can cause.
        """

    async def delete(self, space: str, key: str, *, version: str | None = None) -> bool:
        """Whether this call removed it. With `version`, only that version is removed."""

    async def changes(self, space: str, cursor: str) -> tuple[set[str] | None, str]:
        """The keys that other processes may have written or deleted since `cursor`, and the next cursor.

        None means that any may have, as with the first cursor, "". Expiry is not a change.
        """

    async def follow(self, task: str, position: Position, append: Sequence[bytes] = ()) -> Tail | None:
        """Append to a task's journal and read on from `position`, in one step. None if the task is gone."""

    def add_event(self, task: str | None, line: bytes) -> None:
        """Keep one event's JSON. It is written shortly afterwards, and this never raises."""

    async def events(self, task: str | None, after: int, limit: int) -> list[tuple[int, bytes]]:
        """Events with their rising numbers, oldest first: one task's, or with None everyone's."""

    async def events_before(self, task: str | None, before: int, limit: int) -> list[tuple[int, bytes]]:
        """The same, newest first. A full store gives those that it has."""

    @property
    def lacks_events(self) -> bool:
        """The store did not take the newest events."""


def check_format(found: int) -> None:
    if found > FORMAT:
        raise UsageError(
            f"the store was written by a newer Outgate (format {found}; this one reads {FORMAT}). "
            "Upgrade Outgate, or give it another store."
        )
    if found != FORMAT:
        raise UsageError("the store holds data that is not Outgate's. Give Outgate a store of its own.")
