"""What a client says before a body, as it came off the wire."""

import string
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from outgate_policies.model.verdict import Objection

type Fields = list[tuple[bytes, bytes]]

HTTP11 = b"HTTP/1.1"
HTTP2 = b"HTTP/2.0"
TOKEN = (string.ascii_letters + string.digits + "!#$%&'*+-.^_`|~").encode()
CONTROLS = bytes([*range(9), *range(10, 32), 127])
AS_SPACES = bytes.maketrans(CONTROLS, b" " * len(CONTROLS))
"""Chromium ends a line of HTTP/1 at a lone CR, and takes no HTTP/2 answer with a control character."""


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

    @property
    def size(self) -> int:
        return size_of(self.fields) + len(self.target)


@dataclass(frozen=True, slots=True)
class Hello:
    """The free text in a client's first TLS message."""

    sni: bytes | None
    alpn: tuple[bytes, ...]


def size_of(fields: Fields) -> int:
    return sum(map(len, chain.from_iterable(fields))) + 4 * len(fields)


def tidied(fields: Iterable[tuple[bytes, bytes]]) -> Fields:
    """An origin's fields, in a form that every client reads as the checks do."""
    return [
        (name, value.translate(AS_SPACES).strip())
        for name, value in fields
        if name and not name.translate(None, TOKEN)
    ]


def join_fields(fields: Fields) -> bytes:
    return b"\n".join(name + b": " + value for name, value in fields)
