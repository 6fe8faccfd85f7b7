"""Carries a request that the checks have cleared to its origin, and the response back."""

from dataclasses import replace

from mitmproxy import http

from outgate_addons.checks import Checks
from outgate_addons.engine import websocket
from outgate_addons.engine.bodies import streamed
from outgate_addons.engine.wire import Call, Incoming, Pool, Route, Trusts
from outgate_addons.exchange.accounts import NO_ROOM
from outgate_addons.exchange.faults import ClientGone, Refused
from outgate_addons.exchange.flows import answer_of, make_response
from outgate_addons.exchange.rewrite import unframed
from outgate_addons.exchange.state import Exchange
from outgate_addons.ports import GuardedTask, standing_of
from outgate_policies.model.verdict import Reason

_REPEATABLE = frozenset({"GET", "HEAD", "OPTIONS"})


class Gateway:
    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self._trusts = Trusts()
        self._pools: dict[int, Pool] = {}
        checks.ports.registry.subscribe(self._task_changed)

    async def carry(self, flow: http.HTTPFlow, incoming: Incoming) -> None:
        await self._checks.request(flow)
        if flow.response:
            return _respond(flow, incoming)
        exchange = Exchange.of(flow)
        call = await self._send(flow, incoming)
        try:
            if not self._checks.users:  # a response may stream for hours, and the body is no longer needed
                flow.request.raw_content = None
                exchange.free()
            await self._checks.responseheaders(flow)
            if answer_of(flow).raw_content is not None:
                _respond(flow, incoming)  # an addon has put its own in place of the origin's
            elif answer_of(flow).status_code == 101:
                await websocket.relay(self._checks, flow, incoming, call)
            elif self._is_wanted_whole(flow):
                await self._release_whole(flow, incoming, call)
            else:
                await self._release(flow, incoming, call)
        finally:
            call.release()

    async def _send(self, flow: http.HTTPFlow, incoming: Incoming) -> Call:
        """Dials, sends, and waits for the response's head."""
        exchange, rest = Exchange.of(flow), None
        route, read = self._route(exchange, incoming), len(exchange.request.body)
        call = await self._dial(exchange, route)
        try:
            exchange.require(incoming.head.defect)  # a streaming body may have broken off since the scan
            request = await self._checks.depart(flow, call.address)
            exchange.require(incoming.head.defect)  # or while the decision was logged
            if incoming.head.body_size != 0 and not incoming.ended:
                request, rest = streamed(self._checks, exchange, incoming, request, read)
            try:
                reply = await call.send(request, _patience(exchange, call), rest)
            except Refused:
                may_repeat = not exchange.approved and request.method in _REPEATABLE
                if rest or not (call.unheard or (call.may_retry and may_repeat)):
                    raise
                route = replace(route, http2=route.http2 and not call.wants_http1)
                stale, call = call, await self._dial(exchange, route)
                stale.release()
                reply = await call.send(request, _patience(exchange, call))
            flow.response = make_response(*reply)
        except BaseException:
            call.release()
            raise
        return call

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _route(self, exchange: Exchange, incoming: Incoming) -> Route:
        request, trust = exchange.request, self._trusts.of(self._checks.ports.registry.policy)
        if request.origin is None or not exchange.cleared:
            raise Refused(Reason.INTERNAL_ERROR)
        http2 = incoming.is_http2 and request.origin.scheme == "https"
        return Route(request.origin, exchange.addresses, trust, exchange.parent, http2, request.is_websocket)

    async def _dial(self, exchange: Exchange, route: Route) -> Call:
        """Each task has connections of its own."""
        exchange.require(standing_of(exchange.task))
        pool = self._pools.get(id(exchange.task)) or self._pools.setdefault(id(exchange.task), Pool())
        call = await pool.call(route, exchange.limits)
        call.meter, exchange.address = exchange.account, call.address
        return call

    async def _release(self, flow: http.HTTPFlow, incoming: Incoming, call: Call) -> None:
        seconds, chunk = Exchange.of(flow).limits.stream_idle_seconds, call.take()
        while True:
            last = call.ended
            chunk = await self._checks.response_chunk(flow, chunk, last=last)
            if last:
                await self._end(flow, call)
            await _write(flow, incoming, chunk, last=last)
            if last:
                return
            chunk = await call.read(seconds)

    def _is_wanted_whole(self, flow: http.HTTPFlow) -> bool:
        users, answer = self._checks.users, answer_of(flow)
        if not (users and users.read_bodies):
            return False
        return not (answer.stream or "event-stream" in answer.headers.get("content-type", ""))

    async def _release_whole(self, flow: http.HTTPFlow, incoming: Incoming, call: Call) -> None:
        exchange, chunks, last = Exchange.of(flow), [], False
        while not last:
            chunk = await call.read(exchange.limits.stream_idle_seconds)
            last = call.ended
            chunks.append(await self._checks.response_chunk(flow, chunk, last=last))
            if not exchange.hold(len(chunks[-1])):
                raise Refused.of(replace(NO_ROOM, detail=f"{NO_ROOM.detail} An addon reads whole responses."))
        answer_of(flow).raw_content = b"".join(chunks)
        await self._end(flow, call)
        answer = answer_of(flow)
        if body := answer.raw_content or b"":
            answer.headers["content-length"] = str(len(body))
        await _write(flow, incoming, body, last=True)

    async def _end(self, flow: http.HTTPFlow, call: Call) -> None:
        if call.trailers:
            answer_of(flow).trailers = http.Headers(call.trailers)
        await self._checks.response(flow)

    def _task_changed(self, task: GuardedTask) -> None:
        if (task.paused or not task.alive) and (pool := self._pools.pop(id(task), None)):
            pool.close()


def _patience(exchange: Exchange, call: Call) -> float:
    if exchange.request.origin in exchange.task.scope.unscanned:
        call.patience = "stream_idle_seconds"  # a model may think for minutes before its first byte
    return float(getattr(exchange.limits, call.patience))


def _respond(flow: http.HTTPFlow, incoming: Incoming) -> None:
    own = answer_of(flow)
    incoming.respond(own.status_code, unframed(own.headers.fields), own.raw_content or b"")


async def _write(flow: http.HTTPFlow, incoming: Incoming, chunk: bytes, *, last: bool) -> None:
    answer = answer_of(flow)
    if not incoming.answered:
        incoming.start(answer.status_code, answer.reason.encode("latin-1"), list(answer.headers.fields))
    try:
        await incoming.write(chunk, Exchange.of(flow).limits.stream_idle_seconds)
    except TimeoutError:
        raise ClientGone from None
    if last:
        incoming.finish(list(answer.trailers.fields) if answer.trailers else None)
