"""One request from a client, and the means to answer it."""

from http.client import responses

from outgate_addons.engine.wire import http1, http2
from outgate_addons.engine.wire.framing import BAD_FRAMING
from outgate_addons.engine.wire.link import Link
from outgate_addons.engine.wire.stream import Stream
from outgate_addons.exchange.faults import ClientGone, Interruption
from outgate_addons.exchange.head import HTTP2, Fields, Head

type FromClient = http1.FromClient | http2.FromClient


class Incoming(Stream):
    codec: FromClient

    def __init__(self, link: Link, codec: FromClient, stream_id: int, head: Head) -> None:
        super().__init__(link, codec, stream_id)
        self.head = head
        self.trailers = head.trailers
        self.answered = False
        """The head of a response has been sent."""
        self.interruption = Interruption()
        self._finished = False
        self._switched = False

    @property
    def is_http2(self) -> bool:
        return self.head.version == HTTP2

    def end(self) -> None:
        # h2 lets trailers end a body early. An origin would take the next request for the rest of it.
        if (size := self.head.body_size) and self._taken + self.buffered < size and not self._error:
            self.head.defect = BAD_FRAMING
        super().end()

    def lost(self) -> None:
        super().lost()
        if not (self._switched or self._finished):  # a WebSocket's last frames are still to be read
            self.interruption.interrupt(ClientGone())

    def invite_body(self) -> None:
        """Answer `Expect: 100-continue`."""
        self.codec.invite_body(self.id)

    def respond(self, status: int, fields: Fields, body: bytes = b"") -> None:
        """A whole response of Outgate's own. One that comes too late is left out, and the stream is cut."""
        if self.answered:
            return
        self.start(
            status, responses.get(status, "").encode(), [*fields, (b"Content-Length", b"%d" % len(body))]
        )
        if self.head.method != b"HEAD":
            self.send_now(body)
        self.finish()

    def start(self, status: int, reason: bytes, fields: Fields) -> None:
        """Send a response's head, framed for this client. `fields` holds no hop-by-hop field."""
        self.answered = True
        self.codec.send_reply(self.id, status, reason, fields)

    def finish(self, trailers: Fields | None = None) -> None:
        self._finished = True
        self.codec.send_end(self.id, trailers)

    def switch(self, fields: Fields) -> None:
        """Accept a WebSocket handshake. From here on, `read` and `write` carry frames."""
        if not isinstance(self.codec, http1.FromClient):
            raise RuntimeError("a WebSocket over HTTP/2")
        self.start(101, b"Switching Protocols", fields)
        self._complete, self._switched = False, True
        self.codec.switch()

    def become_tunnel(self) -> None:
        self.answered = self._finished = True

    def release(self) -> None:
        # A response that was cut short must look so to the client.
        if self._switched:
            self.link.close()
        elif not (self._finished or self.link.closed):
            self.codec.cut(self.id)
        self.interruption.cause = None  # its traceback would keep this exchange's buffers alive
        super().release()

    def _broken(self) -> Exception:
        return ClientGone()

    def _stalled(self) -> Exception:
        return TimeoutError()
