"""The hooks of one client connection."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Protocol

from outgate_addons.checks import Checks
from outgate_addons.engine.bodies import REFUSED_BODY_BYTES, may_stream, read_body
from outgate_addons.engine.gateway import Gateway
from outgate_addons.engine.wire import ClientLink, Incoming
from outgate_addons.exchange import intake
from outgate_addons.exchange.accounts import NO_ROOM
from outgate_addons.exchange.caller import QUIET_TUNNEL_SECONDS, Caller
from outgate_addons.exchange.head import Hello
from outgate_addons.exchange.state import Exchange
from outgate_addons.routes import Routes
from outgate_policies.model.limits import Limits

_USUAL_HEAD_BYTES = 16 * 1024


class Engine(Protocol):
    """What all connections share."""

    checks: Checks
    routes: Routes
    gateway: Gateway

    def admit(self, link: ClientLink) -> None: ...
    def recognise(self, link: ClientLink) -> None: ...
    def forget(self, link: ClientLink) -> None: ...
    def spawn(self, work: Coroutine[Any, Any, None]) -> None: ...


class Session:
    _link: ClientLink
    _caller: Caller

    def __init__(self, engine: Engine, listener_task: str | None) -> None:
        self._engine = engine
        self._listener_task = listener_task
        self._quiet: asyncio.TimerHandle | None = None

    @property
    def limits(self) -> Limits:
        return self._engine.checks.ports.registry.policy.limits

    def client_connected(self, link: ClientLink) -> None:
        self._link = link
        self._caller = Caller(self._engine.checks.tasks.strangers, link.client, link, self._listener_task)
        self._engine.admit(link)

    def client_disconnected(self, unread: bytes) -> None:
        self._engine.forget(self._link)
        self._caller.leave(unread)
        # After any request that came in the same read, which says whose bytes these are.
        self._link.loop.call_soon(self._scan_leftover)

    def tls_clienthello(self, hello: Hello) -> str:
        host = self._caller.greet(hello)
        self._expect_request()
        return host

    async def request(self, incoming: Incoming) -> None:
        is_connect = incoming.head.method == b"CONNECT" and self._caller.tunnel is None
        steps = self.http_connect if is_connect else self._request
        exchange = self._engine.checks.begin(self._caller, incoming.respond, incoming.interruption)
        try:
            await exchange.guard(steps(exchange, incoming))
        finally:
            exchange.close()

    async def http_connect(self, exchange: Exchange, incoming: Incoming) -> None:
        incoming.head.raw += incoming.take() if incoming.head.body_size != 0 else b""
        await self._engine.routes.connect(exchange, incoming.head)
        self._engine.recognise(self._link)
        self._expect_request()
        self._link.open_tunnel(incoming)

    async def _request(self, exchange: Exchange, incoming: Incoming) -> None:
        engine, head, limit = self._engine, incoming.head, exchange.limits.request_body_bytes
        if self._quiet:
            self._quiet.cancel()
            self._quiet = None
        flow = await engine.routes.receive(exchange, head)
        if exchange.account.task:
            engine.recognise(self._link)
            incoming.meter = exchange.account
        if (size := head.size) > _USUAL_HEAD_BYTES and not exchange.hold(size):
            exchange.standing.append(NO_ROOM)
        if exchange.standing or not exchange.account.task:
            limit = min(limit, REFUSED_BODY_BYTES)
        # An operator's addon expects the whole body.
        streams = head.body_size != 0 and not engine.checks.users and may_stream(exchange)
        flow.request.raw_content, defect = await read_body(exchange, incoming, limit, start_only=streams)
        exchange.request = intake.with_ending(exchange.request, head, defect)
        if not await engine.routes.answers(exchange, head, flow, incoming.respond):
            await engine.gateway.carry(flow, incoming)

    def _expect_request(self) -> None:
        if self._link.closed:
            self._scan_leftover()
        elif self._quiet is None:
            self._quiet = self._link.loop.call_later(QUIET_TUNNEL_SECONDS, self._scan_leftover)

    def _scan_leftover(self) -> None:
        self._quiet = None
        self._engine.spawn(self._engine.routes.scan_leftover(self._caller))
