"""Puts real credentials in place of placeholders, and takes them out of what comes back.

The filled request is kept beside the flow, never in it, so no other addon, log or viewer sees a real value.
"""

import asyncio

from mitmproxy import http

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
            # Some APIs page through their records with a 206 and a unit of their own.
            if answer.status_code == 206 and "bytes" in headers.get("content-range", "bytes").lower():
                _narrow(answer, exchange.request, echoes)

    async def response_chunk(self, flow: http.HTTPFlow, chunk: bytes, *, last: bool) -> bytes:
        echoes = Exchange.of(flow).echoes
        try:
            return echoes.feed(chunk, last=last) if echoes else chunk
        except CutShort:
            raise Refused(Reason.UPSTREAM_FAILURE, _CUT_SHORT) from None

    async def response(self, flow: http.HTTPFlow) -> None:
        if (echoes := Exchange.of(flow).echoes) and (trailers := answer_of(flow).trailers):
            trailers.fields = tuple(echoes.replace_in(trailers.fields))

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        message, echoes = message_in(flow), Exchange.of(flow).echoes
        if echoes and not message.from_client:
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
