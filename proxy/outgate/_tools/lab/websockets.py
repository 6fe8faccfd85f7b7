"""A site's end of a WebSocket."""

from collections.abc import Iterator
from typing import Any

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.extensions import PerMessageDeflate

from outgate._tools.lab.messages import Request


class WebSocket:
    def __init__(self, request: Request, record: list[str | bytes]) -> None:
        self.request = request
        self._record = record
        self._protocol = WSConnection(ConnectionType.SERVER)
        fields = [(name.lower().encode(), value.encode("latin-1")) for name, value in request.fields]
        self._protocol.initiate_upgrade_connection(fields, request.target)
        self._events = self._read()
        offer = next(self._events)
        assert isinstance(offer, events.Request)
        self.emit(events.AcceptConnection(next(iter(offer.subprotocols), None), [PerMessageDeflate()]))

    def emit(self, event: events.Event) -> None:
        self.request.connection.send(self._protocol.send(event))

    def send(self, message: str | bytes) -> None:
        self.emit(events.TextMessage(message) if isinstance(message, str) else events.BytesMessage(message))

    def receive(self) -> str | bytes | None:
        """The next message, or None at the end. The payloads of control frames are recorded too."""
        parts: list[Any] = []
        for event in self._events:
            if isinstance(event, events.Message):
                parts.append(event.data)
                if event.message_finished:
                    message = "".join(parts) if isinstance(event, events.TextMessage) else b"".join(parts)
                    self._record.append(message)
                    return message
            elif isinstance(event, events.Ping | events.Pong):
                self._note(event.payload)
                if isinstance(event, events.Ping) and self._protocol.state is ConnectionState.OPEN:
                    self.emit(event.response())
            elif isinstance(event, events.CloseConnection):
                self._note((event.reason or "").encode())
                if self._protocol.state is ConnectionState.REMOTE_CLOSING:
                    self.emit(event.response())
                break
        for part in parts:
            self._note(part.encode() if isinstance(part, str) else part)
        return None

    def __iter__(self) -> Iterator[str | bytes]:
        while (message := self.receive()) is not None:
            yield message

    def close(self, code: int = 1000, reason: str = "") -> None:
        if self._protocol.state is ConnectionState.OPEN:
            self.emit(events.CloseConnection(code, reason))
            for _ in self:
                pass

    def _note(self, payload: bytes) -> None:
        # A client masks its frames, so the raw bytes alone would hide what they carried.
        self.request.connection.received += payload

    def _read(self) -> Iterator[events.Event]:
        yield from self._protocol.events()
        while self._protocol.state is not ConnectionState.CLOSED and (
            data := self.request.connection.receive()
        ):
            self._protocol.receive_data(data)
            yield from self._protocol.events()


def echo(websocket: WebSocket) -> None:
    for message in websocket:
        websocket.send(message)
