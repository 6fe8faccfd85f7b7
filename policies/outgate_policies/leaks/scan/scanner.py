"""One scan of one request: search each part, and have what is found judged.

Nearly every header holds nothing, so those that are new are first searched together.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from outgate_policies.decode.budget import OVERDUE, Budget, Unscannable
from outgate_policies.decode.layers import Peeler
from outgate_policies.leaks.memory.journal import Tag
from outgate_policies.leaks.memory.memory import Draft, Memory
from outgate_policies.leaks.memory.own_text import OwnText
from outgate_policies.leaks.patterns.canaries import CanarySet, Guarded, needed
from outgate_policies.leaks.read.accounts import check_account
from outgate_policies.leaks.scan import reach, sent
from outgate_policies.leaks.scan.destination import Destination
from outgate_policies.leaks.scan.judge import Judge
from outgate_policies.leaks.scan.parts import Part, parts_of
from outgate_policies.leaks.scan.report import Report, Scan, label
from outgate_policies.leaks.scan.search import Wanted, search
from outgate_policies.leaks.scan.sightings import Sightings
from outgate_policies.leaks.scan.tokens import note_tokens
from outgate_policies.model.limits import MIB, Limits
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Url
from outgate_policies.model.verdict import Finding, Reason

if TYPE_CHECKING:
    from outgate_policies.model.scope import Scope

_SMALL = 2048
_MOST_CLEAN = 96
_BODIES = ("body", "message")


@dataclass(frozen=True, slots=True)
class Setup:
    """What a task's scans share until its scope or the policy changes."""

    scope: "Scope"
    limits: Limits
    sets: tuple[CanarySet, ...]
    own: OwnText
    placeholders: tuple[Guarded, ...]
    clean: dict[object, int] = field(default_factory=dict)
    """Small parts in which nothing was found, with the edition of the memory in which that was so."""
    routine: set[Part] = field(default_factory=set)
    """Clean headers that no text read later can count against."""


