"""An approval as it is stored. It is encrypted, since it quotes what a task read."""

import hmac
import time
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from outgate._base.state import StateDir
from outgate._tasks.records import Cipher
from outgate_policies.checks.risks import Risk
from outgate_policies.gate.questions import Kind

type Status = Literal["pending", "answering", "approved", "denied", "timed_out", "outdated", "sent", "done"]


@dataclass(frozen=True)
class Approval:
    id: str
    task: str
    kind: Kind
    risk: Risk
    origin: str
    logged: dict[str, str | None]
    """The method, origin and path as events may show them, and the `action` if the browser kit asks."""
    created_at: float
    deadline: float
    summary: str = field(repr=False)
    quotes: list[tuple[str, str]] = field(repr=False)
    status: Status = "pending"
    flows: list[dict[str, Any]] = field(default_factory=list)
    """The entries that the person may add to the task. Once answered, those that were added."""
    until: float | None = None
    """When the status stops applying to a repeat. The record stays a little longer, for people to read."""
    changed_at: float | None = None
    actor: str | None = None
    failure: str | None = None
    """The reason why the approved request was not sent, or got no response."""
    mark: str | None = None
    """The question's: the approval is good only while this is the task's last change at the site."""
    session: str | None = field(default=None, repr=False)
    """With a `mark`: a digest of the cookies whose order was shown."""

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "answering")

    @property
    def has_lapsed(self) -> bool:
        until = self.until or (self.deadline if self.is_open else None)
        return until is not None and time.time() >= until

    def closed(self, status: Status, seconds: float, actor: str | None = None) -> "Approval":
        """Without anything that came from the request."""
        now = time.time()
        about = (self.id, self.task, self.kind, self.risk, self.origin, self.logged)
        times = (self.created_at, self.deadline)
        bare = Approval(*about, *times, "", [], mark=self.mark, session=self.session)
        return replace(bare, status=status, until=now + seconds, changed_at=now, actor=actor)


class Seal(Cipher[Approval]):
    def __init__(self, state: StateDir) -> None:
        super().__init__(Approval, state.key("approvals"))
        self._names = state.key("approval-keys")

    def key_of(self, task_id: str, kind: Kind | Literal["pass", "change"], digest: bytes) -> str:
        """The same for every repeat of a request, which is how prompts merge.

        Keyed, so that whoever can write to the store still cannot make a pass.
        """
        return hmac.digest(self._names, f"{task_id}\0{kind}\0".encode() + digest, "sha256").hex()[:32]
