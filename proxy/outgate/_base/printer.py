"""Writes to standard output or standard error without letting the reader slow the proxy."""

import io
import os
import select
import threading
from collections.abc import Buffer, Callable
from typing import BinaryIO, TextIO

BACKLOG_BYTES = 4 << 20
_GATHER_SECONDS = 0.02
_PATIENCE_SECONDS = 0.2


class Printer:
    """A thread does the writing: making the descriptor non-blocking would affect all who share it."""

    def __init__(
        self, out: BinaryIO, dropped: Callable[[int], None], gather: float = _GATHER_SECONDS
    ) -> None:
        self.is_level = threading.Event()
        """Set while nothing waits to be written."""
        self.is_level.set()
        self._gather = gather
        self._out = out
        self._dropped = dropped
        self._backlog = bytearray()
        self._lock = threading.Lock()
        self._wanted = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="outgate-printer", daemon=True)
        self._thread.start()

    def print(self, line: bytes, end: bytes = b"\n") -> None:
        with self._lock:
            if len(self._backlog) + len(line) >= BACKLOG_BYTES:
                self._dropped(1)
                return
            if not self._backlog:
                self._wanted.set()
            self._backlog += line + end
            self.is_level.clear()

    def close(self, patience: float = 2) -> None:
        self._closing.set()
        self._wanted.set()
        self._thread.join(patience)

    def _run(self) -> None:
        while True:
            self._wanted.wait()
            with self._lock:
                self._wanted.clear()
                closing = self._closing.is_set()
                lines, self._backlog = self._backlog, bytearray()
            try:
                self._write(lines)
            except (OSError, ValueError):
                self._dropped(lines.count(b"\n"))
            with self._lock:
                if not self._backlog:
                    self.is_level.set()
            if closing:
                return
            # Waking for every line of a busy proxy would cost more than the rest of the logging.
            self._closing.wait(self._gather)

    def _write(self, lines: bytearray) -> None:
        try:
            descriptor = self._out.fileno()
        except io.UnsupportedOperation:
            self._out.write(lines)
            return
        # Past the file object: a thread stuck inside its lock would abort the interpreter at exit.
        rest = memoryview(lines)
        while rest:
            try:
                rest = rest[os.write(descriptor, rest) :]
            except BlockingIOError:
                select.select([], [descriptor], [])


def unblocking(stream: TextIO) -> TextIO:
    """Stands in for standard error. It waits a moment, but only for a reader that has kept up."""
    buffered = io.BufferedWriter(_Patient(stream.buffer))
    return io.TextIOWrapper(buffered, stream.encoding, "backslashreplace", line_buffering=True)


class _Patient(io.RawIOBase):
    def __init__(self, out: BinaryIO) -> None:
        self._out, self._printer = out, Printer(out, lambda lines: None, gather=0)

    def write(self, data: Buffer) -> int:
        keeps_up = self._printer.is_level.is_set()
        self._printer.print(text := bytes(data), end=b"")
        if keeps_up:
            self._printer.is_level.wait(_PATIENCE_SECONDS)
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._out.fileno()

    def isatty(self) -> bool:
        return self._out.isatty()

    def close(self) -> None:
        self._printer.close()
        super().close()
