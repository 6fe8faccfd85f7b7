"""The bytes in which a task's memory is stored and shared: keyed hashes and origins, never text.

An entry is a version byte and then records. A record is a tag, the source that it is about, and a payload.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from outgate_policies.model.origins import Origin

VERSION = 1
_HEAD = struct.Struct("<BHI")


class Source(NamedTuple):
    origin: Origin
    page: Origin | None = None
    """The page that read it through CORS, if one did."""


class Tag(IntEnum):
    # Each of these five holds sorted hashes of grams.
    READ = 1
    """Text that the source showed."""
    ADDRESS = 2
    """The titles and URLs of the source's pages, and where it redirected to."""
    SENT = 3
    """Text that the task sent before it had read it anywhere."""
    SUBMITTED = 4
    """Text that the task had read, and put in one of the source's forms."""
    PLANTED = 5
    """Text that the task had read, and sent to the source beside the name of another host."""

    FACTS = 6
    """Digests of things that are true of the source."""
    ANCHORS = 7
    """For each short value, the hashes of its first characters under each flip, its length and its kind."""
    PIECES = 8
    """A canary's digest, the number of characters needed, and a bit for each one seen."""
    CHARSET = 9
    """The name of a charset in which the task may repeat what it read."""
    OVERFLOW = 10
    """The source showed text that was not remembered."""


type Record = tuple[Tag, Source | None, bytes]


def pack(records: list[Record]) -> bytes:
    """An entry, or nothing if there are no records."""
    parts = [bytes([VERSION])] if records else []
    for tag, source, payload in records:
        name = _name(source)
        parts += (_HEAD.pack(tag, len(name), len(payload)), name, payload)
    return b"".join(parts)


def unpack(entry: bytes) -> Iterator[Record]:
    """Raises ValueError for an entry that is damaged or in another format."""
    if entry[:1] != bytes([VERSION]):
        raise ValueError("unknown journal format")
    at = 1
    while at < len(entry):
        if at + _HEAD.size > len(entry):
            raise ValueError("journal entry cut short")
        tag, name_size, size = _HEAD.unpack_from(entry, at)
        start = at + _HEAD.size + name_size
        at = start + size
        if at > len(entry):
            raise ValueError("journal entry cut short")
        yield Tag(tag), _source(entry[start - name_size : start]), entry[start:at]


def _name(source: Source | None) -> bytes:
    return "\n".join(f"{one.scheme} {one.host[:1024]} {one.port}" for one in source or () if one).encode()


@lru_cache(maxsize=1024)
def _source(name: bytes) -> Source | None:
    fields = (line.split(" ") for line in name.decode().splitlines())
    origins = [Origin(scheme, host, int(port)) for scheme, host, port in fields]
    return Source(*origins[:2]) if origins else None
