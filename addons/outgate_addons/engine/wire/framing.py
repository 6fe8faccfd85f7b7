"""Where a body ends. Outgate frames every message anew, so no peer sees another's framing."""

import re
from collections.abc import Iterator

from outgate_addons.engine.wire.codec import RESPONSE_HEAD_BYTES
from outgate_addons.exchange.head import HTTP11, TOKEN, Fields
from outgate_policies.model.verdict import Objection, Reason

UNSTATED = -1
BAD_FRAMING = Objection(Reason.UNSUPPORTED_PROTOCOL, "A header name or the request's framing is invalid.")

_FRAMING = (b"content-length", b"transfer-encoding")
_LENGTH = re.compile(rb"0|[1-9][0-9]{0,18}")
_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]{1,20})[ \t]*(?:;(.*))?\r\n")
_LONGEST_LENGTH = 18
_BLANK_LINES = (b"\r\n", b"\n")
_NOTED_EXTENSIONS, _NOTED_BYTES = 64, 4096


def stated_size(fields: Fields, version: bytes) -> int | None:
    """A request's length, None if chunked, or UNSTATED. Raises ValueError if it could be read two ways."""
    names = [name for name, _ in fields]
    if not all(names) or b"".join(names).translate(None, TOKEN):
        raise ValueError("invalid header name")
    match [(lower, value.lower()) for name, value in fields if (lower := name.lower()) in _FRAMING]:
        case []:
            return UNSTATED
        case [(b"content-length", length)] if _LENGTH.fullmatch(length):
            return int(length)
        case [(b"transfer-encoding", b"chunked")] if version == HTTP11:
            return None
    raise ValueError("ambiguous framing, or a coding that would hide the body from the scan")


def is_length(value: bytes) -> bool:
    """A browser ignores any other `Content-Length` in a response."""
    return value.isdigit() and len(value) <= _LONGEST_LENGTH


def cut_from(buffer: bytearray, size: int) -> bytes:
    data = bytes(buffer) if size >= len(buffer) else bytes(buffer[:size])
    del buffer[:size]
    return data


class UntilClose:
    """A body that only the connection's end ends, or a WebSocket."""

    is_done = False

    def take(self, buffer: bytearray) -> Iterator[bytes]:
        yield cut_from(buffer, len(buffer))


class Sized:
    def __init__(self, size: int) -> None:
        self._left = size
        self.is_done = not size

    def take(self, buffer: bytearray) -> Iterator[bytes]:
        data = cut_from(buffer, self._left)
        self._left -= len(data)
        self.is_done = not self._left
        yield data


class Chunked:
    """Extensions and trailers are set aside in `notes`, for the scan."""

    def __init__(self, notes: Fields) -> None:
        self._notes = notes
        self._left = 0
        self._trailer_bytes = 0
        self._read_line = self._size
        self.is_done = False

    def take(self, buffer: bytearray) -> Iterator[bytes]:
        """Raises ValueError, and leaves the line that it rejects in the buffer."""
        while buffer and not self.is_done:
            if self._left:
                yield (data := cut_from(buffer, self._left))
                self._left -= len(data)
            elif end := buffer.find(b"\n") + 1:
                self._read_line(bytes(buffer[:end]))
                del buffer[:end]
            elif len(buffer) > RESPONSE_HEAD_BYTES:
                raise ValueError("endless line")
            else:
                return

    def _size(self, line: bytes) -> None:
        if not (found := _CHUNK_LINE.fullmatch(line)):
            raise ValueError("invalid chunk size")
        if found[2] and len(self._notes) < _NOTED_EXTENSIONS:
            self._notes.append((b"chunk", found[2][:_NOTED_BYTES]))
        self._left = int(found[1], 16)
        self._read_line = self._end_of_chunk if self._left else self._trailer

    def _end_of_chunk(self, line: bytes) -> None:
        if line != b"\r\n":
            raise ValueError("a chunk is longer than it says")
        self._read_line = self._size

    def _trailer(self, line: bytes) -> None:
        self._trailer_bytes += len(line)
        name, colon, value = line.partition(b":")
        if line in _BLANK_LINES:
            self.is_done = True
        elif not (name and colon) or name.translate(None, TOKEN) or self._trailer_bytes > RESPONSE_HEAD_BYTES:
            raise ValueError("invalid or endless trailers")
        else:
            self._notes.append((name, value.strip()))


class LooseChunked(Chunked):
    """An origin's chunks, as a browser reads them: a line may lack its CR, and trailers may be anything."""

    def __init__(self) -> None:
        super().__init__([])

    def _size(self, line: bytes) -> None:
        super()._size(line.rstrip() + b"\r\n")

    def _end_of_chunk(self, line: bytes) -> None:
        super()._end_of_chunk(b"\r\n" if line == b"\n" else line)

    def _trailer(self, line: bytes) -> None:
        self.is_done = line in _BLANK_LINES


type Body = UntilClose | Sized | Chunked
