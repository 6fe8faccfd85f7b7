"""Puts real credentials in place of placeholders, and takes them out of what comes back.

The filled request is kept beside the flow, never in it, so no other addon, log or viewer sees a real value.
"""

import asyncio

from mitmproxy import http

from outgate_addons.exchange.faults import Refused
from outgate_addons.exchange.flows import answer_of, message_in
from outgate_addons.exchange.state import Exchange
from outgate_addons.ports import Registry
from outgate_policies.checks.credentials import Echoes, fill, grants_at
from outgate_policies.model.verdict import Reason

_COMPRESSED = "The origin compressed an answer that may hold a credential."


class Credentials:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def request(self, flow: http.HTTPFlow) -> None:
        exchange = Exchange.of(flow)
        if not (exchange.cleared and exchange.verdict.passes):
            return
        request = exchange.request
        if grants := grants_at(request.origin, exchange.task.placeholders, self._registry.policy.credentials):
            request, exchange.echoes = await asyncio.to_thread(fill, request, grants), Echoes(grants)
        exchange.outgoing = request

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        exchange, answer = Exchange.of(flow), answer_of(flow)
        if not (echoes := exchange.echoes):
            return
        headers = answer.headers
        answer.reason = echoes.replace(answer.reason.encode("latin-1")).decode("latin-1")
        headers.fields = tuple(echoes.replace_in(headers.fields))
        is_empty = exchange.request.method == "HEAD" or answer.status_code in (101, 204, 304)
        if not is_empty and headers.get("content-length") != "0":
            if headers.get("content-encoding", "").lower() not in ("", "identity"):
                raise Refused(Reason.UPSTREAM_FAILURE, _COMPRESSED)
            headers.pop("content-length", None)

    async def response_chunk(self, flow: http.HTTPFlow, chunk: bytes, *, last: bool) -> bytes:
        echoes = Exchange.of(flow).echoes
        return echoes.feed(chunk, last=last) if echoes else chunk

    async def response(self, flow: http.HTTPFlow) -> None:
        if (echoes := Exchange.of(flow).echoes) and (trailers := answer_of(flow).trailers):
            trailers.fields = tuple(echoes.replace_in(trailers.fields))

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        message, echoes = message_in(flow), Exchange.of(flow).echoes
        if echoes and not message.from_client:
            message.content = echoes.replace(message.content)
