"""One request to an origin, and its response."""

import asyncio
from collections.abc import AsyncIterator

from mitmproxy import http
from mitmproxy.proxy.layers.http import (
    ErrorCode,
    HttpEvent,
    RequestData,
    RequestEndOfMessage,
    RequestHeaders,
    RequestProtocolError,
    ResponseEndOfMessage,
)

from outgate_addons.engine.wire import http2
from outgate_addons.engine.wire.link import SLICE_BYTES, Link
from outgate_addons.engine.wire.messages import make_request
from outgate_addons.engine.wire.route import Route, origin_failure, parent_login
from outgate_addons.engine.wire.stream import Stream
from outgate_addons.exchange.head import HTTP2, HTTP11, Fields
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Address


class OriginLink(Link):
    """What a call needs of its connection. upstream.py has the rest."""

    route: Route
    address: Address | None

    @property
    def retired(self) -> bool:
        return self.closed or (isinstance(self.http, http2.ToOrigin) and not self.http.capacity)

    def cancel(self, stream_id: int) -> None:
        if not isinstance(self.http, http2.ToOrigin):
            self.close()
        elif stream_id in self.http.our_stream_id:
            self.send(RequestProtocolError(stream_id, "", ErrorCode.CANCEL))


class Call(Stream):
    link: OriginLink

    def __init__(self, link: OriginLink, stream_id: int) -> None:
        super().__init__(link, stream_id)
        self.reused = stream_id > 1
        self.patience = "response_seconds"
        """The name of the limit on its present wait."""
        self._sent = self._uploaded = False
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
    def wants_http1(self) -> bool:
        return isinstance(self.link.http, http2.ToOrigin) and self.link.http.wants_http1

    @property
    def may_retry(self) -> bool:
        """It failed as a kept-alive connection does when the origin has just let it go."""
        return self.reused and self._response is None and self.link.retired

    async def send(
        self, request: Request, seconds: float, rest: AsyncIterator[bytes] | None = None
    ) -> http.Response:
        """The response's head. The request holds no Host. `rest` follows its body."""
        method, target, body = request.method.encode(), request.target, request.body
        fields = list(request.headers.fields)
        route = self.link.route
        scheme, authority = route.origin.scheme.encode(), route.origin.authority.encode()
        if isinstance(self.link.http, http2.ToOrigin):
            head = make_request(method, target, HTTP2, for_http2(fields), scheme, authority)
        else:
            fields = [(b"Host", authority), *for_http1(fields)]
            if rest and "content-length" not in request.headers:
                fields.append((b"Transfer-Encoding", b"chunked"))
            absolute = (scheme, authority) if route.is_relayed else ()
            head = make_request(
                method, target, HTTP11, fields + parent_login(route.parent) * bool(absolute), *absolute
            )
        self._sent = True
        self.link.send(RequestHeaders(self.id, head, end_stream=not body))
        if rest or len(body) > SLICE_BYTES:
            # Beside the wait for the response, since an origin may answer before it has read everything.
            self._upload = asyncio.create_task(self._send_body(body, rest, seconds))
        else:
            await self._send_body(body, None, seconds)
        while self._response is None:
            await self._wait(None if self._upload and not self._upload.done() else seconds)
        self.patience = "stream_idle_seconds"
        return self._response

    def deliver(self, event: HttpEvent) -> None:
        switched = self._response is not None and self._response.status_code == 101
        if switched and isinstance(event, ResponseEndOfMessage) and not self._switching:
            self._switching = True  # the end of the 101, not of the WebSocket
        else:
            super().deliver(event)

    def release(self) -> None:
        if self._upload:
            self._upload.cancel()
        if self._sent and (self._switching or not (self._uploaded and self._complete)):
            self.link.cancel(self.id)
        super().release()

    async def _send_body(self, body: bytes, rest: AsyncIterator[bytes] | None, seconds: float) -> None:
        try:
            await self.write(body, seconds)
            if rest:
                async for chunk in rest:
                    await self.write(chunk, seconds)
            self.link.send(RequestEndOfMessage(self.id))
            self._uploaded = True
        except Exception as failure:
            self.fail(failure)
        self._wake()

    def send_now(self, data: bytes) -> None:
        self.link.send(RequestData(self.id, data))

    def _broken(self) -> Exception:
        return origin_failure("The origin closed the connection, or its answer was not valid HTTP.")

    def _stalled(self) -> Exception:
        return origin_failure(f"The origin was silent for limits.{self.patience}.", 504)


def for_http2(fields: Fields) -> Fields:
    return [(name.lower(), value) for name, value in fields]


def for_http1(fields: Fields) -> Fields:
    # HTTP/2 clients split their cookies over several fields, which HTTP/1 origins do not accept.
    cookies = [value for name, value in fields if name == b"cookie"]
    kept = [field for field in fields if field[0].lower() != b"te" and field[0] != b"cookie"]
    return [*kept, (b"cookie", b"; ".join(cookies))] if cookies else kept
