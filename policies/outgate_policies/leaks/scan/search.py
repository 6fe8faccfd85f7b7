"""Looking through the layers of some bytes for everything that is watched. No exemption is weighed here."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from operator import or_
from typing import NamedTuple

from outgate_policies.decode.budget import SLICE, Budget
from outgate_policies.decode.fold import FLIPS, ROT13, flips, fold
from outgate_policies.decode.layers import Layer
from outgate_policies.decode.spans import runs
from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.memory import Memory
from outgate_policies.leaks.patterns.canaries import CanarySet
from outgate_policies.leaks.patterns.grams import GRAM, SHORT_GRAM, Sieve, Words, words
from outgate_policies.leaks.patterns.links import written_links
from outgate_policies.leaks.patterns.numerals import with_digits
from outgate_policies.leaks.patterns.prose import prose_in
from outgate_policies.leaks.patterns.secrets import secrets_in
from outgate_policies.leaks.patterns.values import Kind, subject
from outgate_policies.leaks.scan.pieces import pieces_of_values
from outgate_policies.leaks.scan.sightings import MOST_PROSE, Sightings

ALERT = 20
BLOCK = 32

_WINDOW = SLICE // 2
_OVERLAP = 768
_MOST_LINKS = 1024
_MOST_WINDOWS = 16
_SHOWED = (Fact.VALUE, Fact.PUBLIC_VALUE)
_HEX = b"0123456789abcdef"


class Wanted(NamedTuple):
    sets: Sequence[CanarySet]
    memory: Memory | None = None
    """Without it, only canaries and Outgate's own values are looked for."""
    sieves: Sequence[Sieve] = ()
    prose: bool = False


class _Joined:
    """Texts laid end to end, to be searched with one call."""

    __slots__ = ("_texts", "text")

    def __init__(self, texts: Sequence[bytes]) -> None:
        self._texts = texts
        self.text = b"\0".join(texts)

    def which(self, position: int) -> int:
        return bisect_right(list(accumulate(len(text) + 1 for text in self._texts)), position)


def search(layers: Iterable[Layer], wanted: Wanted, found: Sightings, budget: Budget) -> None:
    """Adds to `found` as it goes, so that what was seen before a limit was reached still counts."""
    batch: list[Layer] = []
    size = 0
    try:
        for layer in layers:
            for window in _windows(layer):
                batch.append(window)
                size += len(window.data)
                if size >= _WINDOW or len(batch) >= 64:
                    full, batch, size = batch, [], 0
                    _search_batch(full, wanted, found)
                    budget.check_time()
    finally:
        if batch:
            _search_batch(batch, wanted, found)


def _windows(layer: Layer) -> Iterator[Layer]:
    if len(layer.data) <= _WINDOW:
        yield layer
        return
    before = b""
    for at in range(0, len(layer.data), _WINDOW):
        window = layer.data[at : at + _WINDOW + _OVERLAP]
        if window != before:
            yield Layer(layer.names, window, layer.bare)
        before = window


def _search_batch(batch: list[Layer], wanted: Wanted, found: Sightings) -> None:
    sets, memory = wanted.sets, wanted.memory
    if memory and memory.splits:
        spelled = ((layer, with_digits(layer.data)) for layer in batch if layer.bare)
        batch = batch + [
            Layer((*layer.names, "spelled"), digits, True) for layer, digits in spelled if digits
        ]
    folds = [fold(layer.data) for layer in batch]
    written = [layer.data.lower() for layer in batch] if any(one.needs_written for one in sets) else []
    _find_watched(batch, _Joined(folds + written), sets, found)
    if memory is None:
        return
    for layer in batch:
        if layer.bare:
            _find_in_text(layer, memory, wanted.prose, found)

    plain = _Joined(folds)
    has_room = wanted.sieves and max(map(len, folds)) >= ALERT
    grams = _find_passages(batch, folds, memory, wanted.sieves, found) if has_room else None
    for short, sieve in list(memory.anchor_sieves.items()):
        if short:
            hashes = memory.hasher.short_grams(plain.text)
        else:
            hashes = memory.hasher.grams(plain.text) if grams is None else grams
        if positions := sieve.current.may_hold(hashes).nonzero()[0].tolist():
            _find_values(batch, plain, SHORT_GRAM if short else GRAM, positions, memory, found)
    if found.passages or found.values:
        found.windows += [layer.data for layer in batch[: _MOST_WINDOWS - len(found.windows)]]


