"""Turns a head from the wire into a Request: one destination that all its names agree on, and its defects.

Every byte of the head ends up somewhere in the Request, so that it is scanned even if it is never sent.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from outgate_addons.exchange.head import HTTP11, Fields, Head, join_fields, size_of
from outgate_addons.exchange.rewrite import DOT_SEGMENT
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Headers, Request
from outgate_policies.model.origins import InvalidUrl, Origin, Url, parse_url, url_at
from outgate_policies.model.verdict import Objection, Reason

type Extras = list[tuple[str, bytes]]

_METHOD = re.compile(rb"(?!(?i:connect)\Z)(?:HEAD|(?!(?i:head)\Z)[!#-'*+.0-9A-Z^-z|~-]{1,64})")
_ABSOLUTE = re.compile(rb"(https?|wss?)://([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_TARGET = re.compile(rb"/[^\x00-\x20\x7f#]*")
_AUTHORITY = re.compile(rb"[^\x00-\x20\x7f/\\?#@]{1,300}")
_LINE_BREAKS = b"\0\r\n\v\f"  # each ends a line for some parser

_LONG_URL = Objection(Reason.TOO_LARGE, "The URL is past limits.url_bytes.", 431)
_NESTED = Objection(Reason.UNSUPPORTED_PROTOCOL, "A tunnel cannot hold another.")
_OLD_WEBSOCKET = Objection(Reason.UNSUPPORTED_PROTOCOL, "A WebSocket needs HTTP/1.1.")
BAD_SYNTAX = Objection(Reason.UNSUPPORTED_PROTOCOL, "The method or a header is not valid HTTP.")
LONG_HEADERS = Objection(Reason.TOO_LARGE, "The headers are past limits.header_bytes.", 431)
NOT_PROXIED = Objection(Reason.INVALID_URL, "This is Outgate's proxy port: set it as your client's proxy.")


@dataclass(frozen=True, slots=True)
class Tunnel:
    authority: bytes
    """The CONNECT's target. It alone says where requests in the tunnel go."""
    scheme: bytes = b"http"
    sni: bytes | None = None


class _Names(NamedTuple):
    """Each way in which a request names its destination. The first scheme and host are those that count."""

    schemes: list[bytes]
    hosts: list[bytes]
    sni: bytes | None
    target: bytes


def to_request(head: Head, tunnel: Tunnel | None, limits: Limits, extras: Extras) -> Request:
    """The request without its body. `extras` is what else the client has said on the connection."""
    fields = [field for field in head.fields if field[0].lower() != b"host"]
    names = _names_in(head, tunnel)
    host = names.hosts[0] if names.hosts else b""
    origin = origin_of(names.schemes[0], host) if names.schemes else None
    url = _url(origin, names.target)

    conflicts = list(_conflicts(names, origin))
    agree = not conflicts and len(head.fields) - len(fields) <= 1
    defect = head.defect or _too_long(head, names, limits) or _defect(head, names, url, agree)
    extras = [*extras, *conflicts, *_other_spellings(names, origin, url)]
    if url is None and origin and defect and defect.reason is not Reason.INVALID_URL:
        url = Url(origin, "/", "")  # or "invalid URL" would hide that the tunnel held no HTTP at all
    method = head.method.decode("latin-1")
    return Request(method, url, host, names.target, Headers(fields), b"", "http", tuple(extras), defect)


def with_ending(request: Request, head: Head, body_defect: Objection | None) -> Request:
    """Adds what is known only once the body has been read."""
    if not (head.raw or head.trailers or head.defect or body_defect):
        return request
    late = [("raw", head.raw), ("trailer", join_fields(head.trailers))]
    extras = (*request.extras, *(part for part in late if part[1]))
    return replace(request, extras=extras, defect=head.defect or body_defect or request.defect)


def connect_request(authority: bytes, fields: Fields, extras: Extras) -> Request:
    """A CONNECT as a request of its own, for when it is refused or no other follows it."""
    origin = origin_of(b"https", authority)
    url = Url(origin, "/", "") if origin else None
    extras = [*extras, *_other_spellings(_Names([], [authority], None, b""), origin, None)]
    return Request("CONNECT", url, authority, b"", Headers(fields), kind="connect", extras=tuple(extras))


