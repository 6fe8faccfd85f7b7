"""The parts of a request, each of which reaches the origin or the resolver."""

import re
from contextlib import suppress
from typing import NamedTuple

from outgate_policies.decode.inflate import ContentDecoder, Unreadable, codings
from outgate_policies.leaks.index import SHORT_GRAM
from outgate_policies.leaks.memory import Fact, Memory
from outgate_policies.model.messages import Request

_PUNYCODE = re.compile(rb"(?i)xn--([a-z0-9-]{1,250})")
_NAMING_HOSTS = ("sni", "authority", "connect", "raw")
_STANDARD_NAMES = frozenset(
    b"""accept accept-encoding accept-language authorization cache-control connection content-encoding
    content-length content-type cookie if-modified-since if-none-match origin pragma priority proxy-connection
    referer sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform sec-fetch-dest sec-fetch-mode sec-fetch-site
    sec-fetch-storage-access sec-fetch-user sec-websocket-extensions sec-websocket-key sec-websocket-protocol
    sec-websocket-version upgrade upgrade-insecure-requests user-agent x-requested-with
    access-control-request-headers access-control-request-method""".split()
)


class Part(NamedTuple):
    location: str
    data: bytes
    name: bytes = b""
    """For a header's value, its name in lower case."""
    coding: str = ""
    """For a body, its `Content-Encoding`."""


def parts_of(request: Request, settled: set[tuple[bytes, bytes]]) -> list[Part]:
    """Every part that is long enough to hold anything, but for the header fields in `settled`."""
    named = [
        (where, _with_unicode(data) if where in _NAMING_HOSTS else data) for where, data in request.extras
    ]
    if request.kind == "message":
        return [Part(*part) for part in (*named, ("message", request.body))]
    path, _, query = request.target.partition(b"?")
    method = request.method.encode(errors="replace")
    named += (("method", method), ("host", _with_unicode(request.host)), ("path", path), ("query", query))
    parts = [Part(where, data) for where, data in named if len(data) >= SHORT_GRAM]
    if request.body:
        parts.append(Part("body", request.body, b"", request.headers.get("content-encoding")))
    for name, value in request.headers.fields:
        if (lower := name.lower(), value) in settled:
            continue
        if lower not in _STANDARD_NAMES and len(name) >= SHORT_GRAM:
            parts.append(Part("header", name))
        if len(value) >= SHORT_GRAM and not (lower == b"host" and value == request.host):
            parts.append(Part("header", value, lower))
    return parts


def without_set_cookies(header: bytes, request: Request, memory: Memory) -> bytes:
    """A `Cookie` header less the cookies that were set for the destination, and so are known to it."""
    labels = request.origin.host.encode().split(b".") if request.origin else []
    domains = [b".".join(labels[first:]) for first in range(len(labels))[-8:]]
    return b";".join(
        pair
        for pair in header.split(b";")
        if not any(memory.whose(Fact.COOKIE, domain + b" " + pair.strip()) for domain in domains)
    )


def plain_body(request: Request, limit: int) -> bytes:
    """The first `limit` bytes of the body with its `Content-Encoding` undone, as far as it can be."""
    names = codings(request.headers.get("content-encoding")) if request.kind == "http" else []
    if not names:
        return request.body[:limit]
    body = bytearray()
    with suppress(Unreadable):
        for piece in ContentDecoder(names).feed(request.body):
            body += piece
            if len(body) >= limit:
                break
    return bytes(body[:limit])


def _with_unicode(host: bytes) -> bytes:
    if b"--" not in host or not _PUNYCODE.search(host):
        return host
    return host + b"\n" + _PUNYCODE.sub(_decode_label, host)


def _decode_label(label: re.Match[bytes]) -> bytes:
    with suppress(UnicodeError):
        return label[1].decode("punycode").encode()
    return label[0]
