"""Between mitmproxy's flows, which addons work on, and the frozen messages that the policies judge."""

import time
from copy import copy
from dataclasses import replace

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage

from outgate_addons.exchange import intake
from outgate_addons.exchange.caller import Caller
from outgate_addons.exchange.head import HTTP11, Fields
from outgate_policies.model.messages import Headers, Request, Response

type Line = tuple[str, str, str, int, str]

_BLANK = http.Request("", 0, b"", b"", b"", b"", HTTP11, (), None, None, 0, 0)


def flow_for(request: Request, caller: Caller, version: bytes = HTTP11) -> http.HTTPFlow:
    origin, fields = request.origin, request.headers.fields
    scheme, host, port = (origin.scheme, origin.host.strip("[]"), origin.port) if origin else ("", "", 0)
    if request.kind != "connect":
        fields = ((b"Host", request.host), *fields)
    flow, now = http.HTTPFlow(caller.conn, caller.server, live=True), time.time()
    # The constructor checks the type of every field, which costs more than the rest of this function.
    flow.request = copy(_BLANK)
    flow.request.data = data = copy(_BLANK.data)
    data.method, data.path, data.http_version = (
        request.method.encode("latin-1", "replace"),
        request.target,
        version,
    )
    data.scheme, data.host, data.port = scheme.encode(), host, port
    data.headers, data.content = http.Headers(fields), request.body
    data.timestamp_start = data.timestamp_end = now
    return flow


def line_of(flow: http.HTTPFlow) -> Line:
    request = flow.request
    return request.method, request.scheme, request.host, request.port, request.path


def request_in(flow: http.HTTPFlow, received: Request, line: Line) -> Request:
    """The request as other addons have left it. `received` and `line` are from before they had it."""
    if line_of(flow) != line:
        method, scheme, host, port, path = line_of(flow)
        moved = Request.make(method, f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}{path}")
        received = replace(moved, extras=received.extras, defect=received.defect or moved.defect)
    fields = [f for f in flow.request.headers.fields if received.kind == "connect" or f[0].lower() != b"host"]
    defect = received.defect or (intake.BAD_SYNTAX if intake.breaks_a_line(fields) else None)
    return replace(received, headers=Headers(fields), body=flow.request.raw_content or b"", defect=defect)


def make_response(status: int, reason: bytes, fields: Fields, version: bytes = HTTP11) -> http.Response:
    """A head alone. `Response.make` would add a length."""
    return http.Response(version, status, reason, tuple(fields), None, None, time.time(), None)


def answer_of(flow: http.HTTPFlow) -> http.Response:
    if flow.response is None:
        raise ValueError("an addon has removed the response")
    return flow.response


def message_in(flow: http.HTTPFlow) -> WebSocketMessage:
    if flow.websocket is None:
        raise ValueError("an addon has removed the WebSocket")
    return flow.websocket.messages[-1]


def response_in(flow: http.HTTPFlow) -> Response:
    answer = answer_of(flow)
    return Response(answer.status_code, Headers(answer.headers.fields))
