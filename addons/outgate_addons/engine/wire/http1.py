"""HTTP/1: strict with a client, whose broken request is still passed on to the scan; lenient with an origin.

A connection carries one exchange at a time. The next begins only when both messages of the last have ended.
"""

import re

from outgate_addons.engine.wire.codec import RESPONSE_HEAD_BYTES, SLICE_BYTES, Codec, OnRequest, Reply, Wire
from outgate_addons.engine.wire.framing import (
    BAD_FRAMING,
    UNSTATED,
    Body,
    Chunked,
    LooseChunked,
    Sized,
    UntilClose,
    cut_from,
    is_length,
    stated_size,
)
from outgate_addons.exchange.head import AS_SPACES, HTTP11, TOKEN, Fields, Head
from outgate_policies.model.verdict import Objection, Reason

_BLANK_LINES = re.compile(rb"(?:\r?\n)++")
_HEAD_END = re.compile(rb"\n\r?\n")
_MAY_BE_HTTP = re.compile(rb"\r?\Z|[!#-'*+.0-9A-Z^-z|~-]+(?:\Z| [^\n]*(?:\Z| HTTP/1\.[01]\r?\n))")
# Chromium skips up to four stray bytes, such as a byte order mark.
_STATUS_LINE = re.compile(rb".{0,4}?HTTP/(\d(?:\.\d)?)[ \t]+([1-9]\d\d)(?!\d)(.*)", re.IGNORECASE)
_FOLD = re.compile(rb"\n[ \t]+")
_AS_SPACES_IN_LINES = AS_SPACES[:10] + b"\n" + AS_SPACES[11:]
_COMPRESSED = frozenset(b"gzip x-gzip deflate compress x-compress br zstd".split())
_CHUNKED = (b"Transfer-Encoding", b"chunked")
_WITHOUT_BODY = (101, 204, 304)

NOT_HTTP = Objection(Reason.UNSUPPORTED_PROTOCOL, "Only HTTP, HTTPS and WebSockets pass.")
HEAD_TOO_LARGE = Objection(Reason.TOO_LARGE, "The head is past limits.header_bytes or limits.url_bytes.", 431)
HEAD_TOO_SLOW = Objection(Reason.RATE_LIMITED, "The head took longer than limits.request_seconds.")


class _Http1(Codec):
    def __init__(self, wire: Wire) -> None:
        super().__init__(wire)
        self.buffer = bytearray()
        self._id = 0
        self._searched = 0
        self._wants_head = False
        self._body: Body | None = None
        self._is_received = self._is_sent = False
        self._sends_chunks = self._is_last = False

    def receive(self, data: bytes) -> None:
        self.buffer += data
        if self._wants_head:
            self._read_head()
        if self._body:
            self._read_body(self._body)

    def end_of_input(self) -> None:
        if isinstance(self._body, UntilClose) and (stream := self.wire.streams.get(self._id)):
            stream.end()

    def unread(self) -> bytes:
        self._searched = 0
        return cut_from(self.buffer, len(self.buffer))

    def send_data(self, stream_id: int, data: bytes) -> None:
        self.wire.write(b"%x\r\n%b\r\n" % (len(data), data) if self._sends_chunks else data)

    def send_end(self, stream_id: int, trailers: Fields | None = None) -> None:
        if self._sends_chunks:
            self.wire.write(b"0\r\n\r\n")
        self._is_sent = True
        self._settle()

    def cut(self, stream_id: int) -> None:
        self.wire.close()

    def invite(self, stream_id: int, read_so_far: int) -> None:
        self.wire.regulate()

    @property
    def is_outrun(self) -> bool:
        return any(stream.buffered > SLICE_BYTES for stream in self.wire.streams.values())

    def _whole_head(self) -> bytes | None:
        """The next head, once all of it is here, with an LF between its lines."""
        if blank := _BLANK_LINES.match(self.buffer):
            del self.buffer[: blank.end()]
        if not (end := _HEAD_END.search(self.buffer, self._searched)):
            self._searched = max(len(self.buffer) - 2, 0)
            return None
        self._searched = 0
        return cut_from(self.buffer, end.end()).replace(b"\r\n", b"\n")[:-2]

    def _read_body(self, body: Body) -> None:
        stream, parts, is_broken = self.wire.streams.get(self._id), [], False
        try:
            for part in body.take(self.buffer) if self.buffer else ():
                parts.append(part)
        except ValueError:
            is_broken = True
        if stream and (data := b"".join(parts)):
            stream.receive(data)
        if is_broken:
            self._body = None
            self._break_off()
        elif body.is_done:
            self._body, self._is_received = None, True
            if stream:
                stream.end()
            self._settle()

    def _send_head(self, line: bytes, fields: Fields) -> None:
        self.wire.write(b"\r\n".join([line, *map(b": ".join, fields), b"\r\n"]))

    def _settle(self) -> None:
        if self._is_received and self._is_sent:
            self._is_received = self._is_sent = False
            if self._is_last:
                self.wire.close()
            else:
                self._next()

    def _read_head(self) -> None:
        raise NotImplementedError

    def _break_off(self) -> None:
        raise NotImplementedError

    def _next(self) -> None:
        """The connection is free for another exchange."""


