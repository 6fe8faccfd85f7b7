"""mitmproxy's HTTP/2 layers, with flow control that follows the reader, and a graceful GOAWAY."""

from collections.abc import Iterable
from typing import Any

import h2.config
import h2.events
import h2.exceptions
import hpack
from h2.errors import ErrorCodes
from hyperframe.frame import DataFrame, Frame, GoAwayFrame, SettingsFrame
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers.http import Http2Client, Http2Server, ReceiveHttp, ResponseHeaders
from mitmproxy.proxy.layers.http._http2 import StreamState
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection

from outgate_addons.engine.wire.http1 import BAD_FRAMING, RESPONSE_HEAD_BYTES
from outgate_addons.engine.wire.messages import HeadReceived, body_size, make_request, make_response
from outgate_addons.exchange.head import HTTP2, Head

_FIRST_WINDOW = 256 * 1024
_LARGEST_WINDOW = 2 * 1024 * 1024
_CONNECTION_WINDOW = 2**31 - 1
_LAST_SETTING = 8
_CONTENT = (h2.events.RequestReceived, h2.events.DataReceived, h2.events.TrailersReceived)
_PSEUDO = (b":method", b":path", b":scheme", b":authority")


class PacedConnection(BufferedH2Connection):
    """mitmproxy grants each stream 2 GB at once. This grants more only as the stream is read."""

    MAX_CLOSED_STREAMS = 2048  # h2 remembers 65,536 for each connection

    def __init__(self, config: h2.config.H2Configuration, header_bytes: int) -> None:
        super().__init__(config)
        self.local_settings.initial_window_size = _FIRST_WINDOW
        self.local_settings.max_frame_size = self.max_inbound_frame_size = (
            2**14 if not config.client_side else 2**17
        )
        self.local_settings.max_header_list_size = self.decoder.max_header_list_size = header_bytes
        self.local_settings.enable_push = 0
        # One pending value is taken per call, and the base class has queued its own.
        self.local_settings.acknowledge()
        self.going_away = False

    @property
    def _is_closed(self) -> bool:
        return self.state_machine.state.name == "CLOSED"

    def acknowledge_received_data(self, acknowledged_size: int, stream_id: int) -> None:
        # The connection's window stays open, so that one unread stream never stalls the others.
        if self.inbound_flow_control_window < _CONNECTION_WINDOW // 2 and not self._is_closed:
            self.increment_flow_control_window(_CONNECTION_WINDOW - self.inbound_flow_control_window)

    def invite(self, stream_id: int, read_so_far: int) -> None:
        """The stream's reader has caught up. The longer it keeps up, the wider the window."""
        stream = self.streams.get(stream_id)
        if stream is None or not stream.open or self._is_closed:
            return
        window = min(max(read_so_far, _FIRST_WINDOW), _LARGEST_WINDOW)
        if stream.inbound_flow_control_window < window // 2:
            self.increment_flow_control_window(window - stream.inbound_flow_control_window, stream_id)

    def unsent(self, stream_id: int) -> bool:
        return bool(self.stream_buffers.get(stream_id))

    def _receive_settings_frame(self, frame: SettingsFrame) -> tuple[list[Frame], list[h2.events.Event]]:
        # h2 keeps a queue for each unknown setting, and a peer can name 65,000 of them.
        frame.settings = {code: value for code, value in frame.settings.items() if code <= _LAST_SETTING}
        return super()._receive_settings_frame(frame)

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[h2.events.Event]]:
        if frame.error_code or not self.config.client_side:
            return super()._receive_goaway_frame(frame)
        # h2 would drop every open stream, though the origin still answers those up to `last_stream_id`.
        self.going_away = True
        return [], [
            h2.events.StreamReset(stream_id=stream_id, error_code=ErrorCodes.REFUSED_STREAM)
            for stream_id in self.streams
            if stream_id > frame.last_stream_id
        ]


class _Decoder(hpack.Decoder):
    latest: Iterable[Any] = ()

    def decode(self, data: bytes, raw: bool = False) -> Iterable[hpack.HeaderTuple]:
        self.latest = super().decode(data, raw)
        return self.latest


class _ClientConnection(PacedConnection):
    """On a protocol error h2 forgets all that came in the same read, which must still be scanned."""

    def __init__(self, config: h2.config.H2Configuration, header_bytes: int) -> None:
        super().__init__(config, header_bytes)
        self.decoder = self._decoder = _Decoder(header_bytes)
        self.rejected = b""
        self._parsed: list[h2.events.Event] = []

    def receive_data(self, data: bytes) -> list[Any]:
        try:
            return list(super().receive_data(data))
        except h2.exceptions.ProtocolError as error:
            self.rejected += bytes(self.incoming_buffer._data) if self.highest_inbound_stream_id else data
            return [*(event for event in self._parsed if isinstance(event, _CONTENT)), error]
        finally:
            self._parsed = []

    def _receive_frame(self, frame: Frame) -> list[h2.events.Event]:
        try:
            events = super()._receive_frame(frame)
        except h2.exceptions.ProtocolError:
            fields = b"\n".join(b": ".join(field) for field in self._decoder.latest)
            self.rejected = frame.data if isinstance(frame, DataFrame) else fields
            raise
        self._decoder.latest = ()
        self._parsed += events
        return events


