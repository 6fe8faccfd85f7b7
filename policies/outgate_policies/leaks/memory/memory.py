"""What one task has read and sent. Only journal entries change it, so every process holds the same.

A scan may run in another thread, so whatever a scan loops over is replaced here, never changed.
"""

import struct
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Record, Source, Tag, pack, unpack
from outgate_policies.leaks.patterns.grams import (
    DIGEST,
    GRAM,
    TRIGRAM,
    TRIGRAM_HASH,
    GramSet,
    GrowingSieve,
    Hasher,
    Hashes,
    Words,
    distinct,
)
from outgate_policies.leaks.patterns.values import Kind
from outgate_policies.model.origins import Origin

ANCHOR = struct.Struct("<4IBB")
SPLIT = struct.Struct(f"<{DIGEST}s{DIGEST}sB")
_GRAM_TAGS = (Tag.PRIVATE, Tag.PUBLIC, Tag.HELD, Tag.EDITABLE, Tag.OWN, Tag.WRITTEN)
_FINDS_MORE = (Tag.PRIVATE, Tag.PUBLIC, Tag.PRIVATE_READ, Tag.ANCHORS, Tag.TRIGRAMS, Tag.CHARSET)
_SAY_WHOSE = (Tag.PRIVATE, Tag.PUBLIC, Tag.PRIVATE_READ, Tag.FACTS)
_FACT_COST = 24
_NEWEST_SEGMENTS = 16  # some megabytes of text; asking more would hold up the event loop


class Split(NamedTuple):
    """A private value, as far as its pieces can be known."""

    digest: bytes
    if_public: bytes
    """The digest that it has if a public source shows it too, which frees it."""
    kind: Kind
    trigrams: tuple[bytes, ...]

    @property
    def length(self) -> int:
        return len(self.trigrams) + TRIGRAM - 1


