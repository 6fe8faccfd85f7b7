"""A client's connection: proxy requests, then perhaps a tunnel that holds TLS or HTTP and nothing else."""

import asyncio
import time
from typing import Protocol

from mitmproxy import connection

from outgate_addons.engine.wire import http1, http2
from outgate_addons.engine.wire.codec import Receiver
from outgate_addons.engine.wire.incoming import FromClient, Incoming
from outgate_addons.engine.wire.link import Link
from outgate_addons.engine.wire.records import HANDSHAKE, Records, hello_in
from outgate_addons.engine.wire.tls import Certificates, hello_of
from outgate_addons.exchange.faults import FAULTS, log_fault
from outgate_addons.exchange.head import Head, Hello
from outgate_policies.model.limits import Limits

_HANDSHAKE_BYTES = 64 * 1024
# HTTP/2 allows 100 at once, but a stream that the client resets stops counting there before its scan is done.
_UNFINISHED_STREAMS = 500
# Node 26 takes a new socket with bytes already waiting for a stale one ("socket hang up"), and so fails when
# a proxy on the same machine answers its ClientHello at once. Its tunnels, as Playwright's `page.request`
# opens them, are known by this header.
_FROM_NODE = (b"Proxy-Connection", b"close")
_NODE_SECONDS = 0.025


class Hooks(Protocol):
    """What happens on one connection. An exception in any hook closes it."""

    @property
    def limits(self) -> Limits: ...

    def client_connected(self, link: "ClientLink") -> None: ...

    async def request(self, incoming: Incoming) -> None:
        """Answer one request, a CONNECT included."""

    def tls_clienthello(self, hello: Hello) -> str:
        """The host to show a certificate for."""

    def client_disconnected(self, unread: bytes) -> None:
        """`unread` is what the client sent that never became a request."""


class ClientLink(Link):
    http: FromClient | None

    def __init__(self, hooks: Hooks, certificates: Certificates) -> None:
        self.client = connection.Client(peername=("", 0), sockname=("", 0), timestamp_start=time.time())
        super().__init__()
        self.address = ""
        self._hooks = hooks
        self._certificates = certificates
        self._hello = b""
        """The start of a TLS handshake, until its first message is whole."""
        self._handshake_bytes = 0
        self._answers_late = False
        self._head_started = False
        self._serving: dict[Incoming, asyncio.Task[None]] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.client.peername = transport.get_extra_info("peername") or ("", 0)
        self.client.state = connection.ConnectionState.OPEN
        self.address = self.client.peername[0]
        try:
            self._start_http1()
            self.expire_in(self._hooks.limits.request_seconds)
            self._hooks.client_connected(self)
        except FAULTS as error:
            log_fault(error)
            self.abort()

    def open_tunnel(self, incoming: Incoming) -> None:
        """Accept a CONNECT. Nothing is dialled."""
        incoming.become_tunnel()
        early = incoming.codec.unread().lstrip(b"\r\n")
        self.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self.flush()
        self.remove(incoming)
        self.http, self._answers_late = None, _FROM_NODE in incoming.head.fields
        self.expire_in(self._hooks.limits.request_seconds)
        self.regulate()
        if early:
            self._digest(early)

    def remove(self, stream: Receiver) -> None:
        if self.streams.get(stream.id) is stream:
            super().remove(stream)
            self._settle()

    def _receive(self, data: bytes) -> None:
        if self.http is None:
            if self._answers_late and data[0] == HANDSHAKE:
                self._answers_late = False
                return self._rest(_NODE_SECONDS, data)
            self._handshake_bytes += len(data)
            if not (self.tls or self._hello) and data[0] != HANDSHAKE:
                self._start_http1()
            elif not self.tls:
                data = self._greet(data)
        super()._receive(data)
        if self.closed or self.streams:
            return
        if self.http is None and self._handshake_bytes > _HANDSHAKE_BYTES:
            self.abort()
        elif isinstance(self.http, http1.FromClient) and self.http.buffer and not self._head_started:
            self._head_started = True
            self.expire_in(self._hooks.limits.request_seconds, self._head_overdue)

    def _greet(self, data: bytes) -> bytes:
        """Starts TLS once the client has named its host, and then gives all that it has sent."""
        self._hello += data
        try:
            hello = hello_in(self._hello)
        except ValueError:
            self.close()
            return b""
        if hello is None:
            return b""
        data, self._hello, self.client.sni = self._hello, b"", hello.sni
        self.tls = Records(self._certificates.accept(self._hooks.tls_clienthello(hello_of(hello))))
        return data

    def _settle(self) -> None:
        if self.streams or self.closed:
            return
        if self.draining:
            self.close()
        else:
            self._head_started = False
            self.expire_in(self._hooks.limits.idle_seconds)

    def _head_overdue(self) -> None:
        if isinstance(self.http, http1.FromClient):
            self.http.give_up_on_head()
        if not self.streams:
            self.close()

    def _start_http1(self) -> None:
        self.http = http1.FromClient(self, self._begin, self._head_bytes)

    @property
    def _head_bytes(self) -> int:
        return self._hooks.limits.header_bytes + self._hooks.limits.url_bytes

    def _secured(self, protocol: bytes) -> None:
        self.client.tls, self.client.alpn, self.client.timestamp_tls_setup = True, protocol, time.time()
        codec = http2.FromClient if protocol == b"h2" else http1.FromClient
        self.http = codec(self, self._begin, self._head_bytes)

    def _begin(self, stream_id: int, head: Head) -> None:
        if self.closed or self.http is None or len(self.streams) >= _UNFINISHED_STREAMS:
            return self.abort()
        incoming = self.streams[stream_id] = Incoming(self, self.http, stream_id, head)
        self.expire_in(None)
        # Not `create_task`: mitmdump's loop would start it at once, inside the codec that is running.
        self._serving[incoming] = asyncio.Task(self._serve(incoming), loop=self.loop)

    async def _serve(self, incoming: Incoming) -> None:
        try:
            if not incoming.is_http2:
                # Or a client that pipelines and never reads would have its refusals pile up here.
                await self._let_drain(incoming)
            await self._hooks.request(incoming)
            # Stay until the answer is on its way, so that unread answers count against the client's limits.
            await self._let_drain(incoming)
        except Exception as error:
            log_fault(error)
            self.abort()
        finally:
            del self._serving[incoming]
            incoming.release()

    async def _let_drain(self, incoming: Incoming) -> None:
        if self.congested(incoming.id):
            try:
                await incoming.drain(self._hooks.limits.stream_idle_seconds)
            except TimeoutError:
                self.close()
            except Exception:
                pass  # the stream's own failure, which is for the hook to report

    def _ended(self) -> None:
        self.client.state = connection.ConnectionState.CLOSED
        unread = self.http.unread() if self.http else self._hello
        try:
            self._hooks.client_disconnected(unread)
        except FAULTS as error:
            log_fault(error)

    def _hang_up(self) -> None:
        # Closing on a client that is still sending resets the connection, and it would never read why.
        if not self.transport.is_closing():
            self.transport.write_eof()
            self.regulate()
            self.expire_in(self._hooks.limits.request_seconds, self.transport.abort)
