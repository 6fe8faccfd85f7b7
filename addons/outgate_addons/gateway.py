"""The way of a request. This is the only code that carries a request to an origin."""

import asyncio
from dataclasses import replace

from outgate_addons import websocket
from outgate_addons.bodies import NO_ROOM
from outgate_addons.exchange import Exchange
from outgate_addons.faults import ClientGone, Refused
from outgate_addons.gate import Gate
from outgate_addons.mitm import Call, Fields, Flow, Route
from outgate_addons.ports import Registry
from outgate_addons.rewrite import outgoing_fields, outgoing_target, returned_fields, uncached, unconditional
from outgate_addons.routing import Router
from outgate_policies.checks.access import https_redirect
from outgate_policies.checks.credentials import Echoes, fill, grants_at
from outgate_policies.checks.downloads import check_download
from outgate_policies.leaks import Reader
from outgate_policies.model.messages import Headers, Request, Response
from outgate_policies.model.verdict import Objection, Reason, Verdict

_REPEATABLE = frozenset({"GET", "HEAD", "OPTIONS"})


class Gateway:
    def __init__(self, registry: Registry, gate: Gate, router: Router) -> None:
        self._registry = registry
        self._gate = gate
        self._router = router

    async def request(self, exchange: Exchange, flow: Flow, standing: list[Objection]) -> None:
        """From a request that was identified and read whole, to its response. Any step may refuse it."""
        # Scan for canaries and taint, then check the scope.
        await exchange.judge(exchange.request, standing)
        if await _redirected_to_https(exchange, flow):
            return

        # Ask a human, if one is needed.
        approved = await self._gate.review(exchange, flow)
        exchange.require()
        exchange.cleared = True
        flow.allow_interruption()

        # Only now may the name reach a resolver, and only a checked address is dialled.
        request = exchange.request
        if request.origin is None:
            raise Refused(Reason.INVALID_URL)
        route = await self._router.route(request.origin, http2=flow.is_http2, websocket=request.is_websocket)

        # Fill in credentials. The exchange keeps the request as it was, so no real value reaches a log.
        if grants := grants_at(request.origin, exchange.task.placeholders, self._registry.policy.credentials):
            request, exchange.echoes = await asyncio.to_thread(fill, request, grants), Echoes(grants)

        # Dial, log the decision, and send.
        call = await _dial(exchange, route)
        try:
            await exchange.commit()
            watch = exchange.task.watch
            visit = watch.visit(exchange.request, call.address)
            if watch.needs_whole_answer(visit):
                request = unconditional(request)
            try:
                response, reason = await _send(exchange, call, request)
            except Refused:
                if not (call.unheard or (call.may_retry and not approved and request.method in _REPEATABLE)):
                    raise
                stale, call = call, await _dial(exchange, route)
                stale.release()
                response, reason = await _send(exchange, call, request)
            if approved:
                await self._gate.settle(exchange.task, approved)
            # A response may stream for hours, and the body is no longer needed.
            exchange.request = request = replace(exchange.request, body=b"")
            exchange.free()

            # Remember the response's text, then release it.
            if objection := check_download(request, response, exchange.task.scope):
                exchange.require(objection)
                await exchange.commit()  # not enforced, so an alert
            fields = returned_fields(request, response.status, response.headers, exchange.task.scope)
            reader = watch.reader(visit, response)
            if response.status == 101:
                await exchange.inspector.remember(exchange.task, reader.finish())
                await websocket.relay(exchange, flow, call, fields, visit)
            else:
                fields = uncached(fields) if reader.forbids_caching else fields
                await _release(exchange, flow, call, reader, response, reason, fields)
        finally:
            call.release()


async def _redirected_to_https(exchange: Exchange, flow: Flow) -> bool:
    verdict = exchange.verdict
    # The new URL repeats the old one, so a request with anything to hide gets the plain refusal.
    if verdict.passes or verdict.reason is not Reason.ORIGIN_NOT_ALLOWED or verdict.findings:
        return False
    if not (location := https_redirect(exchange.request, exchange.task.scope)):
        return False
    exchange.verdict = Verdict("allow", detail="Redirected to HTTPS.", redacted=verdict.redacted)
    await exchange.commit()
    flow.respond(307, [(b"Location", location.encode()), (b"Cache-Control", b"no-store")])
    return True


async def _dial(exchange: Exchange, route: Route) -> Call:
    call = await exchange.account.pool.call(route, exchange.limits)
    call.meter = exchange.account
    exchange.address = str(call.address) if call.address else None
    return call


async def _send(exchange: Exchange, call: Call, request: Request) -> tuple[Response, bytes]:
    scope, limits = exchange.task.scope, exchange.limits
    # A model may think for minutes before its first byte.
    seconds = limits.stream_idle_seconds if request.origin in scope.unscanned else limits.response_seconds
    status, reason, fields = await call.send(
        request.method.encode(),
        outgoing_target(request),
        outgoing_fields(request, scope),
        request.body,
        seconds,
    )
    if exchange.echoes:
        reason, fields = exchange.echoes.replace(reason), exchange.echoes.replace_in(fields)
    response = Response(status, Headers(fields))
    if status == 101 and not (
        request.is_websocket and response.headers.get("upgrade").lower() == "websocket"
    ):
        raise Refused(Reason.UPSTREAM_FAILURE, "The origin switched to a protocol that was not asked for.")
    if status == 407:
        raise Refused(Reason.UPSTREAM_FAILURE, "The origin or a parent proxy asked for a proxy login.")
    return response, reason


async def _release(
    exchange: Exchange,
    flow: Flow,
    call: Call,
    reader: Reader,
    response: Response,
    reason: bytes,
    fields: Fields,
) -> None:
    task, seconds = exchange.task, exchange.limits.stream_idle_seconds
    echoes, chunk, waiting = exchange.echoes, call.take(), b""
    if echoes and (chunk or not call.ended):
        if response.headers.get("content-encoding").lower() not in ("", "identity"):
            raise Refused(
                Reason.UPSTREAM_FAILURE, "The origin compressed an answer that may hold a credential."
            )
        fields = [field for field in fields if field[0].lower() != b"content-length"]
    while True:
        ended = call.ended
        if echoes:
            chunk = echoes.feed(chunk, last=ended)
        held = reader.held
        await exchange.inspector.remember(task, reader.feed(chunk))
        if reader.held > held and not exchange.hold(reader.held - held):
            raise Refused(NO_ROOM.reason, NO_ROOM.detail)
        if ended:
            if reader.held:
                await exchange.inspector.open(exchange.account, reader)
            await exchange.inspector.remember(task, reader.finish())
        # A document is read when it is whole, so its end waits until then.
        if ended or not reader.held:
            chunk, waiting = waiting + chunk, b""
        elif chunk:
            chunk, waiting = waiting, chunk
        if not flow.answered:
            flow.start(response.status, reason, fields)
        try:
            await flow.write(chunk, seconds)
        except TimeoutError:
            raise ClientGone from None
        if ended:
            flow.finish(echoes.replace_in(call.trailers) if echoes else call.trailers)
            return
        chunk = await call.read(seconds)