class Memory:
    def __init__(self, hasher: Hasher) -> None:
        self.hasher = hasher
        self.size = 0
        self.lost = False
        self.private_reads: tuple[Source, ...] = ()
        self.overflowed: frozenset[Source] = frozenset()
        self.charsets: frozenset[str] = frozenset()
        self.shelves: dict[tuple[Tag, Source | None], GramSet] = {}
        self.shown: tuple[tuple[Tag, Source], ...] = ()
        """The shelves of private and of public text."""
        self.sieves: dict[Tag, GrowingSieve] = {}
        """One for all private text and one for all public text, to tell quickly what was never shown."""
        self.anchors: dict[int, tuple[tuple[int, Kind], ...]] = {}
        self.anchor_sieves: dict[bool, GrowingSieve] = {}
        """By whether the value is shorter than a gram. They hold each anchor under every flip."""
        self._anchor_hashes = {False: array("I"), True: array("I")}
        self.splits: dict[bytes, list[tuple[Split, int]]] = {}
        """By trigram: the values that hold it, and where."""
        self._split: set[bytes] = set()
        self.pieces: dict[bytes, tuple[int, int]] = {}
        """The characters that were seen, and those seen while they were still too few to report."""
        self.accounts: dict[Origin, frozenset[bytes]] = {}
        self._additions = 0
        self._additions_by: Counter[Origin] = Counter()
        self._bare_digests: dict[bytes, bytes] = {}
        self._facts: dict[bytes, tuple[Source, ...]] = {}
        self._alone: dict[Source, tuple[Source]] = {}

    def digest(self, fact: Fact, subject: bytes) -> bytes:
        if subject:
            return self.hasher.digest(fact._value_ + subject)
        if (digest := self._bare_digests.get(fact._value_)) is None:
            digest = self._bare_digests[fact._value_] = self.hasher.digest(fact._value_)
        return digest

    def edition(self, destination: Origin | None) -> int:
        """Rises whenever a scan could find more than before that the destination has not shown itself."""
        return self._additions - (self._additions_by.get(destination, 0) if destination else 0)

    def sources_of(self, digest: bytes) -> tuple[Source, ...]:
        return self._facts.get(digest, ())

    def whose(self, fact: Fact, subject: bytes = b"") -> tuple[Source, ...]:
        """The sources of which this is true."""
        return self._facts.get(self.digest(fact, subject), ())

    def holds(self, origin: Origin | None, fact: Fact, subject: bytes = b"") -> bool:
        return origin in [source.origin for source in self.whose(fact, subject)]

    def is_public(self, folded: bytes) -> bool:
        """Whether some public source showed this token."""
        sieve, grams = self.sieves.get(Tag.PUBLIC), self.hasher.grams(folded)
        return bool(sieve and len(grams) > 2 and sieve.current.may_hold(grams).all())

    def private_among(self, grams: Words) -> Hashes:
        """Those of the grams that a private source has shown."""
        sieve = self.sieves.get(Tag.PRIVATE)
        likely = grams[sieve.current.may_hold(grams) if sieve else slice(0)].astype(np.uint32)
        if not len(likely):
            return likely
        shelves = (self.shelves[key] for key in self.shown if key[0] is Tag.PRIVATE)
        return likely[reduce(or_, (shelf.holds(likely) for shelf in shelves))]

    def unknown(self, tag: Tag, source: Source | None, hashes: Hashes) -> Hashes:
        """The sorted hashes, less those that are quickly seen to be on the shelf. Repeats cost only room."""
        shelf, sieve = self.shelves.get((tag, source)), self.sieves.get(tag)
        if shelf is None:
            return hashes
        if sieve is None:
            return hashes[~shelf.holds(hashes, _NEWEST_SEGMENTS)]
        held = sieve.current.may_hold(hashes.astype(np.uint64))
        if np.count_nonzero(held) <= len(hashes) // 4:
            return hashes  # little more than a full sieve gets wrong
        held[held] = shelf.holds(hashes[held], _NEWEST_SEGMENTS)
        return hashes[~held]

    def apply(self, entry: bytes) -> None:
        records = list(unpack(entry))
        try:
            self._add(records)
        finally:
            self._count(records)

    def _count(self, records: list[Record]) -> None:
        """Anchors and trigrams have no source, but come in one entry with the facts of their values."""
        tags = {tag for tag, _, _ in records}
        if tags.isdisjoint(_FINDS_MORE):
            return
        origins = {source.origin for tag, source, _ in records if source and tag in _SAY_WHOSE}
        if len(origins) == 1 and Tag.CHARSET not in tags:
            self._additions_by.update(origins)
        self._additions += 1  # last, or a scan in another thread could note an edition that is yet to come

    def _add(self, records: list[Record]) -> None:
        for tag, source, payload in records:
            if tag in _GRAM_TAGS:
                self._add_grams(tag, source, np.frombuffer(payload, "<u4"))
            elif tag is Tag.FACTS and source:
                self._add_facts(source, payload)
            elif tag is Tag.PRIVATE_READ and source:
                self.private_reads += (source,) * (source not in self.private_reads)
            elif tag is Tag.ANCHORS and not len(payload) % ANCHOR.size:
                self._add_anchors(payload)
            elif tag is Tag.TRIGRAMS and len(payload) > SPLIT.size:
                digest, if_public, kind = SPLIT.unpack_from(payload)
                trigrams = tuple(_cut(payload[SPLIT.size :], TRIGRAM_HASH))
                self._add_split(Split(digest, if_public, Kind(kind), trigrams))
            elif tag is Tag.PIECES and len(payload) > DIGEST:
                self._add_pieces(payload[:DIGEST], payload[DIGEST], int.from_bytes(payload[DIGEST + 1 :]))
            elif tag is Tag.ACCOUNT and source:
                self.accounts.setdefault(source.origin, frozenset(_cut(payload, DIGEST)))
            elif tag is Tag.CHARSET:
                self.charsets |= {payload.decode()}
            elif tag is Tag.OVERFLOW and source:
                self.overflowed |= {source}
            else:
                raise ValueError("malformed journal record")

    def _add_grams(self, tag: Tag, source: Source | None, hashes: Hashes) -> None:
        if not len(hashes := self.unknown(tag, source, hashes)):
            return
        is_new = (tag, source) not in self.shelves
        self.shelves.setdefault((tag, source), GramSet()).add(hashes)
        self.size += len(hashes)
        if tag in (Tag.PRIVATE, Tag.PUBLIC) and source:
            self.shown += ((tag, source),) * is_new
            sieve = self.sieves.get(tag) or self.sieves.setdefault(tag, GrowingSieve(per_word=7))
            sieve.add(hashes, partial(self._all_shown, tag))

    def _all_shown(self, tag: Tag) -> Iterator[Hashes]:
        return (segment for key in self.shown if key[0] is tag for segment in self.shelves[key].segments)

    def _add_facts(self, source: Source, digests: bytes) -> None:
        alone = self._alone.setdefault(source, (source,))
        for digest in _cut(digests, DIGEST):
            known = self._facts.get(digest, ())
            if not known or source not in known:
                self._facts[digest] = known + alone
                self.size += _FACT_COST

    def _add_anchors(self, payload: bytes) -> None:
        added: dict[bool, list[int]] = {}
        for anchor, *flipped, length, kind in ANCHOR.iter_unpack(payload):
            if (length, kind) not in (known := self.anchors.get(anchor, ())):
                self.anchors[anchor] = (*known, (length, Kind(kind)))
                self.size += _FACT_COST
                added.setdefault(length < GRAM, []).extend((anchor, *flipped))
        for short, anchors in added.items():
            sieve = self.anchor_sieves.setdefault(short, GrowingSieve(per_word=1))
            self._anchor_hashes[short].extend(anchors)
            sieve.add(np.array(anchors, np.uint32), partial(self._all_anchors, short))

    def _all_anchors(self, short: bool) -> list[Hashes]:
        return [np.array(self._anchor_hashes[short], np.uint32)]

    def _add_split(self, split: Split) -> None:
        if split.digest not in self._split:
            self._split.add(split.digest)
            self.size += _FACT_COST * len(split.trigrams)
            for at, trigram in enumerate(split.trigrams):
                self.splits.setdefault(trigram, []).append((split, at))

    def _add_pieces(self, whole: bytes, needed: int, covered: int) -> None:
        seen, early = self.pieces.get(whole, (0, 0))
        self.size += _FACT_COST * (not seen)
        seen |= covered
        self.pieces[whole] = seen, seen if seen.bit_count() < needed else early