class FromClient(_Http1):
    _head: Head

    def __init__(self, wire: Wire, on_request: OnRequest, head_bytes: int) -> None:
        super().__init__(wire)
        self._on_request = on_request
        self._head_bytes = head_bytes
        self._wants_head = True

    @property
    def is_outrun(self) -> bool:
        is_waiting = not (self._wants_head or self._body)
        return (is_waiting and len(self.buffer) > self._head_bytes) or super().is_outrun

    def give_up_on_head(self) -> None:
        if self._wants_head and self.buffer:
            self._begin(self._unfinished(HEAD_TOO_SLOW))

    def invite_body(self, stream_id: int) -> None:
        if self._head.version == HTTP11:
            self.wire.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def send_reply(self, stream_id: int, status: int, reason: bytes, fields: Fields) -> None:
        head = self._head
        # An unread body would be taken for the next request.
        self._is_last = (
            not self._is_received
            or head.version != HTTP11
            or self.wire.draining
            or b"close" in _tokens(head.fields, b"connection")
        )
        is_sized = status in _WITHOUT_BODY or b"content-length" in [name.lower() for name, _ in fields]
        is_chunked = not is_sized and head.version == HTTP11
        self._sends_chunks = is_chunked and head.method != b"HEAD"
        framing = [(b"Connection", b"close")] * (self._is_last and status != 101) + [_CHUNKED] * is_chunked
        self._send_head(b"HTTP/1.1 %d %b" % (status, reason), fields + framing)

    def send_end(self, stream_id: int, trailers: Fields | None = None) -> None:
        self._is_received = True  # or else `send_reply` has made this exchange the last
        super().send_end(stream_id)

    def switch(self) -> None:
        """From here on, the stream carries a WebSocket's frames."""
        self._body = UntilClose()
        self.receive(self.unread().lstrip(b"\r\n"))

    def _read_head(self) -> None:
        if head := self._whole_head():
            self._begin(_split(head.split(b"\n")))
        elif len(self.buffer) > self._head_bytes:
            self._begin(self._unfinished(HEAD_TOO_LARGE))
        elif not _MAY_BE_HTTP.match(self.buffer[:1024]):
            self._begin(Head(b"", b"", HTTP11, [], defect=NOT_HTTP))

    def _unfinished(self, defect: Objection) -> Head:
        head = _split(self.unread().splitlines())
        head.defect = defect
        return head

    def _begin(self, head: Head) -> None:
        self._id, self._head, self._wants_head = self._id + 1, head, False
        try:
            size = stated_size(head.fields, head.version)
        except ValueError:
            size, head.defect = 0, head.defect or BAD_FRAMING
        if head.defect:
            head.raw += self.unread()  # where this request ends is unknown, so nothing after it is parsed
        else:
            head.body_size = 0 if size == UNSTATED else size
            self._body = Chunked(head.trailers) if head.body_size is None else Sized(head.body_size)
        self._on_request(self._id, head)

    def _break_off(self) -> None:
        self._head.defect, self._head.raw = BAD_FRAMING, self.unread()
        if stream := self.wire.streams.get(self._id):
            stream.end()

    def _next(self) -> None:
        self._wants_head = True
        if self.buffer:
            self.receive(b"")


