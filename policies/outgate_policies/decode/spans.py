"""Finding long runs quickly: a regular expression costs ten times as much per byte."""

import re
import string
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

type Span = tuple[int, int]

_SMALL_LETTER_BIT = 0x20
_STEM = 4


def byte_class(members: bytes) -> bytes:
    """A table with which `bytes.translate` makes a mask: 1 for a member and 0 for any other byte."""
    return bytes(byte in members for byte in range(256))


BASE64_BYTES = byte_class((string.ascii_letters + string.digits + "_+/-").encode())


def runs(mask: bytes, least: int) -> Iterator[Span]:
    """Each whole run of `least` ones or more."""
    ones, end = b"\1" * least, 0
    while (start := mask.find(ones, end)) >= 0:
        end = mask.find(0, start + least)
        if end < 0:
            end = len(mask)
        yield start, end


def matches_at[T: (str, bytes)](
    pattern: re.Pattern[T], text: T, places: Iterable[int]
) -> Iterator[re.Match[T]]:
    """What `finditer` gives, if every match starts at one of the places."""
    end = 0
    for place in places:
        if place >= end and (match := pattern.match(text, place)):
            end = match.end()
            yield match


class Stems:
    """Where any of some words may start, by the low bytes of their first few characters. Each has a bit."""

    def __init__(self, *words: str) -> None:
        self._tables = np.zeros((_STEM, 256), np.uint64)
        for number, word in enumerate(words):
            for at, table in enumerate(self._tables):
                table[ord(word[at]) & 0xFF if at < len(word) else slice(None)] |= np.uint64(1 << number % 64)

    def places(self, text: str) -> list[int]:
        if not text:
            return []
        low = np.frombuffer(text.encode("utf-32-le") + bytes(4 * _STEM), "<u4").astype(np.intp) & 0xFF
        found = self._tables[0].take(low[: len(text)])
        for at in range(1, _STEM):
            found &= self._tables[at].take(low[at : at + len(text)])
        places: list[int] = found.astype(np.bool_).nonzero()[0].tolist()
        return places


def between(values: NDArray[np.uint8], first: int, last: int) -> NDArray[np.bool_]:
    """Which bytes are from `first` to `last`. One comparison is enough, since smaller ones wrap round."""
    return values - first <= last - first


def among(values: NDArray[np.uint8], span: str) -> NDArray[np.bool_]:
    """The same for characters, given as in "a-z"."""
    return between(values, ord(span[0]), ord(span[-1]))


def lowered(values: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Capitals become small letters, and nothing else becomes a letter."""
    return values | np.uint8(_SMALL_LETTER_BIT)


def in_a_row[T: (np.bool_, np.uint8)](mask: NDArray[T], count: int, stride: int = 1) -> NDArray[T]:
    """Where a run of `count` starts, each `stride` after the last. The mask gets shorter."""
    covered = 1
    while covered < count:
        step = min(covered, count - covered)
        mask, covered = mask[: -step * stride] & mask[step * stride :], covered + step
    return mask
