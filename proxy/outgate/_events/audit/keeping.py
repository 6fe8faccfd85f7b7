"""Lines that must not be lost: they wait out a full disk, and a leak's has a copy that no flood rotates."""

import time
from collections import Counter, deque
from collections.abc import Hashable
from pathlib import Path

from outgate._events.audit.format import LEAKS_FOLDER
from outgate._events.audit.log import AuditLog
from outgate_policies.model.events import Event
from outgate_policies.model.limits import MIB, Limits

ALIKE_PER_HOUR = 100
_WAITING = 10_000
_LEAK_LOG = Limits(audit_file_bytes=8 * MIB, audit_files=8)


class Owed:
    """Lines that wait in memory until their log takes them."""

    def __init__(self, log: AuditLog) -> None:
        self.log = log
        self._lines: deque[bytes] = deque()

    def add(self, line: bytes) -> bool:
        """Whether there was room for it."""
        if has_room := len(self._lines) < _WAITING:
            self._lines.append(line)
        return has_room

    def write(self) -> None:
        """Raises OSError, and keeps what is left."""
        while self._lines:
            self.log.append(self._lines[0])
            self._lines.popleft()


class LeakLog(Owed):
    def __init__(self, state: Path, key: bytes) -> None:
        super().__init__(AuditLog(state / LEAKS_FOLDER, key, lambda: _LEAK_LOG))
        self._hour = 0.0
        self._seen: Counter[Hashable] = Counter()

    def wants(self, event: Event) -> bool:
        """Not endless repeats of one task's leak, which would push out the others."""
        if not event.findings:
            return False
        if (hour := time.monotonic() // 3600) != self._hour:
            self._hour, self._seen = hour, Counter()
        # Names are the operator's. Sources and destinations are left out, as an agent can vary them at will.
        alike = event.task, event.decision, frozenset((found.kind, found.name) for found in event.findings)
        self._seen[alike] += 1
        return self._seen[alike] <= ALIKE_PER_HOUR
