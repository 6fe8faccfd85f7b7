"""Runs one stack of mitmproxy's layers over one socket.

The layers do no I/O: they take events and yield commands. Bytes from the socket go through TLS, if there is
any, to the HTTP layer, whose events are queued on streams. What the HTTP layer sends is gathered until the
event loop's next turn, so that a small response is one TLS record and one system call.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Protocol, cast

from mitmproxy import connection
from mitmproxy.connection import ConnectionState
from mitmproxy.options import Options
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layer import Layer
from mitmproxy.proxy.layers.http import HttpConnection, HttpEvent, ReceiveHttp
from mitmproxy.proxy.layers.tls import TLSLayer
from OpenSSL import SSL

from outgate_addons.exchange.faults import FAULTS, log_fault

SLICE_BYTES = 256 * 1024
_UNSENT_BYTES = 4 * 1024 * 1024


class Receiver(Protocol):
    """One exchange on a link: see stream.py."""

    id: int
    buffered: int

    def deliver(self, event: HttpEvent) -> None: ...
    def lost(self) -> None: ...


def make_options(*, validate_inbound_headers: bool) -> Options:
    """The only options that these layers read. No user setting reaches mitmproxy."""
    fixed = SimpleNamespace(
        validate_inbound_headers=validate_inbound_headers,
        normalize_outbound_headers=False,
        http2_ping_keepalive=0,
    )
    return cast(Options, fixed)


class Link(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, conn: connection.Connection) -> None:
        self.conn = conn
        self.loop = asyncio.get_running_loop()
        self.streams: dict[int, Receiver] = {}
        self.http: HttpConnection | None = None
        self.tls: TLSLayer | None = None
        self.closed = False
        self.paused = False
        self.draining = False
        """It takes no further request."""
        self._outgoing: list[bytes] = []
        self._outgoing_bytes = 0
        self._writable = True
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    # The socket

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.conn.state = ConnectionState.OPEN

    def data_received(self, data: bytes) -> None:
        if not self.closed:
            self._arrive(events.DataReceived(self.conn, data))
            self.regulate()
            self._wake()

    def eof_received(self) -> None:
        if not self.closed:
            self.conn.state &= ~ConnectionState.CAN_READ
            self._arrive(events.ConnectionClosed(self.conn))
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
        if self._timer:
            self._timer.cancel()
        # The layers refer to each other, which would keep OpenSSL's buffers until a full collection.
        if self.tls:
            self.tls.__dict__.pop("tls", None)

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self.regulate()
        self._wake()

    def close(self) -> None:
        """Send what is pending, then close."""
        if not self.closed:
            self._flush()
            if self.tls and self.conn.tls_established:
                with suppress(SSL.Error):
                    self.tls.tls.shutdown()
                self._run_tls(self.tls.tls_interact())
            self._end()
            self._hang_up()

    def abort(self) -> None:
        self._end()
        self.transport.abort()

    def expire_in(self, seconds: float | None, then: Callable[[], None] | None = None) -> None:
        if self.closed and then is None:
            return  # the timer that takes down a closed link's socket must stand
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else self.loop.call_later(seconds, then or self.close)

    # The layers

    def start_tls(self, layer: TLSLayer) -> None:
        self.tls = layer
        layer.child_layer = cast(Layer, SimpleNamespace(handle_event=self._decrypted))
        self._arrive(events.Start())

    def start_http(self, layer: HttpConnection) -> None:
        self.http = layer
        self.send(events.Start())

    def send(self, event: events.Event) -> None:
        """Give an event to the HTTP layer, and carry out what it commands."""
        if self.closed or not self.http:
            return
        closing = False
        for command in self.http.handle_event(event):
            if isinstance(command, commands.SendData):
                self.write(command.data)
            elif isinstance(command, ReceiveHttp):
                if stream := self.streams.get(command.event.stream_id):
                    stream.deliver(command.event)
                else:
                    self.invite(command.event.stream_id, 0)  # the rest of a refused upload, thrown away
            elif isinstance(command, commands.CloseConnection):
                closing = True
            elif not isinstance(command, commands.Log):  # mitmproxy's log lines quote what was sent
                self._command(command)
        if closing:
            self.close()

    def write(self, data: bytes) -> None:
        if data:
            if not self._outgoing:
                self.loop.call_soon(self._flush)
            self._outgoing.append(data)
            self._outgoing_bytes += len(data)
            if self._outgoing_bytes >= SLICE_BYTES:
                self._flush()

    def _flush(self) -> None:
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        self._outgoing_bytes = 0
        if data and not self.closed:
            sends = self.tls.send_data(data) if self.tls else [commands.SendData(self.conn, data)]
            try:
                self._run_tls(sends)
            except SSL.Error:
                self.abort()

    def _arrive(self, event: events.Event) -> None:
        try:
            if self.tls:
                self._run_tls(self.tls.handle_event(event))
            else:
                self.send(event)
        except FAULTS as error:
            log_fault(error)
            self.abort()

    def _decrypted(self, event: events.Event) -> Iterable[commands.Command]:
        if not isinstance(event, events.Start):
            self.send(event)
            if isinstance(event, events.ConnectionClosed):
                self.close()
        elif self.conn.tls_established:
            self._secured()
        return ()

    def _run_tls(self, layer_commands: Iterable[commands.Command]) -> None:
        hook, closing = None, False
        for command in layer_commands:
            if isinstance(command, commands.SendData):
                if not self.closed and not self.transport.is_closing():
                    self.transport.write(command.data)
            elif isinstance(command, commands.StartHook):
                hook = command
            elif isinstance(command, commands.CloseConnection):
                closing = True
            elif isinstance(command, commands.Log) and command.message.startswith("TLS Error"):
                closing = True  # mitmproxy would go on buffering what it can no longer decrypt
        if hook and self.tls:
            self._command(hook)
            self._run_tls(self.tls.handle_event(events.HookCompleted(hook)))
        if closing:
            self.close()

    # Back-pressure

    def congested(self, stream_id: int) -> bool:
        return not self._writable and not self.closed

    def invite(self, stream_id: int, read_so_far: int) -> None:
        """A stream's reader has caught up, so the peer may send more."""
        self.regulate()

    def regulate(self) -> None:
        """Stop reading from a peer that outruns its reader, or that asks without reading the answers."""
        if self.transport.is_closing():
            return
        pause = not self.closed and (
            self._backlog() or (not self._writable and self.transport.get_write_buffer_size() > _UNSENT_BYTES)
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
        if self.paused:
            self.regulate()

    def _wake(self) -> None:
        while self._waiting:
            if not (waiter := self._waiting.pop()).done():
                waiter.set_result(None)

    def _end(self) -> None:
        if not self.closed:
            self.closed = True
            self.conn.state = ConnectionState.CLOSED
            for stream in list(self.streams.values()):
                stream.lost()
            self._wake()
            self._ended()

    # What differs between a client's link and an origin's

    def _backlog(self) -> bool:
        raise NotImplementedError

    def _command(self, command: commands.Command) -> None:
        """A TLS hook, or a command of our own layers."""

    def _secured(self) -> None:
        """The TLS handshake is done."""

    def _ended(self) -> None:
        """Nothing more will be sent or received."""

    def _hang_up(self) -> None:
        raise NotImplementedError
