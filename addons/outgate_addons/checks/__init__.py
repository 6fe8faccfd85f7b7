"""The checks, in their one order. The engine, mitmdump, `replay` and the kit's gate all run this list.

A request passes through the addons from first to last, and a response from last to first. Each adds what it
finds to the flow's Exchange, and none ends the run, so that a request which is refused anyway is still
scanned. A host calls the hooks inside `Exchange.guard`, and sends only what `depart` gives it.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage

from outgate_addons.checks.addresses import Addresses
from outgate_addons.checks.allowlist import Allowlist
from outgate_addons.checks.approvals import Approvals
from outgate_addons.checks.credentials import Credentials
from outgate_addons.checks.leaks import Leaks
from outgate_addons.checks.metrics import Metrics
from outgate_addons.checks.tasks import Tasks
from outgate_addons.checks.users import UserAddons
from outgate_addons.exchange.caller import Caller
from outgate_addons.exchange.faults import Interruption
from outgate_addons.exchange.rewrite import outgoing, unconditional
from outgate_addons.exchange.state import Answer, Exchange
from outgate_addons.ports import Ports
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Address

type _Hook = Callable[[http.HTTPFlow], Awaitable[None]]

_HOOKS = ("requestheaders", "request", "responseheaders", "response", "websocket_message")
_CHUNK_BYTES = 256 * 1024


class Checks:
    def __init__(self, ports: Ports, users: UserAddons | None = None) -> None:
        self.ports, self.users = ports, users
        self.tasks, leaks, allowlist = Tasks(ports.registry), Leaks(ports.registry), Allowlist()
        approvals, credentials = Approvals(ports, self.judge), Credentials(ports.registry)
        self.addons: tuple[object, ...] = (
            self.tasks,
            *([users] if users else []),
            leaks,
            allowlist,
            Metrics(),
            approvals,
            Addresses(ports),
            credentials,
        )
        self._hooks: dict[str, list[_Hook]] = {
            name: [getattr(addon, name) for addon in self.addons if hasattr(addon, name)] for name in _HOOKS
        }
        self._judges = (self.tasks.request, leaks.request, allowlist.weigh)
        self._body_readers = (credentials, leaks)
        self._pages = approvals.pages

    def begin(
        self, caller: Caller, answer: Answer | None = None, interruption: Interruption | None = None
    ) -> Exchange:
        limits, events = self.ports.registry.policy.limits, self.ports.events
        return Exchange(caller, caller.account, limits, events, answer, interruption or Interruption())

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        await self._run("requestheaders", flow)

    async def request(self, flow: http.HTTPFlow) -> None:
        """Raises if it is refused. If it sets `flow.response`, that is the answer, and nothing is sent."""
        exchange = Exchange.of(flow)
        for hook in self._hooks["request"]:
            await hook(flow)
            exchange.stamps += 1
        exchange.require()
        if flow.response and not exchange.ruling:
            exchange.scan = exchange.outgoing = None
            await exchange.commit(sent=False)

    async def depart(self, flow: http.HTTPFlow, address: Address | None) -> Request:
        """Logs the decision, and gives exactly what the origin gets. Later edits of the flow do not count."""
        exchange = Exchange.of(flow)
        request, exchange.address = exchange.outgoing, address
        exchange.require()
        if request is None or exchange.stamps < len(self.addons):
            raise RuntimeError("a request was about to leave unchecked")
        await exchange.commit()
        watch = exchange.task.watch
        exchange.visit = watch.visit(exchange.request, address)
        if watch.needs_whole_answer(exchange.visit):
            request = unconditional(request)
        exchange.outgoing = None
        if exchange.request.body:  # no longer needed, and a response may stream for hours
            exchange.request = replace(exchange.request, body=b"")
        return outgoing(request, exchange.task.scope)

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        await self._run("responseheaders", flow, inward=True)

    async def response_chunk(self, flow: http.HTTPFlow, chunk: bytes, *, last: bool) -> bytes:
        """What may be released. mitmproxy has no such hook: its `stream` callback cannot wait for a store."""
        for addon in self._body_readers:
            chunk = await addon.response_chunk(flow, chunk, last=last)
        if self._pages.arriving:
            await self._pages.response_chunk(flow, chunk, last=last)
        return chunk

    async def response_body(self, flow: http.HTTPFlow, body: bytes) -> bytes:
        """The same, for a host that holds the body whole."""
        ends = range(_CHUNK_BYTES, (len(body) or 1) + _CHUNK_BYTES, _CHUNK_BYTES)
        chunks = ((body[end - _CHUNK_BYTES : end], end >= len(body)) for end in ends)
        return b"".join([await self.response_chunk(flow, chunk, last=last) for chunk, last in chunks])

    async def response(self, flow: http.HTTPFlow) -> None:
        await self._run("response", flow, inward=True)

    async def websocket_message(
        self, handshake: http.HTTPFlow, message: WebSocketMessage
    ) -> WebSocketMessage:
        """Judges or remembers a message, and gives the one to pass on. Raises if it is refused."""
        exchange = Exchange.of(handshake)
        flow = exchange.show_message(handshake, message)
        if not message.from_client:
            await self._run("websocket_message", flow, inward=True)
            return message
        request, hidden = exchange.request, exchange.verdict.redacted
        exchange.interruption.forbid()
        await self._run("websocket_message", flow)
        exchange.verdict = replace(exchange.verdict, redacted=exchange.verdict.redacted | hidden)
        exchange.require()
        exchange.interruption.allow()
        await exchange.commit()
        scanned, exchange.request = exchange.request.body, request
        return WebSocketMessage(message.type, True, scanned, dropped=message.dropped)

    async def judge(self, exchange: Exchange, request: Request) -> Exchange:
        """The scan's and the scope's word on a request, in an exchange of its own. Nobody is asked."""
        trial = Exchange(exchange.caller, exchange.account, exchange.limits, exchange.events)
        trial.standing, flow = list(exchange.standing), trial.show(request)
        for hook in self._judges:
            await hook(flow)
        return trial

    async def _run(self, name: str, flow: http.HTTPFlow, *, inward: bool = False) -> None:
        for hook in reversed(self._hooks[name]) if inward else self._hooks[name]:
            await hook(flow)
