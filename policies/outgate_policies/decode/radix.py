"""base64, base32 and hex, wherever they start and whatever is put between their symbols.

A *lane* is one reading of the data: a radix, and one of the four flips. Every symbol of the lane's alphabet
is kept and the rest dropped, and the result is packed into bytes. An encoded text may start at any symbol,
which is to say at one of a few bit offsets in those bytes, so `stretches` looks at each offset.
"""

import binascii
import string
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from outgate_policies.decode.budget import SLICE, Budget
from outgate_policies.decode.fold import FLIPS, ROT13
from outgate_policies.decode.stretches import Bits, find_stretches
from outgate_policies.decode.suspects import radixes_in, suspect_parts

_BASE64 = (string.ascii_uppercase + string.ascii_lowercase + string.digits).encode()
_BASE32 = (string.ascii_uppercase + "234567").encode()
_DIGITS = (string.digits + string.ascii_lowercase).encode()
_GAP = b"\xff" * 8  # no text at any offset
_SMALL = 1024
_LEAST_SYMBOLS = 8


@dataclass(frozen=True, slots=True)
class _Lane:
    names: tuple[str, ...]
    table: bytes
    others: bytes
    backwards: bool
    pack: Callable[[bytes], bytes]
    shifts: tuple[int, ...]
    is_second: bool
    """It differs from an earlier lane only in two signs."""

    def symbols(self, data: bytes) -> bytes:
        if self.pack is _pack_hex:
            data = data.replace(b"0x", b"")
        kept = data.translate(self.table, self.others)
        return kept[::-1] if self.backwards else kept


def _pack_base64(symbols: bytes) -> bytes:
    return binascii.a2b_base64(symbols + b"///"[: -len(symbols) % 4])


def _pack_base32(symbols: bytes) -> bytes:
    symbols += b"v" * (-len(symbols) % 8)
    return int(symbols or b"0", 32).to_bytes(len(symbols) * 5 // 8)


def _pack_hex(symbols: bytes) -> bytes:
    return binascii.a2b_hex(symbols + b"f" * (len(symbols) % 2))


def _lanes(
    name: str,
    alphabet: bytes,
    values: bytes,
    pack: Callable[[bytes], bytes],
    step: int,
    is_second: bool = False,
) -> Iterator[_Lane]:
    for flip in FLIPS:
        written = alphabet.translate(ROT13) if "rot13" in flip else alphabet
        others = bytes(set(range(256)) - set(written))
        table = bytes.maketrans(written, values)
        yield _Lane(
            (*flip, name), table, others, "reversed" in flip, pack, tuple(range(0, 8, step)), is_second
        )


_LANES = (
    *_lanes("base64", _BASE64 + b"-_", _BASE64 + b"+/", _pack_base64, 2),
    *_lanes("base64", _BASE64 + b"+/", _BASE64 + b"+/", _pack_base64, 2, is_second=True),
    *_lanes("base32", _BASE32 + _BASE32.lower(), _DIGITS[:32] * 2, _pack_base32, 1),
    *_lanes("hex", string.hexdigits.encode(), string.hexdigits.encode(), _pack_hex, 4),
)


def decode(data: bytes, wide: bool, budget: Budget) -> Iterator[tuple[tuple[str, ...], list[bytes] | Bits]]:
    """By lane, the texts that were found in it, and each place where a compressed stream may start."""
    if len(data) <= _SMALL:
        if radixes := radixes_in(data):
            yield from _decode_together(_lanes_for(data, radixes), data, wide)
        return
    for radix in ("base64", "base32", "hex"):
        suspect = suspect_parts(data, radix)
        for lane in _lanes_for(suspect, [radix]):
            budget.check_time()
            texts, starts = find_stretches(_pack(lane, suspect), lane.shifts, wide)
            if texts:
                yield lane.names, list(dict.fromkeys(bits.text() for bits in texts))
            yield from ((lane.names, bits) for bits in starts)


def _lanes_for(data: bytes, radixes: list[str]) -> list[_Lane]:
    # Either base64 alphabet's two signs may be mere separators in the other.
    has_signs = b"/" in data or b"+" in data or b"-" in data or b"_" in data
    return [lane for lane in _LANES if lane.names[-1] in radixes and (has_signs or not lane.is_second)]


def _pack(lane: _Lane, data: bytes) -> bytearray:
    packed, left = bytearray(), b""
    starts = range(0, len(data), SLICE)
    for at in reversed(starts) if lane.backwards else starts:
        symbols = left + lane.symbols(data[at : at + SLICE])
        whole = len(symbols) & ~7
        packed += lane.pack(symbols[:whole])
        left = symbols[whole:]
    packed += lane.pack(left) + _GAP
    return packed


def _decode_together(
    lanes: list[_Lane], data: bytes, wide: bool
) -> Iterator[tuple[tuple[str, ...], list[bytes] | Bits]]:
    """All lanes in one pass: on little data, the number of calls into numpy is the whole cost."""
    # Lanes that keep the same symbols read the same: ROT13 leaves digits alone, for one.
    distinct: dict[bytes, _Lane] = {}
    for lane in lanes:
        if len(symbols := lane.symbols(data)) >= _LEAST_SYMBOLS:
            distinct.setdefault(lane.pack(symbols) + _GAP, lane)
    if not distinct:
        return
    packed, lanes = list(distinct), list(distinct.values())
    ends = list(accumulate(map(len, packed)))
    texts, starts = find_stretches(b"".join(packed), max((lane.shifts for lane in lanes), key=len), wide)
    found: dict[tuple[str, ...], dict[bytes, None]] = {}
    for bits in texts:
        lane = lanes[bisect_right(ends, bits.start + 3, hi=len(ends) - 1)]
        if bits.shift in lane.shifts:
            found.setdefault(lane.names, {})[bits.text()] = None
    for names, pieces in found.items():
        yield names, list(pieces)
    for bits in starts:
        lane = lanes[bisect_right(ends, bits.start + 3, hi=len(ends) - 1)]
        if bits.shift in lane.shifts:
            yield lane.names, bits
