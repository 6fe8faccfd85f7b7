"""Undoing compression a bounded piece at a time, whatever the ratio."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator

import brotli
import zstandard

from outgate_policies.decode.budget import SLICE

type _Stage = Callable[[bytes], Iterator[bytes]]

_MOST_CODINGS = 4
_MERE_LABELS = ("", "identity", "none", "utf-8", "aws-chunked")  # S3 leaves the last on what it stores
_OTHER_CODINGS = re.compile(r"compress|zip|zlib|zst|brotli|snappy|\A(?:lz|[bgx]z|dc[bz]|sdch|exi|aes)")
_GZIP_NAME = re.compile(rb"[^\0]{0,1024}\0")
_ZSTD_WINDOW = 8 << 20  # the most that browsers accept


class Unreadable(ValueError):
    """Content in an encoding that cannot be undone."""


def codings(header: str) -> list[str]:
    """The names in a `Content-Encoding`, from the outside in."""
    names = (name.strip().removeprefix("x-") for name in reversed(header.lower().split(",")))
    return [name for name in names if name not in _MERE_LABELS]


def response_codings(header: str) -> list[str]:
    """Browsers ignore an unknown label, such as `utf8`. But a program may know more compressions."""
    return [name for name in codings(header) if name in _STAGES or _OTHER_CODINGS.search(name)]


class ContentDecoder:
    """Undoes a `Content-Encoding` as the body arrives. Each piece costs little, and may be empty."""

    def __init__(self, names: list[str]) -> None:
        if len(names) > _MOST_CODINGS or not all(name in _STAGES for name in names):
            raise Unreadable("a Content-Encoding other than gzip, deflate, br or zstd")
        self._stages = [_STAGES[name]() for name in names]

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        pieces = slices(chunk)
        for stage in self._stages:
            pieces = _through(stage, pieces)
        try:
            yield from pieces
        except (zlib.error, brotli.error, zstandard.ZstdError):
            raise Unreadable("a body that is not in its Content-Encoding") from None


def slices(data: bytes, size: int = SLICE) -> Iterator[bytes]:
    return (data[at : at + size] for at in range(0, len(data), size))


def _through(stage: _Stage, pieces: Iterable[bytes]) -> Iterator[bytes]:
    for piece in pieces:
        for result in stage(piece):
            yield from slices(result) if result else (b"",)


class _Deflate:
    """gzip, zlib or bare deflate, told apart by their first bytes as browsers do."""

    def __init__(self, gzip: bool) -> None:
        self._gzip = gzip
        self._head = b""
        self._stream: zlib._Decompress | None = None
        self._begun = False
        self._ended = False

    def __call__(self, data: bytes) -> Iterator[bytes]:
        data, self._head = self._head + data, b""
        while data and not self._ended:
            if self._stream is None:
                if len(data) < 2:
                    self._head = data
                    return
                if self._begun and not data.startswith(b"\x1f\x8b"):
                    self._ended = True  # browsers drop what trails the last member
                    return
                wrapped = data[0] & 15 == 8 and int.from_bytes(data[:2]) % 31 == 0
                self._stream = zlib.decompressobj(31 if self._gzip else 15 if wrapped else -15)
                self._begun, self._gzip = True, True
            yield from _drain(self._stream, data)
            data = self._stream.unused_data
            if self._stream.eof:
                self._stream = None


def _drain(stream: "zlib._Decompress", data: bytes) -> Iterator[bytes]:
    while True:
        piece = stream.decompress(data, SLICE)
        yield piece
        data = stream.unconsumed_tail
        if stream.eof or (not data and len(piece) < SLICE):
            return


def _brotli() -> _Stage:
    stream = brotli.Decompressor()

    def stage(data: bytes) -> Iterator[bytes]:
        while not stream.is_finished():
            piece = stream.process(data, output_buffer_limit=SLICE)
            yield piece
            data = b""
            if not piece and stream.can_accept_more_data():
                return

    return stage


def _zstd() -> _Stage:
    stream = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW).decompressobj(read_across_frames=True)

    def stage(data: bytes) -> Iterator[bytes]:
        # The library has no cap on its output, but 128 bytes inflate to 4 MiB at most.
        held = b""
        for crumb in slices(data, 128):
            held += stream.decompress(crumb)
            if len(held) >= SLICE:
                yield held
                held = b""
        yield held

    return stage


_STAGES: dict[str, Callable[[], _Stage]] = {
    "gzip": lambda: _Deflate(gzip=True),
    "deflate": lambda: _Deflate(gzip=False),
    "br": _brotli,
    "zstd": _zstd,
}


def wrapper(head: bytes) -> tuple[str, int] | None:
    """The name and length of the gzip, zlib or ZIP header that `head` starts with."""
    if head.startswith(b"x"):
        return "zlib", 2
    if head.startswith(b"PK\3\4") and head[8:10] == b"\x08\0":
        return "zip", 30 + int.from_bytes(head[26:28], "little") + int.from_bytes(head[28:30], "little")
    if not head.startswith(b"\x1f\x8b\x08") or len(head) < 12:
        return None
    flags, size = head[3], 10
    if flags & 4:
        size += 2 + int.from_bytes(head[10:12], "little")
    for flag in (8, 16):
        if flags & flag and (name := _GZIP_NAME.match(head, size)):
            size = name.end()
    return "gzip", size + (flags & 2)


def inflate_bare(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """As much as inflates. No checksum is read: a wrong one must not hide what precedes it."""
    stream = zlib.decompressobj(-15)
    try:
        for piece in pieces:
            yield from _drain(stream, piece)
            if stream.eof:
                return
    except zlib.error:
        return
