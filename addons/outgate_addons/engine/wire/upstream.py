"""A connection to an origin, made only to an address that was checked."""

import socket
from collections.abc import Callable

from outgate_addons.engine.wire import http1, http2
from outgate_addons.engine.wire.call import Call, OriginLink, ToOrigin
from outgate_addons.engine.wire.codec import Receiver
from outgate_addons.engine.wire.records import Records
from outgate_addons.engine.wire.route import Route, origin_failure, parent_login
from outgate_policies.model.origins import Address

_KEEP_ALIVE_SECONDS = 45


class Upstream(OriginLink):
    http: ToOrigin | None

    def __init__(self, route: Route, address: Address | None, changed: Callable[["Upstream"], None]) -> None:
        super().__init__()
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
        if self.http is None:
            raise RuntimeError("a call before the handshake")
        self._calls += 1
        call = self.streams[self._calls] = Call(self, self.http, self._calls)
        self.expire_in(None)
        if self.closed:  # the origin hung up as soon as it had answered the dial
            call.lost()
        return call

    def remove(self, stream: Receiver) -> None:
        super().remove(stream)
        self._changed(self)

    async def _open_tunnel(self) -> None:
        host = self.route.origin.host
        if self.address:
            host = f"[{self.address}]" if self.address.version == 6 else str(self.address)
        authority = f"{host}:{self.route.origin.port}".encode()
        fields = [(b"Host", authority), *parent_login(self.route.parent)]
        self.http = http1.ToOrigin(self)
        self.http.send_request(1, b"CONNECT", authority, fields)
        status = (await self.call().read_reply(None)).status
        del self.streams[1]
        self.http, self._calls = None, 0
        if status != 200:
            raise origin_failure(f"The parent proxy answered {status} when asked for a tunnel.")

    async def _start(self) -> None:
        if self.route.origin.scheme == "http":
            return self._secured(b"")
        self.tls = tls = Records(self.route.trust.connect(self.route.origin, http2=self.route.http2))
        self._receive(b"")
        while self.http is None:
            if self.closed and tls.has_failed and (problem := tls.certificate_problem):
                raise origin_failure(f"Certificate verify failed: {problem}.")
            if self.closed:
                raise origin_failure("The TLS handshake with the origin failed.")
            await self.progress()

    def _secured(self, protocol: bytes) -> None:
        self.http = http2.ToOrigin(self) if protocol == b"h2" else http1.ToOrigin(self)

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
