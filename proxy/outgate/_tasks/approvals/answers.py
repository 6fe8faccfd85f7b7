"""The people's side of an approval: what is waiting, what became of the rest, and giving an answer."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from outgate._base.state import StateDir
from outgate._store import Document, Store
from outgate._tasks import TaskRegistry
from outgate._tasks.approvals.presence import Presence
from outgate._tasks.approvals.records import Approval, Seal
from outgate_addons.ports import EventSink, Unavailable, standing_of
from outgate_policies.checks.flows import line
from outgate_policies.model.events import Event
from outgate_policies.model.origins import parse_url
from outgate_policies.model.verdict import Decision, Reason

APPROVALS = "approvals"
KEPT_SECONDS = 10 * 60
"""How long after it lapses a record still tells what became of its request."""
_DENIED_SECONDS = 24 * 3600
_WIDENED_SECONDS = 10
_ANSWERING_SECONDS = 10
_FAILED = "This answer could not be carried out, and does not count."


class NoSuchApproval(Exception):
    pass


class AlreadyAnswered(Exception):
    pass


class NoFlow(Exception):
    """Only the approval of private text can permit a flow."""


@dataclass(frozen=True)
class Case:
    """An approval as things stand."""

    approval: Approval
    waiting: bool
    """A client is waiting for the answer."""
    obstacle: Reason | None = None
    """Why its task may send nothing."""

    @property
    def is_pending(self) -> bool:
        return self.approval.status == "pending" and not (self.approval.has_lapsed or self.obstacle)


class Answers:
    def __init__(self, store: Store, state: StateDir, registry: TaskRegistry, events: EventSink) -> None:
        self._store = store
        self._seal = Seal(state)
        self._registry = registry
        self._events = events
        self._presence = Presence(store)
        self._answered = asyncio.Event()

    async def cases(self) -> list[Case]:
        """Oldest first, whether pending or over."""
        # Read on both sides, or a client that came or was served in between would seem to have left.
        waiting = await self._presence.keys()
        documents = await self._store.documents(APPROVALS)
        waiting |= await self._presence.keys()
        found = []
        for key, document in documents.items():
            if approval := self._seal.unseal(key, document.value):
                found.append(Case(approval, key in waiting, await self._obstacle(approval)))
        return sorted(found, key=lambda case: case.approval.created_at)

    async def pending(self) -> list[Case]:
        return [case for case in await self.cases() if case.is_pending]

    async def answer(self, approval_id: str, *, approve: bool, actor: str, flow: bool = False) -> Case:
        """With `flow`, an approval also adds the prompt's flows to the task."""
        key = _key_in(approval_id)
        approval, document = await self._read(key)
        if (
            not approval
            or approval.id != approval_id
            or approval.has_lapsed
            or await self._obstacle(approval)
        ):
            raise NoSuchApproval
        if approval.status != "pending":
            raise AlreadyAnswered
        if flow and not (approve and approval.flows):
            raise NoFlow
        waiting = key in await self._presence.keys()
        # Of answers that race, only the one that makes this write is logged or changes the task.
        until = max(approval.deadline, time.time() + _ANSWERING_SECONDS)
        if not (won := await self._write(replace(approval, status="answering", until=until), document)):
            raise AlreadyAnswered
        answered = replace(self._closed(approval, approve, actor), flows=approval.flows if flow else [])
        try:
            await self._carry_out(answered)
        except Exception:
            with suppress(Unavailable):
                await self._write(approval, won)
            with suppress(Unavailable):
                await self._log(answered, "error", Reason.INTERNAL_ERROR, detail=_FAILED)
            raise
        # Only now does the held request go on, so it finds its task already changed.
        if not await self._write(answered, won):
            raise Unavailable("the store took too long over the answer, and the request has timed out")
        self._wake()
        return Case(answered, waiting)

    def _closed(self, approval: Approval, approve: bool, actor: str) -> Approval:
        if not approve:
            return approval.closed("denied", _DENIED_SECONDS, actor)
        # An approval is kept for a client that gave up waiting and tries again.
        seconds = self._registry.policy.limits.approval_seconds
        return approval.closed(
            "approved", _WIDENED_SECONDS if approval.kind == "widen_scope" else seconds, actor
        )

    async def _carry_out(self, answered: Approval) -> None:
        """Logged first: an answer that is not in the log is not given."""
        if answered.status == "denied":
            await self._log(answered, "block", Reason.DENIED_BY_HUMAN)
        elif answered.flows:
            detail = f"Permitted for the rest of the task: {line(answered.flows)}"
            await self._log(answered, "allow", Reason.NONE, detail=detail)
            await self._registry.permit(answered.task, answered.flows)
        else:
            await self._log(answered, "allow", Reason.NONE)
            if answered.kind == "widen_scope":
                await self._registry.widen(answered.task, parse_url(answered.origin).origin)

    def _wake(self) -> None:
        self._answered.set()
        self._answered = asyncio.Event()

    async def _read(self, key: str) -> tuple[Approval | None, Document | None]:
        document = await self._store.get(APPROVALS, key)
        return self._seal.unseal(key, document.value) if document else None, document

    async def _write(self, approval: Approval, old: Document | None) -> Document | None:
        """None if `old` is no longer what the store has."""
        key, until = _key_in(approval.id), (approval.until or approval.deadline) + KEPT_SECONDS
        sealed, version = self._seal.seal(key, approval), old.version if old else None
        return await self._store.put(APPROVALS, key, sealed, replaces=version, expires_at=until)

    async def _obstacle(self, approval: Approval) -> Reason | None:
        if approval.status not in ("pending", "approved"):
            return None
        if (task := await self._registry.find(approval.task)) is None:
            return Reason.AUTH_REQUIRED
        return standing.reason if (standing := standing_of(task)) else None

    async def _log(self, approval: Approval, decision: Decision, reason: Reason, **more: str) -> None:
        shown = approval.logged
        extra = {
            "approval": approval.id,
            "status": approval.status,
            "kind": approval.kind,
            "risk": approval.risk,
        }
        known = {"action": shown.get("action"), "actor": approval.actor}
        event = Event(
            "approval", approval.task, decision, reason, shown["method"], shown["origin"], shown["path"]
        )
        await self._events.emit(replace(event, extra=extra | {k: v for k, v in known.items() if v} | more))


def _key_in(approval_id: str) -> str:
    return approval_id.partition("-")[0]