class FromClient(Http2Server):
    """Passes every head on, even a broken one: what was read must be scanned before it is refused."""

    h2_conn: _ClientConnection

    def __init__(self, context: Context, head_bytes: int) -> None:
        super().__init__(context)
        self.h2_conn = _ClientConnection(self.h2_conf, 2 * head_bytes)

    def unread(self) -> bytes:
        return self.h2_conn.rejected

    def protocol_error(
        self, message: str, error_code: int = ErrorCodes.PROTOCOL_ERROR
    ) -> CommandGenerator[None]:
        return super().protocol_error("", error_code)  # h2's message quotes the request

    def forget(self, stream_id: int) -> None:
        """mitmproxy keeps an entry for every request."""
        self.streams.pop(stream_id, None)
        if not self.h2_conn.unsent(stream_id):
            self.h2_conn.stream_trailers.pop(stream_id, None)

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, h2.events.DataReceived) and event.stream_id not in self.streams:
            # The rest of a refused upload is thrown away: some clients read no answer until all is sent.
            self.h2_conn.invite(event.stream_id, _LARGEST_WINDOW)
        if not isinstance(event, h2.events.RequestReceived):
            return (yield from super().handle_h2_event(event))
        pseudo: dict[bytes, bytes] = {}
        fields = []
        for name, value in event.headers:
            if name in _PSEUDO and name not in pseudo:
                pseudo[name] = value
            else:
                fields.append((name, value))  # a stray pseudo-header is an invalid name
        method, path = pseudo.get(b":method", b""), pseudo.get(b":path", b"")
        head = Head(method, path, HTTP2, fields, 0, pseudo.get(b":scheme", b""), pseudo.get(b":authority"))
        try:
            size = body_size(make_request(method, path, HTTP2, fields))
            if not event.stream_ended:
                head.body_size = size if size and size > 0 else None
        except ValueError:
            head.defect = BAD_FRAMING
        self.streams[event.stream_id] = StreamState.HEADERS_RECEIVED
        yield HeadReceived(event.stream_id, head)
        return False


class ToOrigin(Http2Client):
    h2_conn: PacedConnection
    provisional_max_concurrency = 100  # the least that RFC 9113 recommends; mitmproxy's 10 costs a round trip

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.h2_conn = PacedConnection(self.h2_conf, RESPONSE_HEAD_BYTES)
        self.unheard: set[int] = set()
        """The streams that the origin says it did not act on."""
        self.wants_http1 = False

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        is_expected = self.streams.get(getattr(event, "stream_id", 0)) is StreamState.EXPECTING_HEADERS
        if isinstance(event, h2.events.ResponseReceived) and is_expected and event.headers[0][1].isdigit():
            # As mitmproxy does, but without its run-time type checks. h2 has seen that `:status` is first.
            response = make_response(int(event.headers[0][1]), b"", HTTP2, list(event.headers[1:]))
            self.streams[event.stream_id] = StreamState.HEADERS_RECEIVED
            yield ReceiveHttp(ResponseHeaders(event.stream_id, response, bool(event.stream_ended)))
            return False
        code = getattr(event, "error_code", None)
        if code in (ErrorCodes.REFUSED_STREAM, ErrorCodes.HTTP_1_1_REQUIRED):
            self.wants_http1 |= code == ErrorCodes.HTTP_1_1_REQUIRED
            if isinstance(event, h2.events.StreamReset):
                self.unheard.add(self.their_stream_id.get(event.stream_id, 0))
            elif isinstance(event, h2.events.ConnectionTerminated) and self.wants_http1:
                self.unheard.update(self.our_stream_id)
        return (yield from super().handle_h2_event(event))

    @property
    def capacity(self) -> int:
        if self.h2_conn.going_away:
            return 0
        return min(self.h2_conn.remote_settings.max_concurrent_streams, 100)

    def forget(self, stream_id: int) -> None:
        """mitmproxy keeps these entries for the life of the connection."""
        self.stream_queue.pop(stream_id, None)
        self.unheard.discard(stream_id)
        if (wire_id := self.our_stream_id.pop(stream_id, None)) is not None:
            self.streams.pop(wire_id, None)
            self.their_stream_id.pop(wire_id, None)