class Scanner:
    def __init__(self, request: Request, setup: Setup, memory: Memory, quick: bool) -> None:
        if request.defect and request.defect.reason is Reason.TOO_LARGE:
            # It is refused whatever it holds, and its client should hear so at once.
            request = replace(request, body=request.body[:MIB])
        self._request, self._setup, self._memory, self._quick = request, setup, memory, quick
        self._to = Destination(request, setup.scope, memory, setup.own)
        self._unscanned = request.origin in setup.scope.unscanned and not request.is_from_browser
        # By whether the part is written: there a site's own text counts too, since a form may publish it.
        self._editions = memory.edition(request.origin), memory.edition(None)
        self._report = Report(memory)
        self._budget = Budget(setup.limits, quick)

    def run(self) -> Scan:
        request, report, parts = self._request, self._report, parts_of(self._request)
        if self._unscanned and request.url:
            return self._glance(request.url, parts)
        seen = self._search_all(parts)
        for part, found in seen:
            self._judge_watched(part, found)
        if not self._budget.is_overdue:
            Judge(self._to, report, self._search_again).judge(parts, seen)
        if self._budget.is_overdue:
            report.problem = OVERDUE
            report.marked.update(part.location for part in parts)
            return report.close()
        if full := reach.past_limit(self._to, parts):
            report.problem = report.problem or full
            report.marked.add("path")
        return report.close(self._note_sent(request.url, parts, seen) if request.url else b"")

    def _glance(self, url: Url, parts: list[Part]) -> Scan:
        """At an unscanned origin a body is not decoded, and so is never refused for its size or its depth."""
        request, report, setup = self._request, self._report, self._setup
        self._budget.supply(len(request.body))
        head = [part for part in parts if part.location not in _BODIES]
        for part, found in self._search_all(head):
            self._judge_watched(part, found)
        for part in parts:
            if part.location in _BODIES:
                report.marked.add(part.location)
                written = (one for watched in setup.sets for one in watched.written_in(part.data))
                self._judge_watched(part, Sightings(guarded=dict.fromkeys(written, ())))
        keys = check_account(report.draft, request, url, setup.scope, setup.placeholders)
        claimed = tuple((url.origin, key, where) for key, where in keys.items())
        return report.close(self._note_sent(url, parts, []), claimed)

    def _search_all(self, parts: list[Part]) -> list[tuple[Part, Sightings]]:
        """The parts that someone wrote, and any other that holds something."""
        routine = self._setup.routine
        parts = [part for part in parts if part not in routine]
        others = [part for part in parts if not (part.is_written or self._was_clean(part))]
        small = [part for part in others if len(part.data) <= _SMALL]
        if len(small) > 1 and self._is_clean(Part("header", b'"\n"'.join([part.data for part in small]))):
            others = [part for part in others if len(part.data) > _SMALL]
            for part in small if not self._memory.splits else ():
                self._note_clean(part)
            if len(routine) < _MOST_CLEAN and not self._unscanned:
                routine.update([part for part in small if reach.is_routine(self._to, part)])
        seen = []
        for part in (*(part for part in parts if part.is_written), *others):
            found = Sightings()
            try:
                if not (part.is_written and self._was_clean(part)):
                    self._search(part, self._budget, found)
                    if not (found or found.links):
                        self._note_clean(part)
            except Unscannable as error:
                self._report.marked.add(part.location)
                self._report.problem = self._report.problem or error.objection
            seen.append((part, found))
        return seen

    def _was_clean(self, part: Part) -> bool:
        edition = self._editions[part.is_written]
        return len(part.data) <= _SMALL and self._setup.clean.get(self._manner(part)) == edition

    def _note_clean(self, part: Part) -> None:
        clean = self._setup.clean
        if len(part.data) <= _SMALL and not self._unscanned:
            if len(clean) >= _MOST_CLEAN:
                clean.clear()
            clean[self._manner(part)] = self._editions[part.is_written]

    def _manner(self, part: Part) -> object:
        """All that decides what a search finds, but for the memory."""
        return part, self._to.origin, part.is_written and self._to.is_deliberate

    def _search(self, part: Part, budget: Budget, found: Sightings) -> None:
        memory, scope, sets = self._memory, self._setup.scope, self._setup.sets
        wanted = Wanted(sets)
        if not self._unscanned:
            # Public text is worth an alert only in what the agent chose to send.
            with_public = scope.private or (part.is_written and self._to.is_deliberate)
            tags = (Tag.PRIVATE, Tag.PUBLIC) if with_public else (Tag.PRIVATE,)
            sieves = [memory.sieves[tag].current for tag in tags if tag in memory.sieves]
            suspects = self._to.foreign if part.is_written else self._to.private_reads
            wanted = Wanted(sets, memory, sieves, bool(suspects) and scope.taint_covers != "copies")
        charsets = memory.charsets | {"utf-16" for watched in sets if watched.is_wide}
        search(Peeler(budget, sorted(charsets)).peel(part.data, part.coding), wanted, found, budget)

    def _search_again(self, part: Part) -> Sightings | None:
        """For a piece of what was searched already. None if it cannot be searched to its end."""
        found = Sightings()
        try:
            self._search(part, self._budget.renewed(), found)
        except Unscannable:
            return None
        return found

    def _is_clean(self, part: Part) -> bool:
        found = self._search_again(part)
        return found is not None and not found

    def _judge_watched(self, part: Part, found: Sightings) -> None:
        report, target, location = self._report, self._request.origin, part.location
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
                name = b"canary " + canary.value.encode(errors="replace")
                report.add_piece(name, covered, needed(canary), finding)

    def _note_sent(self, url: Url, parts: list[Part], seen: list[tuple[Part, Sightings]]) -> bytes:
        memory, to, draft = self._memory, self._to, Draft(self._memory)
        limit = self._setup.limits.remembered_bytes
        if self._request.kind == "connect":
            return b""
        if not (to.private_reads or memory.lost) and memory.size < limit // 2:
            sent.note_own(draft, to, url, parts)
        if to.foreign:
            sent.note_written(draft, to, url, seen)
        for part, found in seen:
            if found:
                note_tokens(draft, to, part)
        sent.note_links(draft, to, url, [*seen, *sent.referers(parts)])
        if draft and memory.size + draft.size > limit:
            # Without these notes, an echo could free what the task wrote.
            draft = Draft(memory)
            for source in {*to.private_reads} - memory.overflowed:
                draft.add(Tag.OVERFLOW, source)
        return draft.pack()
