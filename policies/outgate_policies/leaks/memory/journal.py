"""The bytes in which a task's memory is stored and shared: keyed hashes and origins, never text.

An entry is a version byte and then records. A record is a tag, the source that it is about, and a payload.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from outgate_policies.model.origins import Origin

VERSION = 2
"""Version 2 adds tags and facts to version 1, which knew no public sources: all that it holds is private."""
_HEAD = struct.Struct("<BHI")


class Source(NamedTuple):
    origin: Origin
    page: Origin | None = None
    """Another origin that has this text too, such as the application that fetched it from its API."""


class Tag(IntEnum):
    # These hold sorted hashes of grams.
    PRIVATE = 1
    """Text that the source showed in private."""
    PUBLIC = 11
    """Text that it shows to anybody."""
    HELD = 12
    """Text that it has but is no secret of its own: its links, and what another source handed to it."""
    EDITABLE = 13
    """Text that its forms were served holding. Each hash is salted with the form's path."""
    OWN = 3
    """Text that the task sent before its first private read."""
    WRITTEN = 14
    """Text that the task sent to this site afterwards. It counts for nothing when the site echoes it."""

    FACTS = 6
    """Digests of things that are true of the source."""
    PRIVATE_READ = 15
    """The task has had a private answer from the source, whether or not it could be read."""
    ANCHORS = 7
    """For each short value, the hashes of its first characters under each flip, its length and its kind."""
    TRIGRAMS = 16
    """A short value's digests and kind, and a hash of each three characters in it, to know its pieces by."""
    PIECES = 8
    """A digest of something that may leave in pieces, the characters needed, and a bit for each one seen."""
    ACCOUNT = 17
    """Digests of the credentials that the task used at the source. Only the first such record counts."""
    CHARSET = 9
    """The name of a charset in which the task may repeat what it read."""
    OVERFLOW = 10
    """The source showed private text that was not remembered."""


_ONLY_IN_VERSION_1 = (2, 4, 5)  # they served exemptions that rested on the browser's headers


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
    if not entry or not 1 <= entry[0] <= VERSION:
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
        source = _source(entry[start - name_size : start])
        if entry[0] == 1 and tag in (Tag.PRIVATE, Tag.OVERFLOW):
            yield Tag.PRIVATE_READ, source, b""
        if not (entry[0] == 1 and tag in _ONLY_IN_VERSION_1):
            yield Tag(tag), source, entry[start:at]


def _name(source: Source | None) -> bytes:
    return "\n".join(f"{one.scheme} {one.host[:1024]} {one.port}" for one in source or () if one).encode()


@lru_cache(maxsize=1024)
def _source(name: bytes) -> Source | None:
    fields = (line.split(" ") for line in name.decode().splitlines())
    origins = [Origin(scheme, host, int(port)) for scheme, host, port in fields]
    return Source(*origins[:2]) if origins else None
