"""What the addons need from the service."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

from outgate_policies.gate.questions import Question
from outgate_policies.leaks import CanarySet, Watch
from outgate_policies.model.events import Event
from outgate_policies.model.origins import Address, Origin
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Objection, Reason
from outgate_policies.policy import Policy

TASK_ENDED = "The task has expired or was revoked."
OUTDATED = Objection(Reason.NEEDS_HUMAN, "The order may have changed since a person approved it.")


class Unavailable(Exception):
    """The store or the audit log cannot do its job. The message is safe to show."""


class DnsFailure(Exception):
    """A name has no usable answer. The message does not repeat the name."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class GuardedTask(Protocol):
    """One live task. The same object follows the task through changes, resets and its end."""

    @property
    def id(self) -> str: ...

    @property
    def scope(self) -> Scope: ...

    @property
    def watch(self) -> Watch: ...

    @property
    def placeholders(self) -> Mapping[str, str]:
        """The stand-in for each credential that the task may use, by name."""

    @property
    def frozen(self) -> bool: ...

    @property
    def reset_at(self) -> float:
        """When it was last reset, or 0."""

    @property
    def paused(self) -> bool:
        """An operator has stopped all tasks."""

    @property
    def alive(self) -> bool:
        """False from the moment it is revoked or expires."""

    async def refresh(self) -> None:
        """Catch up with the store: changes, a freeze, a pause, the end, and the journal's tail."""

    async def record(self, entry: bytes) -> None:
        """Append to the journal. On return the entry is stored, and `watch` holds it and all before it."""

    async def freeze(self) -> None: ...


def standing_of(task: GuardedTask) -> Objection | None:
    if not task.alive:
        return Objection(Reason.AUTH_REQUIRED, TASK_ENDED)
    if task.frozen:
        return Objection(Reason.TASK_FROZEN)
    return Objection(Reason.PAUSED) if task.paused else None


class Registry(Protocol):
    @property
    def policy(self) -> Policy: ...

    @property
    def canaries(self) -> CanarySet:
        """What is watched in every task, and in requests that have no login."""

    @property
    def is_empty(self) -> bool:
        """No task exists, so a refusal should say how to add one."""

    async def login(self, task_id: str, token: str) -> GuardedTask | None:
        """The task that this login opens. The caller refreshes it."""

    async def find(self, task_id: str) -> GuardedTask | None: ...

    def subscribe(self, changed: Callable[[GuardedTask], None]) -> None:
        """Call back within a second when, on any replica, a task ends, freezes, pauses or changes scope."""


class Desk(Protocol):
    """Where people answer questions."""

    async def ask(self, task: GuardedTask, question: Question, about: Event) -> Objection | None:
        """Wait for a person. None means approved. `about` is the request as events may show it."""

    async def settle(
        self, task: GuardedTask, question: Question, failure: Reason | None = None, sent: bool = True, /
    ) -> None:
        """The approved request has its response, or has failed. Until then, a repeat of it is refused.

        If it failed before it was sent, a repeat may use the approval.
        """

    async def pose(self, task: GuardedTask, question: Question, about: Event) -> str | Objection:
        """Put the question without waiting, and return its id."""

    async def has_denied(self, task: GuardedTask, fingerprint: bytes) -> bool:
        """Whether a person has denied what this request does, since the task was last reset."""

    async def last_change(self, task: GuardedTask, origin: Origin) -> str:
        """A mark that is different after each `note_change` for this origin's site, on any replica."""

    async def note_change(self, task: GuardedTask, origin: Origin) -> str:
        """Gives the new mark. For a question with an older one, `ask` turns an approval into OUTDATED."""

    async def grant(self, task: GuardedTask, passes: Iterable[bytes]) -> None:
        """A pass is a digest of what a person approved: see outgate_policies/gate/typed.py."""

    async def granted(self, task: GuardedTask, passes: Iterable[bytes]) -> set[bytes]:
        """Those of them that the task holds."""

    async def spend(self, task: GuardedTask, passes: Iterable[bytes]) -> bool:
        """Use them up. False if another request was first."""


class Resolver(Protocol):
    async def resolve(self, host: str) -> Sequence[Address]:
        """Every address of the name, at least one. Raises DnsFailure."""


class EventSink(Protocol):
    async def emit(self, event: Event) -> None:
        """Count, alert on and log the event. Raises Unavailable if the audit log did not take it."""

    def observe_decision(self, seconds: float) -> None: ...


class Authority(Protocol):
    """Outgate's certificate authority."""

    @property
    def pem(self) -> bytes:
        """The certificate that clients trust."""

    @property
    def chain(self) -> Sequence[x509.Certificate]:
        """The certificates served after each leaf, the signing CA first."""

    @property
    def leaf_key(self) -> EllipticCurvePrivateKey:
        """The key of every leaf. It is not the CA's key."""

    def leaf(self, host: str) -> x509.Certificate:
        """A certificate for a host as `Origin.host` writes it, from a bounded cache."""


@dataclass(frozen=True, slots=True)
class Ports:
    registry: Registry
    desk: Desk
    events: EventSink
    resolver: Resolver | None
    """None for a recording, where no name is looked up."""
    is_own: Callable[[Address, int], bool]
    """Whether an address and port are Outgate's own, which no scope may reach."""
