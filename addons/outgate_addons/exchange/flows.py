"""Between mitmproxy's flows, which addons work on, and the frozen messages that the policies judge."""

import time
from collections.abc import Iterable
from dataclasses import replace

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage

from outgate_addons.exchange import intake
from outgate_addons.exchange.caller import Caller
from outgate_addons.exchange.head import HTTP11
from outgate_policies.model.messages import Headers, Request, Response

type Line = tuple[bytes, bytes, str, int, bytes]

_REQUEST = http.Request("", 0, b"", b"", b"", b"", HTTP11, (), None, None, 0, 0)
_RESPONSE = http.Response(HTTP11, 200, b"", (), None, None, 0, None)


def _like[T](blank: T, **values: object) -> T:
    """mitmproxy's constructors check the type of every field, which costs more than parsing the message."""
    made = object.__new__(type(blank))
    made.__dict__ = blank.__dict__ | values
    return made


def flow_for(request: Request, caller: Caller, version: bytes = HTTP11) -> http.HTTPFlow:
    origin, fields = request.origin, request.headers.fields
    scheme, host, port = origin or ("", "", 0)
    if request.kind != "connect":
        fields = ((b"Host", request.host), *fields)
    flow = http.HTTPFlow(caller.conn, caller.server, live=True)
    data = _like(
        _REQUEST.data,
        method=request.method.encode("latin-1", "replace"),
        scheme=scheme.encode(),
        host=host.strip("[]"),
        port=port,
        path=request.target,
        http_version=version,
        headers=_like(_REQUEST.headers, fields=fields),
        content=request.body,
        timestamp_start=flow.timestamp_created,
        timestamp_end=flow.timestamp_created,
    )
    flow.request = _like(_REQUEST, data=data)
    return flow


def make_response(
    status: int, reason: bytes, version: bytes, fields: Iterable[tuple[bytes, bytes]]
) -> http.Response:
    """A head alone. `Response.make` would add a length."""
    data = _like(
        _RESPONSE.data,
        status_code=status,
        reason=reason,
        http_version=version,
        headers=_like(_RESPONSE.headers, fields=tuple(fields)),
        timestamp_start=time.time(),
    )
    return _like(_RESPONSE, data=data)


def line_of(flow: http.HTTPFlow) -> Line:
    data = flow.request.data
    return data.method, data.scheme, data.host, data.port, data.path


def request_in(flow: http.HTTPFlow, received: Request, line: Line) -> Request:
    """The request as other addons have left it. `received` and `line` are from before they had it."""
    theirs = flow.request
    if line_of(flow) != line:
        url = f"{theirs.scheme}://{with_port(theirs.host, theirs.port)}{theirs.path}"
        moved = Request.make(theirs.method, url)
        received = replace(moved, extras=received.extras, defect=received.defect or moved.defect)
    fields = tuple(
        [f for f in theirs.headers.fields if received.kind == "connect" or f[0].lower() != b"host"]
    )
    if fields != received.headers.fields:
        received = replace(received, headers=Headers(fields))
    if not received.defect and intake.breaks_a_line(fields):
        received = replace(received, defect=intake.BAD_SYNTAX)
    body = theirs.raw_content or b""
    return received if body is received.body else replace(received, body=body)


def with_port(host: str, port: int) -> str:
    """For a host as mitmproxy writes it, where an IPv6 address has no brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def answer_of(flow: http.HTTPFlow) -> http.Response:
    if flow.response is None:
        raise ValueError("an addon has removed the response")
    return flow.response


def message_in(flow: http.HTTPFlow) -> WebSocketMessage:
    if flow.websocket is None:
        raise ValueError("an addon has removed the WebSocket")
    return flow.websocket.messages[-1]


def response_in(flow: http.HTTPFlow) -> Response:
    answer = answer_of(flow).data
    return Response(answer.status_code, Headers(answer.headers.fields))
