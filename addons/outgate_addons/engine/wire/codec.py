"""What HTTP/1 and HTTP/2 have in common. A codec does no I/O: it writes to a link and feeds its streams."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from outgate_addons.exchange.head import Fields, Head

SLICE_BYTES = 256 * 1024
RESPONSE_HEAD_BYTES = 256 * 1024  # what Chromium accepts

type OnRequest = Callable[[int, Head], None]


class Reply(NamedTuple):
    """The head of a response."""

    status: int
    reason: bytes
    version: bytes
    fields: Fields


class Receiver(Protocol):
    """One exchange on a link: see stream.py."""

    id: int
    buffered: int
    trailers: Fields
    reply: Reply | None

    def receive(self, data: bytes) -> None: ...
    def end(self) -> None: ...
    def wake(self) -> None: ...
    def lost(self) -> None: ...


class Wire(Protocol):
    """A codec's link."""

    streams: dict[int, Receiver]
    closed: bool
    draining: bool

    def write(self, data: bytes) -> None: ...
    def flush_soon(self) -> None: ...
    def regulate(self) -> None: ...
    def close(self) -> None: ...
    def close_when_idle(self) -> None: ...


class Codec:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def end_of_input(self) -> None:
        """The peer has closed its side in good order."""

    def unread(self) -> bytes:
        """Take what the peer sent that never became a message."""
        return b""

    def send_data(self, stream_id: int, data: bytes) -> None:
        raise NotImplementedError

    def send_end(self, stream_id: int, trailers: Fields | None = None) -> None:
        raise NotImplementedError

    def cut(self, stream_id: int) -> None:
        """End a stream so that the peer can tell that it was cut short."""
        raise NotImplementedError

    def flush(self) -> None:
        """Write whatever was kept back."""

    def forget(self, stream_id: int) -> None:
        """Nothing more is read from the stream."""

    def is_held(self, stream_id: int) -> bool:
        """Whether the peer has yet to make room for what was sent."""
        return False

    def invite(self, stream_id: int, read_so_far: int) -> None:
        """A stream's reader has caught up, so the peer may send more."""

    @property
    def is_outrun(self) -> bool:
        """Whether only a pause in reading the socket can hold the peer back."""
        return False
