"""Which data could be in base64, base32 or hex at all. Reading plain words that way only costs time."""

import re
import string

import numpy as np

from outgate_policies.leaks.budget import SLICE
from outgate_policies.leaks.spans import all_of, byte_class

_ALNUM = (string.ascii_letters + string.digits).encode()
_OTHERS = bytes(set(range(256)) - set(_ALNUM))
_IS_ALNUM = byte_class(_ALNUM)
_IS_HEX = byte_class(b"0123456789abcdefABCDEFnopqrsNOPQRSx")
_EVENLY_CUT = re.compile(rb"(\x01{1,9})\0+\1\0+\1\0+\1\0")
_DIGIT_AMONG_LETTERS = re.compile(rb"[2-7][a-z]{1,12}[2-7][a-z]{1,12}[2-7]")
_BLOCK = 128
_PERIOD = 3840


def radixes_in(data: bytes) -> tuple[str, ...]:
    """For a little data: each radix whose shortest useful string it could hold."""
    shape, symbols = data.translate(_IS_ALNUM), data.translate(None, _OTHERS)
    found = ("hex",) if b"\1" * 12 in symbols.translate(_IS_HEX) else ()
    if symbols != symbols.lower():
        return (*found, "base64", "base32")
    if b"\1" * 10 in shape or _EVENLY_CUT.search(shape) or _DIGIT_AMONG_LETTERS.search(symbols):
        return (*found, "base32", "base64") if b"\1" * 11 in shape else (*found, "base32")
    return found


def suspect_parts(data: bytes) -> bytes:
    """Much data, less its stretches of plain words and the middle of its long periodic runs.

    Periodic runs hold nothing new, and may read as text in every lane and at every depth.
    """
    step = SLICE // _PERIOD * _PERIOD
    kept: list[bytes] = []
    whole = True
    for base in range(0, len(data), step):
        starts = range(base, min(base + step, len(data)), _PERIOD)
        blocks = [data[at : at + _PERIOD] for at in starts if not at or not _repeats(data, at)]
        piece = _without_words(b"".join(blocks))
        if whole and len(piece) < min(step, len(data) - base):
            whole, kept = False, [data[:base]]
        if not whole:
            kept.append(piece)
    return data if whole else b"".join(kept)


def _repeats(data: bytes, at: int) -> bool:
    return data.startswith(data[at - _PERIOD : at], at)


def _without_words(data: bytes) -> bytes:
    values = np.frombuffer(data, np.uint8)
    is_alnum = ((values | 32) - 97 < 26) | (values - 48 < 10)
    places = is_alnum.nonzero()[0]
    if len(places) < 64:
        return data
    symbols = values.take(places)
    # Encoded text is thick with capitals and digits; base32 in lower case has digits among its letters.
    odd = (symbols < 97).view(np.uint8)
    changes = ((symbols[1:] - 50 < 6) & (symbols[:-1] >= 97)).view(np.uint8)
    signs = np.concatenate(
        (
            places.take((_sums(odd, 1, 2, 4) >= 4).nonzero()[0]),
            places.take((_sums(changes, 1, 2, 4, 8, 16) >= 2).nonzero()[0]),
            all_of(is_alnum, 1, 2, 4, 8, 2).nonzero()[0],
        )
    )
    keep = np.zeros(len(data) // _BLOCK + 3, np.bool_)
    keep[signs // _BLOCK + 1] = True
    keep = keep[:-2] | keep[1:-1] | keep[2:]
    keep[:1] = keep[-2:] = True  # what starts here may go on in the next slice
    return data if keep.all() else values[keep.repeat(_BLOCK)[: len(data)]].tobytes()


def _sums(counts: np.typing.NDArray[np.uint8], *steps: int) -> np.typing.NDArray[np.uint8]:
    for step in steps:
        counts = counts[:-step] + counts[step:]
    return counts
