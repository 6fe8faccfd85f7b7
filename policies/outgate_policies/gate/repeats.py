"""When two requests are the same request, so that one answer stands for both."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from outgate_policies.checks.risks import is_forgery_token
from outgate_policies.decode.forms import Field, boundary_of, declared_syntax
from outgate_policies.model.messages import Request

# What a client changes when it repeats a request, without changing what it asks for.
_VOLATILE = frozenset(
    b"cache-control pragma priority content-length connection proxy-connection cookie referer user-agent "
    b"x-requested-with traceparent tracestate sentry-trace baggage x-request-id".split()
)
_VOLATILE_KINDS = (b"accept", b"sec-fetch-", b"sec-ch-")
# Nothing that could begin another field, in any reading of the body.
_TOKEN = re.compile(rb'"?[\w+/=:.|%~\\-]{0,512}"?')


def fingerprint(request: Request, fields: Sequence[Field], tainted: Iterable[str] = ()) -> bytes:
    path, mark, query = request.target.partition(b"?")
    tokens = [field for field in fields if is_forgery_token(field.name) and " " not in field.value]
    body = request.body
    if "content-encoding" not in request.headers:
        body = _less_tokens(body, (field.span for field in tokens if not field.in_query))
    query = _less_tokens(query, (field.span for field in tokens if field.in_query))
    # A browser picks a new boundary for each attempt. Only where it delimits may it differ.
    boundary = boundary_of(request) if declared_syntax(request) == "multipart" else b""
    parts = chain(
        [request.method.encode(), str(request.origin).encode(), path + mark + query],
        _headers(request, bool(boundary)),
        [b"", *(text.encode(errors="replace") for text in sorted(tainted)), b""],
        (b"\r\n" + body).split(b"\r\n--" + boundary) if boundary else [body],
    )
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()


def without(data: bytes, spans: Iterable[tuple[int, int]]) -> bytes:
    """A body that reads both as JSON and as a form gives spans that are out of order, and may overlap."""
    kept, done = [], 0
    for start, end in sorted(spans):
        kept.append(data[done:start])
        done = max(done, end)
    return b"".join([*kept, data[done:]])


def _less_tokens(data: bytes, spans: Iterable[tuple[int, int]]) -> bytes:
    return without(data, (span for span in spans if _TOKEN.fullmatch(data, *span)))


def _headers(request: Request, is_multipart: bool) -> Iterator[bytes]:
    for name, value in sorted((name.lower(), value) for name, value in request.headers.fields):
        is_volatile = name in _VOLATILE or name.startswith(_VOLATILE_KINDS)
        if not (is_volatile or is_forgery_token(name.decode("latin-1"))):
            yield from (name, b"multipart" if is_multipart and name == b"content-type" else value)