def _cut(data: bytes, size: int) -> Iterable[bytes]:
    return (data[at : at + size] for at in range(0, len(data), size))


class Draft:
    """An entry in the making. It leaves out whatever the memory holds already."""

    __slots__ = ("_facts", "_records", "memory", "size")

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._facts: dict[Source, dict[bytes, None]] = {}
        self._records: list[Record] = []
        self.size = 0

    def __bool__(self) -> bool:
        return bool(self._records or self._facts)

    def note(self, source: Source, fact: Fact, subject: bytes = b"") -> bool:
        """Add a fact, and say whether it is new."""
        digest = self.memory.digest(fact, subject)
        if source in self.memory.sources_of(digest):
            return False
        self._facts.setdefault(source, {})[digest] = None
        self.size += _FACT_COST
        return True

    def shelve(self, tag: Tag, source: Source | None, grams: Words | Hashes) -> None:
        if len(grams) and len(new := self.memory.unknown(tag, source, distinct(grams))):
            self.add(tag, source, new.astype("<u4").tobytes())

    def add(self, tag: Tag, source: Source | None, payload: bytes = b"") -> None:
        self._records.append((tag, source, payload))
        self.size += len(payload) // 4

    def pack(self) -> bytes:
        # Facts go first: a scan in another thread must not meet a value before it can tell whose it is.
        facts: list[Record] = [
            (Tag.FACTS, source, b"".join(digests)) for source, digests in self._facts.items()
        ]
        return pack(facts + self._records)
