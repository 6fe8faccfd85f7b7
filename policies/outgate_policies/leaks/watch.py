"""One task's watch over what it reads and what it sends."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from outgate_policies.leaks.memory.journal import Source
from outgate_policies.leaks.memory.memory import Memory
from outgate_policies.leaks.memory.own_text import OwnText
from outgate_policies.leaks.patterns.canaries import CanarySet, Guarded
from outgate_policies.leaks.patterns.grams import Hasher
from outgate_policies.leaks.read.notes import Notes
from outgate_policies.leaks.read.privacy import Visit, visit_of
from outgate_policies.leaks.read.reader import Reader
from outgate_policies.leaks.read.text import Context
from outgate_policies.leaks.scan.report import Scan
from outgate_policies.leaks.scan.scanner import Scanner, Setup
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Headers, Request, Response
from outgate_policies.model.origins import Address, Origin
from outgate_policies.model.verdict import Finding

if TYPE_CHECKING:
    from outgate_policies.model.scope import Scope


class Watch:
    """Scans and readers only produce journal entries. `apply` alone changes what is remembered."""

    __slots__ = ("_memory", "_setup")

    def __init__(self, key: bytes) -> None:
        self._memory = Memory(Hasher(key))

    def configure(
        self, scope: "Scope", shared: CanarySet, limits: Limits, placeholders: Iterable[Guarded] = ()
    ) -> None:
        """Call it first, and after each change of scope or policy. What was read is kept."""
        own = tuple(placeholders)
        sets = (shared, CanarySet(scope.canaries, own)) if scope.canaries or own else (shared,)
        self._setup = Setup(scope, limits, sets, OwnText(scope.own_text, self._memory.hasher), own)

    def apply(self, entry: bytes) -> None:
        """Raises ValueError for an entry that is damaged. Applying one twice is harmless."""
        if entry:
            self._memory.apply(entry)

    @property
    def size(self) -> int:
        """What counts against `limits.remembered_bytes`."""
        return self._memory.size

    @property
    def is_incomplete(self) -> bool:
        """It has read text that it does not remember, which is what `taint_limit` refuses for."""
        return self._memory.lost or bool(self._memory.overflowed)

    def forget(self) -> None:
        self._memory = Memory(self._memory.hasher)
        self._setup = replace(self._setup, clean={}, routine=set())

    def mark_lost(self) -> None:
        """Refuse what could leak until `forget`, since what the task has read is no longer known."""
        self._memory.lost = True

    def scan(self, request: Request, *, quick: bool = False) -> Scan:
        """Safe in another thread. With `quick`, raises Heavy rather than work through more than 64 KiB."""
        return Scanner(request, self._setup, self._memory, quick).run()

    def conclude(self, scan: Scan) -> tuple[Finding, ...]:
        """The scan's findings. Call it once the scan's entry is applied."""
        return scan.conclude(self._memory)

    def visit(self, request: Request, address: Address | None = None) -> Visit:
        """Whether the answer to a request will be private. `address` is the one that was dialled."""
        return visit_of(request, address, self._setup.scope, self._memory, self._setup.placeholders)

    def needs_whole_answer(self, visit: Visit) -> bool:
        """A 304 would show the agent a page that Outgate has not read."""
        is_scanned = visit.url.origin not in self._setup.scope.unscanned
        return is_scanned and (visit.private or bool(self._memory.private_reads))

    def reader(self, visit: Visit, response: Response) -> Reader:
        setup, source = self._setup, Source(visit.url.origin)
        return Reader(
            Context(lambda: self._memory, setup.scope, setup.limits.remembered_bytes, visit, source), response
        )

    def read_cookie(self, origin: Origin, pair: bytes) -> bytes:
        """The entry for a cookie that the task was given at its start, as `name=value`."""
        notes = Notes(self._memory, Source(origin), self._setup.scope.is_private(origin, True))
        notes.cookie(pair)
        return notes.entry(self._setup.limits.remembered_bytes)

    def read_message(self, handshake: Visit, payload: bytes) -> Iterator[bytes]:
        """The entries for a WebSocket message from the origin."""
        reader = self.reader(handshake, Response(101, Headers()))
        yield from reader.feed(payload)
        yield from reader.finish()
