"""HTTP/2, on h2: flow control follows the reader, and a broken request is still passed on to the scan."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import hpack
from h2 import events
from h2.config import H2Configuration
from h2.connection import ConnectionState, H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import NoAvailableStreamIDError, ProtocolError, TooManyStreamsError
from h2.settings import SettingCodes, Settings
from hpack.hpack import encode_integer
from hyperframe.frame import DataFrame, Frame, GoAwayFrame, SettingsFrame

from outgate_addons.engine.wire.codec import RESPONSE_HEAD_BYTES, Codec, OnRequest, Receiver, Reply, Wire
from outgate_addons.engine.wire.framing import BAD_FRAMING, is_length, stated_size
from outgate_addons.exchange.head import HTTP2, Fields, Head, tidied

_FIRST_WINDOW = 256 * 1024
_LARGEST_WINDOW = 2 * 1024 * 1024
_CONNECTION_WINDOW = 2**31 - 1
_MOST_STREAMS = 100  # the least that RFC 9113 recommends
_LAST_SETTING = 8
_PSEUDO = (b":method", b":path", b":scheme", b":authority")
_FINAL_STATUS = re.compile(rb"[2-9]\d\d")
_NO_TABLE = b"\x20"

type _Received = tuple[list[Frame], list[events.Event]]


class _Decoder(hpack.Decoder):
    latest: Iterable[Any] = ()

    def decode(self, data: bytes, raw: bool = False) -> Iterable[hpack.HeaderTuple]:
        self.latest = super().decode(data, raw)
        return self.latest


class _PlainEncoder(hpack.Encoder):
    """A client is near, so compressing its headers would cost more than sending them."""

    def encode(self, headers: Any, huffman: bool = True) -> bytes:
        parts: list[bytes | bytearray] = [_NO_TABLE]
        for name, value in headers:
            parts += (b"\0", encode_integer(len(name), 7), name, encode_integer(len(value), 7), value)
        return b"".join(parts)


class _Connection(H2Connection):
    MAX_CLOSED_STREAMS = 2048  # h2 remembers 65,536 for each connection
    decoder: _Decoder

    def __init__(self, *, client_side: bool, header_bytes: int) -> None:
        # Requests are validated after the scan instead, so that a malformed one still gives up its canary.
        # For a response that browsers load, h2 would close the connection under all the other streams.
        config = H2Configuration(client_side, validate_inbound_headers=False)
        config.validate_outbound_headers = config.normalize_outbound_headers = False
        config.normalize_inbound_headers = False
        super().__init__(config)
        self.max_inbound_frame_size = 2**17 if client_side else 2**14
        settings = {
            SettingCodes.ENABLE_PUSH: 0,
            SettingCodes.INITIAL_WINDOW_SIZE: _FIRST_WINDOW,
            SettingCodes.MAX_CONCURRENT_STREAMS: _MOST_STREAMS,
            SettingCodes.MAX_FRAME_SIZE: self.max_inbound_frame_size,
            SettingCodes.MAX_HEADER_LIST_SIZE: header_bytes,
        }
        self.local_settings = Settings(client_side, settings)
        self.decoder = _Decoder(header_bytes)
        self.is_going_away = False
        self.parsed: list[events.Event] = []
        """On a protocol error h2 forgets all that came in the same read, which must still be scanned."""
        self.rejected = b""

    def _receive_frame(self, frame: Frame) -> list[events.Event]:
        try:
            self.parsed += super()._receive_frame(frame)
        except (ProtocolError, ValueError, IndexError):
            fields = b"\n".join(b": ".join(field) for field in self.decoder.latest)
            self.rejected = frame.data if isinstance(frame, DataFrame) else fields
            raise
        self.decoder.latest = ()
        return []

    def _receive_settings_frame(self, frame: SettingsFrame) -> _Received:
        # h2 keeps a queue for each unknown setting, and a peer can name 65,000 of them.
        frame.settings = {code: value for code, value in frame.settings.items() if code <= _LAST_SETTING}
        # The encoder would keep a table of any size that the peer offers, and a list of every change.
        if frame.settings.get(SettingCodes.HEADER_TABLE_SIZE, -1) >= self.encoder.header_table_size:
            del frame.settings[SettingCodes.HEADER_TABLE_SIZE]
        return super()._receive_settings_frame(frame)

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> _Received:
        if frame.error_code:
            return super()._receive_goaway_frame(frame)
        # h2 would drop every open stream, though a client still waits for its answers, and an origin still
        # answers those up to `last_stream_id`.
        self.is_going_away = True
        return [], [
            events.StreamReset(stream_id=stream_id, error_code=ErrorCodes.REFUSED_STREAM)
            for stream_id in self.streams
            if stream_id > frame.last_stream_id and self.config.client_side
        ]


@dataclass(slots=True)
class _Outbox:
    """What a stream has yet to send. It waits for the link's flush, so that the last frame can end it."""

    head: Fields | None = None
    data: bytearray = field(default_factory=bytearray)
    ends: bool = False
    trailers: Fields | None = None


