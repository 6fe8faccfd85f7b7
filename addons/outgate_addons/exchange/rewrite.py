"""What is changed in a request on its way out, and in a response on its way back."""

import re
from collections.abc import Iterable
from dataclasses import replace

from outgate_addons.exchange.head import Fields
from outgate_policies.model.messages import Headers, Request, Response
from outgate_policies.model.scope import Scope

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection trailer "
    b"transfer-encoding upgrade http2-settings".split()
)
# Without extensions a WebSocket cannot be compressed, and without dictionaries a response can be decoded.
_NOT_SENT = _HOP_BY_HOP | {b"content-length", b"expect", b"sec-websocket-extensions", b"available-dictionary"}
# Alt-Svc would send the browser round the proxy, and an origin must not pass for Outgate.
_NOT_RETURNED = _HOP_BY_HOP | {b"alt-svc", b"outgate-reason", b"outgate-event", b"use-as-dictionary"}
_DESCRIBE_THE_BODY = frozenset({b"content-length", b"content-encoding", b"content-type"})
_IDENTITY = frozenset({b"cookie", b"authorization"})
_CONDITIONS = ("if-none-match", "if-modified-since")
_CACHING = frozenset({b"cache-control", b"expires"})
_READABLE = frozenset({b"gzip", b"x-gzip", b"deflate", b"br", b"zstd", b"identity"})
_WEBSOCKET: Fields = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
DOT_SEGMENT = re.compile(rb"\\|/(?:\.|%2e){1,2}(?:/|\Z)", re.IGNORECASE)


def outgoing(request: Request, scope: Scope) -> Request:
    """Without a `Host`: whoever sends it writes that from the origin."""
    return replace(
        request, target=_outgoing_target(request), headers=Headers(_outgoing_fields(request, scope))
    )


def _outgoing_target(request: Request) -> bytes:
    """As the client wrote it, since signed URLs depend on that, unless origins could read it two ways."""
    path, mark, query = request.target.partition(b"?")
    if request.url and DOT_SEGMENT.search(path):
        return request.url.path.encode() + mark + query
    return request.target


def _outgoing_fields(request: Request, scope: Scope) -> Fields:
    dropped = _with_named(_NOT_SENT, request.headers.get("connection"))
    if _is_anonymous(request, scope):
        dropped |= _IDENTITY
    fields = []
    for name, value in request.headers.fields:
        lower = name.lower()
        if lower == b"te":
            fields += [(name, b"trailers")] if b"trailers" in value else []  # gRPC needs it
        elif lower == b"accept-encoding":
            fields.append((name, _readable_encodings(value)))
        elif lower not in dropped:
            fields.append((name, value))
    # Outgate frames the body itself, so the origin cannot see its end anywhere else than the scan did.
    if request.body or "content-length" in request.headers or request.method in ("POST", "PUT", "PATCH"):
        fields.append((b"Content-Length", b"%d" % len(request.body)))
    return fields + _WEBSOCKET if request.is_websocket else fields


def returned_fields(request: Request, response: Response, scope: Scope) -> Fields:
    headers = response.headers
    dropped = _with_named(_NOT_RETURNED, headers.get("connection"), _DESCRIBE_THE_BODY)
    if _is_anonymous(request, scope):
        dropped |= {b"set-cookie"}
    fields = [field for field in headers.fields if field[0].lower() not in dropped]
    return fields + _WEBSOCKET if response.status == 101 else fields


def unconditional(request: Request) -> Request:
    """So that the origin answers with the page, rather than send the browser to its cache."""
    if request.method not in ("GET", "HEAD") or not any(name in request.headers for name in _CONDITIONS):
        return request
    fields = (field for field in request.headers.fields if field[0].lower().decode() not in _CONDITIONS)
    return replace(request, headers=Headers(fields))


def unframed(fields: Iterable[tuple[bytes, bytes]]) -> Fields:
    """For an addon's own answer, which is framed anew."""
    return [field for field in fields if field[0].lower() not in _HOP_BY_HOP | {b"content-length"}]


def uncached(fields: Iterable[tuple[bytes, bytes]]) -> Fields:
    return [*[field for field in fields if field[0].lower() not in _CACHING], (b"Cache-Control", b"no-store")]


def _is_anonymous(request: Request, scope: Scope) -> bool:
    return scope.drops_logins and request.origin not in scope.unscanned


def _with_named(
    dropped: frozenset[bytes], connection: str, kept: frozenset[bytes] = frozenset()
) -> frozenset[bytes]:
    """And the fields that a `Connection` header names."""
    if connection in ("", "keep-alive"):
        return dropped
    return dropped | ({name.strip().encode("latin-1") for name in connection.lower().split(",")} - kept)


def _readable_encodings(accepted: bytes) -> bytes:
    if _READABLE.issuperset(accepted.split(b", ")):
        return accepted
    offers = [
        offer for offer in accepted.split(b",") if offer.partition(b";")[0].strip().lower() in _READABLE
    ]
    return b",".join(offers).strip() or b"identity"
