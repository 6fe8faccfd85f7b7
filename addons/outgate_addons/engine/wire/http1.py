"""mitmproxy's HTTP/1 layers, with a cap on heads, and with trailers and interim responses handled."""

import re

import h11
from h11._readers import ChunkedReader
from h11._receivebuffer import ReceiveBuffer
from mitmproxy import http
from mitmproxy.net.http import http1
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers.http import (
    ErrorCode,
    Http1Client,
    Http1Server,
    ReceiveHttp,
    RequestEndOfMessage,
    ResponseHeaders,
    ResponseProtocolError,
)
from mitmproxy.proxy.layers.http._http1 import TBodyReader, make_body_reader

from outgate_addons.engine.wire.messages import HeadReceived, body_size, make_request, make_response
from outgate_addons.exchange.head import HTTP11, Fields, Head
from outgate_policies.model.verdict import Objection, Reason

RESPONSE_HEAD_BYTES = 256 * 1024  # what Chromium accepts
_MAY_BE_HTTP = re.compile(rb"\r?\Z|[!#-'*+.0-9A-Z^-z|~-]+(?:\Z| [^\n]*(?:\Z| HTTP/1\.[01]\r?\n))")

_STATUS_LINE = re.compile(rb"(HTTP/1\.[01]) +([1-9]\d\d)(?: +([^\r]*))?\s*")
_NAME = re.compile(rb"[!#-'*+.0-9A-Z^-z|~-]+")
_CHUNK_EXTENSION = re.compile(rb"[\r\n]*[0-9a-fA-F]+;(.*)\r\n")
_NOTED_BYTES, _NOTED_LINES = 4096, 64

NOT_HTTP = Objection(Reason.UNSUPPORTED_PROTOCOL, "Only HTTP, HTTPS and WebSockets pass.")
BAD_FRAMING = Objection(Reason.UNSUPPORTED_PROTOCOL, "A header name or the request's framing is invalid.")
HEAD_TOO_LARGE = Objection(Reason.TOO_LARGE, "The head is past limits.header_bytes or limits.url_bytes.", 431)
HEAD_TOO_SLOW = Objection(Reason.RATE_LIMITED, "The head took longer than limits.request_seconds.")


class _Chunked(ChunkedReader):
    """Bounds what lies between chunks, and sets it aside for the scan. mitmproxy raises on trailers."""

    def __init__(self, trailers: Fields) -> None:
        super().__init__()
        self._trailers = trailers

    def __call__(self, buf: ReceiveBuffer) -> h11.Data | h11.EndOfMessage | None:
        between = b"" if self._bytes_in_chunk else bytes(buf._data[:_NOTED_BYTES])
        try:
            event = super().__call__(buf)
        except h11.ProtocolError:
            self._trailers.append((b"chunk", between))  # h11 has eaten the line that it rejects
            raise
        if (extension := _CHUNK_EXTENSION.match(between)) and len(self._trailers) < _NOTED_LINES:
            self._trailers.append((b"chunk", extension[1]))
        if event is None and len(buf) > RESPONSE_HEAD_BYTES:
            raise h11.RemoteProtocolError("endless chunk header or trailer")
        if isinstance(event, h11.EndOfMessage):
            self._trailers += event.headers.raw_items()
            return h11.EndOfMessage()
        return event


def _body_reader(size: int | None, trailers: Fields) -> TBodyReader:
    return _Chunked(trailers) if size is None else make_body_reader(size)


