"""One request to an origin, and the route that it was cleared for."""

import asyncio
from base64 import b64encode
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mitmproxy.proxy.layers.http import (
    HttpEvent,
    RequestData,
    RequestEndOfMessage,
    RequestHeaders,
    ResponseEndOfMessage,
)

from outgate_addons.faults import Refused
from outgate_addons.mitm import http2
from outgate_addons.mitm.head import HTTP2, HTTP11, Fields, make_request
from outgate_addons.mitm.stream import SLICE_BYTES, Stream
from outgate_addons.mitm.tls import Trust
from outgate_policies.model.origins import Address, Origin
from outgate_policies.model.verdict import Reason
from outgate_policies.policy import ParentProxy

if TYPE_CHECKING:
    from outgate_addons.mitm.upstream import Upstream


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


def origin_failure(detail: str, status: int | None = None) -> Refused:
    return Refused(Reason.UPSTREAM_FAILURE, detail, status)


def parent_login(parent: ParentProxy | None) -> Fields:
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
            fields = [(b"Host", authority), *_for_http1(fields), *parent_login(route.parent)]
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
        return origin_failure("The origin closed the connection, or its answer was not valid HTTP.")

    def _stalled(self) -> Exception:
        return origin_failure("The origin did not answer in time.", 504)


def _for_http2(fields: Fields) -> Fields:
    return [(name.lower(), value) for name, value in fields]


def _for_http1(fields: Fields) -> Fields:
    # HTTP/2 clients split their cookies over several fields, which HTTP/1 origins do not accept.
    cookies = [value for name, value in fields if name == b"cookie"]
    kept = [field for field in fields if field[0].lower() != b"te" and field[0] != b"cookie"]
    return [*kept, (b"cookie", b"; ".join(cookies))] if cookies else kept
