"""The requests' side of an approval: asking, waiting, and using the answer.

One document stands for one request, whoever repeats it. It is pending until its deadline. Approved, it waits
for one request to mark it sent, so that of any number of copies only one is. If that request then fails to
leave, it is approved again. Only once it has its response is it done, and may be asked for again. Denied, it
stays until the task is reset. Approved for an order that has changed since, it is outdated, and asked anew.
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
from outgate._tasks.approvals.answers import APPROVALS, Answers
from outgate._tasks.approvals.changes import Changes
from outgate._tasks.approvals.records import Approval, Status
from outgate_addons.ports import OUTDATED, EventSink, GuardedTask, Unavailable, standing_of
from outgate_policies.gate.questions import Question
from outgate_policies.model.events import Event
from outgate_policies.model.origins import Origin
from outgate_policies.model.verdict import Objection, Reason

_ASKED, _PASSES = "asked", "passes"
_POLL_SECONDS = 0.25
_PASS_SECONDS = 15 * 60

_TOO_OFTEN = Objection(
    Reason.RATE_LIMITED, "The task asks more often than limits.approvals_per_minute.", retry_seconds=60
)
_TAKEN = Objection(Reason.NEEDS_HUMAN, "An identical request has the approval, and may have had its effect.")
_SHUTTING_DOWN = Objection(Reason.INTERNAL_ERROR, "Outgate is shutting down, and has not sent the request.")
_HISTORY: dict[Status, str] = {
    "done": ". The same request went through a moment ago",
    "outdated": ". It was approved a moment ago but not sent, as the order may have changed",
}


class ApprovalDesk(Answers):
    def __init__(self, store: Store, state: StateDir, registry: TaskRegistry, events: EventSink) -> None:
        super().__init__(store, state, registry, events)
        self._changes = Changes(store, self._seal)
        self._raising: dict[str, asyncio.Task[bool]] = {}
        self._closing: Objection | None = None

    async def close(self) -> bool:
        """Refuse what is held, and say whether anything was. Its question stays, for a retry elsewhere."""
        self._closing = _SHUTTING_DOWN
        self._wake()
        return await self._presence.close()

    async def ask(self, task: GuardedTask, question: Question, about: Event) -> Objection | None:
        key = self._key(task, question)
        with self._presence.waiting_for(key):
            return await self._wait(key, task, question, about)

    async def _wait(self, key: str, task: GuardedTask, question: Question, about: Event) -> Objection | None:
        waited_for: Approval | None = None
        while not (standing := standing_of(task) or self._closing):
            answered = self._answered
            await self._presence.keep_known()
            approval, document = await self._read(key)
            if waited_for and (approval is None or approval.id != waited_for.id):
                return Objection(Reason.APPROVAL_TIMEOUT) if time.time() >= waited_for.deadline else _TAKEN
            if approval and approval.status in ("sent", "done") and waited_for:
                return _TAKEN
            if approval and approval.status == "outdated" and waited_for:
                return _TAKEN  # another copy is asking anew
            if approval and approval.has_lapsed and waited_for:
                # Written, so that an answer at the last moment either counts or is told that it does not.
                if not approval.is_open or await self._write(approval.closed("timed_out", 0), document):
                    return Objection(Reason.APPROVAL_TIMEOUT)
                continue
            if approval is None or not _applies(approval, task):
                if not await self._raise_once(key, task, question, about, document):
                    return _TOO_OFTEN
                continue
            waited_for = approval
            if approval.status == "denied":
                return Objection(Reason.DENIED_BY_HUMAN)
            if approval.status == "sent":
                return _TAKEN
            if approval.status == "approved":
                if await self._is_outdated(approval, task, question):
                    seconds = self._registry.policy.limits.approval_seconds
                    outdated = approval.closed("outdated", seconds, approval.actor)
                    return OUTDATED if await self._write(outdated, document) else _TAKEN
                used = approval.kind == "widen_scope" or await self._use(approval, document)
                return None if used else _TAKEN
            with suppress(TimeoutError):  # the answer may come through another replica
                await asyncio.wait_for(answered.wait(), _POLL_SECONDS)
        return standing

    async def _is_outdated(self, approval: Approval, task: GuardedTask, question: Question) -> bool:
        if approval.mark is None:
            return False
        is_anothers = question.session not in (None, approval.session)
        return is_anothers or approval.mark != await self.last_change(task, question.origin)

    async def settle(
        self, task: GuardedTask, question: Question, failure: Reason | None = None, sent: bool = True
    ) -> None:
        approval, document = await self._read(self._key(task, question))
        if not approval or approval.status != "sent":
            return
        if failure is None:
            await self._mark(approval, document, "done")
        else:
            failed = replace(approval, failure=failure.value)
            if not sent:  # from the answer on, so that failing again and again does not make it last
                until = (approval.changed_at or 0) + self._registry.policy.limits.approval_seconds
                failed = replace(failed, status="approved", until=until)
            await self._write(failed, document)

    async def pose(self, task: GuardedTask, question: Question, about: Event) -> str | Objection:
        key = self._key(task, question)
        await self._presence.expect(key)
        while True:
            approval, document = await self._read(key)
            if approval and _applies(approval, task):
                return Objection(Reason.DENIED_BY_HUMAN) if approval.status == "denied" else approval.id
            if not await self._raise_once(key, task, question, about, document):
                return _TOO_OFTEN

    async def has_denied(self, task: GuardedTask, fingerprint: bytes) -> bool:
        for kind in ("action", "sensitive_field"):
            approval, _ = await self._read(self._seal.key_of(task.id, kind, fingerprint))
            if approval and approval.status == "denied" and _applies(approval, task):
                return True
        return False

    async def last_change(self, task: GuardedTask, origin: Origin) -> str:
        return await self._changes.last(task.id, origin)

    async def note_change(self, task: GuardedTask, origin: Origin) -> str:
        return await self._changes.note(task.id, origin)

    async def grant(self, task: GuardedTask, passes: Iterable[bytes]) -> None:
        for each in passes:
            key = self._seal.key_of(task.id, "pass", each)
            old = await self._store.get(_PASSES, key)
            version, until = old.version if old else None, time.time() + _PASS_SECONDS
            await self._store.put(_PASSES, key, b"1", replaces=version, expires_at=until)

    async def granted(self, task: GuardedTask, passes: Iterable[bytes]) -> set[bytes]:
        return {
            one for one in passes if await self._store.get(_PASSES, self._seal.key_of(task.id, "pass", one))
        }

    async def spend(self, task: GuardedTask, passes: Iterable[bytes]) -> bool:
        for key in sorted(self._seal.key_of(task.id, "pass", each) for each in passes):
            document = await self._store.get(_PASSES, key)
            if not (document and await self._store.delete(_PASSES, key, version=document.version)):
                return False
        return True

    def _key(self, task: GuardedTask, question: Question) -> str:
        return self._seal.key_of(task.id, question.kind, question.fingerprint)

    async def _use(self, approval: Approval, document: Document | None) -> bool:
        marking = asyncio.create_task(self._mark(approval, document, "sent"))
        try:
            return bool(await asyncio.shield(marking))
        except asyncio.CancelledError:  # the client left at this very moment
            with suppress(Unavailable):
                if marked := await marking:
                    await self._write(approval, marked)
            raise

    async def _mark(self, approval: Approval, document: Document | None, status: Status) -> Document | None:
        now, seconds = time.time(), self._registry.policy.limits.approval_seconds
        marked = replace(approval, status=status, until=now + seconds, failure=None)
        return await self._write(marked, document)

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
        now, before = time.time(), old and self._seal.unseal(key, old.value)
        history = _HISTORY.get(before.status, "") if before and not before.has_lapsed else ""
        approval = Approval(
            f"{key}-{secrets.token_hex(4)}",
            task.id,
            question.kind,
            question.risk,
            str(question.origin),
            {
                "method": about.method,
                "origin": about.origin,
                "path": about.path,
                "action": about.extra.get("action"),
            },
            now,
            now + self._registry.policy.limits.approval_seconds,
            question.summary + history,
            [(label, text) for label, text in question.quotes],
            flows=list(question.flows),
            mark=question.mark,
            session=None if question.mark is None else question.session,
        )
        if await self._write(approval, old):
            try:
                await self._log(approval, "alert", Reason.NEEDS_HUMAN)
            except Unavailable:
                await self._store.delete(APPROVALS, key)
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


def _applies(approval: Approval, task: GuardedTask) -> bool:
    """Whether it still stands for a repeat of its request."""
    is_cleared = approval.status == "denied" and (approval.changed_at or 0) < task.reset_at
    return not (approval.has_lapsed or is_cleared or approval.status in ("done", "outdated"))
