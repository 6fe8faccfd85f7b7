"""One scan of one request.

Nearly every request holds nothing, so its small parts are first searched together. Only when that finds
something is each searched alone, to learn where it is and whether an exemption covers it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from outgate_policies.decode.budget import Budget, Unscannable
from outgate_policies.decode.layers import Names, Peeler
from outgate_policies.leaks.exemptions import Exemptions
from outgate_policies.leaks.memory import Draft, Fact, Memory
from outgate_policies.leaks.overflow import FULL, could_leak
from outgate_policies.leaks.own_text import OwnText
from outgate_policies.leaks.parts import Part, parts_of, without_set_cookies
from outgate_policies.leaks.patterns.canaries import CanarySet
from outgate_policies.leaks.report import Report, Scan, label
from outgate_policies.leaks.search import ALERT, BLOCK, search
from outgate_policies.leaks.sent import note_headers, note_own, note_typed
from outgate_policies.leaks.sightings import Sightings
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin, Url
from outgate_policies.model.verdict import Finding, Reason

if TYPE_CHECKING:
    from outgate_policies.model.scope import Scope

_SMALL = 2048
_MOST_CLEAN = 96
_WRITTEN = ("body", "message", "query", "path")


@dataclass(frozen=True, slots=True)
class Setup:
    """What a task's scans share until its scope or the policy changes."""

    scope: "Scope"
    limits: Limits
    sets: tuple[CanarySet, ...]
    own: OwnText
    settled: set[tuple[bytes, bytes]] = field(default_factory=set)
    """Browser headers that were clean when first sent, so that nothing read since can be in them."""
    clean: dict[object, set[bytes]] = field(default_factory=dict)
    """Parts in which nothing was found, for the one edition of the memory in which that was so."""

    def clean_in(self, edition: object) -> set[bytes]:
        if (known := self.clean.get(edition)) is None or len(known) > _MOST_CLEAN:
            self.clean.clear()
            known = self.clean[edition] = set()
        return known


