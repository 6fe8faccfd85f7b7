"""An approval as it is stored. It is encrypted, since it quotes what a task read."""

import hmac
from dataclasses import dataclass, field
from typing import Any, Literal

from outgate._base.state import StateDir
from outgate._tasks.records import Cipher
from outgate_policies.checks.risks import Risk
from outgate_policies.gate.questions import Kind, Question

type Status = Literal["pending", "approved", "denied", "sent", "done"]


@dataclass(frozen=True)
class Approval:
    id: str
    task: str
    kind: Kind
    risk: Risk
    origin: str
    logged: dict[str, str | None]
    """The method, origin and path as events may show them."""
    created_at: float
    deadline: float
    summary: str = field(repr=False)
    quotes: list[tuple[str, str]] = field(repr=False)
    status: Status = "pending"
    flows: list[dict[str, Any]] = field(default_factory=list)
    """The entries that the person may add to the task."""


class Seal(Cipher[Approval]):
    def __init__(self, state: StateDir) -> None:
        super().__init__(Approval, state.key("approvals"))
        self._names = state.key("approval-keys")

    def key_of(self, task_id: str, question: Question) -> str:
        """The same for every repeat of a request, which is how prompts merge."""
        message = f"{task_id}\0{question.kind}\0".encode() + question.fingerprint
        return hmac.digest(self._names, message, "sha256").hex()[:32]

    def key_of_pass(self, task_id: str, digest: bytes) -> str:
        """Keyed, so that whoever can write to the store still cannot make a pass."""
        return hmac.digest(self._names, f"{task_id}\0pass\0".encode() + digest, "sha256").hex()[:32]
