"""Which data is worth decoding. Reading plain words as base64, or noise as text, only costs time.

How this works: encoded text mixes letters and digits as words do not. A little data is tested whole. In much
data, only the blocks near such a sign are kept. Binary data is cut down to the stretches that read as text.
"""

import re
import string

import numpy as np
from numpy.typing import NDArray

from outgate_policies.decode.budget import SLICE
from outgate_policies.decode.spans import among, between, byte_class, in_a_row, lowered, runs
from outgate_policies.decode.stretches import APART, texts_in

type _Bytes = NDArray[np.uint8]
type _Mask = NDArray[np.bool_]

_ALNUM = (string.ascii_letters + string.digits).encode()
_OTHERS = bytes(set(range(256)) - set(_ALNUM))
_IS_ALNUM = byte_class(_ALNUM)
_IS_BASE32 = byte_class(string.ascii_letters.encode() + b"234567")
_IS_HEX = byte_class(b"0123456789abcdefABCDEFnopqrsNOPQRSx")
_EVENLY_CUT = re.compile(rb"\0(\x01{1,9}\0{1,4})\1\1\1")
_DIGIT_AMONG_LETTERS = re.compile(rb"[2-7][a-zA-Z]{1,12}[2-7][a-zA-Z]{1,12}[2-7]")
_TWO_CAPITALS = re.compile(rb"[A-Z][a-z0-9]{0,4}[A-Z]")
_BLOCK = 64
_PERIOD = 3840
"""A multiple of most short periods, so a repeating run repeats at this distance too."""
_STEP = SLICE // _PERIOD * _PERIOD
_NOISE_BLOCK = 1024
_LEAST_NOISE = 3
_NOISY_CONTROLS = 24
"""A block with this many control bytes is noise. Random bytes have about 84."""
_NOISE_EDGE = 128
_ROW = 24
"""Bytes: a whole number of pixels or samples, and three 64-bit words."""


def radixes_in(data: bytes) -> list[str]:
    """For a little data: each radix whose shortest useful string it could hold."""
    shape, symbols = data.translate(_IS_ALNUM), data.translate(None, _OTHERS)
    is_cut = _EVENLY_CUT.search(shape)
    found = ["hex"] if b"\1" * 12 in symbols.translate(_IS_HEX) else []
    if symbols != symbols.lower() and (b"\1" * 8 in shape or is_cut or _TWO_CAPITALS.search(symbols)):
        found.append("base64")
    if b"\1" * 10 in symbols.translate(_IS_BASE32) and (
        b"\1" * 10 in data.translate(_IS_BASE32) or is_cut or _DIGIT_AMONG_LETTERS.search(symbols)
    ):
        found.append("base32")
    return found


def suspect_parts(data: bytes, radix: str) -> bytes:
    """For much data: the surroundings of whatever looks like the radix, less the middle of periodic runs.

    Those hold nothing new, and may read as text in every lane and at every depth.
    """
    kept: list[bytes] | None = None
    for base in range(0, len(data), _STEP):
        starts = range(base, min(base + _STEP, len(data)), _PERIOD)
        fresh = [at for at in starts if not (at and data.startswith(data[at - _PERIOD : at], at))]
        piece = _near_signs(b"".join(data[at : at + _PERIOD] for at in fresh), radix)
        if kept is None and len(piece) < min(_STEP, len(data) - base):
            kept = [data[:base]]
        if kept is not None:
            kept.append(piece)
    return data if kept is None else b"".join(kept)


