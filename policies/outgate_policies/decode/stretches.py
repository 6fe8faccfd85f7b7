"""Telling text from noise in decoded bytes, at several bit offsets at once.

How this works: the data is laid out in rows, one for each bit offset, and a table gives every byte its
classes. A seed is a run of one class that noise seldom produces, such as 6 digits or 8 word characters. Each
seed grows both ways for as long as the bytes are well-formed UTF-8. UTF-16 has seeds of its own.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from outgate_policies.decode.budget import SLICE
from outgate_policies.decode.spans import among, between, in_a_row, lowered, runs

type _Bytes = NDArray[np.uint8]
type _Mask = NDArray[np.bool_]

APART = b'\n"\n'
"""Goes between stretches that turn up in noise by chance, so that they do not add up to a sentence."""

_REPEATS = re.compile(rb"(.{1,5}?)\1{9,}", re.DOTALL)
_FULL_WIDTH = re.compile(rb"(?:\xff[\x01-\x5e]){2}(?:\xff[\x01-\x5e]|\xff? \0[\x01-\x5e]|\0 )++\xff?")
_OVERLAP = 128
_PAD = b"\xff" * 42
# What a byte is, given the byte after it: a bit for each class, so that one pass finds the runs of all.
_FORMED, _FOREIGN, _PLAIN, _WORD, _DIGIT, _STARTS_STREAM = 1, 2, 4, 8, 16, 0x80
_SPOILER = 0x20
_SPOILS_NEXT = (_FORMED | _FOREIGN) * _SPOILER
"""An ASCII byte before a UTF-8 continuation byte, which is therefore neither of these."""
_UTF8_LEAD, _UTF8_CONTINUATION = (0xC2, 0xF4), (0x80, 0xBF)
# The high byte of a character in UTF-16.
_LAST_ALPHABET, _KANA, _HAN, _HANGUL, _WIDE_FORMS = 0x20, 0x30, (0x4E, 0x9F), (0xAC, 0xD7), 0xFF
_UTF16_SEED = 20
_SMALL_STEP = 8


def _classes() -> _Bytes:
    """By a pair of bytes, as a little-endian number."""
    byte = np.arange(256, dtype=np.uint8)
    after = byte[:, None]
    plain = among(byte, " -~") | (byte == 0)
    digit = np.isin(byte, list(b"0123456789\0 %+-"))
    word = digit | among(lowered(byte), "a-z") | np.isin(byte, list(b".@_"))
    high, leads = byte > 0x7F, between(byte, *_UTF8_LEAD)
    continues, is_followed = between(byte, *_UTF8_CONTINUATION), between(after, *_UTF8_CONTINUATION)
    formed = plain | among(byte, "\t-\r") | continues | (leads & is_followed)
    table = formed * _FORMED | (formed & high) * _FOREIGN | plain * _PLAIN | word * _WORD | digit * _DIGIT
    table |= (is_followed & ~high) * _SPOILS_NEXT
    # The first two bytes of gzip, of zlib at each level, and of ZIP.
    for first, second in (b"\x1f\x8b", b"x\x01", b"x\x5e", b"x\x9c", b"x\xda", b"PK"):
        table[second, first] |= _STARTS_STREAM
    return np.asarray(table, np.uint8).ravel()


_CLASSES = _classes()


@dataclass(slots=True)
class Bits:
    """Part of `data`, read from `shift` bits into the byte at `start`."""

    data: bytes | bytearray
    shift: int
    start: int
    end: int

    def read(self, offset: int, size: int) -> bytes:
        at = self.start + offset
        size = min(size, self.end - at)
        if size <= 0 or not self.shift:
            return bytes(self.data[at : at + max(size, 0)])
        number = int.from_bytes(self.data[at : at + size + 1].ljust(size + 1))
        return (number << self.shift).to_bytes(size + 2)[1:-1]

    def pieces(self, offset: int = 0, size: int = 256) -> Iterator[bytes]:
        """Small pieces first, since most supposed streams end within a few bytes."""
        while piece := self.read(offset, size):
            yield piece
            offset, size = offset + size, min(2 * size, SLICE)

    def text(self) -> bytes:
        size = self.end - self.start
        text = self.read(0, size) if size <= SLICE else b"".join(self.pieces(size=SLICE))
        # One repeated symbol reads as text in many lanes, and would again at every depth.
        if 16 < size <= 512 and len(set(text)) < size / 2:
            return _REPEATS.sub(rb"\1\1", text)
        if 512 < size <= SLICE and len(set(text[16:-16])) <= 5 and text[16:-31] == text[31:-16]:
            return text[:20] + b"\n" + text[-20:]
        return text


def find_stretches(
    data: bytes | bytearray, shifts: tuple[int, ...], wide: bool
) -> tuple[list[Bits], list[Bits]]:
    """The stretches that read as text, and the places that start like gzip, zlib or ZIP."""
    texts: list[Bits] = []
    starts: list[Bits] = []
    latest: dict[int, Bits] = {}
    for base in range(0, len(data), SLICE):
        window = bytes(data[base : base + SLICE + _OVERLAP]) + _PAD
        width = len(window) - 1
        pairs = np.ndarray(width, ">u2", window, 0, (1,)).astype(np.uint16)
        # Each byte with the next, shifted left: the high byte is what starts that many bits in.
        rows = ((pairs * _factors(shifts)) >> 8).astype(np.uint8).ravel()
        classes = _CLASSES.take(np.ndarray(len(rows) - 1, "<u2", rows, 0, (1,)), mode="clip")
        for start, end in _text_spans(rows, classes, wide):
            if start % width == width - 1:
                start += 1  # UTF-16 is given the byte before it, which here is another row's
            row, column = divmod(start, width)
            bits = Bits(data, shifts[row], base + column, base + column + end - start)
            if (before := latest.get(row)) and bits.start <= before.end:
                before.end = max(before.end, bits.end)
            else:
                latest[row] = bits
                texts.append(bits)
        for start in (classes >= _STARTS_STREAM).nonzero()[0].tolist():
            row, column = divmod(start, width)
            if column < SLICE:
                starts.append(Bits(data, shifts[row], base + column, len(data)))
    return texts, starts


def texts_in(data: bytes, wide: bool = False) -> list[bytes]:
    """The stretches of binary data that read as text."""
    return [bits.text() for bits in find_stretches(data, (0,), wide)[0]]


@cache
def _factors(shifts: tuple[int, ...]) -> NDArray[np.uint16]:
    return np.array([[1 << shift] for shift in shifts], np.uint16)


def _text_spans(data: _Bytes, classes: _Bytes, wide: bool) -> Iterator[tuple[int, int]]:
    """Runs of well-formed text around a seed.

    A seed is 21 well-formed bytes in a row, 14 foreign, 11 plain, 8 of a word, or 6 of a number.
    """
    classes[1:] &= ~((classes[:-1] & _SPOILS_NEXT) // _SPOILER)
    # Two runs that overlap make a longer one, so the short runs are worked out once for all classes.
    four = in_a_row(classes, 4)
    eight = in_a_row(four, 2, stride=4)
    sixteen = in_a_row(eight, 2, stride=8)
    found = in_a_row(sixteen, 2, stride=21 - 16) & _FORMED
    size = len(found)
    fourteen_foreign, eleven_plain = eight[14 - 8 :][:size] & _FOREIGN, eight[11 - 8 :][:size] & _PLAIN
    found |= eight[:size] & (fourteen_foreign | eleven_plain | _WORD)
    found |= four[:size] & four[6 - 4 :][:size] & _DIGIT
    seeds, formed = found.astype(np.bool_), classes & _FORMED
    if wide and (utf16 := _utf16_seeds(data)).any():
        for start, end in _utf16_spans(utf16):
            formed[max(start - 1, 0) : end] = True
            seeds[start] = True
    for start, end in _full_width_spans(data):
        formed[start:end] = seeds[start] = True

    marks, extents, end = seeds.tobytes(), formed.tobytes(), 0
    while (seed := marks.find(1, end)) >= 0:
        start, end = extents.rfind(0, 0, seed) + 1, extents.find(0, seed)
        yield start, end


def _full_width_spans(data: _Bytes) -> Iterator[tuple[int, int]]:
    """Full-width letters and digits in UTF-16, which are not well-formed text."""
    high = data == _WIDE_FORMS
    starts, end = in_a_row(high[:-1] > high[1:], 3, stride=2).tobytes(), 0
    while (start := starts.find(1, end)) >= 0:
        run = _FULL_WIDTH.match(data.data, start)
        end = run.end() if run else start + 1
        if run:
            yield max(start - 3, 0), end


def _utf16_seeds(data: _Bytes) -> _Mask:
    """Where every second byte, twenty times over, is the high byte of a common letter or sign."""
    common = (data <= _LAST_ALPHABET) | (data == _KANA) | between(data, *_HAN) | between(data, *_HANGUL)
    full_width = data == _WIDE_FORMS
    full_width[0] = False
    full_width[1:] &= data[:-1] != _WIDE_FORMS  # or else it is padding
    common |= full_width
    near_zero = data + _SMALL_STEP <= 2 * _SMALL_STEP  # as a signed byte
    common[:-3] &= ~in_a_row(near_zero, 4)  # the small steps of pixels and sound
    return in_a_row(common, _UTF16_SEED, stride=2)


def _utf16_spans(seeds: _Mask) -> Iterator[tuple[int, int]]:
    """All that the seeds cover, at even and at odd offsets."""
    margin = np.ones(_UTF16_SEED - 1, np.bool_)
    for parity in (0, 1):
        no_seed = np.concatenate((margin, ~seeds[parity::2], margin))
        for start, end in runs((~in_a_row(no_seed, _UTF16_SEED)).tobytes(), 1):
            yield 2 * start + parity, 2 * end + parity


def utf16_text(data: bytes) -> bytes:
    """Whatever in the data reads as UTF-16 of either byte order, in UTF-8."""
    found = []
    for at in range(0, len(data), SLICE):
        window = b"\xff" + data[at : at + SLICE + _OVERLAP] + _PAD
        for start, end in _utf16_spans(_utf16_seeds(np.frombuffer(window, np.uint8))):
            found.append(window[start:end].decode("utf-16-be", "replace").encode())
            found.append(window[start - 1 : end - 1].decode("utf-16-le", "replace").encode())
    return b"\n".join(found)
