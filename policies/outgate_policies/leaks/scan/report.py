"""What a scan found, in the form that the decision and the journal need."""

from dataclasses import dataclass, field

from outgate_policies.decode.layers import Names
from outgate_policies.leaks.memory.journal import Tag
from outgate_policies.leaks.memory.memory import Draft, Memory
from outgate_policies.model.origins import Origin
from outgate_policies.model.verdict import Finding, Objection, Reason

_MOST_FINDINGS = 32
_MOST_PIECES = 256


@dataclass(frozen=True, slots=True)
class Piece:
    whole: bytes
    """A digest of what it is a piece of."""
    covered: int
    needed: int
    finding: Finding
    """What is reported once the pieces add up."""


@dataclass(frozen=True, slots=True)
class Scan:
    findings: tuple[Finding, ...] = ()
    entry: bytes | None = None
    """Pieces, and the claim to an account, to be journalled whether or not the request passes."""
    sent: bytes | None = None
    """What the task sent, to be journalled only if the request passes."""
    marked: frozenset[str] = frozenset()
    """Locations that hold something watched, exempt or not, or that went unscanned."""
    problem: Objection | None = None
    flows: tuple[Origin, ...] = ()
    """The sources whose text only a flow lets go."""
    codes: frozenset[bytes] = field(default=frozenset(), repr=False)
    """The one-time codes that a flow for codes lets go."""
    pieces: tuple[Piece, ...] = field(default=(), repr=False)
    keys: tuple[tuple[Origin, bytes, str], ...] = field(default=(), repr=False)
    """At an unscanned origin, each key's digest and location, if it must be in the task's first account."""

    def conclude(self, memory: Memory) -> tuple[Finding, ...]:
        """The findings, with those that show only once the entry has its place in the journal."""
        findings = self.findings
        for piece in self.pieces:
            seen, early = memory.pieces.get(piece.whole, (0, 0))
            about = _subject(piece.finding)
            # A piece that left before the alarm tells nothing new if it comes again, in a Referer say.
            if (seen | piece.covered).bit_count() >= piece.needed and piece.covered & ~early:
                others = tuple(one for one in findings if _subject(one) != about)
                same = [one for one in findings if _subject(one) == about and one.blocks]
                findings = (*others, *(same or [piece.finding]))
        strangers = {where for origin, key, where in self.keys if key not in memory.accounts.get(origin, ())}
        return findings + tuple(
            Finding("secret", Reason.CREDENTIAL_MISUSE, where, "plain", match="account")
            for where in sorted(strangers)
        )


def _subject(finding: Finding) -> object:
    return finding.kind, finding.name, finding.source, finding.match


def label(names: Names) -> str:
    return "+".join(names) or "plain"


class Report:
    __slots__ = ("_findings", "_pieces", "codes", "draft", "flows", "marked", "problem")

    def __init__(self, memory: Memory) -> None:
        self._findings: dict[object, tuple[tuple[bool, int], Finding]] = {}
        self._pieces: dict[bytes, Piece] = {}
        self.draft = Draft(memory)
        self.marked: set[str] = set()
        self.problem: Objection | None = None
        self.flows: dict[Origin, None] = {}
        self.codes: set[bytes] = set()

    def add(self, finding: Finding, length: int = 0) -> None:
        """Of the findings that differ only in their disguise or their field, the worst is kept."""
        key, rank = (finding.reason, finding.location, _subject(finding)), (finding.blocks, length)
        if key not in self._findings or rank > self._findings[key][0]:
            self._findings[key] = rank, finding
        self.marked.add(finding.location)

    def add_piece(self, name: bytes, covered: int, needed: int, finding: Finding) -> None:
        whole = self.draft.memory.hasher.digest(name)
        if before := self._pieces.get(whole):
            covered, finding = covered | before.covered, before.finding
        if before or finding.kind == "canary" or len(self._pieces) < _MOST_PIECES:
            self._pieces[whole] = Piece(whole, covered, needed, finding)

    def close(self, sent: bytes = b"", keys: tuple[tuple[Origin, bytes, str], ...] = ()) -> Scan:
        findings = [finding for _, finding in self._findings.values()]
        # A copy is words that nobody showed, too, but says more.
        copied = {(one.source, one.location) for one in findings if one.match == "copy" and one.blocks}
        findings = [
            one for one in findings if one.match != "words" or (one.source, one.location) not in copied
        ]
        if len(findings) > _MOST_FINDINGS:
            findings.sort(key=lambda finding: (list(Reason).index(finding.reason), not finding.blocks))
        for piece in self._pieces.values():
            if piece.covered & ~self.draft.memory.pieces.get(piece.whole, (0, 0))[0]:
                bits = piece.covered.to_bytes((piece.covered.bit_length() + 7) // 8)
                self.draft.add(Tag.PIECES, None, piece.whole + bytes([piece.needed]) + bits)
        return Scan(
            tuple(findings[:_MOST_FINDINGS]),
            self.draft.pack() or None,
            sent or None,
            frozenset(self.marked),
            self.problem,
            tuple(self.flows),
            frozenset(self.codes),
            tuple(self._pieces.values()),
            keys,
        )
