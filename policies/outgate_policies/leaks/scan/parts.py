"""The parts of a request, each of which reaches the origin or the resolver."""

import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from outgate_policies.decode.forms import body_fields, query_fields
from outgate_policies.decode.inflate import ContentDecoder, Unreadable, codings
from outgate_policies.leaks.patterns.grams import SHORT_GRAM, TRIGRAM
from outgate_policies.model.messages import Request

_SEARCHED_FIELDS = 2000
_SPLIT_FIELDS = 100
_PUNYCODE = re.compile(rb"(?i)xn--([a-z0-9-]{1,250})")
_NAMING_HOSTS = ("sni", "authority", "connect", "raw")
_METHODS = (b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE", b"OPTIONS", b"CONNECT")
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
    field: str = ""
    """Set for the value of one field, cut out of a query or a body."""

    @property
    def is_in_url(self) -> bool:
        return self.location in ("path", "query", "host", "sni", "authority", "connect")

    @property
    def is_written(self) -> bool:
        """Whether it is a place for what someone typed, as a header or a host is not."""
        return self.location in ("path", "query", "body", "message", "text", "file")


def parts_of(request: Request) -> list[Part]:
    """Every part that is long enough to hold anything."""
    named = [
        (where, _with_unicode(data) if where in _NAMING_HOSTS else data) for where, data in request.extras
    ]
    if request.kind == "message":
        return [Part(*part) for part in (*named, ("message", request.body))]
    path, _, query = request.target.partition(b"?")
    method = request.method.encode(errors="replace")
    named += (("method", method), ("host", _with_unicode(request.host)), ("path", path), ("query", query))
    parts = [
        Part(where, data, field=(request.field_on_page or "") if where == "text" else "")
        for where, data in named
        if len(data) >= TRIGRAM and not (where == "method" and data in _METHODS)
    ]
    if request.body:
        parts.append(Part("body", request.body, b"", request.headers.get("content-encoding")))
    for name, value in request.headers.fields:
        if (lower := name.lower()) not in _STANDARD_NAMES and len(name) >= SHORT_GRAM:
            parts.append(Part("header", name))
        if len(value) >= TRIGRAM and not (lower == b"host" and value == request.host):
            parts.append(Part("header", value, lower))
    return parts


def split(part: Part, request: Request) -> list[Part]:
    """A query or a body as the values of its fields, and last whatever is left of it."""
    if part.location not in ("query", "body") or part.coding or part.field:
        return []
    fields = query_fields(request) if part.location == "query" else body_fields(request, part.data)
    long = (field for field in islice(fields, _SEARCHED_FIELDS) if field.span[1] - field.span[0] >= TRIGRAM)
    parts, rest, done = [], [], 0
    for field in sorted(islice(long, _SPLIT_FIELDS), key=lambda field: field.span):
        start, end = field.span
        if start >= done:
            parts.append(Part(part.location, part.data[start:end], field=field.name or "?"))
            rest.append(part.data[done:start])
            done = end
    return [*parts, Part(part.location, b'""'.join([*rest, part.data[done:]]))] if parts else []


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
