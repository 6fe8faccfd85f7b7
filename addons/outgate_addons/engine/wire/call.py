"""One request to an origin, and its response."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from outgate_addons.engine.wire import http1, http2
from outgate_addons.engine.wire.codec import SLICE_BYTES, Reply
from outgate_addons.engine.wire.link import Link
from outgate_addons.engine.wire.route import Route, origin_failure, parent_login
from outgate_addons.engine.wire.stream import Stream
from outgate_addons.exchange.head import Fields
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Address

type ToOrigin = http1.ToOrigin | http2.ToOrigin


class OriginLink(Link):
    """What a call needs of its connection. upstream.py has the rest."""

    route: Route
    address: Address | None

    @property
    def retired(self) -> bool:
        return self.closed or (isinstance(self.http, http2.ToOrigin) and not self.http.capacity)


class Call(Stream):
    link: OriginLink
    codec: ToOrigin

    def __init__(self, link: OriginLink, codec: ToOrigin, stream_id: int) -> None:
        super().__init__(link, codec, stream_id)
        self.reused = stream_id > 1
        self.patience = "response_seconds"
        """The name of the limit on its present wait."""
        self._sent = self._uploaded = False
        self._upload: asyncio.Task[None] | None = None

    @property
    def address(self) -> Address | None:
        return self.link.address

    @property
    def unheard(self) -> bool:
        """The origin did not get the request, or says it did not act on it. Any method may go again."""
        if self.reused and not self._sent:
            return True
        return isinstance(self.codec, http2.ToOrigin) and self.id in self.codec.unheard

    @property
    def wants_http1(self) -> bool:
        return isinstance(self.codec, http2.ToOrigin) and self.codec.wants_http1

    @property
    def may_retry(self) -> bool:
        """It failed as a kept-alive connection does when the origin has just let it go."""
        return self.reused and self.reply is None and self.link.retired

    async def send(self, request: Request, seconds: float, rest: AsyncIterator[bytes] | None = None) -> Reply:
        """The response's head. The request holds no Host. `rest` follows its body."""
        if self._error:
            raise self._error
        self._sent, body = True, request.body
        if isinstance(self.codec, http1.ToOrigin):
            self._send_http1_head(self.codec, request, is_open_ended=rest is not None)
        else:
            self._send_http2_head(self.codec, request, ends=not (body or rest))
        if rest or len(body) > SLICE_BYTES:
            # Beside the wait for the response, since an origin may answer before it has read everything.
            self._upload = asyncio.create_task(self._send_body(body, rest, seconds))
        elif not self._uploaded:
            await self._send_body(body, None, seconds)
        reply = await self.read_reply(seconds)
        self.patience = "stream_idle_seconds"
        return reply

    async def read_reply(self, seconds: float | None) -> Reply:
        while self.reply is None:
            await self._wait(None if self._upload and not self._upload.done() else seconds)
        return self.reply

    def release(self) -> None:
        if self._upload:
            self._upload.cancel()
        if self._sent and not (self._uploaded and self._complete) and not self.link.closed:
            self.codec.cut(self.id)
        super().release()

    def _send_http1_head(self, codec: http1.ToOrigin, request: Request, *, is_open_ended: bool) -> None:
        route, target = self.link.route, request.target
        fields = [(b"Host", route.origin.authority.encode()), *for_http1(request.headers.fields)]
        if is_open_ended and "content-length" not in request.headers:
            fields.append((b"Transfer-Encoding", b"chunked"))
        if route.is_relayed:
            target, fields = str(route.origin).encode() + target, fields + parent_login(route.parent)
        codec.send_request(self.id, request.method.encode(), target, fields)

    def _send_http2_head(self, codec: http2.ToOrigin, request: Request, *, ends: bool) -> None:
        origin, self._uploaded = self.link.route.origin, ends
        start = [
            (b":method", request.method.encode()),
            (b":scheme", origin.scheme.encode()),
            (b":path", request.target),
            (b":authority", origin.authority.encode()),
        ]
        codec.send_request(self, start + http2.lower_case(request.headers.fields), ends=ends)

    async def _send_body(self, body: bytes, rest: AsyncIterator[bytes] | None, seconds: float) -> None:
        try:
            await self.write(body, seconds)
            if rest:
                async for chunk in rest:
                    await self.write(chunk, seconds)
            self.codec.send_end(self.id)
            self._uploaded = True
        except Exception as failure:
            self.fail(failure)
        self.wake()

    def _broken(self) -> Exception:
        return origin_failure("The origin closed the connection, or its answer was not valid HTTP.")

    def _stalled(self) -> Exception:
        return origin_failure(f"The origin was silent for limits.{self.patience}.", 504)


def for_http1(fields: Sequence[tuple[bytes, bytes]]) -> Fields:
    # HTTP/2 clients split their cookies over several fields, which HTTP/1 origins do not accept.
    cookies = [value for name, value in fields if name == b"cookie"]
    kept = [field for field in fields if field[0].lower() != b"te" and field[0] != b"cookie"]
    return [*kept, (b"cookie", b"; ".join(cookies))] if cookies else kept
