"""Runs the operator's own mitmproxy addons, from `outgate serve -s`. docs/addons.md is their contract."""

import asyncio
from collections.abc import Awaitable, Callable

from mitmproxy import http

from outgate_addons.exchange.faults import FAULTS, Refused, log_fault
from outgate_addons.exchange.flows import answer_of, message_in
from outgate_addons.exchange.state import Exchange
from outgate_policies.model.verdict import Objection, Reason

_FAILED = Objection(Reason.INTERNAL_ERROR, "One of the operator's addons failed, or took too long.")
_KILLED = Objection(Reason.REFUSED_BY_ADDON)


class UserAddons:
    def __init__(self, invoke: Callable[[str, http.HTTPFlow], Awaitable[None]], *, read_bodies: bool) -> None:
        """`invoke` calls the hook of that name on each of them, and lets their errors through."""
        self._invoke = invoke
        self.read_bodies = read_bodies
        """One of them has a `response` hook, which expects the whole body."""

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        await self._before_the_scan("requestheaders", flow)

    async def request(self, flow: http.HTTPFlow) -> None:
        await self._before_the_scan("request", flow)

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        await self._before_release("responseheaders", flow)

    async def response(self, flow: http.HTTPFlow) -> None:
        if answer_of(flow).raw_content is not None:  # a stream has no body to show
            await self._before_release("response", flow)

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        message = message_in(flow)
        call = self._before_the_scan if message.from_client else self._before_release
        if not message.type.iscontrol():
            await call("websocket_message", flow)

    async def _before_the_scan(self, hook: str, flow: http.HTTPFlow) -> None:
        exchange = Exchange.of(flow)
        # They do not get what has no login or is malformed.
        if not (exchange.standing or exchange.request.defect or exchange.request.kind == "connect"):
            exchange.standing += filter(None, [await self._call(hook, flow)])

    async def _before_release(self, hook: str, flow: http.HTTPFlow) -> None:
        if objection := await self._call(hook, flow):
            raise Refused.of(objection)

    async def _call(self, hook: str, flow: http.HTTPFlow) -> Objection | None:
        exchange = Exchange.of(flow)
        if exchange.ruling:  # they get the real request, if the kit makes one
            return None
        try:
            async with asyncio.timeout(exchange.limits.decision_seconds):
                await self._invoke(hook, flow)
        except (*FAULTS, SystemExit) as error:
            if exchange.interruption.cause and isinstance(error, asyncio.CancelledError):
                raise
            log_fault(error)
            return _FAILED
        return _KILLED if flow.error else None
