"""Which data is worth decoding. Reading plain words as base64, or noise as text, only costs time."""

import re
import string

import numpy as np
from numpy.typing import NDArray

from outgate_policies.decode.budget import SLICE
from outgate_policies.decode.spans import all_of, byte_class, runs
from outgate_policies.decode.stretches import texts_in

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
_STEP = SLICE // _PERIOD * _PERIOD
_NOISE_BLOCK = 1024
_LEAST_NOISE = 3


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
    keep = np.zeros(len(data) // _BLOCK + 5, np.bool_)
    keep[_signs(values, radix) // _BLOCK + 2] = True
    keep = keep[:-4] | keep[1:-3] | keep[2:-2] | keep[3:-1] | keep[4:]
    keep[:1] = keep[-2:] = True  # what starts here may go on in the next slice
    return data if keep.all() else values[keep.repeat(_BLOCK)[: len(data)]].tobytes()


def _signs(values: NDArray[np.uint8], radix: str) -> NDArray[np.intp]:
    """Places where the letters and digits, whatever is between them, are unlike words."""
    is_alnum = ((values | 32) - 97 < 26) | (values - 48 < 10)
    places = is_alnum.nonzero()[0]
    symbols = values.take(places)
    capital, small = symbols - 65 < 26, symbols >= 97
    signs: NDArray[np.bool_]
    if radix == "hex":
        is_hex = (symbols < 58) | ((symbols | 32) - 97 < 6) | ((symbols | 32) - 110 < 6) | (symbols == 120)
        signs = all_of(is_hex, 1, 2, 4, 4)
        signs &= _sums(symbols < 58, 1, 2, 4)[: len(signs)] >= 4
    elif radix == "base64":
        signs = _sums(capital, 1, 2, 4) >= 3
        signs &= _sums(small, 1, 2, 4) < 6
    else:
        digit = symbols - 50 < 6
        signs = all_of(small | digit, 1, 2, 4, 8, 8)
        signs &= _sums(digit[1:] & small[:-1], 1, 2, 4, 8)[: len(signs)] >= 2
        signs |= all_of(capital | digit, 1, 2, 4, 8)[: len(signs)]
        # A short string counts if it is a word by itself.
        word = all_of((values - 65 < 26) | (values - 50 < 6), 1, 2, 4, 2)
        whole = word[1:-1] & ~(is_alnum[:-11] & is_alnum[11:])
        return np.concatenate((places.take(signs.nonzero()[0]), whole.nonzero()[0]))
    return places.take(signs.nonzero()[0])


def _sums(mask: NDArray[np.bool_], *steps: int) -> NDArray[np.uint8]:
    counts = mask.view(np.uint8)
    for step in steps:
        counts = counts[:-step] + counts[step:]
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
    rows = np.frombuffer(data, np.uint64, len(data) // 24 * 3).reshape(-1, 3)
    differs = rows[1:] != rows[:-1]
    fresh = differs[:, 0] | differs[:, 1] | differs[:, 2]
    if not fresh.all():
        data = data[:24] + rows[1:].compress(fresh, axis=0).tobytes() + data[rows.nbytes :]
    # Taking out four at a time keeps UTF-16 in step.
    return data.replace(b"\0" * 4, b"").replace(b"\xff" * 4, b"")


def _quieter(data: bytes, wide: bool) -> bytes:
    data = _without_repeats(data)
    blocks = np.frombuffer(data, np.uint8, len(data) // _NOISE_BLOCK * _NOISE_BLOCK).reshape(-1, _NOISE_BLOCK)
    controls = ((blocks - 1 < 8) | (blocks - 14 < 13)).sum(axis=1, dtype=np.uint16)
    kept, done = list[bytes](), 0
    for first, last in runs((controls >= 24).tobytes(), _LEAST_NOISE):
        # Its ends are kept as they are, for a text that goes on beyond them.
        start, end = first * _NOISE_BLOCK, last * _NOISE_BLOCK
        kept += (data[done : start + 128], *texts_in(data[start:end], wide))
        done = end - 128
    return b"\n".join((*kept, data[done:]))
