"""What a site receives, and what its routes answer."""

import socket
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl


@dataclass(eq=False)
class SiteConnection:
    socket: socket.socket
    hello: bytes = b""
    """The TLS ClientHello as it came, with the names and protocols that were offered."""
    sni: str | None = None
    received: bytearray = field(default_factory=bytearray)
    """Every byte after TLS, whether or not it was valid HTTP."""
    closed: bool = False

    def receive(self) -> bytes:
        data = self.socket.recv(65536)
        self.received += data
        return data

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def reset(self) -> None:
        """End with a TCP reset, once the route has returned None."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


@dataclass
class Request:
    method: str
    target: str
    fields: Sequence[tuple[str, str]]
    """The header fields, in their order and letter case."""
    connection: SiteConnection = field(repr=False)
    body: bytes = b""
    trailers: Sequence[tuple[bytes, bytes]] = ()

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode(errors="replace"), keep_blank_values=True))

    @property
    def headers(self) -> dict[str, str]:
        """By lower-case name."""
        return {name.lower(): value for name, value in self.fields}


@dataclass
class Response:
    body: str | bytes | Iterable[str | bytes] = b""
    """An iterable is sent piece by piece, as it yields."""
    status: int = 200
    headers: Mapping[str, str] | Sequence[tuple[str, str]] = ()
    content_type: str = "text/html; charset=utf-8"


def redirect(location: str, status: int = 302) -> Response:
    return Response(status=status, headers={"Location": location})
