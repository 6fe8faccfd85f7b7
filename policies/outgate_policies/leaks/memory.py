"""What one task has read and sent. Only journal entries change it, so every process holds the same."""

import struct
from array import array
from collections.abc import Iterator
from enum import Enum
from functools import partial

import numpy as np

from outgate_policies.leaks.index import DIGEST, GRAM, GramSet, GrowingSieve, Hasher, Hashes, Words, distinct
from outgate_policies.leaks.journal import Record, Source, Tag, pack, unpack
from outgate_policies.leaks.patterns.values import Kind
from outgate_policies.model.origins import Origin

ANCHOR = struct.Struct("<4IBB")
EVERYTHING = b"*"
"""Stands in `Fact.NAMED` for more typed text and hosts than could be remembered."""
_FACT_COST = 24
_NEWEST_SEGMENTS = 16  # some megabytes of text; asking more would hold up the event loop


class Fact(Enum):
    """What a digest says of its source."""

    VALUE = b"v"
    """It showed this short value."""
    LINK = b"l"
    """It linked or redirected to this URL."""
    HOST = b"h"
    """It named this host."""
    AIMED = b"a"
    """It showed this token in a link to this host."""
    HANDED = b"d"
    """A redirect took this token to it."""
    IN_ADDRESS = b"u"
    """This token is in the URL of a page of it that the task was on."""
    VISITED = b"p"
    """The task went to this page of it."""
    COOKIE = b"c"
    ISSUED = b"i"
    """It handed out this well-known secret."""
    FIELD = b"f"
    """One of its forms holds this token in a hidden field."""
    WRAPPED = b"w"
    """It handed out a token or an assertion with this e-mail address encoded in it."""
    FRAMED = b"r"
    """One of its pages holds a frame from this host."""
    SEEN = b"s"
    """This part of a response has been remembered."""
    OWN = b"o"
    """The task sent it this value or header before having read that anywhere."""
    TYPED = b"t"
    """The task typed this short value into it."""
    NAMED = b"n"
    """The task named this other host to it."""


