"""Asking and answering.

One document stands for one request, whoever repeats it. It is pending until its deadline. Approved, it waits
for one request to mark it sent, so that of any number of copies only one is. Only once that request has its
response is it done, and may be asked for again. Denied, it stays.
"""

import asyncio
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import orjson

from outgate._base.state import StateDir
from outgate._store import Document, Store
from outgate._tasks import TaskRegistry
from outgate._tasks.approvals.records import Approval, Seal, Status
from outgate_addons.ports import EventSink, GuardedTask, Unavailable, standing_of
from outgate_policies.checks.flows import line
from outgate_policies.gate.questions import Question
from outgate_policies.model.events import Event
from outgate_policies.model.origins import parse_url
from outgate_policies.model.verdict import Decision, Objection, Reason

_APPROVALS, _ASKED, _PASSES = "approvals", "asked", "passes"
_POLL_SECONDS = 0.25
_DENIED_SECONDS = 24 * 3600
_WIDENED_SECONDS = 10
_PASS_SECONDS = 15 * 60

_TOO_OFTEN = Objection(
    Reason.RATE_LIMITED, "The task asks more often than limits.approvals_per_minute.", retry_seconds=60
)
_TAKEN = Objection(
    Reason.NEEDS_HUMAN, "An identical request was approved and sent, and may have had its effect."
)
_LOST = "This answer did not count: another came first, or the deadline passed."


class NoSuchApproval(Exception):
    pass


class AlreadyAnswered(Exception):
    pass


class NoFlow(Exception):
    """Only the approval of private text can permit a flow."""


