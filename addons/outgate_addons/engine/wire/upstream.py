"""A connection to an origin, made only to an address that was checked."""

import socket
from collections.abc import Callable

from mitmproxy import connection
from mitmproxy.proxy import commands
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import tls
from mitmproxy.proxy.layers.http import (
    RequestHeaders,
)

from outgate_addons.engine.wire import http1, http2
from outgate_addons.engine.wire.call import Call, OriginLink
from outgate_addons.engine.wire.link import SLICE_BYTES, Receiver, make_options
from outgate_addons.engine.wire.messages import make_request
from outgate_addons.engine.wire.route import Route, origin_failure, parent_login
from outgate_addons.exchange.head import HTTP11
from outgate_policies.model.origins import Address

_OPTIONS = make_options(validate_inbound_headers=True)
_KEEP_ALIVE_SECONDS = 45
_NOBODY = connection.Client(peername=("", 0), sockname=("", 0))


class Upstream(OriginLink):
    def __init__(self, route: Route, address: Address | None, changed: Callable[["Upstream"], None]) -> None:
        self._server = connection.Server(address=(route.origin.host, route.origin.port))
        super().__init__(self._server)
        self.route = route
        self.address = address
        self._changed = changed
        self._calls = 0

    @classmethod
    async def dial(
        cls, route: Route, address: Address | None, changed: Callable[["Upstream"], None]
    ) -> "Upstream":
        """Raises OSError if this address cannot be reached, and Refused if trying another would not help."""
        link = cls(route, address, changed)
        if parent := route.parent:
            secure = route.trust.parent_context if parent.scheme == "https" else None
            await link.loop.create_connection(lambda: link, parent.host.strip("[]"), parent.port, ssl=secure)
        elif address:
            await link.loop.create_connection(lambda: link, str(address), route.origin.port)
        else:
            raise ValueError("no checked address to dial")
        try:
            _keep_alive(link.transport.get_extra_info("socket"))
            if route.parent and not route.is_relayed:
                await link._open_tunnel()
            await link._start()
        except BaseException:
            link.abort()
            raise
        return link

    @property
    def is_http2(self) -> bool:
        return isinstance(self.http, http2.ToOrigin)

    @property
    def has_room(self) -> bool:
        capacity = self.http.capacity if isinstance(self.http, http2.ToOrigin) else 1
        return not self.closed and len(self.streams) < capacity

    def call(self) -> Call:
        self._calls += 1
        call = self.streams[self._calls] = Call(self, self._calls)
        self.expire_in(None)
        if self.closed:  # the origin hung up as soon as it had answered the dial
            call.lost()
        return call

    def congested(self, stream_id: int) -> bool:
        held = False
        if isinstance(self.http, http2.ToOrigin):
            held = self.http.h2_conn.unsent(self.http.our_stream_id.get(stream_id, 0))
        return not self.closed and (held or super().congested(stream_id))

    def invite(self, stream_id: int, read_so_far: int) -> None:
        if isinstance(self.http, http2.ToOrigin):
            self.http.h2_conn.invite(self.http.our_stream_id.get(stream_id, 0), read_so_far)
            self.write(self.http.h2_conn.data_to_send())
        else:
            self.regulate()

    def remove(self, stream: Receiver) -> None:
        super().remove(stream)
        if isinstance(self.http, http2.ToOrigin):
            self.http.forget(stream.id)
        self._changed(self)

    async def _open_tunnel(self) -> None:
        host = self.route.origin.host
        if self.address:
            host = f"[{self.address}]" if self.address.version == 6 else str(self.address)
        authority = f"{host}:{self.route.origin.port}".encode()
        fields = [(b"Host", authority), *parent_login(self.route.parent)]
        self.start_http(http1.ToOrigin(self._context()))
        call = self.call()
        self.send(RequestHeaders(1, make_request(b"CONNECT", b"", HTTP11, fields, b"", authority), True))
        while call._response is None:
            await call._wait(None)
        del self.streams[1]
        self.http, self._calls = None, 0
        if (status := call._response.status_code) != 200:
            raise origin_failure(f"The parent proxy answered {status} when asked for a tunnel.")

    async def _start(self) -> None:
        if self.route.origin.scheme == "http":
            self._secured()
            return
        self.start_tls(tls.ServerTLSLayer(self._context()))
        while self.http is None:
            if self.closed:
                problem = self.conn.error or ""
                # Only OpenSSL's fixed phrases about certificates are passed on.
                known = problem.startswith("Certificate verify failed")
                raise origin_failure(f"{problem}." if known else "The TLS handshake with the origin failed.")
            await self.progress()

    def _context(self) -> Context:
        context = Context(_NOBODY, _OPTIONS)
        context.server = self._server
        return context

    def _command(self, command: commands.Command) -> None:
        if isinstance(command, tls.TlsStartServerHook):
            command.data.ssl_conn = self.route.trust.connect(self.route.origin, http2=self.route.http2)

    def _secured(self) -> None:
        self.start_http((http2.ToOrigin if self.conn.alpn == b"h2" else http1.ToOrigin)(self._context()))

    def _backlog(self) -> bool:
        return not self.is_http2 and any(stream.buffered > SLICE_BYTES for stream in self.streams.values())

    def _ended(self) -> None:
        self._changed(self)

    def _hang_up(self) -> None:
        self.transport.close()
        self.expire_in(5, self.transport.abort)


def _keep_alive(sock: socket.socket) -> None:
    """Or a NAT would forget the connection while a model thinks."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"):
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEP_ALIVE_SECONDS)
