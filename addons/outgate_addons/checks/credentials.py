"""Puts real credentials in place of placeholders, and takes them out of what comes back.

The filled request is kept beside the flow, never in it, so no other addon, log or viewer sees a real value.
"""

import asyncio
from dataclasses import replace

from mitmproxy import http

from outgate_addons.checks.broker import Broker
from outgate_addons.exchange.faults import Refused
from outgate_addons.exchange.flows import answer_of, message_in
from outgate_addons.exchange.state import Exchange
from outgate_addons.ports import Registry
from outgate_policies.checks.credentials import CutShort, Echoes, fill, grants_at
from outgate_policies.model.messages import Request
from outgate_policies.model.verdict import Reason

_COMPRESSED = "The origin compressed an answer that may hold a credential."
_CUT_SHORT = "The origin sent a part of a file that may hold a part of a credential. Ask for the whole file."
_OF_THE_WIDER_PART = ("content-digest", "content-md5")


class Credentials:
    def __init__(self, registry: Registry) -> None:
        self._broker = Broker(registry)

    async def request(self, flow: http.HTTPFlow) -> None:
        exchange = Exchange.of(flow)
        if not (exchange.cleared and exchange.verdict.passes):
            return
        request = exchange.request
        exchange.outgoing = await self._fill(exchange) if self._broker.serves(request.origin) else request

    async def _fill(self, exchange: Exchange) -> Request:
        request, broker, used = exchange.request, self._broker, set[str]()
        current = {each.name: each for each in await broker.current(request.origin)}
        grants = grants_at(request.origin, exchange.task.placeholders, current)
        hidden = broker.hidden(request.origin, exchange.task.placeholders)
        filled, exchange.echoes = await asyncio.to_thread(
            lambda: (fill(request, grants, hidden, used), Echoes(hidden))
        )
        if used:
            broker.note_sent(current[name] for name in used)
            exchange.verdict = replace(exchange.verdict, credentials=tuple(sorted(used)))
        return filled

    async def _echoes(self, exchange: Exchange) -> Echoes | None:
        """With every value that is known by now."""
        hidden = self._broker.hidden(exchange.request.origin, exchange.task.placeholders)
        if hidden and (exchange.echoes is None or exchange.echoes.grants != hidden):
            exchange.echoes = exchange.echoes or Echoes(())
            await asyncio.to_thread(exchange.echoes.search_for, hidden)
        return exchange.echoes

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        exchange, answer = Exchange.of(flow), answer_of(flow)
        if not (echoes := exchange.echoes and await self._echoes(exchange)):
            return
        if answer.status_code == 401:
            self._broker.note_refused(exchange.request.origin)
        headers = answer.headers
        answer.reason = echoes.replace(answer.reason.encode("latin-1")).decode("latin-1")
        headers.fields = tuple(echoes.replace_in(headers.fields))
        is_empty = exchange.request.method == "HEAD" or answer.status_code in (101, 204, 304)
        if not is_empty and headers.get("content-length") != "0":
            if headers.get("content-encoding", "").lower() not in ("", "identity"):
                raise Refused(Reason.UPSTREAM_FAILURE, _COMPRESSED)
            headers.pop("content-length", None)
            # Some APIs page through their records with a 206 and a unit of their own.
            if answer.status_code == 206 and "bytes" in headers.get("content-range", "bytes").lower():
                _narrow(answer, exchange.request, echoes)

    async def response_chunk(self, flow: http.HTTPFlow, chunk: bytes, *, last: bool) -> bytes:
        exchange = Exchange.of(flow)
        echoes = exchange.echoes and await self._echoes(exchange)
        try:
            return echoes.feed(chunk, last=last) if echoes else chunk
        except CutShort:
            raise Refused(Reason.UPSTREAM_FAILURE, _CUT_SHORT) from None

    async def response(self, flow: http.HTTPFlow) -> None:
        if (echoes := Exchange.of(flow).echoes) and (trailers := answer_of(flow).trailers):
            trailers.fields = tuple(echoes.replace_in(trailers.fields))

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        message = message_in(flow)
        if not message.from_client and (echoes := await self._echoes(Exchange.of(flow))):
            message.content = echoes.replace(message.content)


def _narrow(answer: http.Response, request: Request, echoes: Echoes) -> None:
    """`fill` asked the origin for a wider range than the client did."""
    headers = answer.headers
    try:
        part, size = echoes.narrow(request, headers.get("content-range", ""))
    except CutShort:
        raise Refused(Reason.UPSTREAM_FAILURE, _CUT_SHORT) from None
    for name in _OF_THE_WIDER_PART:
        headers.pop(name, None)
    headers["content-length"] = str(len(part))
    headers["content-range"] = f"bytes {part[0]}-{part[-1]}/{size}" if part else f"bytes */{size}"
    if not part:
        answer.status_code, answer.reason = 416, "Range Not Satisfiable"
