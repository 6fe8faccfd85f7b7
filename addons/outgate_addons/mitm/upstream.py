"""A connection to an origin, made only to an address that was checked."""

import asyncio
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass

from mitmproxy import connection
from mitmproxy.proxy import commands
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import tls
from mitmproxy.proxy.layers.http import (
    ErrorCode,
    HttpEvent,
    RequestData,
    RequestEndOfMessage,
    RequestHeaders,
    RequestProtocolError,
    ResponseEndOfMessage,
)

from outgate_addons.faults import Refused
from outgate_addons.mitm import http1, http2
from outgate_addons.mitm.head import HTTP2, HTTP11, Fields, make_request
from outgate_addons.mitm.link import Link, make_options
from outgate_addons.mitm.stream import SLICE_BYTES, Stream
from outgate_addons.mitm.tls import Trust
from outgate_policies.origins import Address, Origin
from outgate_policies.policy import ParentProxy
from outgate_policies.verdict import Reason

_OPTIONS = make_options(validate_inbound_headers=True)
_NOBODY = connection.Client(peername=("", 0), sockname=("", 0))


@dataclass(frozen=True, slots=True)
class Route:
    origin: Origin
    addresses: tuple[Address, ...]
    """The checked addresses. Empty only when a parent proxy resolves the name."""
    trust: Trust
    parent: ParentProxy | None = None
    http2: bool = False
    websocket: bool = False

    @property
    def is_relayed(self) -> bool:
        """The parent gets the request itself, as parents expect for plain HTTP, and not a tunnel."""
        return bool(
            self.parent and not self.addresses and self.origin.scheme == "http" and not self.websocket
        )


def _failure(detail: str, status: int | None = None) -> Refused:
    return Refused(Reason.UPSTREAM_FAILURE, detail, status)


def _parent_login(parent: ParentProxy | None) -> Fields:
    if parent and parent.login:
        return [(b"Proxy-Authorization", b"Basic " + b64encode(parent.login.encode()))]
    return []


class Call(Stream):
    """One request to an origin, and its response."""

    link: "Upstream"

    def __init__(self, link: "Upstream", stream_id: int) -> None:
        super().__init__(link, stream_id)
        self.reused = stream_id > 1
        self._sent = False
        self._upload: asyncio.Task[None] | None = None
        self._switching = False

    @property
    def address(self) -> Address | None:
        return self.link.address

    @property
    def unheard(self) -> bool:
        """The origin said that it did not act on the request, so any method may be sent again."""
        return isinstance(self.link.http, http2.ToOrigin) and self.id in self.link.http.unheard

    @property
    def may_retry(self) -> bool:
        """It failed as a kept-alive connection does when the origin has just let it go."""
        return self.reused and self._response is None and self.link.retired

    async def send(
        self, method: bytes, target: bytes, fields: Fields, body: bytes, seconds: float
    ) -> tuple[int, bytes, Fields]:
        """The status, reason phrase and fields of the response. `fields` holds no Host."""
        route = self.link.route
        scheme, authority = route.origin.scheme.encode(), route.origin.authority.encode()
        if isinstance(self.link.http, http2.ToOrigin):
            request = make_request(method, target, HTTP2, _for_http2(fields), scheme, authority)
        elif route.is_relayed:
            fields = [(b"Host", authority), *_for_http1(fields), *_parent_login(route.parent)]
            request = make_request(method, target, HTTP11, fields, scheme, authority)
        else:
            request = make_request(method, target, HTTP11, [(b"Host", authority), *_for_http1(fields)])
        self._sent = True
        self.link.send(RequestHeaders(self.id, request, end_stream=not body))
        if len(body) > SLICE_BYTES:
            # Beside the wait for the response, since an origin may answer before it has read everything.
            self._upload = asyncio.create_task(self._send_body(body, seconds))
        else:
            await self._send_body(body, seconds)
        while self._response is None:
            await self._wait(None if self._upload and not self._upload.done() else seconds)
        data = self._response.data
        return data.status_code, data.reason, list(data.headers.fields)

    def deliver(self, event: HttpEvent) -> None:
        switched = self._response is not None and self._response.status_code == 101
        if switched and isinstance(event, ResponseEndOfMessage) and not self._switching:
            self._switching = True  # the end of the 101, not of the WebSocket
        else:
            super().deliver(event)

    def release(self) -> None:
        uploading = self._upload is not None and self._upload.cancel()
        if self._sent and (uploading or self._switching or not self._complete):
            self.link.cancel(self.id)
        super().release()

    async def _send_body(self, body: bytes, seconds: float) -> None:
        try:
            await self.write(body, seconds)
            self.link.send(RequestEndOfMessage(self.id))
        except Exception as failure:
            self.fail(failure)
        self._wake()

    def send_now(self, data: bytes) -> None:
        self.link.send(RequestData(self.id, data))

    def _broken(self) -> Exception:
        return _failure("The origin closed the connection, or its answer was not valid HTTP.")

    def _stalled(self) -> Exception:
        return _failure("The origin did not answer in time.", 504)


def _for_http2(fields: Fields) -> Fields:
    return [(name.lower(), value) for name, value in fields]


def _for_http1(fields: Fields) -> Fields:
    # HTTP/2 clients split their cookies over several fields, which HTTP/1 origins do not accept.
    cookies = [value for name, value in fields if name == b"cookie"]
    kept = [field for field in fields if field[0].lower() != b"te" and field[0] != b"cookie"]
    return [*kept, (b"cookie", b"; ".join(cookies))] if cookies else kept


class Upstream(Link):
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
    def retired(self) -> bool:
        return self.closed or (isinstance(self.http, http2.ToOrigin) and not self.http.capacity)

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

    def cancel(self, stream_id: int) -> None:
        if not isinstance(self.http, http2.ToOrigin):
            self.close()
        elif stream_id in self.http.our_stream_id:
            self.send(RequestProtocolError(stream_id, "", ErrorCode.CANCEL))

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

    def remove(self, stream: Stream) -> None:
        super().remove(stream)
        if isinstance(self.http, http2.ToOrigin):
            self.http.forget(stream.id)
        self._changed(self)

    async def _open_tunnel(self) -> None:
        host = self.route.origin.host
        if self.address:
            host = f"[{self.address}]" if self.address.version == 6 else str(self.address)
        authority = f"{host}:{self.route.origin.port}".encode()
        fields = [(b"Host", authority), *_parent_login(self.route.parent)]
        self.start_http(http1.ToOrigin(self._context()))
        call = self.call()
        self.send(RequestHeaders(1, make_request(b"CONNECT", b"", HTTP11, fields, b"", authority), True))
        while call._response is None:
            await call._wait(None)
        del self.streams[1]
        self.http, self._calls = None, 0
        if (status := call._response.status_code) != 200:
            raise _failure(f"The parent proxy answered {status} when asked for a tunnel.")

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
                raise _failure(f"{problem}." if known else "The TLS handshake with the origin failed.")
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