class _Http2(Codec):
    _cut_code: ErrorCodes

    def __init__(self, wire: Wire, connection: _Connection) -> None:
        super().__init__(wire)
        self.h2 = connection
        self._outboxes: dict[int, _Outbox] = {}
        self._numbers: dict[int, int] = {}
        """The number on the wire for each stream's id."""
        self._receivers: dict[int, Receiver] = {}
        """By that number."""
        connection.initiate_connection()
        self._open_window()
        wire.flush_soon()

    def receive(self, data: bytes) -> None:
        h2, is_broken = self.h2, False
        try:
            h2.receive_data(data)
        except (ProtocolError, ValueError, IndexError):
            is_broken = True
            h2.rejected += bytes(h2.incoming_buffer._data) if h2.highest_inbound_stream_id else data
        parsed, h2.parsed = h2.parsed, []
        for event in parsed:
            if not self.wire.closed:
                self._handle(event)
        if is_broken:
            self.wire.close()
        else:
            self._open_window()
            self.wire.flush_soon()

    def unread(self) -> bytes:
        return self.h2.rejected

    def send_data(self, stream_id: int, data: bytes) -> None:
        self._outbox(stream_id).data += data

    def send_end(self, stream_id: int, trailers: Fields | None = None) -> None:
        outbox = self._outbox(stream_id)
        outbox.ends, outbox.trailers = True, trailers

    def cut(self, stream_id: int) -> None:
        self._send(number := self._numbers.get(stream_id, 0))
        self._outboxes.pop(number, None)
        if self._is_open(number):
            self.h2.reset_stream(number, self._cut_code)
            self.wire.flush_soon()

    def flush(self) -> None:
        for number in list(self._outboxes):
            self._send(number)
        self.wire.write(self.h2.data_to_send())

    def forget(self, stream_id: int) -> None:
        self._receivers.pop(self._numbers.pop(stream_id, 0), None)

    def is_held(self, stream_id: int) -> bool:
        outbox = self._outboxes.get(number := self._numbers.get(stream_id, 0))
        if outbox and outbox.data:
            self._send(number)
            self.wire.write(self.h2.data_to_send())
        return bool(outbox and outbox.data)

    def invite(self, stream_id: int, read_so_far: int) -> None:
        self._widen(self._numbers.get(stream_id, 0), read_so_far)

    def _widen(self, number: int, read_so_far: int) -> None:
        """The longer a reader keeps up, the wider its window."""
        window = min(max(read_so_far, _FIRST_WINDOW), _LARGEST_WINDOW)
        if (
            self._is_open(number)
            and (left := self.h2.streams[number].inbound_flow_control_window) < window // 2
        ):
            self.h2.increment_flow_control_window(window - left, number)
            self.wire.flush_soon()

    def _open_window(self) -> None:
        """The connection's own window stays open, so that one unread stream never stalls the others."""
        if (left := self.h2.inbound_flow_control_window) < _CONNECTION_WINDOW // 2 and not self.wire.closed:
            self.h2.increment_flow_control_window(_CONNECTION_WINDOW - left)

    def _is_open(self, number: int) -> bool:
        stream = self.h2.streams.get(number)
        return bool(stream and stream.open) and self.h2.state_machine.state is not ConnectionState.CLOSED

    def _outbox(self, stream_id: int) -> _Outbox:
        self.wire.flush_soon()
        number = self._numbers.get(stream_id, 0)
        return self._outboxes.get(number) or self._outboxes.setdefault(number, _Outbox())

    def _send(self, number: int) -> None:
        """As much of the stream's outbox as its window takes."""
        if not (outbox := self._outboxes.get(number)):
            return
        h2, data, ends = self.h2, outbox.data, outbox.ends and not outbox.trailers
        if not self._is_open(number):
            data.clear()
        elif outbox.head:
            # If no body follows, the head itself must end the stream: that is how gRPC reports an error.
            h2.send_headers(number, outbox.head, end_stream=ends and not data)
        elif ends and not data:
            h2.end_stream(number)
        outbox.head = None
        while data and (size := min(h2.local_flow_control_window(number), h2.max_outbound_frame_size)) > 0:
            h2.send_data(number, bytes(data[:size]), end_stream=ends and len(data) <= size)
            del data[:size]
        if not data:
            if outbox.trailers and self._is_open(number):
                h2.send_headers(number, outbox.trailers, end_stream=True)
            del self._outboxes[number]

    def _handle(self, event: events.Event) -> None:
        stream = self._receivers.get(getattr(event, "stream_id", 0))
        if isinstance(event, events.ConnectionTerminated):
            self.wire.close()
        elif stream is None:
            if isinstance(event, events.DataReceived):
                # The rest of a refused upload is thrown away: some clients read no answer until all is sent.
                self._widen(event.stream_id, _LARGEST_WINDOW)
        elif isinstance(event, events.DataReceived):
            stream.receive(event.data)
        elif isinstance(event, events.StreamEnded):
            stream.end()
        elif isinstance(event, events.TrailersReceived):
            stream.trailers += event.headers
        elif isinstance(event, events.StreamReset):
            stream.lost()


