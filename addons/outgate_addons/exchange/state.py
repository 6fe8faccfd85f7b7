"""What the addons have found out about one flow, and the guard that turns every failure into a refusal."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, cast
from weakref import WeakKeyDictionary

from mitmproxy import http
from mitmproxy.websocket import WebSocketData, WebSocketMessage

from outgate_addons.exchange import flows
from outgate_addons.exchange.accounts import Account
from outgate_addons.exchange.caller import Caller
from outgate_addons.exchange.deadline import within
from outgate_addons.exchange.faults import ClientGone, Interruption, Refused, objection_to
from outgate_addons.exchange.head import Fields
from outgate_addons.exchange.refusals import refusal
from outgate_addons.exchange.ruling import Ruling
from outgate_addons.ports import EventSink, GuardedTask, standing_of
from outgate_policies.checks.access import check_access
from outgate_policies.checks.credentials import Echoes
from outgate_policies.checks.decide import freezes, weigh
from outgate_policies.checks.deny import check_denied
from outgate_policies.gate.questions import Question
from outgate_policies.leaks import Reader, Scan, Visit, clean_domain
from outgate_policies.model.events import REDACTED, Event, describe
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Address
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Objection, Reason, Verdict
from outgate_policies.policy import ParentProxy

type Answer = Callable[[int, Fields, bytes], None]
"""Gives the client a whole response of Outgate's own, unless it already has one."""

UNSCANNED = frozenset({"method", "host", "path"})
_NOT_READ = Request("", None, b"", b"")
_NOT_JUDGED = Verdict("allow", redacted=UNSCANNED)
_STRICT = Scope()
# Not `flow.metadata`, which mitmproxy copies and writes to files.
_OF_FLOW: WeakKeyDictionary[http.HTTPFlow, "Exchange"] = WeakKeyDictionary()


class _AlreadyRefused(Exception):
    """The exchange's verdict says why."""