def _find_in_text(layer: Layer, memory: Memory, wants_prose: bool, found: Sightings) -> None:
    """What is known by how it is written, and so not in folded text."""
    for known, secret in secrets_in(layer.data) if len(layer.data) >= 20 else ():
        found.secrets.setdefault(secret, (layer.names, known))
    if len(found.links) < _MOST_LINKS:
        found.links |= written_links(layer.data)
    for piece in pieces_of_values(layer.data, memory) if memory.splits else ():
        found.pieces_of_values.setdefault(piece, layer.names)
    if wants_prose and len(layer.data) >= ALERT and found.prose_size <= MOST_PROSE:
        is_recoded = not memory.charsets.isdisjoint(layer.names) or "utf-16" in layer.names
        for prose in prose_in(layer.data, unspaced=not is_recoded):
            found.prose_size += len(prose.text) * (prose not in found.prose)
            found.prose.setdefault(prose, layer.names)


def _find_passages(
    batch: list[Layer], folds: list[bytes], memory: Memory, sieves: Sequence[Sieve], found: Sightings
) -> Words | None:
    """Returns the grams of the folded texts as they stand, if it worked them all out."""
    size = sum(map(len, folds)) + len(folds)
    # ROT13 leaves a letter with an accent as it is.
    rotated = [
        folded.translate(ROT13) if layer.data.isascii() else fold(layer.data.translate(ROT13))
        for layer, folded in zip(batch, folds, strict=True)
    ]
    joined = _Joined([*folds, *[one[::-1] for one in folds], *rotated, *[one[::-1] for one in rotated]])
    # A passage worth an alert has nine grams in a row, so in much text every third will do.
    step = 3 if size > 1024 else 1
    grams = memory.hasher.grams(joined.text, step)
    held = reduce(or_, (sieve.may_hold(grams) for sieve in sieves))
    for start, end in runs(held.tobytes(), (ALERT - GRAM + 1) // step):
        flip, number = divmod(joined.which(start * step + GRAM // 2), len(batch))
        passage = joined.text[max((start - 1) * step + 1, 0) : end * step + GRAM - 1]
        found.passages.setdefault(batch[number].names + FLIPS[flip], []).append(passage)
    return grams[: size - 1] if step == 1 else None


def _find_watched(batch: list[Layer], joined: _Joined, sets: Sequence[CanarySet], found: Sightings) -> None:
    text_words = None
    for watched in sets:
        for guarded, position, flip in watched.guarded_in(joined.text):
            found.guarded.setdefault(guarded, batch[joined.which(position) % len(batch)].names + flip)
        if not watched.canaries:
            continue
        text_words = words(joined.text) if text_words is None else text_words
        for trace in watched.traces_in(joined.text, text_words):
            names = batch[joined.which(trace.position) % len(batch)].names + trace.names
            if trace.covered:
                names, covered = found.pieces.get(trace.canary, (names, 0))
                found.pieces[trace.canary] = names, covered | trace.covered
            else:
                found.canaries.setdefault(trace.canary, names)


def _find_values(
    batch: list[Layer], joined: _Joined, size: int, positions: list[int], memory: Memory, found: Sightings
) -> None:
    """At each position may stand the first `size` characters of a value, under any flip."""
    text, tried = joined.text, set[tuple[Kind, bytes, int, int]]()
    heads = b"".join([head for at in positions for head in flips(text[at : at + size].ljust(size))])
    hashes = memory.hasher.grams(heads, size) if size == GRAM else memory.hasher.short_grams(heads, size)
    for count, anchor in enumerate(hashes.tolist()):
        for length, kind in memory.anchors.get(anchor, ()):
            position, flip = positions[count // len(FLIPS)], count % len(FLIPS)
            start = position + size - length if "reversed" in FLIPS[flip] else position
            written = text[max(start, 0) : start + length]
            value = flips(written)[flip]
            named = subject(kind, value)
            if (kind, value) in found.values or not any(memory.whose(fact, named) for fact in _SHOWED):
                continue
            number = joined.which(position)
            if (kind, value, number, flip) in tried:
                continue
            tried.add((kind, value, number, flip))
            if length > 8 or not value.isdigit() or _stands_as_number(written, batch[number]):
                found.values[kind, value] = batch[number].names + FLIPS[flip]


def _stands_as_number(code: bytes, layer: Layer) -> bool:
    """Whether the code is written as one, rather than lying within a longer number or a random id."""
    written = rb"[^0-9A-Za-z]{0,12}".join(code[at : at + 1] for at in range(len(code)))
    # Decoding from the middle of other text may leave a stray character at either end.
    stray = 2 if {"base64", "base32", "hex"} & set(layer.names) else 0
    for match in re.finditer(written, layer.data):
        before = layer.data[max(match.start() - 12, 0) : match.start()]
        after = layer.data[match.end() : match.end() + 12]
        digits = (
            len(before) - len(before.rstrip(b"0123456789")) + len(after) - len(after.lstrip(b"0123456789"))
        )
        hex_digits = len(before + after) - len(before.rstrip(_HEX) + after.lstrip(_HEX))
        if digits <= stray and hex_digits < 8:
            return True
    return not re.search(written, layer.data)  # it is in digits of another script
