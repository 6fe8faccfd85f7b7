"""A client's connection: proxy requests, then perhaps a tunnel that holds TLS or HTTP and nothing else."""

import asyncio
import time
from typing import Protocol

from mitmproxy import connection
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import modes, tls

from outgate_addons.engine.wire import http1, http2
from outgate_addons.engine.wire.incoming import Incoming
from outgate_addons.engine.wire.link import SLICE_BYTES, Link, Receiver, make_options
from outgate_addons.engine.wire.messages import HeadReceived
from outgate_addons.engine.wire.tls import Certificates, hello_of
from outgate_addons.exchange.faults import FAULTS, log_fault
from outgate_addons.exchange.head import Hello
from outgate_policies.model.limits import Limits

_TLS_HANDSHAKE = 0x16
_HANDSHAKE_BYTES = 64 * 1024
# HTTP/2 allows 100 at once, but a stream that the client resets stops counting there before its scan is done.
_UNFINISHED_STREAMS = 500
# Requests are validated after the scan instead, so that a malformed one still gives up its canary.
_OPTIONS = make_options(validate_inbound_headers=False)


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
    def __init__(self, hooks: Hooks, certificates: Certificates) -> None:
        self.client = connection.Client(peername=("", 0), sockname=("", 0), timestamp_start=time.time())
        super().__init__(self.client)
        self.address = ""
        self._hooks = hooks
        self._certificates = certificates
        self._host = ""
        self._handshake_bytes = 0
        self._head_started = False
        self._serving: set[asyncio.Task[None]] = set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.client.peername = transport.get_extra_info("peername") or ("", 0)
        self.address = self.client.peername[0]
        try:
            self._start_http1()
            self.expire_in(self._hooks.limits.request_seconds)
            self._hooks.client_connected(self)
        except FAULTS as error:
            log_fault(error)
            self.abort()

    def data_received(self, data: bytes) -> None:
        if self.http is None and not self.closed:
            if self.tls is None and data[0] != _TLS_HANDSHAKE:
                self._start_http1()
            elif self.tls is None:
                context = Context(self.client, _OPTIONS)
                modes.HttpProxy(context)  # the TLS layer looks at the layer above it
                self.start_tls(tls.ClientTLSLayer(context))
        super().data_received(data)
        if self.closed or self.streams:
            return
        if self.http is None:
            self._handshake_bytes += len(data)
            if self._handshake_bytes > _HANDSHAKE_BYTES:
                self.abort()
        elif isinstance(self.http, http1.FromClient) and self.http.buf and not self._head_started:
            self._head_started = True
            self.expire_in(self._hooks.limits.request_seconds, self._head_overdue)

    def open_tunnel(self, incoming: Incoming) -> None:
        """Accept a CONNECT. Nothing is dialled."""
        incoming.become_tunnel()
        early = self.http.unread().lstrip(b"\r\n") if isinstance(self.http, http1.FromClient) else b""
        self.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self._flush()
        self.remove(incoming)
        self.http = None
        self.expire_in(self._hooks.limits.request_seconds)
        self.regulate()
        if early:
            self.data_received(early)

    def close_when_idle(self) -> None:
        self.draining = True
        self._settle()

    def congested(self, stream_id: int) -> bool:
        held = isinstance(self.http, http2.FromClient) and self.http.h2_conn.unsent(stream_id)
        return not self.closed and (held or super().congested(stream_id))

    def invite(self, stream_id: int, read_so_far: int) -> None:
        if isinstance(self.http, http2.FromClient):
            self.http.h2_conn.invite(stream_id, read_so_far)
            self.write(self.http.h2_conn.data_to_send())
        else:
            self.regulate()

    def remove(self, stream: Receiver) -> None:
        if self.streams.get(stream.id) is not stream:
            return
        super().remove(stream)
        if isinstance(self.http, http2.FromClient):
            self.http.forget(stream.id)
            if isinstance(stream, Incoming) and not stream.ended:
                self.invite(stream.id, 0)
        self._settle()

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
            self.http.overdue = True
            self.send(events.DataReceived(self.conn, b""))
        if not self.streams:
            self.close()

    def _start_http1(self) -> None:
        self.start_http(http1.FromClient(Context(self.client, _OPTIONS), self._head_bytes))

    @property
    def _head_bytes(self) -> int:
        return self._hooks.limits.header_bytes + self._hooks.limits.url_bytes

    def _secured(self) -> None:
        if self.conn.alpn == b"h2":
            self.start_http(http2.FromClient(Context(self.client, _OPTIONS), self._head_bytes))
        else:
            self._start_http1()

    def _command(self, command: commands.Command) -> None:
        if self.closed or len(self.streams) >= _UNFINISHED_STREAMS:
            self.abort()
        elif isinstance(command, HeadReceived):
            incoming = self.streams[command.stream_id] = Incoming(self, command.stream_id, command.head)
            self.expire_in(None)
            # Not `create_task`: mitmdump's loop would start it at once, inside the layer that is running.
            task = asyncio.Task(self._serve(incoming), loop=self.loop)
            self._serving.add(task)
            task.add_done_callback(self._serving.discard)
        elif isinstance(command, tls.TlsClienthelloHook):
            self._host = self._hooks.tls_clienthello(hello_of(command.data.client_hello))
        elif isinstance(command, tls.TlsStartClientHook):
            command.data.ssl_conn = self._certificates.accept(self._host)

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
            incoming.release()

    async def _let_drain(self, incoming: Incoming) -> None:
        if self.congested(incoming.id):
            try:
                await incoming.drain(self._hooks.limits.stream_idle_seconds)
            except TimeoutError:
                self.close()
            except Exception:
                pass  # the stream's own failure, which is for the hook to report

    def _backlog(self) -> bool:
        if not isinstance(self.http, http1.FromClient):
            return False
        pipelined = self.http.state == self.http.wait and len(self.http.buf) > self.http.head_bytes
        return pipelined or any(stream.buffered > SLICE_BYTES for stream in self.streams.values())

    def _ended(self) -> None:
        unread = b""
        if isinstance(self.http, http1.FromClient | http2.FromClient):
            unread = self.http.unread()
        elif isinstance(self.tls, tls.ClientTLSLayer) and not self.tls.client_hello_parsed:
            unread = bytes(self.tls.recv_buffer)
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
