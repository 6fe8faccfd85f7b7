"""One HTTP exchange on one link: what the peer has sent and nobody has taken yet."""

import asyncio
from collections import deque
from typing import Protocol

from outgate_addons.engine.wire.codec import SLICE_BYTES, Codec, Reply
from outgate_addons.engine.wire.link import Link
from outgate_addons.exchange.accounts import NO_ROOM
from outgate_addons.exchange.faults import Refused
from outgate_addons.exchange.head import Fields

_SMALL_BYTES = 1024


class Meter(Protocol):
    def hold(self, size: int) -> bool:
        """Count bytes as buffered, or as freed if negative. False when that passes the limit."""


class Stream:
    """Subclasses say which exception each way of failing becomes."""

    def __init__(self, link: Link, codec: Codec, stream_id: int) -> None:
        self.link = link
        self.codec = codec
        self.id = stream_id
        self.meter: Meter | None = None
        self.buffered = 0
        self.trailers: Fields = []
        self.reply: Reply | None = None
        self._chunks: deque[bytes] = deque()
        self._metered = 0
        self._taken = 0
        self._complete = False
        self._error: Exception | None = None
        self._arrival: asyncio.Future[None] | None = None

    @property
    def ended(self) -> bool:
        """The peer's message is complete, and all of it has been taken."""
        return self._complete and not self._chunks

    def receive(self, data: bytes) -> None:
        if self._error or not data:
            return
        if self._chunks and len(self._chunks[-1]) + len(data) < _SMALL_BYTES:
            self._chunks[-1] += data  # or tiny frames would take many times the memory that is counted
        else:
            self._chunks.append(data)
        self.buffered += len(data)
        if self.meter and self.buffered > SLICE_BYTES // 4:
            grown, self._metered = self.buffered - self._metered, self.buffered
            if not self.meter.hold(grown):
                self.fail(Refused.of(NO_ROOM))
        self.wake()

    def end(self) -> None:
        self._complete = not self._error
        self.wake()

    def wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def lost(self) -> None:
        """The peer reset the stream, or the link is gone."""
        self.fail(self._broken())

    def fail(self, error: Exception) -> None:
        self._error = self._error or error
        self.wake()

    def take(self) -> bytes:
        """What has arrived, up to about a slice, without waiting."""
        parts, size = [], 0
        while self._chunks and size < SLICE_BYTES:
            parts.append(self._chunks.popleft())
            size += len(parts[-1])
        self.buffered -= size
        self._taken += size
        if self.meter and self._metered > self.buffered:
            self.meter.hold(self.buffered - self._metered)
            self._metered = self.buffered
        if not (self._chunks or self._complete or self.link.closed):
            self.codec.invite(self.id, self._taken)
        elif self.link.paused:
            self.link.regulate()
        return b"".join(parts)

    async def read(self, seconds: float | None) -> bytes:
        """The next bytes of the body, or nothing at its end."""
        while not self._chunks and not self._complete:
            await self._wait(seconds)
        return self.take()

    async def write(self, data: bytes, seconds: float) -> None:
        """Send body bytes, no faster than the peer takes them."""
        for start in range(0, len(data), SLICE_BYTES):
            await self.drain(seconds)
            self.send_now(data[start : start + SLICE_BYTES])

    async def drain(self, seconds: float) -> None:
        if self.link.congested(self.id):
            try:
                async with asyncio.timeout(seconds):
                    while self.link.congested(self.id) and not self._error:
                        await self.link.progress()
            except TimeoutError:
                raise self._stalled() from None
        if self._error:
            raise self._error

    def release(self) -> None:
        if self.meter:
            self.meter.hold(-self._metered)
        self._chunks.clear()
        self.buffered = self._metered = 0
        self._error = None  # its traceback would keep this exchange's buffers alive
        self.link.remove(self)

    async def _wait(self, seconds: float | None) -> None:
        if self._error:
            raise self._error
        self._arrival = self.link.loop.create_future()
        timer = self.link.loop.call_later(seconds, lambda: self.fail(self._stalled())) if seconds else None
        try:
            await self._arrival
        finally:
            if timer:
                timer.cancel()

    def send_now(self, data: bytes) -> None:
        """Send a few bytes, whether or not the peer is keeping up."""
        if data:  # an empty chunk would end a chunked body
            self.codec.send_data(self.id, data)

    def _broken(self) -> Exception:
        raise NotImplementedError

    def _stalled(self) -> Exception:
        raise NotImplementedError