class ToOrigin(_Http1):
    _method = b""

    def send_request(self, stream_id: int, method: bytes, target: bytes, fields: Fields) -> None:
        self._id, self._method, self._wants_head = stream_id, method, True
        self._sends_chunks = _CHUNKED in fields
        self._send_head(b"%b %b HTTP/1.1" % (method, target), fields)

    def receive(self, data: bytes) -> None:
        super().receive(data)
        if self.buffer and not (self._wants_head or self._body):
            self.wire.close()  # what nobody asked for would pass for the next request's answer

    def _read_head(self) -> None:
        try:
            while head := self._whole_head():
                reply, body, is_last = _reply(head)
                if reply.status >= 200 or reply.status == 101:  # `103 Early Hints` is not the answer
                    return self._begin(reply, body, is_last)
        except ValueError:
            self.wire.close()
        if len(self.buffer) > RESPONSE_HEAD_BYTES:
            self.wire.close()

    def _begin(self, reply: Reply, body: Body, is_last: bool) -> None:
        if reply.status == 101:
            body = UntilClose()
            self.buffer += self.unread().lstrip(b"\r\n")
        elif reply.status in _WITHOUT_BODY or self._method in (b"HEAD", b"CONNECT"):
            body = Sized(0)
        self._wants_head, self._body, self._is_last = False, body, is_last
        if stream := self.wire.streams.get(self._id):
            stream.reply = reply
            stream.wake()

    def _break_off(self) -> None:
        self.wire.close()


def _tokens(fields: Fields, wanted: bytes) -> list[bytes]:
    return [
        one.strip() for name, value in fields if name.lower() == wanted for one in value.lower().split(b",")
    ]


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


def _reply(head: bytes) -> tuple[Reply, Body, bool]:
    """As lenient as a browser. Also gives the body's framing, and whether the connection ends with it."""
    first, *lines = _FOLD.sub(b" ", head.translate(_AS_SPACES_IN_LINES)).split(b"\n")
    if not (status := _STATUS_LINE.match(first)):
        raise ValueError("not HTTP")
    fields: Fields = []
    framing: Fields = []
    for line in lines:
        name, colon, value = line.partition(b":")
        if (name := name.rstrip()).lower() in (b"content-length", b"transfer-encoding"):
            framing.append((name, value))
        elif colon and name and not name.translate(None, TOKEN):
            fields.append((name, value.strip()))

    version = HTTP11 if status[1] >= b"1.1" else b"HTTP/1.0"
    reply = Reply(int(status[2]), status[3].strip(), version, fields)
    connection = _tokens(fields, b"connection")
    is_last = b"close" in connection or (version != HTTP11 and b"keep-alive" not in connection)
    body, is_in_doubt = _body_of(reply, framing)
    return reply, body, is_last or is_in_doubt


def _body_of(reply: Reply, framing: Fields) -> tuple[Body, bool]:
    """Adds a valid length to the reply. Also says whether what follows on the connection is in doubt."""
    lengths = {int(one) if is_length(one) else UNSTATED for one in _tokens(framing, b"content-length")}
    codings = set(_tokens(framing, b"transfer-encoding"))
    if not _COMPRESSED.isdisjoint(codings):
        raise ValueError("the body cannot be read")
    if reply.status == 204:
        return Sized(0), bool(codings or lengths - {0})
    if b"chunked" in codings:
        return LooseChunked(), bool(lengths) or len(codings) > 1 or reply.version != HTTP11
    if len(lengths) > 1:
        raise ValueError("the body has two lengths")
    if (length := lengths.pop() if lengths else UNSTATED) == UNSTATED:
        return UntilClose(), bool(codings)
    reply.fields.append((b"Content-Length", b"%d" % length))
    return Sized(length), bool(codings)