def _near_signs(data: bytes, radix: str) -> bytes:
    if len(data) < 4 * _BLOCK:
        return data
    values = np.frombuffer(data, np.uint8)
    # Keep each block that holds a sign, and two on either side of it.
    keep = np.zeros(len(data) // _BLOCK + 5, np.bool_)
    keep[_signs(values, radix) // _BLOCK + 2] = True
    keep = keep[:-4] | keep[1:-3] | keep[2:-2] | keep[3:-1] | keep[4:]
    keep[:1] = keep[-2:] = True  # what starts here may go on in the next slice
    return data if keep.all() else values[keep.repeat(_BLOCK)[: len(data)]].tobytes()


def _signs(values: _Bytes, radix: str) -> NDArray[np.intp]:
    """Places where the letters and digits, whatever is between them, are unlike words."""
    is_alnum = among(lowered(values), "a-z") | among(values, "0-9")
    places = is_alnum.nonzero()[0]
    signs: _Mask = _UNLIKE_WORDS[radix](values.take(places))
    found = places.take(signs.nonzero()[0])
    if radix != "base32":
        return found
    # Ten symbols count too, if they start or end a word.
    ten = in_a_row(among(values, "A-Z") | among(values, "2-7"), 10)
    whole = ten[1:-1] & ~(is_alnum[:-11] & is_alnum[11:])
    return np.concatenate((found, whole.nonzero()[0]))


def _like_hex(symbols: _Bytes) -> _Mask:
    """12 hex digits, also in ROT13 or after `0x`, with four numerals among the first eight."""
    numeral, letters = symbols <= ord("9"), lowered(symbols)
    signs: _Mask = in_a_row(
        numeral | among(letters, "a-f") | among(letters, "n-s") | (symbols == ord("x")), 12
    )
    signs &= _count_in(numeral, 8)[: len(signs)] >= 4
    return signs


def _like_base64(symbols: _Bytes) -> _Mask:
    """Three or more capitals among eight symbols."""
    return _count_in(among(symbols, "A-Z"), 8) >= 3


def _like_base32(symbols: _Bytes) -> _Mask:
    """16 symbols in capitals, or 24 in small letters where a digit twice follows a letter early on."""
    capital, small, digit = among(symbols, "A-Z"), symbols >= ord("a"), among(symbols, "2-7")
    signs = in_a_row(small | digit, 24)
    signs &= _count_in(digit[1:] & small[:-1], 16)[: len(signs)] >= 2
    return signs | in_a_row(capital | digit, 16)[: len(signs)]


_UNLIKE_WORDS = {"hex": _like_hex, "base64": _like_base64, "base32": _like_base32}


def _count_in(mask: _Mask, width: int) -> _Bytes:
    """How many are set in the `width` places from each one on. `width` is a power of two."""
    counts, step = mask.view(np.uint8), 1
    while step < width:
        counts, step = counts[:-step] + counts[step:], 2 * step
    return counts


def without_noise(data: bytes, wide: bool) -> bytes:
    """The data, with pixels, sound and what is compressed cut down to the stretches that read as text."""
    kept: list[bytes] | None = None
    for base in range(0, len(data), SLICE):
        whole = data[base : base + SLICE]
        piece = _quieter(whole, wide) if b"\0" in whole or not whole.isascii() else whole
        if kept is None and piece != whole:
            kept = [data[:base]]
        if kept is not None:
            kept.append(piece)
    return data if kept is None else b"".join(kept)


def _without_repeats(data: bytes) -> bytes:
    """Flat colour and silence repeat every few bytes, which no text does for long."""
    rows = np.frombuffer(data, np.uint64, len(data) // _ROW * 3).reshape(-1, 3)
    differs = rows[1:] != rows[:-1]
    fresh = differs[:, 0] | differs[:, 1] | differs[:, 2]
    if not fresh.all():
        data = data[:_ROW] + rows[1:].compress(fresh, axis=0).tobytes() + data[rows.nbytes :]
    # Taking out four at a time keeps UTF-16 in step.
    return data.replace(b"\0" * 4, b"").replace(b"\xff" * 4, b"")


def _quieter(data: bytes, wide: bool) -> bytes:
    data = _without_repeats(data)
    blocks = np.frombuffer(data, np.uint8, len(data) // _NOISE_BLOCK * _NOISE_BLOCK).reshape(-1, _NOISE_BLOCK)
    # Not NUL, white space or escape, which text has too.
    controls = (between(blocks, 0x01, 0x08) | between(blocks, 0x0E, 0x1A)).sum(axis=1, dtype=np.uint16)
    kept, done = list[bytes](), 0
    for first, last in runs((controls >= _NOISY_CONTROLS).tobytes(), _LEAST_NOISE):
        # Its ends are kept as they are, for a text that goes on beyond them.
        start, end = first * _NOISE_BLOCK, last * _NOISE_BLOCK
        kept += (data[done : start + _NOISE_EDGE], *texts_in(data[start:end], wide))
        done = end - _NOISE_EDGE
    return APART.join((*kept, data[done:]))
