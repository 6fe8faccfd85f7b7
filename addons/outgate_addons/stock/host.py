"""The addon that runs the checks inside mitmproxy. engine/wire/stock.py is why it fails closed."""

import asyncio
from copy import copy
from dataclasses import dataclass
from functools import partial

from mitmproxy import connection, ctx, exceptions, http, tls
from mitmproxy.proxy.layer import NextLayer
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from outgate_addons.engine.proxy import Proxy
from outgate_addons.engine.wire import Route, Trusts, stock
from outgate_addons.engine.wire.route import parent_login
from outgate_addons.engine.wire.stock import Cleared, Step
from outgate_addons.engine.wire.tls import hello_of
from outgate_addons.exchange import intake
from outgate_addons.exchange.accounts import LONG_BODY, LONG_MESSAGE, NO_ROOM
from outgate_addons.exchange.caller import QUIET_TUNNEL_SECONDS, Caller
from outgate_addons.exchange.faults import ClientGone, Refused
from outgate_addons.exchange.flows import answer_of, message_in, with_port
from outgate_addons.exchange.head import AS_SPACES, Fields, tidied
from outgate_addons.exchange.state import Exchange
from outgate_addons.stock.options import FORCED, problem_with
from outgate_policies.model.verdict import Objection, Reason

_FAILED = Objection(Reason.UPSTREAM_FAILURE, "mitmproxy ended it. Its own log says why.")


@dataclass(eq=False)
class _Peer:
    conn: connection.Client

    @property
    def address(self) -> str:
        return self.conn.peername[0]

    @property
    def closed(self) -> bool:
        return not self.conn.connected

    def close_when_idle(self) -> None:
        pass  # mitmproxy has no such thing, and each further request is refused

    def abort(self) -> None:
        stock.hang_up(self.conn)


@dataclass
class _Connection:
    caller: Caller
    exchanges: dict[str, Exchange]
    """The unfinished ones, by their flow's id."""
    host: str = ""


