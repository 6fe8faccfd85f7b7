"""One task's watch over what it reads and what it sends."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from outgate_policies.leaks.index import Hasher
from outgate_policies.leaks.memory import Memory
from outgate_policies.leaks.own_text import OwnText
from outgate_policies.leaks.patterns.canaries import CanarySet, Guarded
from outgate_policies.leaks.reader import Reader
from outgate_policies.leaks.report import Scan
from outgate_policies.leaks.scanner import Scanner, Setup
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request, Response
from outgate_policies.model.verdict import Finding

if TYPE_CHECKING:
    from outgate_policies.model.scope import Scope


class Watch:
    """Scans and readers only produce journal entries. `apply` alone changes what is remembered."""

    __slots__ = ("_memory", "_setup")

    def __init__(self, key: bytes) -> None:
        self._memory = Memory(Hasher(key))

    def configure(
        self, scope: "Scope", shared: CanarySet, limits: Limits, guarded: Iterable[Guarded] = ()
    ) -> None:
        """Call it first, and after each change of scope or policy. What was read is kept."""
        guarded = tuple(guarded)
        sets = (shared, CanarySet(scope.canaries, guarded)) if scope.canaries or guarded else (shared,)
        self._setup = Setup(scope, limits, sets, OwnText(scope.own_text, self._memory.hasher))

    def apply(self, entry: bytes) -> None:
        """Raises ValueError for an entry that is damaged. Applying one twice is harmless."""
        if entry:
            self._memory.apply(entry)

    def forget(self) -> None:
        self._memory = Memory(self._memory.hasher)
        if hasattr(self, "_setup"):
            self._setup = replace(self._setup, settled=set())

    def mark_lost(self) -> None:
        """Refuse what could leak until `forget`, since what the task has read is no longer known."""
        self._memory.lost = True

    def scan(self, request: Request, *, quick: bool = False) -> Scan:
        """Safe in another thread. With `quick`, raises Heavy rather than work through more than 64 KiB."""
        return Scanner(request, self._setup, self._memory, quick).run()

    def conclude(self, scan: Scan) -> tuple[Finding, ...]:
        """The scan's findings, and the canaries whose pieces add up now that its entry is applied."""
        findings = scan.findings
        for piece in scan.pieces:
            seen, early = self._memory.pieces.get(piece.canary, (0, 0))
            reported = any(one.kind == "canary" and one.name == piece.finding.name for one in findings)
            # A piece that left before the alarm tells nothing new if it comes again, in a Referer say.
            if (seen | piece.covered).bit_count() >= piece.needed and piece.covered & ~early and not reported:
                findings += (piece.finding,)
        return findings

    def reader(self, request: Request, response: Response | None) -> Reader:
        skip = request.origin in self._setup.scope.unscanned
        return Reader(lambda: self._memory, self._setup.limits.remembered_bytes, request, response, skip)

    def read_message(self, handshake: Request, payload: bytes) -> Iterator[bytes]:
        """The entries for a WebSocket message from the origin."""
        return self.reader(handshake, None).feed(payload)