class FromClient(Http1Server):
    """Passes every head on, even a broken one: what was read must be scanned before it is refused."""

    def __init__(self, context: Context, head_bytes: int) -> None:
        super().__init__(context)
        self.head_bytes = head_bytes
        self.overdue = False

    def unread(self) -> bytes:
        """Take what is buffered and not yet parsed."""
        return bytes(self.buf.maybe_extract_at_most(len(self.buf)) or b"")

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if isinstance(event, events.ConnectionClosed):
            yield commands.CloseConnection(self.conn)
            return
        while (lines := self.buf.maybe_extract_lines()) == []:
            pass  # blank lines between requests
        if lines:
            head = _split([bytes(line) for line in lines])
        elif len(self.buf) > self.head_bytes or (self.overdue and self.buf):
            head = _split(self.unread().splitlines())
            head.defect = HEAD_TOO_SLOW if self.overdue else HEAD_TOO_LARGE
        elif not _MAY_BE_HTTP.match(self.buf._data[:1024]):
            head = Head(b"", b"", HTTP11, [], defect=NOT_HTTP, raw=self.unread())
        else:
            return

        self._head = head
        self.request = make_request(head.method, head.target, head.version, head.fields)
        try:
            size = body_size(self.request)
            head.body_size = 0 if size == -1 else size
        except ValueError:
            head.defect = head.defect or BAD_FRAMING
        if head.defect:
            # Where this request ends is unknown, so nothing after it is parsed.
            head.body_size, head.raw = 0, head.raw + self.unread()
            self.state = self.wait
            yield HeadReceived(self.stream_id, head)
            return
        yield HeadReceived(self.stream_id, head)
        self.body_reader = _body_reader(head.body_size, head.trailers)
        self.state = self.read_body
        yield from self.state(event)

    def read_body(self, event: events.Event) -> CommandGenerator[None]:
        for command in super().read_body(event):
            if isinstance(command, commands.CloseConnection) and isinstance(event, events.DataReceived):
                # A broken chunk. mitmproxy would hang up without saying why.
                self._head.defect, self._head.raw = BAD_FRAMING, self.unread()
                self.state = self.wait
                yield ReceiveHttp(RequestEndOfMessage(self.stream_id))
                return
            yield command


def _split(lines: list[bytes]) -> Head:
    method, _, rest = lines[0].partition(b" ")
    target, _, version = rest.rpartition(b" ")
    fields = []
    for line in lines[1:]:
        name, colon, value = line.partition(b":")
        # The space makes a line with no colon an invalid name.
        fields.append((name if colon else name + b" ", value.strip(b" \t")))
    if version in (HTTP11, b"HTTP/1.0"):
        return Head(method, target, version, fields)
    return Head(b"", b"", HTTP11, fields, defect=NOT_HTTP, raw=lines[0])


class ToOrigin(Http1Client):
    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if not (isinstance(event, events.DataReceived) and self.request and self.stream_id):
            yield from super().read_headers(event)
            return
        try:
            while (lines := self.buf.maybe_extract_lines()) is not None:
                if not lines:
                    continue
                response = _response([bytes(line) for line in lines])
                # mitmproxy would take `103 Early Hints` for the answer and lose the real one.
                if response.status_code >= 200 or response.status_code == 101:
                    break
            else:
                if len(self.buf) > RESPONSE_HEAD_BYTES:
                    raise ValueError("endless head")
                return
            body_size(response)
            size = http1.expected_http_body_size(self.request, response)
        except ValueError:
            yield ReceiveHttp(ResponseProtocolError(self.stream_id, "", ErrorCode.RESPONSE_VALIDATION_FAILED))
            yield commands.CloseConnection(self.conn)
            return
        self.response = response
        yield ReceiveHttp(ResponseHeaders(self.stream_id, response, size == 0))
        self.body_reader = _body_reader(size, [])
        self.state = self.read_body
        yield from self.state(event)


def _response(lines: list[bytes]) -> http.Response:
    """As lenient as a browser. Outgate frames the answer anew, so the client never sees the sloppy form."""
    status = _STATUS_LINE.fullmatch(lines[0])
    if status is None:
        raise ValueError("not HTTP")
    version, code = status[1], int(status[2])
    fields: Fields = []
    framing: dict[bytes, list[bytes]] = {b"content-length": [], b"transfer-encoding": []}
    for line in lines[1:]:
        name, colon, value = line.partition(b":")
        if line[:1] in b" \t" and fields:
            fields[-1] = fields[-1][0], fields[-1][1] + b" " + line.strip()
        elif (name := name.rstrip()).lower() in framing:
            framing[name.lower()] += [part.strip().lower() for part in value.split(b",")]
        elif colon and _NAME.fullmatch(name):
            fields.append((name, value.strip()))

    lengths = {int(length) for length in framing[b"content-length"]}
    codings = set(framing[b"transfer-encoding"]) - {b"identity"}
    if codings - {b"chunked"} or (not codings and len(lengths) > 1):
        raise ValueError("the body cannot be read")
    if codings and code >= 200 and code != 204:
        # Where the origin is unsure of its framing, what follows on the connection is not to be trusted.
        fields += [(b"Connection", b"close")] if lengths or version != HTTP11 else []
        return make_response(code, status[3] or b"", HTTP11, [*fields, (b"Transfer-Encoding", b"chunked")])
    fields += [(b"Connection", b"close")] if codings else [(b"Content-Length", b"%d" % n) for n in lengths]
    return make_response(code, status[3] or b"", version, fields)
