"""Appends to the audit log, rotates it, and carries the chain across restarts and faults."""

import contextlib
import mmap
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from outgate._base.state import sync, write_atomically
from outgate._events.audit.format import (
    LONGEST_LINE,
    Chain,
    Head,
    Link,
    file_path,
    head_path,
    is_torn,
    list_files,
)
from outgate_policies.model.limits import Limits

_KEPT_TORN_BYTES = 4096


class AuditLog:
    """`append` belongs to one thread. `checkpoint` waits for the disk, and may run in another."""

    def __init__(self, state: Path, key: bytes, limits: Callable[[], Limits]) -> None:
        self._limits = limits
        self._state = state
        self._chain = Chain(key)
        self._descriptor: int | None = None
        self._size = 0
        self._torn = b""
        self._checkpointing = threading.Lock()

        files = list_files(state)
        self._saved = self._chain.read_head(state)
        self._head = head = self._saved or Head()
        self._path = files[-1][1] if files else file_path(state, head.seq + 1)
        # Going on from the head when it is ahead leaves a gap, so a restart does not hide a cut tail.
        self._tip = head.seq, head.mac
        last = next(filter(None, (self._last_link(path) for _, path in reversed(files))), None)
        if last and last.seq > head.seq:
            self._tip = last.seq, last.mac
        if files and self._saved is None:
            self._head = Head(first=files[0][0], lost_at=self._tip[0] + 1)

    def append(self, document: bytes) -> None:
        """Hand one JSON object to the kernel. After an OSError the log is as it was before."""
        seq, prev = self._tip
        if self._size >= self._limits().audit_file_bytes and self._descriptor is not None:
            self._close_file()
            self._path = max(self._path, file_path(self._state, seq + 1))
        descriptor = self.open() if self._descriptor is None else self._descriptor
        line, mac = self._chain.seal(document, seq + 1, prev, self._torn)
        try:
            written = os.write(descriptor, line)
            while written < len(line):
                written += os.write(descriptor, line[written:])
        except OSError:
            # If this fails too, the next opening finds a torn line.
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor, self._size)
            self._close_file()
            raise
        self._size += written
        self._tip = seq + 1, mac
        self._torn = b""

    def notice_removal(self) -> None:
        """Stop writing into a file that was deleted or replaced, where no one would find the lines."""
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(self._descriptor), self._path.stat()):
                    self._size = self._path.stat().st_size
                    return
            self._close_file()

    @property
    def needs_checkpoint(self) -> bool:
        return self._saved.seq != self._tip[0] if self._saved else self._tip[0] > 0

    def checkpoint(self) -> None:
        """Get the lines so far onto the disk, note them in the head, and apply retention."""
        with self._checkpointing:
            seq, mac = self._tip
            self._state.mkdir(mode=0o700, exist_ok=True)
            files = list_files(self._state)
            # Lines first: after a power cut, a head that ran ahead of them would look like tampering.
            synced = self._saved.seq if self._saved else 0
            for first, path in reversed(files):
                sync(path)
                if first <= synced:
                    break
                sync(path.parent)
            oldest = self._oldest_to_keep(files)
            head = replace(self._head, first=max(self._head.first, oldest), seq=seq, mac=mac)
            write_atomically(head_path(self._state), self._chain.seal_head(head))
            self._saved = self._head = head
            for first, path in files:
                if first < oldest:
                    path.unlink(missing_ok=True)

    def close(self) -> None:
        self._close_file()
        if self.needs_checkpoint:
            self.checkpoint()

    def _oldest_to_keep(self, files: list[tuple[int, Path]]) -> int:
        kept = self._limits().audit_files
        if len(files) <= kept:
            return 0
        # Planted files must not count, or retention would remove the real ones and vouch for it.
        genuine = []
        for first, path in files:
            with path.open("rb") as file:
                link = self._chain.check(file.readline(LONGEST_LINE))
            if link and link.seq == first:
                genuine.append(first)
        return genuine[-kept] if len(genuine) >= kept else 0

    def open(self) -> int:
        if self._saved is None:
            # A log without a head counts as tampered with, so the head comes first.
            self.checkpoint()
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            self._mend_tail(descriptor)
            self._size = os.fstat(descriptor).st_size
        except OSError:
            os.close(descriptor)
            raise
        self._descriptor = descriptor
        return descriptor

    def _mend_tail(self, descriptor: int) -> None:
        """Move a torn last line into the next line's chain fields, so that the file stays JSON lines."""
        size = os.fstat(descriptor).st_size
        if size == 0 or os.pread(descriptor, 1, size - 1) == b"\n":
            return
        with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as content:
            fragment = content[content.rfind(b"\n") + 1 :]
        if is_torn(fragment):
            os.ftruncate(descriptor, size - len(fragment))
            self._torn = fragment[:_KEPT_TORN_BYTES]
        else:
            os.write(descriptor, b"\n")

    def _close_file(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _last_link(self, path: Path) -> Link | None:
        if path.stat().st_size == 0:
            return None
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            end = len(content)
            # Bounded, so that a log sealed with another secret does not hold up the start.
            for _ in range(1000):
                start = content.rfind(b"\n", 0, end - 1) + 1
                if (link := self._chain.check(content[start:end])) or start == 0:
                    return link
                end = start
        return None
