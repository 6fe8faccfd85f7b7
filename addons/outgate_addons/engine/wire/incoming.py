"""One request from a client, and the means to answer it."""

from mitmproxy.net.http.status_codes import RESPONSES
from mitmproxy.proxy.layers.http import (
    ErrorCode,
    ResponseData,
    ResponseEndOfMessage,
    ResponseHeaders,
    ResponseProtocolError,
    ResponseTrailers,
)

from outgate_addons.engine.wire.link import Link
from outgate_addons.engine.wire.messages import make_headers, make_response
from outgate_addons.engine.wire.stream import Stream
from outgate_addons.exchange.faults import ClientGone, Interruption
from outgate_addons.exchange.head import HTTP2, HTTP11, Fields, Head


class Incoming(Stream):
    def __init__(self, link: Link, stream_id: int, head: Head) -> None:
        super().__init__(link, stream_id)
        self.head = head
        self.trailers = head.trailers
        self.answered = False
        """The head of a response has been sent."""
        self.interruption = Interruption()
        self._finished = False
        self._last = False
        self._switched = False
        self._unsent_head: ResponseHeaders | None = None

    @property
    def is_http2(self) -> bool:
        return self.head.version == HTTP2

    def lost(self) -> None:
        super().lost()
        if not (self._switched or self._finished):  # a WebSocket's last frames are still to be read
            self.interruption.interrupt(ClientGone())

    def invite_body(self) -> None:
        """Answer `Expect: 100-continue`."""
        if self.head.version == HTTP11:
            self.link.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        elif self.is_http2:
            self.link.send(ResponseHeaders(self.id, make_response(100, b"", HTTP2, [])))

    def respond(self, status: int, fields: Fields, body: bytes = b"") -> None:
        """A whole response of Outgate's own. One that comes too late is left out, and the stream is cut."""
        if self.answered:
            return
        self.start(
            status, RESPONSES.get(status, "").encode(), [*fields, (b"Content-Length", b"%d" % len(body))]
        )
        if self.head.method != b"HEAD":
            self.send_now(body)
        self.finish()

    def start(self, status: int, reason: bytes, fields: Fields) -> None:
        """Send a response's head, framed for this client. `fields` holds no hop-by-hop field."""
        head = self.head
        if self.is_http2:
            response = make_response(status, b"", HTTP2, [(name.lower(), value) for name, value in fields])
        else:
            # An unread body would be taken for the next request.
            unread = not self._complete and head.body_size != 0
            self._last = bool(unread or head.defect or head.version != HTTP11 or self.link.draining)
            sized = status in (101, 204, 304) or any(name.lower() == b"content-length" for name, _ in fields)
            if self._last and status != 101:
                fields = [*fields, (b"Connection", b"close")]
            if not sized and head.version == HTTP11:
                fields = [*fields, (b"Transfer-Encoding", b"chunked")]
            response = make_response(status, reason, HTTP11, fields)
        self.answered = True
        self._unsent_head = ResponseHeaders(self.id, response)
        if self.is_http2:
            # If no body follows, the head itself must end the stream: that is how gRPC reports an error.
            self.link.loop.call_soon(self._send_head)
        else:
            self._send_head()

    def _send_head(self) -> None:
        if head := self._unsent_head:
            self._unsent_head = None
            self.link.send(head)

    def finish(self, trailers: Fields | None = None) -> None:
        self._finished = True
        if self._unsent_head:
            self._unsent_head.end_stream = not trailers
            self._send_head()
        if trailers and self.is_http2:
            self.link.send(ResponseTrailers(self.id, make_headers(trailers)))
        if self._last and (self.head.defect or not self._complete):
            self.link.close()
            return
        self.link.send(ResponseEndOfMessage(self.id))

    def switch(self, fields: Fields) -> None:
        """Accept a WebSocket handshake. From here on, `read` and `write` carry frames."""
        self.start(101, b"Switching Protocols", fields)
        self.expect_more()
        self._switched = True
        self.link.send(ResponseEndOfMessage(self.id))

    def become_tunnel(self) -> None:
        self.answered = self._finished = True

    def release(self) -> None:
        # A response that was cut short must look so to the client.
        if self._switched:
            self.link.close()
        elif not self._finished:
            self.link.send(ResponseProtocolError(self.id, "", ErrorCode.KILL))
        self.interruption.cause = None  # its traceback would keep this exchange's buffers alive
        super().release()

    def send_now(self, data: bytes) -> None:
        if data:  # an empty chunk would end a chunked body
            self._send_head()
            self.link.send(ResponseData(self.id, data))

    def _broken(self) -> Exception:
        return ClientGone()

    def _stalled(self) -> Exception:
        return TimeoutError()
