"""Relays a WebSocket one whole message at a time. No frame of the client's is passed on as it came."""

import asyncio
import io
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage
from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Message, Ping, Pong, TextMessage
from wsproto.extensions import Extension
from wsproto.frame_protocol import CloseReason, Opcode, RsvBits

from outgate_addons.checks import Checks
from outgate_addons.engine.bodies import REFUSED_BODY_BYTES
from outgate_addons.engine.wire import Call, Incoming, Stream
from outgate_addons.exchange.accounts import LONG_MESSAGE, NO_ROOM
from outgate_addons.exchange.faults import ClientGone, Refused
from outgate_addons.exchange.flows import answer_of
from outgate_addons.exchange.state import Exchange
from outgate_policies.model.verdict import Objection, Reason, Verdict

_CLOSING_SECONDS = 1
_MALFORMED = Objection(
    Reason.UNSUPPORTED_PROTOCOL, "A WebSocket frame is compressed, malformed or cut short."
)


class _Tap(Extension):
    """Keeps the unmasked payload of a frame that is rejected, for the scan. It agrees to no extension."""

    name = "tap"
    _payload = b""
    _compressed = False

    def enabled(self) -> bool:
        return True

    def offer(self) -> bool:
        return False

    def frame_inbound_header(
        self, proto: object, opcode: Opcode, rsv: RsvBits, payload_length: int
    ) -> RsvBits:
        self._payload, self._compressed = b"", any(rsv)
        return rsv

    def frame_inbound_payload_data(self, proto: object, data: bytes) -> bytes | CloseReason:
        self._payload = data
        return CloseReason.PROTOCOL_ERROR if self._compressed else data

    def rejected(self) -> bytes:
        if self._compressed:
            with suppress(zlib.error):
                return zlib.decompressobj(-zlib.MAX_WBITS).decompress(self._payload, REFUSED_BODY_BYTES)
        return bytes(self._payload)


class _End:
    """One end of the WebSocket."""

    def __init__(self, exchange: Exchange, incoming: Incoming, stream: Stream, role: ConnectionType) -> None:
        self._exchange = exchange
        self._incoming = incoming
        self._stream = stream
        self._tap = _Tap()
        self._frames = Connection(role, [self._tap])
        self._writing = asyncio.Lock()
        self._message = io.BytesIO()

    async def receive(self) -> AsyncIterator[tuple[Event, bytes, Objection | None]]:
        """Whole messages and control frames with their payloads. One with a defect is the last."""
        limits, account = self._exchange.limits, self._exchange.account
        while data := await self._read():
            self._incoming.link.expire_in(limits.stream_idle_seconds)
            self._frames.receive_data(data)
            for event in self._frames.events():
                if isinstance(event, Ping | Pong):
                    yield event, bytes(event.payload), None
                elif isinstance(event, Message):
                    part = event.data.encode() if isinstance(event.data, str) else event.data
                    self._message.write(part)
                    room = account.hold(len(part))
                    defect = None if room else NO_ROOM
                    if self._message.tell() > limits.websocket_message_bytes:
                        defect = LONG_MESSAGE
                    if event.message_finished or defect:
                        yield event, self._message.getvalue(), defect
                        self.discard()
                    await asyncio.sleep(0)  # one read may hold 40,000 empty fragments
                elif isinstance(event, CloseConnection):
                    # wsproto reports its own parse errors as a close that leaves the state open.
                    if self._frames.state is ConnectionState.OPEN or self._message.tell():
                        yield event, self._message.getvalue() + self._tap.rejected() + data, _MALFORMED
                    else:
                        yield event, (event.reason or "").encode(), None
                    return
            await asyncio.sleep(0)
        if self._message.tell():
            yield BytesMessage(b""), self._message.getvalue(), _MALFORMED

    async def send(self, event: Event) -> None:
        async with self._writing:
            if self._frames.state is ConnectionState.OPEN:
                try:
                    await self._stream.write(
                        self._frames.send(event), self._exchange.limits.stream_idle_seconds
                    )
                except TimeoutError:
                    raise ClientGone from None

    async def forward(self, message: WebSocketMessage) -> None:
        if not message.dropped:
            await self.send(TextMessage(message.text) if message.is_text else BytesMessage(message.content))

    def close(self, code: int, reason: str | None = None) -> None:
        if self._frames.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            frame = self._frames.send(CloseConnection(code, reason))
            if not self._writing.locked():
                self._stream.send_now(frame)

    def discard(self) -> None:
        self._exchange.account.hold(-self._message.tell())
        self._message = io.BytesIO()

    async def _read(self) -> bytes:
        try:
            return await self._stream.read(None)
        except ClientGone:
            return b""