class ApprovalDesk:
    def __init__(self, store: Store, state: StateDir, registry: TaskRegistry, events: EventSink) -> None:
        self._store = store
        self._seal = Seal(state)
        self._registry = registry
        self._events = events
        self._answered = asyncio.Event()
        self._raising: dict[str, asyncio.Task[bool]] = {}

    async def ask(self, task: GuardedTask, question: Question, about: Event) -> Objection | None:
        key = self._seal.key_of(task.id, question)
        waited_for: Approval | None = None
        while not (standing := standing_of(task)):
            answered = self._answered
            approval, document = await self._read(key)
            if waited_for and (approval is None or approval.id != waited_for.id):
                return Objection(Reason.APPROVAL_TIMEOUT) if time.time() >= waited_for.deadline else _TAKEN
            if approval and approval.status in ("sent", "done") and waited_for:
                return _TAKEN
            if approval is None or document is None or approval.status == "done":
                if not await self._raise_once(key, task, question, about, document):
                    return _TOO_OFTEN
                continue
            waited_for = approval
            if approval.status == "denied":
                return Objection(Reason.DENIED_BY_HUMAN)
            if approval.status == "sent":
                return _TAKEN
            if approval.status == "approved":
                used = approval.kind == "widen_scope" or await self._mark(key, approval, document, "sent")
                return None if used else _TAKEN
            with suppress(TimeoutError):  # the answer may come through another replica
                await asyncio.wait_for(answered.wait(), _POLL_SECONDS)
        return standing

    async def settle(self, task: GuardedTask, question: Question) -> None:
        key = self._seal.key_of(task.id, question)
        approval, document = await self._read(key)
        if approval and document and approval.status == "sent":
            await self._mark(key, approval, document, "done")

    async def pose(self, task: GuardedTask, question: Question, about: Event) -> str | Objection:
        key = self._seal.key_of(task.id, question)
        while True:
            approval, document = await self._read(key)
            if approval and approval.status != "done":
                return Objection(Reason.DENIED_BY_HUMAN) if approval.status == "denied" else approval.id
            if not await self._raise_once(key, task, question, about, document):
                return _TOO_OFTEN

    async def grant(self, task: GuardedTask, passes: Iterable[bytes]) -> None:
        for each in passes:
            key = self._seal.key_of_pass(task.id, each)
            old = await self._store.get(_PASSES, key)
            version, until = old.version if old else None, time.time() + _PASS_SECONDS
            await self._store.put(_PASSES, key, b"1", replaces=version, expires_at=until)

    async def granted(self, task: GuardedTask, passes: Iterable[bytes]) -> set[bytes]:
        return {one for one in passes if await self._store.get(_PASSES, self._seal.key_of_pass(task.id, one))}

    async def spend(self, task: GuardedTask, passes: Iterable[bytes]) -> bool:
        for key in sorted(self._seal.key_of_pass(task.id, each) for each in passes):
            document = await self._store.get(_PASSES, key)
            if not (document and await self._store.delete(_PASSES, key, version=document.version)):
                return False
        return True

    async def pending(self) -> list[Approval]:
        """Oldest first."""
        found = []
        for key, document in (await self._store.documents(_APPROVALS)).items():
            approval = self._seal.unseal(key, document.value)
            if approval and approval.status == "pending" and await self._is_wanted(approval):
                found.append(approval)
        return sorted(found, key=lambda approval: approval.created_at)

    async def answer(self, approval_id: str, *, approve: bool, actor: str, flow: bool = False) -> Approval:
        """With `flow`, an approval also adds the prompt's flows to the task."""
        key = approval_id.partition("-")[0]
        approval, document = await self._read(key)
        if not (approval and document and approval.id == approval_id and await self._is_wanted(approval)):
            raise NoSuchApproval
        if approval.status != "pending":
            raise AlreadyAnswered
        if flow and not (approve and approval.flows):
            raise NoFlow
        answered = replace(approval, status="approved" if approve else "denied", summary="", quotes=[])
        # An approval is kept for a client that gave up waiting and tries again.
        seconds = self._registry.policy.limits.approval_seconds if approve else _DENIED_SECONDS
        # Logged first: an answer that is not in the log is not given.
        if approve:
            more = {"detail": f"Permitted for the rest of the task: {line(approval.flows)}"} if flow else {}
            await self._log(answered, "allow", Reason.NONE, actor=actor, **more)
        else:
            await self._log(answered, "block", Reason.DENIED_BY_HUMAN, actor=actor)
        if approve and approval.kind == "widen_scope":
            await self._registry.widen(approval.task, parse_url(approval.origin).origin)
            seconds = _WIDENED_SECONDS
        sealed, until = self._seal.seal(key, answered), time.time() + seconds
        if not await self._store.put(_APPROVALS, key, sealed, replaces=document.version, expires_at=until):
            await self._log(answered, "error", Reason.INTERNAL_ERROR, actor=actor, detail=_LOST)
            raise AlreadyAnswered
        if flow:  # only once this answer is known to have won
            await self._registry.permit(approval.task, approval.flows)
        self._answered.set()
        self._answered = asyncio.Event()
        return answered

    async def _mark(self, key: str, approval: Approval, document: Document, status: Status) -> bool:
        sealed = self._seal.seal(key, replace(approval, status=status))
        until = time.time() + self._registry.policy.limits.approval_seconds
        return bool(
            await self._store.put(_APPROVALS, key, sealed, replaces=document.version, expires_at=until)
        )

    async def _raise_once(
        self, key: str, task: GuardedTask, question: Question, about: Event, old: Document | None
    ) -> bool:
        # In a task of its own: copies that arrive together count as one prompt, and a client that leaves
        # cannot cause a prompt that nobody was told of.
        if key not in self._raising:
            self._raising[key] = asyncio.create_task(self._raise(key, task, question, about, old))
            self._raising[key].add_done_callback(lambda _: self._raising.pop(key))
        return await asyncio.shield(self._raising[key])

    async def _raise(
        self, key: str, task: GuardedTask, question: Question, about: Event, old: Document | None
    ) -> bool:
        """Put the question, unless the task has asked too often."""
        if not await self._may_ask(task.id):
            return False
        now = time.time()
        approval = Approval(
            f"{key}-{secrets.token_hex(4)}",
            task.id,
            question.kind,
            question.risk,
            str(question.origin),
            {"method": about.method, "origin": about.origin, "path": about.path},
            now,
            now + self._registry.policy.limits.approval_seconds,
            question.summary + (". The same request went through a moment ago" if old else ""),
            [(label, text) for label, text in question.quotes],
            flows=list(question.flows),
        )
        sealed, version = self._seal.seal(key, approval), old.version if old else None
        if await self._store.put(_APPROVALS, key, sealed, replaces=version, expires_at=approval.deadline):
            try:
                await self._log(approval, "alert", Reason.NEEDS_HUMAN)
            except Unavailable:
                await self._store.delete(_APPROVALS, key)
                raise
        return True

    async def _may_ask(self, task_id: str) -> bool:
        while True:
            now, document = time.time(), await self._store.get(_ASKED, task_id)
            times = [then for then in orjson.loads(document.value) if then > now - 60] if document else []
            if len(times) >= self._registry.policy.limits.approvals_per_minute:
                return False
            value, version = orjson.dumps([*times, now]), document.version if document else None
            if await self._store.put(_ASKED, task_id, value, replaces=version, expires_at=now + 60):
                return True

    async def _read(self, key: str) -> tuple[Approval | None, Document | None]:
        document = await self._store.get(_APPROVALS, key)
        return self._seal.unseal(key, document.value) if document else None, document

    async def _is_wanted(self, approval: Approval) -> bool:
        task = await self._registry.find(approval.task)
        return task is not None and not task.frozen

    async def _log(self, approval: Approval, decision: Decision, reason: Reason, **more: str) -> None:
        extra = {
            "approval": approval.id,
            "status": approval.status,
            "kind": approval.kind,
            "risk": approval.risk,
        }
        shown = approval.logged
        event = Event(
            "approval", approval.task, decision, reason, shown["method"], shown["origin"], shown["path"]
        )
        await self._events.emit(replace(event, extra=extra | more))