class FromClient(_Http2):
    _cut_code = ErrorCodes.INTERNAL_ERROR

    def __init__(self, wire: Wire, on_request: OnRequest, head_bytes: int) -> None:
        super().__init__(wire, _Connection(client_side=False, header_bytes=2 * head_bytes))
        self.h2.encoder = _PlainEncoder()
        self._on_request = on_request

    def receive(self, data: bytes) -> None:
        super().receive(data)
        if self.h2.is_going_away:
            self.wire.close_when_idle()

    def invite_body(self, stream_id: int) -> None:
        if self._is_open(stream_id):
            self.h2.send_headers(stream_id, [(b":status", b"100")])
            self.wire.flush_soon()

    def send_reply(self, stream_id: int, status: int, reason: bytes, fields: Fields) -> None:
        self._outbox(stream_id).head = [(b":status", b"%d" % status), *lower_case(fields)]

    def forget(self, stream_id: int) -> None:
        super().forget(stream_id)
        self._widen(stream_id, 0)

    def _handle(self, event: events.Event) -> None:
        if not isinstance(event, events.RequestReceived):
            return super()._handle(event)
        self._on_request(number := event.stream_id, _head(event))
        if stream := self.wire.streams.get(number):
            self._numbers[number], self._receivers[number] = number, stream


class ToOrigin(_Http2):
    _cut_code = ErrorCodes.CANCEL

    def __init__(self, wire: Wire) -> None:
        super().__init__(wire, _Connection(client_side=True, header_bytes=RESPONSE_HEAD_BYTES))
        self.unheard: set[int] = set()
        """The streams that the origin did not act on."""
        self.wants_http1 = False

    @property
    def capacity(self) -> int:
        return (
            0 if self.h2.is_going_away else min(self.h2.remote_settings.max_concurrent_streams, _MOST_STREAMS)
        )

    def send_request(self, stream: Receiver, fields: Fields, *, ends: bool) -> None:
        try:
            if self.h2.is_going_away:
                raise TooManyStreamsError
            self.h2.send_headers(number := self.h2.get_next_available_stream_id(), fields, end_stream=ends)
        except (TooManyStreamsError, NoAvailableStreamIDError):
            self.unheard.add(stream.id)
            return stream.lost()
        # A browser ignores a wrong length. It is passed on, for the client to judge.
        vars(self.h2.streams[number])["_initialize_content_length"] = _ignore
        self._numbers[stream.id], self._receivers[number] = number, stream
        self.wire.flush_soon()

    def forget(self, stream_id: int) -> None:
        self.cut(stream_id)  # an origin may answer in full before it has read the whole request
        self.unheard.discard(stream_id)
        super().forget(stream_id)

    def _handle(self, event: events.Event) -> None:
        stream = self._receivers.get(getattr(event, "stream_id", 0))
        if stream and isinstance(event, events.ResponseReceived):
            stream.reply = _reply(event.headers, has_ended=bool(event.stream_ended))
            return stream.wake() if stream.reply else self._drop(event.stream_id)
        if stream and isinstance(event, events.TrailersReceived):
            return stream.trailers.extend(lower_case(tidied(event.headers)))
        if stream and stream.reply is None and isinstance(event, events.DataReceived):
            return self._drop(event.stream_id)
        code = getattr(event, "error_code", None)
        if code in (ErrorCodes.REFUSED_STREAM, ErrorCodes.HTTP_1_1_REQUIRED):
            self.wants_http1 |= code == ErrorCodes.HTTP_1_1_REQUIRED
            if stream:
                self.unheard.add(stream.id)
            elif isinstance(event, events.ConnectionTerminated) and self.wants_http1:
                self.unheard.update(self._numbers)
        super()._handle(event)

    def _drop(self, number: int) -> None:
        self._receivers.pop(number).lost()


def _ignore(_: object) -> None:
    pass


def _reply(headers: Sequence[tuple[bytes, bytes]], *, has_ended: bool) -> Reply | None:
    name, status = headers[0] if headers else (b"", b"")
    if name != b":status" or not _FINAL_STATUS.fullmatch(status):
        return None
    fields = []
    for name, value in tidied(headers):
        if (name := name.lower()) == b"transfer-encoding":
            return None
        # The checks take a length of 0 at its word.
        if name != b"content-length" or (is_length(value) and (has_ended or int(value))):
            fields.append((name, value))
    return Reply(int(status), b"", HTTP2, fields)


def lower_case(fields: Iterable[tuple[bytes, bytes]]) -> Fields:
    return [(name.lower(), value) for name, value in fields]


def _head(event: events.RequestReceived) -> Head:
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
        size = stated_size(fields, HTTP2)
        if not event.stream_ended:
            head.body_size = size if size and size > 0 else None
    except ValueError:
        head.defect = BAD_FRAMING
    return head
