"""What a scan found, in the form that the decision and the journal need."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from outgate_policies.decode.layers import Names
from outgate_policies.leaks.index import Hasher
from outgate_policies.leaks.journal import Record, Tag, pack
from outgate_policies.leaks.memory import Memory
from outgate_policies.leaks.patterns.canaries import needed
from outgate_policies.model.verdict import Finding, Objection, Reason

if TYPE_CHECKING:
    from outgate_policies.model.scope import Canary

_MOST_FINDINGS = 32


@dataclass(frozen=True, slots=True)
class Piece:
    canary: bytes
    """Its digest."""
    covered: int
    needed: int
    finding: Finding
    """What is reported once the pieces add up."""


@dataclass(frozen=True, slots=True)
class Scan:
    findings: tuple[Finding, ...] = ()
    entry: bytes | None = None
    """Pieces of canaries, to be journalled whether or not the request passes."""
    sent: bytes | None = None
    """What the task sent, to be journalled only if the request passes."""
    marked: frozenset[str] = frozenset()
    """Locations that hold something watched, exempt or not, or that went unscanned."""
    problem: Objection | None = None
    pieces: tuple[Piece, ...] = field(default=(), repr=False)


def label(names: Names) -> str:
    return "+".join(names) or "plain"


class Report:
    __slots__ = ("_findings", "_pieces", "marked", "problem")

    def __init__(self) -> None:
        self._findings: dict[object, tuple[int, Finding]] = {}
        self._pieces: dict[Canary, tuple[int, Finding]] = {}
        self.marked: set[str] = set()
        self.problem: Objection | None = None

    def add(self, finding: Finding, length: int = 0) -> None:
        """Of the findings that differ only in their disguise, the longest match is kept."""
        key = (finding.reason, finding.location, finding.name, finding.source)
        if key not in self._findings or length > self._findings[key][0]:
            self._findings[key] = length, finding
        self.marked.add(finding.location)

    def add_piece(self, canary: "Canary", covered: int, finding: Finding) -> None:
        before, first = self._pieces.get(canary, (0, finding))
        self._pieces[canary] = before | covered, first

    def close(self, memory: Memory, sent: bytes) -> Scan:
        findings = [finding for _, finding in self._findings.values()]
        if len(findings) > _MOST_FINDINGS:
            findings.sort(key=lambda finding: (list(Reason).index(finding.reason), not finding.blocks))
        pieces, records = [], list[Record]()
        for canary, (covered, finding) in self._pieces.items():
            piece = Piece(_digest(memory.hasher, canary), covered, needed(canary), finding)
            pieces.append(piece)
            if covered & ~memory.pieces.get(piece.canary, (0, 0))[0]:
                bits = covered.to_bytes((covered.bit_length() + 7) // 8)
                records.append((Tag.PIECES, None, piece.canary + bytes([piece.needed]) + bits))
        return Scan(
            tuple(findings[:_MOST_FINDINGS]),
            pack(records) or None,
            sent or None,
            frozenset(self.marked),
            self.problem,
            tuple(pieces),
        )


def _digest(hasher: Hasher, canary: "Canary") -> bytes:
    return hasher.digest(b"canary " + canary.value.encode(errors="replace"))
