"""What the checks take and give."""

import socket
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from outgate._base.errors import UsageError

_PATIENCE_SECONDS = 5


class Result(NamedTuple):
    status: Literal["ok", "FAIL", "warn", "skip"]
    check: str
    finding: str
    remedy: str = ""


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    login: str | None = field(repr=False)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def connect(self) -> socket.socket:
        return socket.create_connection((self.host, self.port), _PATIENCE_SECONDS)


def parse_address(text: str, what: str) -> Address:
    """HOST:PORT or a URL. The error never quotes it, as it may hold a login."""
    text = text.strip()
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        port = url.port or {"http": 80, "https": 443}.get(url.scheme)
        host = (url.hostname or "").encode("idna").decode()
    except ValueError:
        host, port = "", None
    if not host or not port or "@" in url.path + url.query + url.fragment:
        raise UsageError(f"{what}: write HOST:PORT or a URL, as in http://127.0.0.1:8080.")
    login = None if url.username is None else f"{unquote(url.username)}:{unquote(url.password or '')}"
    return Address(url.scheme or "http", host, port, login)


def cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
