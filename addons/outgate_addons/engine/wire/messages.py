"""The messages that mitmproxy's layers take and give."""

from dataclasses import dataclass
from typing import Any

from mitmproxy import http
from mitmproxy.net.http.validate import validate_headers
from mitmproxy.proxy import commands

from outgate_addons.exchange.head import Fields, Head


@dataclass
class HeadReceived(commands.Command):
    """Stands in for mitmproxy's `RequestHeaders`, which cannot carry a malformed request to the scan."""

    stream_id: int
    head: Head


class _Headers(http.Headers):
    """The layers ask a dozen times for fields that are absent, and each would be a walk and an exception."""

    def __init__(self, fields: Fields) -> None:
        self.fields = self._indexed = tuple(fields)
        self._names = {name.lower().decode("latin-1") for name, _ in fields}

    def __contains__(self, name: object) -> bool:
        if isinstance(name, str) and self.fields is self._indexed:
            return name.lower() in self._names
        return super().__contains__(name)

    def get(self, name: Any, default: Any = None) -> Any:
        return super().get(name) if name in self else default


# mitmproxy checks the type of every field of every message at run time, a large share of a request's CPU.
class _RequestData(http.RequestData):
    def __post_init__(self) -> None:
        pass


class _ResponseData(http.ResponseData):
    def __post_init__(self) -> None:
        pass


def make_headers(fields: Fields) -> http.Headers:
    return _Headers(fields)


def make_request(
    method: bytes, target: bytes, version: bytes, fields: Fields, scheme: bytes = b"", authority: bytes = b""
) -> http.Request:
    request = http.Request.__new__(http.Request)
    request.data = _RequestData(
        version, _Headers(fields), None, None, 0, 0, "", 0, method, scheme, authority, target
    )
    return request


def make_response(status: int, reason: bytes, version: bytes, fields: Fields) -> http.Response:
    response = http.Response.__new__(http.Response)
    response.data = _ResponseData(version, _Headers(fields), None, None, 0, 0, status, reason)
    return response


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