async def relay(checks: Checks, flow: http.HTTPFlow, incoming: Incoming, call: Call) -> None:
    exchange = Exchange.of(flow)
    client = _End(exchange, incoming, incoming, ConnectionType.SERVER)
    origin = _End(exchange, incoming, call, ConnectionType.CLIENT)

    def farewell(verdict: Verdict) -> None:
        too_large = verdict.reason is Reason.TOO_LARGE
        code = CloseReason.MESSAGE_TOO_BIG if too_large else CloseReason.POLICY_VIOLATION
        client.close(code, f"outgate: {verdict.reason}")

    async def from_origin() -> None:
        try:
            await _carry_in(checks, flow, origin, client)
            incoming.link.close()
        except Exception as error:
            incoming.fail(error)  # raised once the client's pending messages have been scanned
        except asyncio.CancelledError:
            incoming.fail(Refused(Reason.INTERNAL_ERROR, "A step was cancelled."))

    incoming.switch(list(answer_of(flow).headers.fields))
    incoming.link.expire_in(exchange.limits.stream_idle_seconds)
    exchange.farewell = farewell
    inward = asyncio.create_task(from_origin())
    try:
        await _carry_out(checks, flow, client, origin)
        # Hanging up on an origin that is still writing resets it, and it may lose the last messages unread.
        origin.close(CloseReason.GOING_AWAY)
        await asyncio.wait([inward], timeout=_CLOSING_SECONDS)
    finally:
        inward.cancel()
        origin.close(CloseReason.GOING_AWAY)
        client.discard()
        origin.discard()


async def _carry_out(checks: Checks, flow: http.HTTPFlow, client: _End, origin: _End) -> None:
    exchange = Exchange.of(flow)
    async for event, payload, defect in client.receive():
        is_empty = not (payload or defect or isinstance(event, Message))
        objection = exchange.account.admit(exchange.limits) if is_empty else defect
        if objection or not is_empty:
            exchange.standing += filter(None, [objection])
            message = await _checked(checks, flow, event, payload, from_client=True)
        if isinstance(event, Message):
            await origin.forward(message)
        elif isinstance(event, Ping):
            await client.send(event.response())
            await origin.send(Ping())  # keeps the origin's side alive, and carries nothing
        elif isinstance(event, CloseConnection):
            origin.close(event.code, event.reason)
            client.close(event.code, event.reason)


async def _carry_in(checks: Checks, flow: http.HTTPFlow, origin: _End, client: _End) -> None:
    async for event, payload, defect in origin.receive():
        if defect:
            raise Refused(Reason.UPSTREAM_FAILURE if defect is _MALFORMED else defect.reason, defect.detail)
        if isinstance(event, Ping):
            await origin.send(event.response())
            await client.send(Ping())
        elif isinstance(event, Message):
            await client.forward(await _checked(checks, flow, event, payload, from_client=False))
        elif isinstance(event, CloseConnection):
            message = await _checked(checks, flow, event, payload, from_client=False)
            client.close(event.code, message.content.decode(errors="ignore") or None)
            origin.close(event.code)


async def _checked(
    checks: Checks, handshake: http.HTTPFlow, event: Event, payload: bytes, *, from_client: bool
) -> WebSocketMessage:
    kind = {TextMessage: Opcode.TEXT, BytesMessage: Opcode.BINARY}.get(type(event), Opcode.PING)
    return await checks.websocket_message(handshake, WebSocketMessage(kind, from_client, payload))
