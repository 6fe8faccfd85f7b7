"""Reads an audit log from end to end and says where it is not what Outgate wrote."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO

from outgate._base.errors import UsageError
from outgate._events.audit.format import (
    LONGEST_LINE,
    NO_MAC,
    VERSION,
    Chain,
    Head,
    Link,
    head_path,
    is_torn,
    list_files,
    stray_files,
)

SHOWN_PROBLEMS = 20


@dataclass
class Report:
    problems: list[str] = field(default_factory=list)
    """The first few."""
    problem_count: int = 0
    notes: list[str] = field(default_factory=list)
    files: int = 0
    lines: int = 0
    """Genuine ones."""
    anchor: str | None = None
    """Names the last line, for a later check to insist on."""

    def problem(self, text: str) -> None:
        self.problem_count += 1
        if len(self.problems) < SHOWN_PROBLEMS:
            self.problems.append(text)

    def include(self, name: str, other: "Report") -> None:
        """Add what was found in another log."""
        self.notes += [f"{name}: {note}" for note in other.notes]
        self.problems += [f"{name}: {problem}" for problem in other.problems]
        self.problem_count += other.problem_count


def verify(state: Path, key: bytes, anchor: tuple[int, str] | None = None) -> Report:
    """Check the log, which a proxy may be writing. Raises OSError if it cannot be read."""
    chain = Chain(key)
    with ExitStack() as stack:
        head, files = _snapshot(state, chain, stack)
        if not files and not head_path(state).exists():
            raise UsageError(
                f"there is no audit log in {state}. Name the proxy's state folder with --state-dir. "
                "If a proxy did run there, its log was removed."
            )
        walk = _Walk(chain, head, anchor)
        for name, file in files:
            walk.read(name, iter(partial(file.readline, LONGEST_LINE), b""), last=file is files[-1][1])
    report = walk.finish()
    for name in stray_files(state):
        report.problem(f"{name!r}: a file that Outgate did not write")
    return report


def _snapshot(state: Path, chain: Chain, stack: ExitStack) -> tuple[Head | None, list[tuple[str, BinaryIO]]]:
    """The head, then the files: lines only get ahead of it, and an open file outlives retention."""
    while True:
        head = chain.read_head(state)
        files: list[tuple[str, BinaryIO]] = []
        listed = list_files(state)
        for _, path in listed:
            with suppress(FileNotFoundError):
                files.append((path.name, stack.enter_context(path.open("rb"))))
        # A listing may miss a file that is being made, and retention may delete one that it named.
        steady = list_files(state)[: len(listed)] == listed
        again = chain.read_head(state)
        if steady and (head and head.first) == (again and again.first):
            return head, files
        stack.close()


class _Walk:
    def __init__(self, chain: Chain, head: Head | None, anchor: tuple[int, str] | None) -> None:
        self._chain = chain
        self._head = head
        self._anchor = anchor
        self._report = Report()
        self._next = head.first if head else None
        self._prev: str | None = NO_MAC if self._next == 1 else None
        self._unreadable = 0
        """Lines since the last genuine one. Each explains one missing number."""

    def read(self, name: str, lines: Iterable[bytes], *, last: bool) -> None:
        self._report.files += 1
        for number, line in enumerate(lines, 1):
            if link := self._chain.check(line):
                self._follow(link, f"{name}:{number}")
            elif last and is_torn(line) and len(line) < LONGEST_LINE:
                self._report.notes.append(f"{name}:{number}: torn by a crash, or still being written")
                return
            else:
                self._report.problem(f"{name}:{number}: edited, or not written by Outgate")
                self._unreadable += 1
            if link and not line.endswith(b"\n"):
                return

    def _follow(self, link: Link, where: str) -> None:
        report = self._report
        if link.version != VERSION:
            raise UsageError(f"{where} has format {link.version}. Check it with the Outgate that wrote it.")
        # Retention notes the new start before it deletes, so older files may still be there.
        if self._next is None or (report.lines == 0 and link.seq < self._next):
            self._next = link.seq
        if report.lines == 0 and self._head and link.seq == self._next > 1:
            report.notes.append(f"retention removed {_entries(1, link.seq - 1)}")
        report.lines += 1
        if link.follows_torn_line:
            report.notes.append(f"{where}: follows a line torn by a crash")
        if self._head and self._head.seq == link.seq and self._head.mac != link.mac:
            report.problem(f"{where}: not the entry {link.seq} that audit-head names")
        if self._anchor and self._anchor[0] == link.seq and self._anchor[1] != link.mac:
            report.problem(f"{where}: not the entry {link.seq} that --anchor names")
        if link.seq < self._next:
            report.problem(f"{where}: entry {link.seq} is repeated or out of order")
            return
        if link.seq > self._next + self._unreadable:
            report.problem(f"{where}: {_entries(self._next, link.seq - 1)} removed or moved from before here")
        elif link.seq == self._next and self._prev not in (None, link.prev):
            report.problem(f"{where}: does not follow the line above; one of the two is from another log")
        self._next, self._prev, self._unreadable = link.seq + 1, link.mac, 0
        report.anchor = f"{link.seq}:{link.mac}"

    def finish(self) -> Report:
        report, head, reached = self._report, self._head, (self._next or 1) - 1
        if head is None and report.lines == 0:
            report.problems = ["nothing matches the key: all is forged, or OUTGATE_SECRET is not the proxy's"]
            report.problem_count = 1
        elif head is None:
            report.problem("audit-head: missing or edited, so either end of the log may have been cut")
        else:
            if head.seq > reached + self._unreadable:
                report.problem(f"{_entries(reached + 1, head.seq)} cut from the end")
            if head.lost_at is not None and head.lost_at >= head.first:
                report.problem(
                    f"audit-head was missing or edited when Outgate started at entry {head.lost_at}, "
                    "so entries before that one may have been cut"
                )
            if self._anchor and self._anchor[0] > reached:
                report.problem(f"the log ends before entry {self._anchor[0]}, which --anchor names")
            elif self._anchor and self._anchor[0] < head.first:
                report.notes.append("the anchor is older than what retention keeps, and proves nothing")
        return report


def _entries(first: int, last: int) -> str:
    return f"entry {first}" if first == last else f"entries {first} to {last}"