@dataclass(eq=False, slots=True)
class Exchange:
    caller: Caller
    account: Account
    limits: Limits
    events: EventSink
    answer: Answer | None = None
    """None for bytes that never became a request, which are reported but have no answer."""
    interruption: Interruption = field(default_factory=Interruption)
    farewell: Callable[[Verdict], None] | None = None
    """How to tell the client of a refusal, where that is not by an HTTP refusal."""
    ruling: Ruling | None = None
    """Set where the browser kit only describes the request, and nothing is sent."""

    request: Request = _NOT_READ
    """As the client and the users' addons made it. It never holds a brokered credential."""
    line: flows.Line = (b"", b"", "", 0, b"")
    standing: list[Objection] = field(default_factory=list)
    """What is against it whatever it holds. It is scanned all the same."""
    verdict: Verdict = _NOT_JUDGED
    stamps: int = 0
    """How many addons have had it."""

    # What each addon leaves for those after it, and for the response.
    is_stale: bool = False
    scan: Scan | None = None
    scan_seconds: float = 0
    before_asking: Verdict | None = None
    approved: Question | None = None
    fall_short: Callable[[Reason, bool], Coroutine[Any, Any, None]] | None = None
    """Tells whoever approved it why it ended without a response, and whether it may have left."""
    cleared: bool = False
    """It has passed the scan and the scope, so a later change of the task must reach it."""
    addresses: tuple[Address, ...] = ()
    """The checked addresses. Empty where `parent` resolves the name."""
    parent: ParentProxy | None = None
    outgoing: Request | None = None
    echoes: Echoes | None = None
    address: Address | None = None
    visit: Visit | None = None
    reader: Reader | None = None
    unreleased: bytes = b""

    _logged: str | None = None
    """The id of its last event."""
    _held: int = 0

    @staticmethod
    def of(flow: http.HTTPFlow) -> "Exchange":
        return _OF_FLOW[flow]

    def show(self, request: Request, flow: http.HTTPFlow | None = None) -> http.HTTPFlow:
        """The flow on which addons get this request. Under mitmdump there is one already."""
        flow = flow or flows.flow_for(request, self.caller)
        self.renew(request)
        self.line, _OF_FLOW[flow] = flows.line_of(flow), self
        return flow

    def show_message(self, handshake: http.HTTPFlow, message: WebSocketMessage) -> http.HTTPFlow:
        """Hooks look at a flow's last message, and the two directions are checked at the same time."""
        flow = copy(handshake)
        flow.websocket, _OF_FLOW[flow] = WebSocketData([message]), self
        return flow

    def renew(self, request: Request) -> None:
        """Begin on something that has not been judged, such as a WebSocket's next message."""
        self.request, self.verdict, self._logged = request, _NOT_JUDGED, None

    @property
    def task(self) -> GuardedTask:
        """For the steps after the scan, which refuses every request that has no task."""
        return cast(GuardedTask, self.account.task)

    def adopt(self, trial: "Exchange") -> None:
        """Take over what `Checks.judge` has found."""
        self.verdict, self.scan, self.standing = trial.verdict, trial.scan, trial.standing

    async def aside[T](self, work: Callable[[], T]) -> T:
        """For work on a body, which may be too large for the event loop."""
        async with asyncio.timeout(self.limits.decision_seconds), self.account.turn:
            return await asyncio.to_thread(work)

    def hold(self, size: int) -> bool:
        """Count buffered bytes against the task until `free`, or the end of the exchange."""
        self._held += size
        return self.account.hold(size)

    def free(self) -> None:
        self.account.hold(-self._held)
        self._held = 0

    def weigh(self, objection: Objection | None) -> None:
        if objection:
            self.verdict = weigh(self.verdict, objection, self.task.scope)

    def require(self, objection: Objection | None = None) -> None:
        """Go on only if the verdict, with this objection added, still passes."""
        self.weigh(objection)
        if not self.verdict.passes:
            raise _AlreadyRefused

    def recheck(self) -> Objection | None:
        """What the task, as it is now, has against a request that it cleared earlier."""
        scope = self.task.scope
        return self._barred() or (check_access(self.request, scope) if scope.enforce else None)

    def _barred(self) -> Objection | None:
        """What neither `enforce: false` nor a person's answer gets past."""
        return standing_of(self.task) or check_denied(self.request, self.task.scope.deny)

    def task_changed(self) -> None:
        is_held = self.before_asking is not None
        if objection := self.recheck() if self.cleared else self._barred() if is_held else None:
            self.interruption.interrupt(Refused.of(objection))

    async def commit(self, *, sent: bool = True) -> None:
        """Note what the task is about to send and log the decision. If either fails, nothing is sent."""
        await within(self.limits.decision_seconds, self._commit(sent))

    async def guard(self, steps: Awaitable[object]) -> bool:
        """Run the steps. However they fail, the failure is logged, the client is told, and this is False."""
        try:
            await self._run(steps)
        except ClientGone:
            if not self._logged:
                self.verdict = replace(self.verdict, detail="The client left before the request was sent.")
                await self._report()
        except _AlreadyRefused:
            await self._refuse()
        except Exception as error:
            self.verdict = weigh(self.verdict, objection_to(error), _STRICT)
            await self._refuse()
        else:
            return True
        return False

    def close(self) -> None:
        self.free()
        self.account.exchanges.discard(self)
        self.answer = self.farewell = None  # they may hold the flow, which must be free to go
        # mitmweb keeps its flows, and with them their exchanges.
        self.cleared, self.outgoing, self.echoes, self.reader = False, None, None, None

    async def _commit(self, sent: bool) -> None:
        if self.scan and self.scan.sent:
            await self.task.record(self.scan.sent)
        event = self._event(sent)
        try:
            await self.events.emit(event)
        finally:
            # A later event about this exchange must not count its findings again.
            self.verdict = Verdict("allow", redacted=self.verdict.redacted)
            self.scan, self._logged = None, event.id

    async def _run(self, steps: Awaitable[object]) -> None:
        try:
            await steps
        except asyncio.CancelledError:
            if not self.interruption.cause:
                raise Refused(Reason.INTERNAL_ERROR, "A step was cancelled.") from None
            cast(asyncio.Task[None], asyncio.current_task()).uncancel()
            raise self.interruption.cause from None
        finally:
            self.interruption.forbid()

    async def _refuse(self) -> None:
        event = await self._report()
        if self.farewell:
            self.farewell(self.verdict)
        elif self.answer:
            self.answer(*refusal(self.verdict, event, self.request.headers.get("accept")))

    async def _report(self) -> Event:
        event, task = self._event(self.visit is not None), self.account.task
        steps = [self.events.emit(event)]
        if self.fall_short:
            steps.append(self.fall_short(self.verdict.reason, self.visit is not None))
        if task and freezes(self.verdict, task.scope):
            steps.insert(0, task.freeze())
        for step in steps:
            try:
                await within(self.limits.decision_seconds, step)
            except Exception as error:
                objection_to(error)  # the request is refused either way
        return event

    def _event(self, sent: bool) -> Event:
        task, address = self.account.task, str(self.address) if self.address else None
        event = describe(self.request, self.verdict, task.id if task else None, address)
        if sent and not (self._logged or event.findings):
            return event
        extra = dict(event.extra)
        if self._logged:
            extra["follows"] = self._logged
        if not sent and (self._logged or self.verdict.passes):
            extra["sent"] = False
        # A host that went unscanned stays hidden whole.
        is_found = event.origin == REDACTED and event.findings and not self.verdict.redacted >= UNSCANNED
        origin = self.request.origin
        if is_found and task and origin and (domain := clean_domain(origin, task.watch)):
            extra["destination"] = f"{REDACTED}.{domain}"
        return replace(event, extra=extra)
