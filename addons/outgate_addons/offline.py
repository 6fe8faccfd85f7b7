"""Runs the checks on recorded traffic, as one task: no store, no network, and nobody on call."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage
from wsproto.frame_protocol import Opcode

from outgate_addons.checks import Checks
from outgate_addons.exchange.accounts import LONG_MESSAGE
from outgate_addons.exchange.caller import Caller
from outgate_addons.exchange.flows import make_response
from outgate_addons.exchange.head import HTTP11
from outgate_addons.exchange.state import Exchange
from outgate_addons.ports import GuardedTask, Ports
from outgate_policies.checks.decide import weigh
from outgate_policies.gate.questions import Kind, Question
from outgate_policies.leaks import CanarySet, Watch
from outgate_policies.model.events import Event
from outgate_policies.model.messages import Request, Response
from outgate_policies.model.origins import Address, Origin
from outgate_policies.model.rules import site_of
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Objection, Verdict
from outgate_policies.policy import Policy

_NOT_LIMITED = ("decision_seconds", "requests_per_second")


@dataclass(eq=False)
class RecordedTask:
    id: str
    scope: Scope
    watch: Watch
    placeholders: dict[str, str] = field(default_factory=dict)
    frozen: bool = False
    paused: bool = False
    alive: bool = True
    reset_at: float = 0

    async def refresh(self) -> None:
        pass

    async def record(self, entry: bytes) -> None:
        self.watch.apply(entry)

    async def freeze(self) -> None:
        self.frozen = True


class _Bystander:
    """Stands in for the service, and notes what it is asked and told."""

    is_empty = False
    exchange: Exchange

    def __init__(self, policy: Policy) -> None:
        self.policy, self.canaries = policy, CanarySet()
        self.logged: list[Verdict] = []
        self.question: Question | None = None
        self._changes = Counter[object]()

    async def emit(self, event: Event) -> None:
        self.logged.append(self.exchange.verdict)

    async def ask(self, task: GuardedTask, question: Question, about: Event) -> Objection | None:
        """What needs only a yes goes on, so that the rest of the recording can be judged."""
        self.question = question
        return question.unanswered if question.kind == "widen_scope" else None

    async def pose(self, task: GuardedTask, question: Question, about: Event) -> Objection:
        return question.unanswered

    async def has_denied(self, task: GuardedTask, fingerprint: bytes) -> bool:
        return False

    async def last_change(self, task: GuardedTask, origin: Origin) -> str:
        return str(self._changes[site_of(origin)])

    async def note_change(self, task: GuardedTask, origin: Origin) -> str:
        self._changes[site_of(origin)] += 1
        return await self.last_change(task, origin)

    async def granted(self, task: GuardedTask, passes: Iterable[bytes]) -> set[bytes]:
        return set()

    async def spend(self, task: GuardedTask, passes: Iterable[bytes]) -> bool:
        return False

    async def _nothing(self, *_: object) -> None:
        pass

    settle = grant = login = find = _nothing

    def subscribe(self, changed: Callable[[GuardedTask], None]) -> None:
        pass

    def observe_decision(self, seconds: float) -> None:
        pass


class Offline:
    def __init__(self, policy: Policy, task: RecordedTask) -> None:
        limits = policy.limits.model_copy(update=dict.fromkeys(_NOT_LIMITED, 10**6))
        self._service = service = _Bystander(
            replace(policy, limits=limits, credentials={}, parent_proxy=None)
        )
        self._checks = Checks(Ports(service, service, service, None, lambda *_: False))
        self._caller = Caller(self._checks.tasks.account(task))

    async def exchange(
        self, request: Request, address: Address | None, response: Response | None, body: bytes
    ) -> tuple[Verdict, Kind | None, http.HTTPFlow | None]:
        """The verdict, what a person would have been asked, and the flow if it went through."""
        exchange = self._begin(self._checks.begin(self._caller))
        flow = exchange.show(request)
        passed = await exchange.guard(self._carry(flow, address, response, body))
        exchange.free()
        question = self._service.question
        return (
            self._verdict(exchange),
            question.kind if question else None,
            flow if passed and exchange.visit else None,
        )

    async def message(self, handshake: http.HTTPFlow, payload: bytes, *, from_client: bool) -> Verdict | None:
        exchange = self._begin(Exchange.of(handshake))
        request, verdict = exchange.request, exchange.verdict
        message = WebSocketMessage(Opcode.BINARY, from_client, payload)
        if from_client and len(payload) > exchange.limits.websocket_message_bytes:
            exchange.standing.append(LONG_MESSAGE)
        await exchange.guard(self._checks.websocket_message(handshake, message))
        exchange.request, exchange.verdict, exchange.standing = request, verdict, []
        return self._verdict(exchange) if from_client else None

    def _begin(self, exchange: Exchange) -> Exchange:
        self._service.exchange, self._service.logged, self._service.question = exchange, [], None
        return exchange

    async def _carry(
        self, flow: http.HTTPFlow, address: Address | None, response: Response | None, body: bytes
    ) -> None:
        await self._checks.request(flow)
        if flow.response:
            return
        await self._checks.depart(flow, address)
        if response:
            # A recorder may leave out a handshake's headers, or have been behind a proxy of its own.
            status = 204 if response.status in (101, 407) else response.status
            flow.response = make_response(status, b"", HTTP11, response.headers.fields)
            await self._checks.responseheaders(flow)
            await self._checks.response_body(flow, body)

    def _verdict(self, exchange: Exchange) -> Verdict:
        """One for all that was logged. Nobody really answered, so a question leaves its own verdict."""
        (verdict, *later), question, scope = self._service.logged, self._service.question, exchange.task.scope
        if question and (held := exchange.before_asking):
            later = [verdict, *later] if held.passes else []
            verdict = weigh(held, question.unanswered, scope, weak=True)
        for one in later:
            verdict = weigh(verdict, Objection(one.reason, one.detail), scope, weak=one.passes)
        return verdict
