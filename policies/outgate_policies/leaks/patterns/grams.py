"""Keyed hashes of text, and sets of them that are quick to ask and to add to."""

import hashlib
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from outgate_policies.decode.spans import Span, runs

type Words = NDArray[np.uint64]
type Hashes = NDArray[np.uint32]
type Mask = NDArray[np.bool_]

GRAM = 12
SHORT_GRAM = 6
TRIGRAM = 3
TRIGRAM_HASH = 4
DIGEST = 8

_MERGE_MOST = 1 << 18  # merging more would hold up the event loop
_REFILL_STEP = 1 << 15
_CLAIM_STEP = 1 << 17
# numpy works with an array of no dimensions sooner than with a number.
_16, _32 = np.array(16, np.uint64), np.array(32, np.uint64)
_PATTERN_BITS = np.array(4095, np.int64)


def words(text: bytes) -> Words:
    """The eight bytes at each position of the text, padded with zeros."""
    return np.ndarray(len(text), "<u8", text + bytes(8), 0, (1,)).copy()


class Hasher:
    """Without the key, the hash of a short value cannot be checked against a guess."""

    __slots__ = ("_digest", "_factors")

    def __init__(self, key: bytes) -> None:
        secret = hashlib.sha512(key).digest()
        self._factors = [np.array(int.from_bytes(secret[at : at + 8]) | 1, np.uint64) for at in (0, 8, 16)]
        self._digest = hashlib.blake2b(key=secret[32:], digest_size=DIGEST)

    def digest(self, data: bytes) -> bytes:
        state = self._digest.copy()
        state.update(data)
        return state.digest()

    def grams(self, text: bytes, step: int = 1) -> Words:
        """A 32-bit hash of the twelve characters at each position, or at every `step`-th."""
        if len(text) < GRAM:
            return np.empty(0, np.uint64)
        count = (len(text) - GRAM) // step + 1
        mixed = np.ndarray(count, "<u8", text, 0, (step,)) * self._factors[0]
        mixed += np.ndarray(count, "<u8", text, 4, (step,)) * self._factors[1]
        return self._finish(mixed)

    def short_grams(self, text: bytes, step: int = 1) -> Words:
        """The same for six characters."""
        if len(text) < SHORT_GRAM:
            return np.empty(0, np.uint64)
        found = np.ndarray((len(text) - SHORT_GRAM) // step + 1, "<u8", text + bytes(2), 0, (step,)) << _16
        found ^= found >> _32
        found *= self._factors[1]
        return self._finish(found)

    def salt(self, name: str) -> np.uint64:
        return np.uint64(int.from_bytes(self.digest(name.encode())[:4]))

    def trigrams(self, text: bytes) -> list[bytes]:
        return [self.digest(text[at : at + TRIGRAM])[:TRIGRAM_HASH] for at in range(len(text) - TRIGRAM + 1)]

    def _finish(self, mixed: Words) -> Words:
        mixed ^= mixed >> _32
        mixed *= self._factors[2]
        mixed >>= _32
        return mixed


def _patterns() -> Words:
    """Words with about four bits set."""
    places = np.frombuffer(hashlib.shake_128().digest(4 << 12), np.uint8).reshape(-1, 4) & 63
    patterns: Words = np.bitwise_or.reduce(np.uint64(1) << places.astype(np.uint64), axis=1)
    return patterns


_PATTERNS = _patterns()


class Sieve:
    """A Bloom filter of 32-bit hashes that costs one memory access to ask."""

    __slots__ = ("_claimed", "_shift", "_table", "size")

    def __init__(self, size: int) -> None:
        """`size` is in 64-bit words. With 8 hashes a word it is wrong about 3 times in 100."""
        bits = max(size - 1, 15).bit_length()
        self.size = 1 << bits
        self._claimed = 0
        self._shift = np.array(32 - bits, np.int64)
        self._table = np.zeros(self.size, np.uint64)

    def add(self, hashes: Hashes | Words) -> None:
        signed = hashes.astype(np.int64)
        places, patterns = signed >> self._shift, _PATTERNS.take(signed & _PATTERN_BITS)
        np.bitwise_or.at(self._table, places, patterns)

    def claim(self) -> bool:
        """Touch some more of an empty table, and say whether it is all touched: new memory is slow."""
        self._table[self._claimed : self._claimed + _CLAIM_STEP] = 0
        self._claimed += _CLAIM_STEP
        return self._claimed >= self.size

    def may_hold(self, hashes: Words) -> Mask:
        signed = hashes.view(np.int64)
        pattern = _PATTERNS.take(signed & _PATTERN_BITS, mode="clip")  # quicker than checking bounds
        found = self._table.take(signed >> self._shift)
        found &= pattern
        held: Mask = found == pattern
        return held


class GrowingSieve:
    """A sieve that moves to a larger table a step at a time, so that no addition takes long."""

    __slots__ = ("_count", "_larger", "_left", "_per_word", "current")

    def __init__(self, per_word: int) -> None:
        self.current = Sieve(0)
        self._per_word = per_word
        self._count = 0
        self._larger: Sieve | None = None
        self._left: list[Hashes] = []

    def add(self, hashes: Hashes, everything: Callable[[], Iterable[Hashes]]) -> None:
        """`everything` gives all that it must hold, these hashes included."""
        self._count += len(hashes)
        if self._larger:
            self._left.append(hashes)
        elif self._count > self.current.size * self._per_word:
            self._larger = Sieve(3 * self._count // (2 * self._per_word))
            self._left = list(everything())
        room = _REFILL_STEP + 2 * len(hashes) if self._larger and self._larger.claim() else 0
        while self._larger and room > 0:
            part = self._left.pop()
            if len(part) > room:
                self._left.append(part[room:])
            self._larger.add(part[:room])
            room -= len(part)
            if not self._left:
                self.current, self._larger = self._larger, None
                return
        self.current.add(hashes)


class GramSet:
    """Hashes in sorted segments. The segments are replaced, never changed, so another thread may ask."""

    __slots__ = ("segments",)

    def __init__(self) -> None:
        self.segments: tuple[Hashes, ...] = ()

    def add(self, hashes: Hashes) -> None:
        """The hashes must be sorted."""
        kept = list(self.segments)
        while kept and len(kept[-1]) <= 3 * len(hashes) and len(kept[-1]) + len(hashes) <= _MERGE_MOST:
            hashes = np.sort(np.concatenate((kept.pop(), hashes)))
        self.segments = (*kept, hashes)

    def holds(self, hashes: Hashes, newest: int = 0) -> Mask:
        """With `newest`, only so many segments are asked."""
        held = np.zeros(len(hashes), np.bool_)
        for segment in self.segments[-newest:]:
            held |= segment.take(segment.searchsorted(hashes), mode="clip") == hashes
        return held

    def spans(self, hashes: Hashes, least: int = GRAM) -> list[Span]:
        """Where the text that has these hashes repeats `least` or more characters of this set's text."""
        found = runs(self.holds(hashes).tobytes(), max(least - GRAM, 0) + 1)
        return [(start, end + GRAM - 1) for start, end in found]


def distinct(hashes: Words | Hashes) -> Hashes:
    """Sorted, and each once."""
    ordered = np.sort(hashes.astype(np.uint32))
    first = np.ones(len(ordered), np.bool_)
    first[1:] = ordered[1:] != ordered[:-1]
    return ordered[first]
