"""Everything that some bytes may be a disguise of.

Escapes are undone one kind after another. What is left is read as base64, base32 and hex, and any layer
may hold a compressed stream. Each result is peeled in turn, down to `limits.decode_depth`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO

from outgate_policies.decode import radix
from outgate_policies.decode.budget import SLICE, Budget, Unscannable
from outgate_policies.decode.escapes import first_escape, mirrored_escapes, undo
from outgate_policies.decode.inflate import ContentDecoder, Unreadable, codings, inflate_bare, slices, wrapper
from outgate_policies.decode.stretches import APART, Bits, texts_in, utf16_text
from outgate_policies.decode.suspects import without_noise
from outgate_policies.model.limits import MIB
from outgate_policies.model.verdict import Reason

type Names = tuple[str, ...]

_STREAMS = (re.compile(rb"\x1f\x8b\x08"), re.compile(rb"x[\x01\x5e\x9c\xda]"), re.compile(rb"PK\x03\x04"))
_STREAMS_AS_TEXT = (re.compile(rb"\x1f\xc2\x8b\x08"), re.compile(rb"x(?:\xc2\x9c|\xc3\x9a)"))
_LATIN_1 = re.compile(rb"(?:[\0-\x7f]++|[\xc2\xc3][\x80-\xbf])++")
_PRINTABLE = re.compile(rb"[ -~]{24,}")
_ENCODED = re.compile(
    rb"(?:[A-Za-z0-9+/=_-]\0?){8}|(?:[A-Za-z0-9=][^A-Za-z0-9]){8}|\\\w{3,5}\\|&#|#&|\0.\0.\0"
    rb"|%[0-7][0-9A-Fa-f]|[0-9A-F][0-7]%|%\w\w.{0,16}%|\\(?:u00|x[0-7])|&[a-z]{2,6};"
    rb"|[\xe2\xef]...?[\xe2\xef]|\xff.\xff",
    re.DOTALL,
)
_LIKE_WORDS = re.compile(rb" |[a-z]{6}|[A-Z]{7}|[\x80-\xff]{12}")
_FLAT = re.compile(rb"(\S{1,3})\1{3}")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")
_ESCAPES_PER_DEPTH = 3
_LEAST_ENCODED = 8
_LEAST_PLAIN = 6
_SPARSE = 32  # less than one byte in a hundred of noise reads as text
_COST_OF_A_TRY = 256  # trying to inflate takes about as long as searching so many bytes


@dataclass(slots=True)
class Layer:
    names: Names
    """The disguises that were taken off, from the outside in."""
    data: bytes
    bare: bool = False
    """No escapes are left in it."""


class Peeler:
    __slots__ = ("_budget", "_charsets", "_sent", "_too_deep", "_wide")

    def __init__(self, budget: Budget, charsets: Iterable[str] = ()) -> None:
        """`charsets` are those beside UTF-8 in which the text that is looked for might be written."""
        self._budget = budget
        self._charsets = charsets
        self._wide = "utf-16" in charsets
        self._too_deep = False
        self._sent = 0

    def peel(self, data: bytes, content_encoding: str = "") -> Iterator[Layer]:
        """Raises Unscannable if some of the data was not reached, after yielding all that was."""
        self._budget.supply(len(data))
        self._sent = len(data)
        yield from self._content(data, content_encoding)
        if self._too_deep:
            raise Unscannable(Reason.TOO_LARGE, "The request nests more encodings than limits.decode_depth.")

    def _content(self, data: bytes, content_encoding: str) -> Iterator[Layer]:
        if not (names := codings(content_encoding) if content_encoding and data else []):
            yield from self._peel(data, (), 0)
            return
        # A gzip file name, or bytes after the stream's end, reach the origin too.
        yield from self._peel(data[2:] if data.startswith((b"x", b"\x1f")) else data, (), 0)
        try:
            yield from self._inflated(lambda: ContentDecoder(names).feed(data), tuple(names), 0)
        except Unreadable as error:
            raise Unscannable(Reason.UNSUPPORTED_PROTOCOL, f"The request has {error}.") from None

    def _peel(self, data: bytes, names: Names, depth: int, escapes: int = 0) -> Iterator[Layer]:
        outer = names
        while True:
            # Compressed streams are looked for before the noise, which they look like, is taken out.
            whole, data = data, without_noise(data, self._wide) if len(data) > 4096 else data
            escape = first_escape(data)
            if not (escape and escape.folds_away):
                yield Layer(names, data, bare=not escape)
            if len(data) < _LEAST_ENCODED:
                return
            if not whole.isascii():
                yield from self._streams(whole, names, depth)
                for text in _streams_as_text(whole):
                    binary = b"".join(map(_as_bytes, _whole_characters(text)))
                    yield from self._other(binary, names, depth, escapes)
            yield from self._beside(data, names, depth, escapes, names != outer and len(data) > 1024)
            if not escape:
                break
            plainer = undo(escape, data)
            if len(plainer) >= len(data):  # it only looked like an escape
                yield Layer(names, data, bare=True)
                break
            # Much binary data holds every kind of escape by chance. There the budget bounds the layers.
            escapes += len(data) <= SLICE
            if escapes > _ESCAPES_PER_DEPTH * self._budget.depth:
                self._too_deep = True
                return
            data, names = plainer, (*names, escape.name)
            self._budget.spend(len(data))

        for lane, found in radix.decode(data, self._wide, self._budget):
            if isinstance(found, Bits):
                yield from self._stream(found, names + lane, depth + 1)
                continue
            if self._wide and not _is_text(joined := b"\n".join(found)):
                # Much that is regular reads as UTF-16 in some lane, so only the rest is peeled further.
                yield from self._other(utf16_text(joined), (*names, *lane, "utf-16"), self._budget.depth, 0)
                found = texts_in(joined)
            # Noise is short and thick with punctuation. It is compared, but not peeled further.
            deeper: list[bytes] = []
            last: list[bytes] = []
            is_dense = sum(map(len, found)) * _SPARSE >= len(data)
            for text in found:
                self._budget.spend(len(text))
                (deeper if depth < self._budget.depth and _may_hide_more(text) else last).append(text)
            if deeper:
                yield from self._peel(_joined(deeper, is_dense), names + lane, depth + 1, escapes)
            if last:
                yield Layer(names + lane, _joined(last, is_dense), bare=True)
                # Turned about, regular data such as a list of numbers gives noise that looks like text.
                if depth >= self._budget.depth and not {"reversed", "rot13"} & {*names, *lane}:
                    self._too_deep |= any(map(_is_convincing, last))

    def _beside(self, data: bytes, names: Names, depth: int, escapes: int, mirrored: bool) -> Iterator[Layer]:
        """Other readings of a layer, which undoing its escapes would spoil."""
        if self._charsets and not any(name in self._charsets for name in names[-1:]) and not _is_text(data):
            for name in self._charsets:
                # What UTF-16 holds of any encoding is ASCII, which is peeled as an escape.
                below = self._budget.depth if name == "utf-16" else depth
                yield from self._other(_recode(data, name), (*names, name), below, escapes)
        # In much data, once in a chain of escapes is enough: noise would be turned over and over.
        for flip, turned in () if mirrored else mirrored_escapes(data):
            if escape := first_escape(turned):
                yield from self._other(undo(escape, turned), (*names, *flip, escape.name), depth, escapes)

    def _other(self, data: bytes, names: Names, depth: int, escapes: int) -> Iterator[Layer]:
        self._budget.spend(len(data))
        if depth < self._budget.depth and len(data) >= _LEAST_PLAIN:
            yield from self._peel(data, names, depth + 1, escapes)
        elif data:
            yield Layer(names, data)

    def _streams(self, data: bytes, names: Names, depth: int) -> Iterator[Layer]:
        for sign in _STREAMS:
            for at in _starts(data):
                for match in sign.finditer(data, at, at + SLICE + 3):
                    yield from self._stream(Bits(data, 0, match.start(), len(data)), names, depth)

    def _stream(self, bits: Bits, names: Names, depth: int) -> Iterator[Layer]:
        self._budget.spend(_COST_OF_A_TRY)
        head = bits.read(0, 30)
        if not (found := wrapper(bits.read(0, 2100) if head.startswith(b"\x1f\x8b\x08") else head)):
            return
        name, header = found

        def pieces() -> Iterator[bytes]:
            for piece in bits.pieces(header, 64):
                self._budget.spend(len(piece) // 4)  # streams that overlap would take quadratic time
                yield piece

        # An Office file is a ZIP of parts that are compressed again, and people upload it in base64.
        is_free = name == "zip" and name not in names
        yield from self._inflated(lambda: inflate_bare(pieces()), (*names, name), depth + (not is_free))

    def _inflated(self, pieces: Callable[[], Iterator[bytes]], names: Names, depth: int) -> Iterator[Layer]:
        """A stream that grows much is first only measured, so that a bomb is refused without being held."""
        held, size, most = BytesIO(), 0, max(MIB, self._sent * 3 // 2)
        try:
            for piece in pieces():
                self._budget.inflate(len(piece))
                self._budget.spend(16)
                size += len(piece)
                if size <= most:
                    held.write(piece)
        except (Unscannable, Unreadable):
            yield Layer(names, held.getvalue(), bare=True)
            raise
        if depth > self._budget.depth:
            # Noise inflates to a few bytes now and then; a real stream to more.
            yield Layer(names, held.getvalue(), bare=True)
            self._too_deep |= (
                size > 1024
                or _is_convincing(held.getvalue())
                or any(sign.match(held.getvalue()) for sign in _STREAMS)
            )
        elif size >= _LEAST_PLAIN:
            if size > most:
                held = BytesIO()
                held.writelines(pieces())
            yield from self._peel(held.getvalue(), names, depth)


def _joined(texts: list[bytes], is_dense: bool) -> bytes:
    """A sentence that stray bytes have cut up, as in Latin-1, is one again. Chance letters stay apart."""
    if not is_dense:
        return APART.join(texts)
    parts = texts[:1]
    for text in texts[1:]:
        parts += (b"\n" if _is_wordy(text) else APART, text)
    return b"".join(parts)


def _is_wordy(text: bytes) -> bool:
    return bool(_LIKE_WORDS.search(text, 0, 256)) and not _FLAT.search(text, 0, 256)


def _is_convincing(text: bytes) -> bool:
    return any(len(set(run)) >= 10 for run in _PRINTABLE.findall(text, 0, SLICE))


def _may_hide_more(text: bytes) -> bool:
    return len(text) >= 40 or _ENCODED.search(text) is not None


def _starts(data: bytes) -> range:
    return range(0, len(data), SLICE)


def _whole_characters(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        end = start + SLICE
        for _ in range(3):
            end += b"\x80" <= data[end : end + 1] < b"\xc0"
        yield data[start:end]
        start = end


def _streams_as_text(data: bytes) -> Iterator[bytes]:
    """In noise such a start turns up by chance, and ends within a few bytes."""
    for sign in _STREAMS_AS_TEXT:
        end = 0
        for at in _starts(data):
            for match in sign.finditer(data, at, at + SLICE + 3):
                if match.start() >= end:
                    end = match.end()
                    while more := _LATIN_1.match(data, end, end + SLICE):
                        end = more.end()
                    yield data[match.start() : end]


def _as_bytes(text: bytes) -> bytes:
    """Binary data that was written as text, a character for each byte."""
    return text.decode(errors="ignore").encode("latin-1", "ignore")


def _is_text(data: bytes) -> bool:
    try:
        return not any(piece.decode() and _CONTROL.search(piece) for piece in _whole_characters(data))
    except UnicodeDecodeError:
        return False


def _recode(data: bytes, charset: str) -> bytes:
    if charset == "utf-16":
        return utf16_text(data)
    return b"".join(piece.decode(charset, "replace").encode() for piece in slices(data))