class Scanner:
    def __init__(self, request: Request, setup: Setup, memory: Memory, quick: bool) -> None:
        self._request = request
        self._setup = setup
        self._memory = memory
        self._quick = quick
        self._unscanned = request.origin in setup.scope.unscanned and not request.is_from_browser
        self._report = Report()
        self._typed: list[Sightings] = []

    def run(self) -> Scan:
        memory, request = self._memory, self._request
        clean = self._setup.clean_in(memory.edition)
        every = parts_of(request, self._setup.settled)
        parts = [part for part in every if len(part.data) > _SMALL or part.coding or part.data not in clean]
        small = [part for part in parts if len(part.data) <= _SMALL and not part.coding]
        if len(small) > 1 and not self._holds_anything(b"\n".join([part.data for part in small])):
            parts = [part for part in parts if len(part.data) > _SMALL or part.coding]
        budget = Budget(self._setup.limits, self._quick)
        unclean = [part for part in parts if not self._scan_part(part, budget)]
        if self._unscanned:
            return self._report.close(memory, b"")

        clean.update([part.data for part in small if part not in unclean])
        sent = b""
        if (memory.lost or memory.overflowed) and could_leak(request, every, memory, self._exemptions):
            self._report.problem = self._report.problem or FULL
            self._report.marked.add("path")
        if request.url and request.kind != "connect":
            sent = self._note_sent(request.url, [part for part in every if part not in unclean], clean)
        return self._report.close(memory, sent)

    @cached_property
    def _exemptions(self) -> Exemptions:
        return Exemptions(self._request, self._setup.scope, self._memory, self._setup.own)

    def _search(self, data: bytes, coding: str, budget: Budget, found: Sightings) -> None:
        charsets, sets = self._memory.charsets, self._setup.sets
        if any(watched.is_wide for watched in sets):
            charsets |= {"utf-16"}
        layers = Peeler(budget, sorted(charsets)).peel(data, coding)
        search(layers, sets, None if self._unscanned else self._memory, found)

    def _holds_anything(self, data: bytes) -> bool:
        found = Sightings()
        try:
            self._search(data, "", Budget(self._setup.limits, self._quick), found)
        except Unscannable:
            return True
        return bool(found)

    def _scan_part(self, part: Part, budget: Budget) -> bool:
        """Report what the part holds, and say whether it is clean."""
        found, whole = Sightings(), True
        try:
            self._search(part.data, part.coding, budget, found)
        except Unscannable as error:
            self._report.marked.add(part.location)
            self._report.problem = self._report.problem or error.objection
            whole = False
        if not found:
            return whole
        self._judge_watched(part.location, found)
        if (
            part.name == b"cookie"
            and (rest := without_set_cookies(part.data, self._request, self._memory)) != part.data
        ):
            found = Sightings()
            if whole:
                self._search(rest, "", Budget(self._setup.limits), found)
        if not (part.name and self._memory.whose(Fact.OWN, part.name + b": " + part.data)):
            self._judge_text(part, found)
        return False

    def _judge_watched(self, location: str, found: Sightings) -> None:
        report, target = self._report, self._request.origin
        if found.beyond_taint:
            report.marked.add(location)
        for guarded, names in found.guarded.items():
            if not (guarded.home and (self._unscanned or guarded.home == target)):
                report.add(Finding("secret", Reason.CREDENTIAL_MISUSE, location, label(names), guarded.name))
        for canary in {**found.canaries, **found.pieces}:
            if self._unscanned or (canary.home and target and canary.home.covers(target)):
                continue
            names, covered = (found.canaries[canary], 0) if canary in found.canaries else found.pieces[canary]
            finding = Finding("canary", Reason.CANARY, location, label(names), canary.name)
            if not covered:
                report.add(finding)
            elif not found.canaries:  # or else the piece may be what this canary shares with that one
                report.add_piece(canary, covered, finding)

    def _judge_text(self, part: Part, found: Sightings) -> None:
        if not (found.secrets or found.values or found.passages):
            return
        report, location, rules = self._report, part.location, self._exemptions
        standing = rules.standing(location, part.name, part.data)
        if found.values:
            report.marked.add(location)
        for secret, (names, known) in found.secrets.items():
            if not rules.allows_secret(known, secret, standing):
                report.add(Finding("secret", Reason.SECRET, location, label(names), known.name))
        leaks: dict[Origin, tuple[int, Names, bytes]] = {}
        for count, source, names, text in self._leaks(part, found):
            if count > leaks.get(source, (0,))[0]:
                leaks[source] = count, names, text
        for source, (count, names, text) in leaks.items():
            written = found.as_written(text)
            report.add(
                Finding("taint", Reason.TAINT, location, label(names), None, source, count >= BLOCK, written),
                count,
            )
        if location in _WRITTEN and not standing.vouching:
            self._typed.append(found)

    def _leaks(self, part: Part, found: Sightings) -> Iterator[tuple[int, Origin, Names, bytes]]:
        rules = self._exemptions
        standing = rules.standing(part.location, part.name, part.data)
        allowed: list[bytes] = []
        for (kind, value), names in found.values.items():
            sources = list(rules.leaked_value(kind, value, "base64" in names, standing))
            yield from ((max(BLOCK, len(value)), source, names, value) for source in sources)
            if not sources and len(allowed) < 64:
                allowed.append(value)
        for names, passages in found.batches():
            if part.location != "host" and any(len(passage) >= BLOCK for passage in passages):
                self._report.marked.add(part.location)
            for source, count, text in rules.foreign_passages(b"\0".join(passages), standing, allowed):
                if count >= ALERT:
                    yield count, source, names, text
                elif part.location != "host":
                    self._report.marked.add(part.location)

    def _note_sent(self, url: Url, clean_parts: list[Part], clean: set[bytes]) -> bytes:
        memory, request = self._memory, self._request
        draft = Draft(memory)
        # Going without these notes loses exemptions and nothing else, so they leave room for what is read.
        if memory.size < self._setup.limits.remembered_bytes // 2 and not (memory.lost or memory.overflowed):
            note_headers(draft, memory, url, clean_parts, self._setup.settled)
            if url.query or request.body:
                note_own(draft, memory, request, url, clean)
        if self._typed:
            note_typed(draft, memory, request, url, self._typed, self._setup.limits.remembered_bytes)
        return draft.pack() if draft else b""
