"""One socket. What arrives goes through TLS, if there is any, to the codec, which feeds the streams.

What the codec writes is gathered until the event loop's next turn, so that a small response is one TLS record
and one system call.
"""

import asyncio
import time
from collections.abc import Callable
from typing import cast

from OpenSSL import SSL

from outgate_addons.engine.wire.codec import SLICE_BYTES, Codec, Receiver
from outgate_addons.engine.wire.records import Records
from outgate_addons.exchange.faults import FAULTS, log_fault

_UNSENT_BYTES = 4 * 1024 * 1024
# A read full of empty frames or one-byte chunks costs hundreds of times what an honest one does.
_CHEAP_BYTES = 4 * 1024
_STEP_BYTES = 64 * 1024
_TURN_SECONDS = 0.005


class Link(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.streams: dict[int, Receiver] = {}
        self.http: Codec | None = None
        self.tls: Records | None = None
        self.closed = False
        self.paused = False
        self.draining = False
        """It takes no further request."""
        self._backlog = b""
        """Read from the socket, but not yet parsed."""
        self._is_resting = False
        self._outgoing: list[bytes] = []
        self._outgoing_bytes = 0
        self._will_flush = False
        self._writable = True
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    # The socket

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if len(data) <= _CHEAP_BYTES:
            self._digest(data)
        else:
            self._backlog = data
            self._work_off()

    def eof_received(self) -> None:
        if self.http and not self.closed:
            self.http.end_of_input()
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
        if self._timer:
            self._timer.cancel()
        self.tls = None  # a link and its codec refer to each other, which would keep OpenSSL's buffers

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self.regulate()
        self._wake()

    def close(self) -> None:
        """Send what is pending, then close."""
        self.flush()
        if not self.closed:
            if self.tls and self.tls.is_established:
                self._transmit(self.tls.farewell())
            self._end()
            self._hang_up()

    def close_when_idle(self) -> None:
        self.draining = True
        if not self.streams:
            self.close()

    def abort(self) -> None:
        self._end()
        self.transport.abort()

    def expire_in(self, seconds: float | None, then: Callable[[], None] | None = None) -> None:
        if self.closed and then is None:
            return  # the timer that takes down a closed link's socket must stand
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else self.loop.call_later(seconds, then or self.close)

    # Reading and writing

    def write(self, data: bytes) -> None:
        if data:
            self._outgoing.append(data)
            self._outgoing_bytes += len(data)
            if self._outgoing_bytes >= SLICE_BYTES:
                self._send_written()
            else:
                self.flush_soon()

    def flush_soon(self) -> None:
        if not self._will_flush:
            self._will_flush = True
            self.loop.call_soon(self.flush)

    def flush(self) -> None:
        self._will_flush = True
        try:
            if self.http and not self.closed:
                self.http.flush()
        except FAULTS as error:
            log_fault(error)
            self.abort()
        self._will_flush = False
        self._send_written()
        self._wake()

    def _work_off(self) -> None:
        """A peer whose bytes take long to parse leaves the event loop to the others for as long."""
        self._is_resting, began = False, time.thread_time()
        while self._backlog and not self._is_resting:
            step, self._backlog = self._backlog[:_STEP_BYTES], self._backlog[_STEP_BYTES:]
            self._digest(step)
            if (taken := time.thread_time() - began) > _TURN_SECONDS:
                self._rest(taken)
        self.regulate()

    def _rest(self, seconds: float, unread: bytes = b"") -> None:
        self._backlog = unread + self._backlog
        if not self._is_resting:
            self._is_resting = True
            self.loop.call_later(seconds, self._work_off)

    def _digest(self, data: bytes) -> None:
        if self.closed:
            return
        try:
            self._receive(data)
        except FAULTS as error:
            log_fault(error)
            self.abort()
        self.regulate()
        self._wake()

    def _receive(self, data: bytes) -> None:
        if tls := self.tls:
            was_established, data = tls.is_established, tls.decrypt(data)
            if tls.has_failed or not was_established:
                self._transmit(tls.encrypt(b""))
                if tls.is_established and not was_established:
                    self._secured(tls.protocol)
        if data and self.http:
            self.http.receive(data)
        if tls and tls.has_ended:
            self.eof_received()
        elif tls and tls.has_failed:
            self.close()

    def _send_written(self) -> None:
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        self._outgoing_bytes = 0
        if data and not self.closed:
            try:
                self._transmit(self.tls.encrypt(data) if self.tls else data)
            except SSL.Error:
                self.abort()

    def _transmit(self, data: bytes) -> None:
        if data and not self.transport.is_closing():
            self.transport.write(data)

    # Back-pressure

    def congested(self, stream_id: int) -> bool:
        is_held = not self.closed and self.http is not None and self.http.is_held(stream_id)
        return not self.closed and (is_held or not self._writable)

    def regulate(self) -> None:
        """Stop reading from a peer that outruns its reader, or that asks without reading the answers."""
        if self.transport.is_closing():
            return
        pause = not self.closed and (
            self._is_resting
            or (self.http is not None and self.http.is_outrun)
            or (not self._writable and self.transport.get_write_buffer_size() > _UNSENT_BYTES)
        )
        if pause != self.paused:
            self.paused = pause
            (self.transport.pause_reading if pause else self.transport.resume_reading)()

    async def progress(self) -> None:
        """Until something happens on the socket."""
        self._waiting.append(waiter := self.loop.create_future())
        await waiter

    def remove(self, stream: Receiver) -> None:
        if self.streams.get(stream.id) is stream:
            del self.streams[stream.id]
            if self.http and not self.closed:
                self.http.forget(stream.id)
        if self.paused:
            self.regulate()

    def _wake(self) -> None:
        while self._waiting:
            if not (waiter := self._waiting.pop()).done():
                waiter.set_result(None)

    def _end(self) -> None:
        if not self.closed:
            self.closed = True
            for stream in list(self.streams.values()):
                stream.lost()
            self._wake()
            self._ended()

    # What differs between a client's link and an origin's

    def _secured(self, protocol: bytes) -> None:
        """The TLS handshake is done."""

    def _ended(self) -> None:
        """Nothing more will be sent or received."""

    def _hang_up(self) -> None:
        raise NotImplementedError
