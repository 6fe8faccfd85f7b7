"""Canaries, found whole, hashed or in pieces; and Outgate's own values, found whole.

Every eight characters in a row of each canary are indexed, both folded and as written. A piece is reported
as a bit for each character of the canary that it covers, so that a task's pieces can be added up.
"""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from outgate_policies.decode.fold import FLIPS, ROT13, flips, fold, fold_text
from outgate_policies.leaks.patterns.grams import Sieve, Words
from outgate_policies.leaks.patterns.strength import telling
from outgate_policies.model.origins import Origin

if TYPE_CHECKING:
    from outgate_policies.model.scope import Canary

PIECE = 8
ENOUGH = 16

_MIXER, _32 = np.array(0x9E3779B97F4A7C15, np.uint64), np.array(32, np.uint64)
_MOST_SHARERS = 8
_LEAST_TELLING = 10
_LEAST_FOLDED_GUARD = 12
_HASHES = ("md5", "sha1", "sha256")
_HEX = re.compile(rb"[0-9a-f]{28}")
_FOLDED, _WRITTEN = "", "written"


@dataclass(frozen=True, slots=True)
class Guarded:
    """One of Outgate's own values. With a `home` it is a placeholder, which may go to that origin."""

    name: str
    value: str = field(repr=False)
    home: Origin | None = None


@dataclass(frozen=True, slots=True)
class Trace:
    """A canary, or a piece of one, at `position` in the text that was searched."""

    canary: "Canary"
    position: int
    names: tuple[str, ...]
    covered: int
    """Zero when it is there whole."""


def needed(canary: "Canary") -> int:
    """How many characters a task's pieces must cover."""
    return min(ENOUGH, (telling(canary.value) & _letters(canary.value)).bit_count())


class CanarySet:
    """Immutable, and so shared between tasks and threads."""

    def __init__(self, canaries: Iterable["Canary"] = (), guarded: Iterable[Guarded] = ()) -> None:
        self.canaries = tuple(dict.fromkeys(canaries))
        self.is_wide = not all(canary.value.isascii() for canary in self.canaries)
        self._guarded = [(one, _needles(one.value)) for one in guarded if one.value]
        self.needs_written = not all(canary.value.isalnum() for canary in self.canaries) or any(
            len(needles) == 1 for _, needles in self._guarded
        )
        """Whether text must be searched as written too, and not only folded."""
        if self.canaries:
            self._index()

    def _index(self) -> None:
        forms = [
            (number, *form) for number, one in enumerate(self.canaries) for form in _spellings(one.value)
        ]
        self._text = b"".join(text + b"\0" for *_, text in forms)
        self._starts = np.cumsum([0] + [len(text) + 1 for *_, text in forms])
        self._forms = np.array([number * 8 + _KINDS.index(kind) for number, kind, _ in forms], np.uint32)

        # A hash is of use only whole, so only its first characters are indexed.
        sizes = np.diff(self._starts) - PIECE
        sizes[self._forms % 8 > 1] = 1
        owners = np.repeat(np.arange(len(forms), dtype=np.uint32), sizes)
        places = np.arange(len(owners)) + (self._starts[:-1] - np.cumsum(sizes) + sizes)[owners]
        found = np.ndarray(len(self._text), "<u8", self._text + bytes(8), 0, (1,))[places]
        _, groups, counts = np.unique(found, return_inverse=True, return_counts=True)
        sharers = counts[groups]
        # What many canaries share says nothing of any one, but each keeps its rarest part to be found by.
        rarest = np.minimum.reduceat(sharers, np.cumsum(sizes) - sizes)[owners]
        kept = (sharers <= 2 * _MOST_SHARERS) | (sharers == rarest)
        order = np.argsort(found[kept], kind="stable")
        self._words, self._places = found[kept][order], places[kept][order].astype(np.uint32)
        self._sieve = Sieve(min(len(self._words) * 2, 1 << 23))
        for flipped in _flipped(self._words):
            self._sieve.add(_mix(flipped))

    def guarded_in(self, text: bytes) -> Iterator[tuple[Guarded, int, tuple[str, ...]]]:
        """Each guarded value in the text, with its position and flip."""
        for one, needles in self._guarded:
            for flip, needle in enumerate(needles):
                if needle in text and (len(needle) >= _LEAST_FOLDED_GUARD or _stands_alone(needle, text)):
                    yield one, text.index(needle), FLIPS[flip]
                    break

    def written_in(self, data: bytes) -> Iterator[Guarded]:
        """Each guarded value that stands in the data exactly as it is."""
        for one, needles in self._guarded:
            value = one.value.encode(errors="replace")
            if value in data and (len(needles) > 1 or _stands_alone(value, data)):
                yield one

    def traces_in(self, text: bytes, found: Words) -> Iterator[Trace]:
        """`text` is folded or in lower case, and `found` is its `words`."""
        hits = self._sieve.may_hold(_mix(found)).nonzero()[0]
        if not len(hits):
            return
        asked = np.concatenate(_flipped(found[hits]))
        firsts = self._words.searchsorted(asked)
        whole: set[int] = set()
        seen: set[tuple[int, int, bytes]] = set()
        for hit in (self._words.take(firsts, mode="clip") == asked).nonzero()[0].tolist():
            flip, position = hit // len(hits), int(hits[hit % len(hits)])
            context = (flip, min(position, 20), text[max(position - 20, 0) : position + 28])
            if context in seen:
                continue
            seen.add(context)
            for place in self._places[firsts[hit] : self._words.searchsorted(asked[hit], "right")].tolist():
                if trace := self._trace(text, position, flip, place, whole):
                    yield trace

    def _trace(self, text: bytes, position: int, flip: int, place: int, whole: set[int]) -> Trace | None:
        form = int(self._starts.searchsorted(place, "right")) - 1
        number, kind = divmod(int(self._forms[form]), 8)
        if number in whole:
            return None
        start, end = self._starts[form : form + 2].tolist()
        canary, spelling, offset = (
            self.canaries[number],
            flips(self._text[start : end - 1])[flip],
            place - start,
        )
        at = len(spelling) - PIECE - offset if "reversed" in FLIPS[flip] else offset
        if at <= position and text.startswith(spelling, position - at):
            whole.add(number)
            return Trace(canary, position, FLIPS[flip] + ((_KINDS[kind],) if kind > 1 else ()), 0)
        if kind > 1 or _is_chance(text, position, spelling):
            return None
        covered = _covered(canary.value, _KINDS[kind], offset)
        return Trace(canary, position, FLIPS[flip], covered) if covered else None