def breaks_a_line(fields: Iterable[tuple[bytes, bytes]]) -> bool:
    joined = b"".join(chain.from_iterable(fields))
    return len(joined.translate(None, _LINE_BREAKS)) != len(joined)


def origin_of(scheme: bytes, authority: bytes) -> Origin | None:
    return _origin_of(scheme, authority) if _AUTHORITY.fullmatch(authority) else None


def _names_in(head: Head, tunnel: Tunnel | None) -> _Names:
    schemes, hosts, target = [], [], head.target
    if tunnel:
        schemes.append(tunnel.scheme)
        hosts.append(tunnel.authority)
    if target[:1] != b"/" and (absolute := _ABSOLUTE.fullmatch(target)):
        schemes.append(absolute[1].lower().replace(b"ws", b"http"))
        hosts.append(absolute[2])
        target = b"/" + absolute[3].removeprefix(b"/")
    if head.scheme is not None:
        schemes.append(head.scheme)
    if head.authority is not None:
        hosts.append(head.authority)
    hosts += [value for name, value in head.fields if name.lower() == b"host"]
    return _Names(schemes, hosts, tunnel.sni if tunnel else None, target)


def _conflicts(names: _Names, origin: Origin | None) -> Iterator[tuple[str, bytes]]:
    """The names that point somewhere else."""
    for host in names.hosts[1:]:
        if host != names.hosts[0] and (origin is None or origin_of(names.schemes[0], host) != origin):
            yield "authority", host
    yield from (("authority", scheme) for scheme in names.schemes[1:] if scheme != names.schemes[0])
    if names.sni is not None and (origin is None or _sni(names.sni) != origin.host):
        yield "sni", names.sni


def _other_spellings(names: _Names, origin: Origin | None, url: Url | None) -> Iterator[tuple[str, bytes]]:
    """Another spelling of the same destination may still spell out a secret."""
    if origin is None:
        return
    for host in names.hosts[1:]:
        if host not in names.hosts[0] and origin_of(names.schemes[0], host) == origin:
            yield "authority", host
    # Parsing drops and rewrites characters, and its result is what the resolver and the log receive.
    if origin.host.encode() not in names.hosts[0].lower():
        yield "host", origin.host.encode()
    if url and DOT_SEGMENT.search(names.target.partition(b"?")[0]):
        yield "path", url.path.encode()


def _too_long(head: Head, names: _Names, limits: Limits) -> Objection | None:
    if len(names.target) > limits.url_bytes:
        return _LONG_URL
    return LONG_HEADERS if size_of(head.fields) > limits.header_bytes else None


def _defect(head: Head, names: _Names, url: Url | None, names_agree: bool) -> Objection | None:
    if head.method.upper() == b"CONNECT":
        return _NESTED
    if url is None:
        return Objection(Reason.INVALID_URL) if names.schemes else NOT_PROXIED
    if not names_agree:
        return Objection(Reason.NAME_MISMATCH)
    if not _METHOD.fullmatch(head.method) or breaks_a_line(head.fields):
        return BAD_SYNTAX
    if head.version != HTTP11 and any(map(_asks_for_websocket, head.fields)):
        return _OLD_WEBSOCKET
    return None


@lru_cache(maxsize=4096)
def _origin_of(scheme: bytes, authority: bytes) -> Origin | None:
    try:
        origin = parse_url(f"{scheme.decode()}://{authority.decode()}/").origin
    except (InvalidUrl, UnicodeDecodeError):
        return None
    return origin if origin.host and origin.port else None


def _asks_for_websocket(field: tuple[bytes, bytes]) -> bool:
    return field[0].lower() == b"upgrade" and b"websocket" in field[1].lower()


def _url(origin: Origin | None, target: bytes) -> Url | None:
    if origin is None or not _TARGET.fullmatch(target):
        return None
    try:
        return url_at(origin, target.decode(errors="replace"))
    except InvalidUrl:
        return None


def _sni(name: bytes) -> str:
    text = name.decode("latin-1").lower().removesuffix(".")
    return f"[{text}]" if ":" in text and text[0] != "[" else text
