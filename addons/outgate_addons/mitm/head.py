"""A request's head as it came off the wire, before anything is made of it."""

from dataclasses import dataclass, field
from typing import Any

from mitmproxy import http
from mitmproxy.net.http.validate import validate_headers
from mitmproxy.proxy import commands

from outgate_policies.model.verdict import Objection

type Fields = list[tuple[bytes, bytes]]

HTTP11 = b"HTTP/1.1"
HTTP2 = b"HTTP/2.0"

# mitmproxy checks the type of every field of every message at run time, a large share of a request's CPU.
http.MessageData.__post_init__ = lambda self: None  # type: ignore[method-assign]


@dataclass(slots=True)
class Head:
    method: bytes
    target: bytes
    version: bytes
    fields: Fields
    body_size: int | None = 0
    """None when a body of unstated size follows."""
    scheme: bytes | None = None
    authority: bytes | None = None
    """With `scheme`, HTTP/2's pseudo-headers."""
    defect: Objection | None = None
    raw: bytes = b""
    """Bytes that were not HTTP at all."""
    trailers: Fields = field(default_factory=list)
    """Filled in when the body ends."""


@dataclass
class HeadReceived(commands.Command):
    """Stands in for mitmproxy's `RequestHeaders`, which cannot carry a malformed request to the scan."""

    stream_id: int
    head: Head


class _Headers(http.Headers):
    """The layers ask a dozen times for fields that are absent, and each would be a walk and an exception."""

    def __init__(self, fields: Fields) -> None:
        self.fields = tuple(fields)
        self._names = {name.lower().decode("latin-1") for name, _ in fields}

    def __contains__(self, name: object) -> bool:
        return name.lower() in self._names if isinstance(name, str) else super().__contains__(name)

    def get(self, name: Any, default: Any = None) -> Any:
        return super().get(name) if name in self else default


def make_headers(fields: Fields) -> http.Headers:
    """They must not be changed afterwards."""
    return _Headers(fields)


def make_request(
    method: bytes, target: bytes, version: bytes, fields: Fields, scheme: bytes = b"", authority: bytes = b""
) -> http.Request:
    return http.Request(
        "", 0, method, scheme, authority, target, version, make_headers(fields), None, None, 0, 0
    )


def make_response(status: int, reason: bytes, version: bytes, fields: Fields) -> http.Response:
    return http.Response(version, status, reason, make_headers(fields), None, None, 0, 0)


def body_size(message: http.Message) -> int | None:
    """The stated length, None if chunked, or -1 if neither. Raises ValueError for ambiguous framing."""
    validate_headers(message)
    for name, value in message.data.headers.fields:
        match name.lower():
            case b"content-length":
                return int(value)
            case b"transfer-encoding" if value.lower() == b"chunked":
                return None
            case b"transfer-encoding":
                raise ValueError("a transfer coding would hide the body from the scan")
    return -1