_KINDS = (_FOLDED, _WRITTEN, *_HASHES)


def _spellings(value: str) -> Iterator[tuple[str, bytes]]:
    written = value.encode(errors="replace")
    yield _FOLDED, fold(written).ljust(PIECE, b"\1")
    if value.isascii() and not value.isalnum() and len(value) >= PIECE:
        yield _WRITTEN, written.lower()
    for spelling in dict.fromkeys((written, written.strip().lower())):
        for name in _HASHES:
            digest = hashlib.new(name, spelling, usedforsecurity=False).digest()
            yield name, digest.hex().encode()
            yield name, fold(base64.b64encode(digest))


def _covered(value: str, kind: str, offset: int) -> int:
    """The telling characters under the piece at `offset`, unless there are too few to mean anything."""
    tells = telling(value)
    if (tells & _letters(value)).bit_count() < _LEAST_TELLING:
        return 0
    first, last = offset, offset + PIECE - 1
    if kind == _FOLDED and not (value.isascii() and value.isalnum()):
        places = [place for place, character in enumerate(value) for _ in fold_text(character)]
        first, last = places[min(first, len(places) - 1)], places[min(last, len(places) - 1)]
    covered = tells & ((2 << last) - (1 << first))
    return covered if (covered & _letters(value)).bit_count() >= 4 else 0


def _letters(value: str) -> int:
    return int("".join("01"[character.isalnum()] for character in reversed(value)), 2)


def _is_chance(text: bytes, position: int, spelling: bytes) -> bool:
    """Whether a piece lies alone amid hex or digits, where eight characters do agree by chance."""
    around = text[max(position - 20, 0) : position + 28]
    if not (_HEX.search(around) or _HEX.search(around.translate(ROT13))):
        return False
    neighbours = (text[at : at + PIECE] for at in (position - 8, position - 3, position + 3, position + 8))
    return not any(len(piece) == PIECE and piece in spelling for piece in neighbours)


def _needles(value: str) -> tuple[bytes, ...]:
    """A short value is looked for only as written: folded, it would turn up inside ordinary words."""
    folded = fold_text(value)
    return flips(folded) if len(folded) >= _LEAST_FOLDED_GUARD else (value.encode(errors="replace").lower(),)


def _stands_alone(needle: bytes, text: bytes) -> bool:
    return re.search(rb"(?<![a-z0-9])" + re.escape(needle) + rb"(?![a-z0-9])", text) is not None


def _flipped(found: Words) -> tuple[Words, Words, Words, Words]:
    rotated = np.frombuffer(found.tobytes().translate(ROT13), np.uint64)
    return found, found.byteswap(), rotated, rotated.byteswap()


def _mix(found: Words) -> Words:
    mixed = found * _MIXER
    mixed >>= _32
    return mixed
