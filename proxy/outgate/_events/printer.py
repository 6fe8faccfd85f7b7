"""Writes event lines to standard output without letting its reader slow the proxy."""

import io
import os
import select
import threading
from collections.abc import Callable
from typing import BinaryIO

BACKLOG_BYTES = 4 << 20
_GATHER_SECONDS = 0.02


class Printer:
    """A thread does the writing: making the descriptor non-blocking would affect all who share it."""

    def __init__(self, out: BinaryIO, dropped: Callable[[int], None]) -> None:
        self._out = out
        self._dropped = dropped
        self._backlog = bytearray()
        self._lock = threading.Lock()
        self._wanted = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="outgate-printer", daemon=True)
        self._thread.start()

    def print(self, line: bytes) -> None:
        with self._lock:
            if len(self._backlog) + len(line) >= BACKLOG_BYTES:
                self._dropped(1)
                return
            if not self._backlog:
                self._wanted.set()
            self._backlog += line
            self._backlog += b"\n"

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
            if closing:
                return
            # Waking for every line of a busy proxy would cost more than the rest of the logging.
            self._closing.wait(_GATHER_SECONDS)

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
