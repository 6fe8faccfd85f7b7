"""One request from a client, and the means to answer it."""

import asyncio
from http import HTTPStatus
from typing import TYPE_CHECKING

from mitmproxy.proxy.layers.http import (
    ErrorCode,
    ResponseData,
    ResponseEndOfMessage,
    ResponseHeaders,
    ResponseProtocolError,
    ResponseTrailers,
)

from outgate_addons.faults import ClientGone
from outgate_addons.mitm.head import HTTP2, HTTP11, Fields, Head, make_headers, make_response
from outgate_addons.mitm.stream import Stream

if TYPE_CHECKING:
    from outgate_addons.mitm.client import Client


class Flow(Stream):
    def __init__(self, client: "Client", stream_id: int, head: Head) -> None:
        super().__init__(client, stream_id)
        self.client = client
        self.head = head
        self.trailers = head.trailers
        self.answered = False
        """The head of a response has been sent."""
        self.interruption: Exception | None = None
        self._interruptible: asyncio.Task[None] | None = None
        self._finished = False
        self._last = False
        self._switched = False
        self._unsent_head: ResponseHeaders | None = None

    @property
    def is_http2(self) -> bool:
        return self.head.version == HTTP2

    def allow_interruption(self) -> None:
        """Until this is called, even a request whose client has left runs on, so that it is scanned."""
        if self.interruption:
            raise self.interruption
        self._interruptible = asyncio.current_task()

    def forbid_interruption(self) -> None:
        self._interruptible = None

    def interrupt(self, cause: Exception) -> None:
        """Stop the exchange wherever it waits. The cancelled task finds the cause in `interruption`."""
        if not self.interruption and not self._finished:
            self.interruption = cause
            self.client.loop.call_soon(self._cancel)  # never from inside the task itself

    def _cancel(self) -> None:
        if self._interruptible:
            self._interruptible.cancel()

    def lost(self) -> None:
        super().lost()
        if not self._switched:  # a WebSocket's last frames are still to be read
            self.interrupt(ClientGone())

    def invite_body(self) -> None:
        """Answer `Expect: 100-continue`."""
        if self.head.version == HTTP11:
            self.client.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def respond(self, status: int, fields: Fields, body: bytes = b"") -> None:
        """A whole response of Outgate's own."""
        self.start(
            status, HTTPStatus(status).phrase.encode(), [*fields, (b"Content-Length", b"%d" % len(body))]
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
            self._last = bool(unread or head.defect or head.version != HTTP11 or self.client.draining)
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
            self.client.loop.call_soon(self._send_head)
        else:
            self._send_head()

    def _send_head(self) -> None:
        if head := self._unsent_head:
            self._unsent_head = None
            self.client.send(head)

    def finish(self, trailers: Fields | None = None) -> None:
        self._finished = True
        if self._unsent_head:
            self._unsent_head.end_stream = not trailers
            self._send_head()
        if trailers and self.is_http2:
            self.client.send(ResponseTrailers(self.id, make_headers(trailers)))
        if self._last and (self.head.defect or not self._complete):
            self.client.close()
            return
        self.client.send(ResponseEndOfMessage(self.id))

    def switch(self, fields: Fields) -> None:
        """Accept a WebSocket handshake. From here on, `read` and `write` carry frames."""
        self.start(101, b"Switching Protocols", fields)
        self.expect_more()
        self._switched = True
        self.client.send(ResponseEndOfMessage(self.id))

    def open_tunnel(self) -> None:
        """Accept a CONNECT. Nothing is dialled."""
        self.answered = self._finished = True
        self.client.open_tunnel(self)

    def release(self) -> None:
        # A response that was cut short must look so to the client.
        if self._switched:
            self.client.close()
        elif not self._finished:
            self.client.send(ResponseProtocolError(self.id, "", ErrorCode.KILL))
        self.interruption = self._interruptible = None
        super().release()

    def send_now(self, data: bytes) -> None:
        if data:  # an empty chunk would end a chunked body
            self._send_head()
            self.client.send(ResponseData(self.id, data))

    def _broken(self) -> Exception:
        return ClientGone()

    def _stalled(self) -> Exception:
        return TimeoutError()