class StockHost:
    name = "outgate"
    _proxy: Proxy

    def __init__(self) -> None:
        """Every client is turned away until `open`."""
        self._is_open = False
        self._connections: dict[str, _Connection] = {}
        self._trusts = Trusts()
        stock.put_first(self)
        ctx.options.update(**FORCED)

    def open(self, proxy: Proxy) -> None:
        self._proxy, self._is_open = proxy, True
        if not ctx.options.body_size_limit:  # mitmproxy holds each body whole
            ctx.options.update(
                body_size_limit=str(proxy.checks.ports.registry.policy.limits.buffered_bytes // 2)
            )

    def close(self) -> None:
        self._is_open = False
        for known in list(self._connections.values()):
            stock.hang_up(known.caller.conn)

    def configure(self, updated: set[str]) -> None:
        if self._is_open and (problem := problem_with(ctx.options)):
            raise exceptions.OptionsError(problem)

    # Connections

    def client_connected(self, client: connection.Client) -> None:
        earlier, client.error = client.error, "Outgate is not ready."
        if self._is_open:
            caller = Caller(self._proxy.checks.tasks.strangers, client, _Peer(client))
            self._connections[client.id], client.error = _Connection(caller, {}), earlier

    async def client_disconnected(self, client: connection.Client) -> None:
        if known := self._connections.pop(client.id, None):
            known.caller.leave(b"")
            for exchange in known.exchanges.values():
                exchange.interruption.interrupt(ClientGone())
                exchange.close()
            await self._proxy.routes.scan_leftover(known.caller)

    def next_layer(self, choice: NextLayer) -> None:
        known = self._connections.get(choice.context.client.id)
        choice.layer = stock.choose_layer(choice, in_tunnel=bool(known and known.caller.tunnel))

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        known = self._connections[data.context.client.id]
        known.host = known.caller.greet(hello_of(data.client_hello))

    def tls_start_client(self, data: tls.TlsData) -> None:
        data.ssl_conn = self._proxy.certificates.accept(self._connections[data.context.client.id].host)

    def server_connect(self, data: ServerConnectionHookData) -> None:
        if not isinstance(data.server.address, Cleared):
            data.server.error = stock.NOT_CLEARED

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        request, parent = flow.request, flow.server_conn.address
        request.authority = authority = with_port(request.host, request.port)
        login = parent_login(parent.route.parent) if isinstance(parent, Cleared) else []
        request.headers = http.Headers([(b"Host", authority.encode()), *login])

    def tls_start_server(self, data: tls.TlsData) -> None:
        # TLS with a parent proxy is left to mitmproxy.
        if data.conn is data.context.server and isinstance(cleared := data.context.server.address, Cleared):
            route = cleared.route
            data.conn.sni = route.origin.host
            data.ssl_conn = route.trust.connect(route.origin, http2=route.http2)

    # Requests

    async def outgate_step(self, step: Step) -> None:
        flow, known = step.flow, self._connections[step.flow.client_conn.id]
        if step.name in ("connect", "requestheaders"):
            known.exchanges[flow.id] = self._proxy.checks.begin(known.caller, partial(_answer, flow))
        # One that is not known has had its answer.
        if exchange := known.exchanges.get(flow.id):
            passed = await exchange.guard(getattr(self, f"_{step.name}")(step, exchange))
            goes_on = step.name in ("requestheaders", "message") or step.departure or flow.websocket
            if not (passed and goes_on):
                step.departure = None
                known.exchanges.pop(flow.id, None)
                exchange.close()
            if not passed and step.name == "response" and flow.websocket:
                return
        elif step.name in ("response", "message"):
            return
        step.is_done = True

    async def _connect(self, step: Step, exchange: Exchange) -> None:
        proxy, caller = self._proxy, exchange.caller
        await proxy.routes.connect(exchange, step.head, step.flow)
        # mitmproxy may wait for ever on a tunnel that holds no HTTP, and its name may hold a canary.
        loop = asyncio.get_running_loop()
        loop.call_later(QUIET_TUNNEL_SECONDS, lambda: proxy.spawn(proxy.routes.scan_leftover(caller)))

    async def _requestheaders(self, step: Step, exchange: Exchange) -> None:
        await self._proxy.routes.receive(exchange, step.head, step.flow)

    async def _request(self, step: Step, exchange: Exchange) -> None:
        flow, checks, size = step.flow, self._proxy.checks, len(step.flow.request.raw_content or b"")
        step.head.trailers += flow.request.trailers.fields if flow.request.trailers else ()
        too_large = LONG_BODY if size > exchange.limits.request_body_bytes else None
        defect = too_large or (None if exchange.hold(size) else NO_ROOM)
        exchange.request = intake.with_ending(exchange.request, step.head, defect)
        exchange.standing += [Objection(Reason.REFUSED_BY_ADDON)] if flow.error else []
        if await self._proxy.routes.answers(exchange, step.head, flow, partial(_answer, flow)):
            return
        await checks.request(flow)
        if flow.response is None and (origin := exchange.request.origin):
            address = min(exchange.addresses, key=lambda one: one.version, default=None)
            trust, is_http2 = self._trusts.of(checks.ports.registry.policy), flow.request.is_http2
            route = Route(origin, exchange.addresses, trust, exchange.parent, is_http2)
            cleared = Cleared.of(str(address or origin.host), origin.port, route, exchange.task.id)
            step.departure = await checks.depart(flow, address), cleared

    async def _response(self, step: Step, exchange: Exchange) -> None:
        flow, checks, answer = step.flow, self._proxy.checks, answer_of(step.flow)
        exchange.interruption.allow()
        answer.headers.fields = tuple(tidied(answer.headers.fields))
        answer.data.reason = answer.data.reason.translate(AS_SPACES)
        await checks.responseheaders(flow)
        if answer.status_code == 101:
            return
        answer.raw_content = body = await checks.response_body(flow, answer.raw_content or b"")
        if exchange.request.method != "HEAD" and answer.status_code not in (204, 304):
            answer.headers["content-length"] = str(len(body))
        await checks.response(flow)
        if not flow.request.is_http2:
            answer.trailers = None

    async def _message(self, step: Step, exchange: Exchange) -> None:
        message, step.closing = message_in(step.flow), "outgate"
        exchange.farewell = lambda verdict: setattr(step, "closing", f"outgate: {verdict.reason}")
        # Until it has been checked, the flow must not show what may hold a credential.
        received, message.content = copy(message), b""
        exchange.interruption.allow()
        if len(received.content) > exchange.limits.websocket_message_bytes:
            if not message.from_client:
                raise Refused.of(LONG_MESSAGE)
            exchange.standing.append(LONG_MESSAGE)
        message.content = (await self._proxy.checks.websocket_message(step.flow, received)).content
        step.closing = None

    async def _error(self, step: Step, exchange: Exchange) -> None:
        flow, exchange.answer = step.flow, None
        is_killed = flow.error is not None and flow.error.msg == flow.error.KILLED_MESSAGE
        if exchange.echoes and flow.error and not is_killed:
            flow.response, flow.error.msg = None, "The origin failed."  # either may hold a credential
        if not isinstance(flow.server_conn.address, Cleared):
            exchange.visit = None  # mitmproxy dials after `depart`, and no connection was made
        if not exchange.stamps:  # it ended before its checks, and what was read of it is still scanned
            exchange.request = intake.with_ending(exchange.request, step.head, None)
            reason = Reason.REFUSED_BY_ADDON if is_killed else Reason.UNSUPPORTED_PROTOCOL
            exchange.standing.append(Objection(reason, _FAILED.detail))
            await self._proxy.checks.request(flow)
        raise Refused.of(_FAILED) if flow.client_conn.connected else ClientGone


def _answer(flow: http.HTTPFlow, status: int, fields: Fields, body: bytes) -> None:
    flow.response = http.Response.make(status, body, fields)
    if flow.request.method == "HEAD":
        flow.response.raw_content = b""
