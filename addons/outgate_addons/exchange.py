"""One request while it is in the proxy, and the guard that turns every way of failing into a refusal."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import cast

from outgate_addons.accounts import Account
from outgate_addons.faults import ClientGone, Refused, log_fault
from outgate_addons.inspector import UNSCANNED, Inspector
from outgate_addons.mitm import Flow
from outgate_addons.ports import EventSink, Task, Unavailable
from outgate_addons.refusals import refusal
from outgate_policies.checks.access import check_access
from outgate_policies.checks.credentials import Echoes
from outgate_policies.checks.decide import freezes, weigh
from outgate_policies.leaks import Scan
from outgate_policies.model.events import Event, describe
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Objection, Reason, Verdict

_NOT_READ = Request("", None, b"", b"")
_NOT_JUDGED = Verdict("allow", redacted=UNSCANNED)
_STRICT = Scope()


class _AlreadyRefused(Exception):
    """The exchange's verdict says why."""


@dataclass(eq=False, slots=True)
class Exchange:
    flow: Flow | None
    """None for bytes that never became a request, which are reported but have no answer."""
    account: Account
    limits: Limits
    inspector: Inspector
    events: EventSink
    request: Request = _NOT_READ
    verdict: Verdict = _NOT_JUDGED
    address: str | None = None
    cleared: bool = False
    """It has passed the scan and the scope, so a later change of the task must reach it."""
    farewell: Callable[[Verdict], None] | None = None
    """How to tell the client of a refusal once the HTTP response is behind us."""
    echoes: Echoes | None = None
    """Set where the origin knows a credential that the agent must not see."""
    scan: Scan | None = None
    _logged: bool = False
    _held: int = 0

    @property
    def task(self) -> Task:
        """For the steps after `judge`, which refuses every request that has no task."""
        return cast(Task, self.account.task)

    def hold(self, size: int) -> bool:
        """Count buffered bytes against the task until `free`, or the end of the exchange."""
        self._held += size
        return self.account.hold(size)

    def free(self) -> None:
        self.account.hold(-self._held)
        self._held = 0

    async def judge(self, request: Request, standing: list[Objection]) -> None:
        """Scan the request and weigh it against the task's scope."""
        self.request, self.verdict, self._logged = request, _NOT_JUDGED, False
        started = time.perf_counter()
        async with asyncio.timeout(self.limits.decision_seconds):
            self.verdict, self.scan = await self.inspector.judge(self.account, request, standing)
        self.events.observe_decision(time.perf_counter() - started)

    def require(self, objection: Objection | None = None) -> None:
        """Go on only if the verdict, with this objection added, still passes."""
        if objection:
            self.verdict = weigh(self.verdict, objection, self.task.scope)
        if not self.verdict.passes:
            raise _AlreadyRefused

    def recheck(self) -> Objection | None:
        """What the task's present scope has against a request that an earlier scope cleared."""
        scope = self.task.scope
        return check_access(self.request, scope) if scope.enforce else None

    async def commit(self) -> None:
        """Note what the task is about to send and log the decision. If either fails, nothing is sent."""
        async with asyncio.timeout(self.limits.decision_seconds):
            if self.scan and self.scan.sent:
                await self.task.record(self.scan.sent)
            try:
                await self.events.emit(self._event())
            finally:
                # A later event about this exchange must not count its findings again.
                self.verdict = Verdict("allow", redacted=self.verdict.redacted)
                self.scan, self._logged = None, True

    async def guard(self, steps: Callable[["Exchange"], Awaitable[None]]) -> None:
        """Run the steps. However they fail, the failure is logged and the client is told."""
        try:
            try:
                await steps(self)
            except asyncio.CancelledError:
                if not (self.flow and self.flow.interruption):
                    raise Refused(Reason.INTERNAL_ERROR, "A step was cancelled.") from None
                cast(asyncio.Task[None], asyncio.current_task()).uncancel()
                raise self.flow.interruption from None
            finally:
                self.cleared = False
                if self.flow:
                    self.flow.forbid_interruption()
        except ClientGone:
            if not self._logged:
                self.verdict = replace(self.verdict, detail="The client left before the request was sent.")
                await self._report()
        except _AlreadyRefused:
            await self._refuse()
        except Exception as error:
            self.verdict = weigh(self.verdict, _objection_to(error), _STRICT)
            await self._refuse()
        finally:
            self.free()
            self.account.exchanges.discard(self)

    async def _refuse(self) -> None:
        event = await self._report()
        if self.farewell:
            self.farewell(self.verdict)
        elif self.flow and not self.flow.answered:
            self.flow.respond(*refusal(self.verdict, event, self.request.headers.get("accept")))

    async def _report(self) -> Event:
        event, task = self._event(), self.account.task
        steps = [self.events.emit(event)]
        if task and freezes(self.verdict, task.scope):
            steps.insert(0, task.freeze())
        for step in steps:
            try:
                async with asyncio.timeout(self.limits.decision_seconds):
                    await step
            except Exception as error:
                _objection_to(error)  # the request is refused either way
        return event

    def _event(self) -> Event:
        task = self.account.task
        return describe(self.request, self.verdict, task.id if task else None, self.address)


def _objection_to(error: Exception) -> Objection:
    if isinstance(error, Refused):
        return error.objection
    if isinstance(error, Unavailable):
        return Objection(Reason.INTERNAL_ERROR, str(error))
    if isinstance(error, TimeoutError):
        return Objection(Reason.INTERNAL_ERROR, "A step took longer than limits.decision_seconds.")
    log_fault(error)
    return Objection(Reason.INTERNAL_ERROR)
