"""Relays a WebSocket one whole message at a time. No frame of the client's is passed on as it came."""

import asyncio
import io
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace

from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Message, Ping, Pong, TextMessage
from wsproto.extensions import Extension
from wsproto.frame_protocol import CloseReason, Opcode, RsvBits

from outgate_addons.bodies import NO_ROOM, REFUSED_BODY_BYTES
from outgate_addons.exchange import Exchange
from outgate_addons.faults import ClientGone, Refused
from outgate_addons.mitm import Call, Fields, Flow, Stream
from outgate_policies.leaks import Visit
from outgate_policies.model.messages import Request
from outgate_policies.model.verdict import Objection, Reason, Verdict

_CLOSING_SECONDS = 1
_TOO_LARGE = Objection(Reason.TOO_LARGE, "A message is past limits.websocket_message_bytes.")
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


class _Peer:
    """One end of the WebSocket."""

    def __init__(self, exchange: Exchange, flow: Flow, stream: Stream, role: ConnectionType) -> None:
        self._exchange = exchange
        self._flow = flow
        self._stream = stream
        self._tap = _Tap()
        self._frames = Connection(role, [self._tap])
        self._writing = asyncio.Lock()
        self._message = io.BytesIO()

    async def receive(self) -> AsyncIterator[tuple[Event, bytes, Objection | None]]:
        """Whole messages and control frames with their payloads. One with a defect is the last."""
        limits, account = self._exchange.limits, self._exchange.account
        while data := await self._read():
            self._flow.client.expire_in(limits.stream_idle_seconds)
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
                        defect = _TOO_LARGE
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


async def relay(exchange: Exchange, flow: Flow, call: Call, fields: Fields, visit: Visit) -> None:
    handshake = exchange.request
    client = _Peer(exchange, flow, flow, ConnectionType.SERVER)
    origin = _Peer(exchange, flow, call, ConnectionType.CLIENT)

    def farewell(verdict: Verdict) -> None:
        code = (
            CloseReason.MESSAGE_TOO_BIG
            if verdict.reason is Reason.TOO_LARGE
            else CloseReason.POLICY_VIOLATION
        )
        client.close(code, f"outgate: {verdict.reason}")

    async def from_origin() -> None:
        try:
            await _carry_in(exchange, visit, origin, client)
            flow.client.close()
        except Exception as error:
            flow.fail(error)  # raised once the client's pending messages have been scanned
        except asyncio.CancelledError:
            flow.fail(Refused(Reason.INTERNAL_ERROR, "A step was cancelled."))

    flow.switch(fields)
    flow.client.expire_in(exchange.limits.stream_idle_seconds)
    exchange.farewell = farewell
    incoming = asyncio.create_task(from_origin())
    try:
        await _carry_out(exchange, flow, handshake, client, origin)
        # Hanging up on an origin that is still writing resets it, and it may lose the last messages unread.
        origin.close(CloseReason.GOING_AWAY)
        await asyncio.wait([incoming], timeout=_CLOSING_SECONDS)
    finally:
        incoming.cancel()
        origin.close(CloseReason.GOING_AWAY)
        client.discard()
        origin.discard()


async def _carry_out(
    exchange: Exchange, flow: Flow, handshake: Request, client: _Peer, origin: _Peer
) -> None:
    hidden = exchange.verdict.redacted
    async for event, payload, defect in client.receive():
        limited = exchange.account.admit(exchange.limits)
        if payload or defect or limited or isinstance(event, Message):
            flow.forbid_interruption()
            message = replace(handshake, kind="message", body=payload, extras=(), defect=defect)
            await exchange.judge(message, [limited] if limited else [])
            exchange.verdict = replace(exchange.verdict, redacted=exchange.verdict.redacted | hidden)
            exchange.require()
            flow.allow_interruption()
            await exchange.commit()
            exchange.request = handshake
        if isinstance(event, Message):
            await origin.send(_whole(event, payload))
        elif isinstance(event, Ping):
            await client.send(event.response())
            await origin.send(Ping())  # keeps the origin's side alive, and carries nothing
        elif isinstance(event, CloseConnection):
            origin.close(event.code, event.reason)
            client.close(event.code, event.reason)


async def _carry_in(exchange: Exchange, handshake: Visit, origin: _Peer, client: _Peer) -> None:
    task = exchange.task
    async for event, payload, defect in origin.receive():
        if defect:
            raise Refused(Reason.UPSTREAM_FAILURE if defect is _MALFORMED else defect.reason, defect.detail)
        if isinstance(event, Ping):
            await origin.send(event.response())
            await client.send(Ping())
        elif isinstance(event, Message | CloseConnection):
            if exchange.echoes:
                payload = exchange.echoes.replace(payload)
            await exchange.inspector.remember(task, task.watch.read_message(handshake, payload))
            if isinstance(event, Message):
                await client.send(_whole(event, payload))
            else:
                client.close(event.code, payload.decode(errors="ignore") or None)
                origin.close(event.code)


def _whole(last_part: Event, payload: bytes) -> Event:
    return TextMessage(payload.decode()) if isinstance(last_part, TextMessage) else BytesMessage(payload)
