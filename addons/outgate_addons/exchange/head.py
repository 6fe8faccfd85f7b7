"""What a client says before a body, as it came off the wire."""

from dataclasses import dataclass, field
from itertools import chain

from outgate_policies.model.verdict import Objection

type Fields = list[tuple[bytes, bytes]]

HTTP11 = b"HTTP/1.1"
HTTP2 = b"HTTP/2.0"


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


def join_fields(fields: Fields) -> bytes:
    return b"\n".join(name + b": " + value for name, value in fields)
