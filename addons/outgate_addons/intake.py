"""Turns a head from the wire into a Request: one destination that all its names agree on, and its defects."""

import re
from dataclasses import dataclass
from functools import lru_cache

from outgate_addons.mitm import Fields, Head
from outgate_addons.rewrite import DOT_SEGMENT
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Headers, Request
from outgate_policies.model.origins import InvalidUrl, Origin, Url, parse_url
from outgate_policies.model.verdict import Objection, Reason

type Extras = list[tuple[str, bytes]]

_METHOD = re.compile(rb"(?!(?i:connect)\Z)(?:HEAD|(?!(?i:head)\Z)[!#-'*+.0-9A-Z^-z|~-]{1,64})")
_ABSOLUTE = re.compile(rb"(https?|wss?)://([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_TARGET = re.compile(rb"/[^\x00-\x20\x7f#]*")
_AUTHORITY = re.compile(rb"[^\x00-\x20\x7f/\\?#@]{1,300}")
_LINE_BREAK = re.compile(rb"[\x00\r\n\v\f]")  # each ends a line for some parser

_BAD_URL = Objection(Reason.INVALID_URL)
_BAD_SYNTAX = Objection(Reason.UNSUPPORTED_PROTOCOL, "The method or a header is not valid HTTP.")
_MISMATCH = Objection(Reason.NAME_MISMATCH)
_LONG_URL = Objection(Reason.TOO_LARGE, "The URL is past limits.url_bytes.", 431)
LONG_HEADERS = Objection(Reason.TOO_LARGE, "The headers are past limits.header_bytes.", 431)
NOT_PROXIED = Objection(Reason.INVALID_URL, "This is Outgate's proxy port: set it as your client's proxy.")


@dataclass(frozen=True, slots=True)
class Tunnel:
    authority: bytes
    """The CONNECT's target. It alone says where requests in the tunnel go."""
    scheme: bytes = b"http"
    sni: bytes | None = None


def proxy_login(fields: Fields) -> bytes | None:
    return next((value for name, value in fields if name.lower() == b"proxy-authorization"), None)


def to_request(
    head: Head,
    tunnel: Tunnel | None,
    login: bytes | None,
    limits: Limits,
    body: bytes = b"",
    extras: Extras | None = None,
    body_defect: Objection | None = None,
) -> Request:
    """Every byte of the head ends up in the request, where it is scanned, except the accepted login."""
    extras = list(extras or ())
    fields, names, size = [], [], 0
    for field in head.fields:
        name, value = field[0].lower(), field[1]
        size += len(name) + len(value) + 4
        if name == b"host":
            names.append(value)
        elif name != b"proxy-authorization" or value != login:
            fields.append(field)
    repeated_host = len(names) > 1

    schemes, target = [] if head.scheme is None else [head.scheme], head.target
    if head.authority is not None:
        names.insert(0, head.authority)
    if absolute := None if target[:1] == b"/" else _ABSOLUTE.fullmatch(target):
        schemes.insert(0, absolute[1].lower().replace(b"ws", b"http"))
        names.insert(0, absolute[2])
        target = absolute[3] if absolute[3][:1] == b"/" else b"/" + absolute[3]
    if tunnel:
        schemes.insert(0, tunnel.scheme)
        names.insert(0, tunnel.authority)
    host = names[0] if names else b""
    origin = origin_of(schemes[0], host) if schemes else None
    url = _url(origin, target)

    agree = not repeated_host
    for name in names[1:]:
        if name != host and (origin is None or origin_of(schemes[0], name) != origin):
            agree = False
            extras.append(("authority", name))
        elif name not in host:  # another spelling of the same host may still spell something else
            extras.append(("authority", name))
    for scheme in schemes[1:]:
        if scheme != schemes[0]:
            agree = False
            extras.append(("authority", scheme))
    if tunnel and tunnel.sni is not None and (origin is None or _sni(tunnel.sni) != origin.host):
        agree = False
        extras.append(("sni", tunnel.sni))
    # Parsing drops and rewrites characters, and its result is what the resolver and the log receive.
    if origin and origin.host.encode() not in host.lower():
        extras.append(("host", origin.host.encode()))
    if url and DOT_SEGMENT.search(target.partition(b"?")[0]):
        extras.append(("path", url.path.encode()))
    if head.raw:
        extras.append(("raw", head.raw))
    if head.trailers:
        extras.append(("trailer", join_fields(head.trailers)))

    defect = head.defect or body_defect
    if defect:
        pass
    elif len(target) > limits.url_bytes:
        defect = _LONG_URL
    elif size > limits.header_bytes:
        defect = LONG_HEADERS
    elif head.method.upper() == b"CONNECT":
        defect = Objection(Reason.UNSUPPORTED_PROTOCOL, "A tunnel cannot hold another.")
    elif url is None:
        defect = _BAD_URL if schemes else NOT_PROXIED
    elif not agree:
        defect = _MISMATCH
    elif not _METHOD.fullmatch(head.method) or _LINE_BREAK.search(b"".join([b"".join(f) for f in fields])):
        defect = _BAD_SYNTAX
    elif head.version != b"HTTP/1.1" and any(_asks_for_websocket(field) for field in fields):
        defect = Objection(Reason.UNSUPPORTED_PROTOCOL, "A WebSocket needs HTTP/1.1.")
    if url is None and origin and defect and defect.reason is not Reason.INVALID_URL:
        url = Url(origin, "/", "")  # or "invalid URL" would hide that the tunnel held no HTTP at all
    method = head.method.decode("latin-1")
    return Request(method, url, host, target, Headers(fields), body, "http", tuple(extras), defect)


def connect_request(authority: bytes, fields: Fields, extras: Extras) -> Request:
    """A CONNECT as a request of its own, for when it is refused or no other follows it."""
    origin = origin_of(b"https", authority)
    url = Url(origin, "/", "") if origin else None
    if origin and origin.host.encode() not in authority.lower():
        extras = [*extras, ("host", origin.host.encode())]
    return Request("CONNECT", url, authority, b"", Headers(fields), kind="connect", extras=tuple(extras))


def connect_fields(head: Head, login: bytes | None) -> Fields:
    """What a CONNECT says besides its target and the accepted login."""
    known = ((b"host", head.target), (b"proxy-authorization", login))
    return [(name, value) for name, value in head.fields if (name.lower(), value) not in known]


def head_bytes(fields: Fields) -> int:
    return sum([len(name) + len(value) + 4 for name, value in fields])


def join_fields(fields: Fields) -> bytes:
    return b"\n".join(name + b": " + value for name, value in fields)


def origin_of(scheme: bytes, authority: bytes) -> Origin | None:
    return _origin_of(scheme, authority) if _AUTHORITY.fullmatch(authority) else None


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
        return parse_url(f"{origin}{target.decode(errors='replace')}")
    except InvalidUrl:
        return None


def _sni(name: bytes) -> str:
    text = name.decode("latin-1").lower().removesuffix(".")
    return f"[{text}]" if ":" in text and text[0] != "[" else text