class Memory:
    def __init__(self, hasher: Hasher) -> None:
        self.hasher = hasher
        self.size = 0
        self.lost = False
        self.overflowed: frozenset[Source] = frozenset()
        self.charsets: frozenset[str] = frozenset()
        self.shelves: dict[tuple[Tag, Source | None], GramSet] = {}
        self.sources: tuple[Source, ...] = ()
        self.read: GrowingSieve | None = None
        self.anchors: dict[int, tuple[tuple[int, Kind], ...]] = {}
        self.anchor_sieves: dict[bool, GrowingSieve] = {}
        """By whether the value is shorter than a gram. They hold each anchor under every flip."""
        self._anchor_hashes = {False: array("I"), True: array("I")}
        self.has_short_words = False
        """Whether any value shorter than a gram is not a number."""
        self.pieces: dict[bytes, tuple[int, int]] = {}
        """By canary: the characters seen, and those seen while they were still too few to report."""
        self.edition = object()
        """Replaced whenever a scan could find more than before."""
        self._facts: dict[bytes, tuple[Source, ...]] = {}
        self._alone: dict[Source, tuple[Source]] = {}

    def digest(self, fact: Fact, subject: bytes) -> bytes:
        return self.hasher.digest(fact._value_ + subject)

    def whose(self, fact: Fact, subject: bytes) -> tuple[Source, ...]:
        """The sources of which this is true."""
        return self._facts.get(self.digest(fact, subject), ())

    def holds(self, origin: Origin | None, fact: Fact, subject: bytes) -> bool:
        return any(source.origin == origin for source in self.whose(fact, subject))

    def knows(self, source: Source, digest: bytes) -> bool:
        return source in self._facts.get(digest, ())

    def unknown(self, tag: Tag, source: Source | None, hashes: Hashes) -> Hashes:
        """The sorted hashes, less those that are quickly seen to be on the shelf. Repeats cost only room."""
        shelf = self.shelves.get((tag, source))
        if shelf is None:
            return hashes
        if tag is not Tag.READ or not self.read:
            return hashes[~shelf.holds(hashes, _NEWEST_SEGMENTS)]
        held = self.read.current.may_hold(hashes.astype(np.uint64))
        if np.count_nonzero(held) <= len(hashes) // 4:
            return hashes  # little more than a full sieve gets wrong
        held[held] = shelf.holds(hashes[held], _NEWEST_SEGMENTS)
        return hashes[~held]

    def apply(self, entry: bytes) -> None:
        for tag, source, payload in unpack(entry):
            if tag <= Tag.PLANTED:
                self._add_grams(tag, source, np.frombuffer(payload, "<u4"))
            elif tag is Tag.FACTS and source:
                self._add_facts(source, payload)
            elif tag is Tag.ANCHORS:
                self._add_anchors(payload)
            elif tag is Tag.PIECES and len(payload) > DIGEST:
                self._add_pieces(payload[:DIGEST], payload[DIGEST], int.from_bytes(payload[DIGEST + 1 :]))
            elif tag is Tag.CHARSET:
                self.charsets |= {payload.decode()}
            elif tag is Tag.OVERFLOW and source:
                self.overflowed |= {source}
            else:
                raise ValueError("malformed journal record")
            if tag not in (Tag.SENT, Tag.FACTS, Tag.PIECES):
                self.edition = object()

    def _add_grams(self, tag: Tag, source: Source | None, hashes: Hashes) -> None:
        if not len(hashes := self.unknown(tag, source, hashes)):
            return
        shelf = self.shelves.get((tag, source)) or GramSet()
        shelf.add(hashes)
        self.shelves[tag, source] = shelf
        self.size += len(hashes)
        if tag is Tag.READ and source:
            if len(shelf.segments) == 1 and source not in self.sources:
                self.sources += (source,)
            self.read = self.read or GrowingSieve(per_word=7)
            self.read.add(hashes, self._all_read)

    def _all_read(self) -> Iterator[Hashes]:
        return (segment for source in self.sources for segment in self.shelves[Tag.READ, source].segments)

    def _add_facts(self, source: Source, digests: bytes) -> None:
        alone = self._alone.setdefault(source, (source,))
        for at in range(0, len(digests), DIGEST):
            digest = digests[at : at + DIGEST]
            known = self._facts.get(digest, ())
            if not known or source not in known:
                self._facts[digest] = known + alone
                self.size += _FACT_COST

    def _add_anchors(self, payload: bytes) -> None:
        if len(payload) % ANCHOR.size:
            raise ValueError("malformed journal record")
        added: dict[bool, list[int]] = {}
        for anchor, *flipped, length, kind in ANCHOR.iter_unpack(payload):
            if (length, kind) not in (known := self.anchors.get(anchor, ())):
                self.anchors[anchor] = (*known, (length, Kind(kind)))
                self.size += _FACT_COST
                self.has_short_words |= length < GRAM and kind != Kind.CODE
                added.setdefault(length < GRAM, []).extend((anchor, *flipped))
        for short, anchors in added.items():
            sieve = self.anchor_sieves.setdefault(short, GrowingSieve(per_word=1))
            self._anchor_hashes[short].extend(anchors)
            sieve.add(np.array(anchors, np.uint32), partial(self._all_anchors, short))

    def _all_anchors(self, short: bool) -> list[Hashes]:
        return [np.array(self._anchor_hashes[short], np.uint32)]

    def _add_pieces(self, canary: bytes, needed: int, covered: int) -> None:
        seen, early = self.pieces.get(canary, (0, 0))
        seen |= covered
        self.pieces[canary] = seen, seen if seen.bit_count() < needed else early


class Draft:
    """An entry in the making. It leaves out whatever the memory holds already."""

    __slots__ = ("_facts", "_memory", "records", "size")

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._facts: dict[Source, dict[bytes, None]] = {}
        self.records: list[Record] = []
        self.size = 0

    def __bool__(self) -> bool:
        return bool(self.records or self._facts)

    def note(self, source: Source, fact: Fact, subject: bytes) -> bool:
        """Add a fact, and say whether it is new."""
        digest = self._memory.digest(fact, subject)
        if self._memory.knows(source, digest):
            return False
        self._facts.setdefault(source, {})[digest] = None
        self.size += _FACT_COST
        return True

    def shelve(self, tag: Tag, source: Source | None, grams: Words | Hashes) -> None:
        if len(grams) and len(new := self._memory.unknown(tag, source, distinct(grams))):
            self.records.append((tag, source, new.astype("<u4").tobytes()))
            self.size += len(new)

    def pack(self) -> bytes:
        # Facts go first: a scan in another thread must not meet a value before it can tell whose it is.
        facts: list[Record] = [
            (Tag.FACTS, source, b"".join(digests)) for source, digests in self._facts.items()
        ]
        return pack(facts + self.records)
