"""Where a task went and what was stopped, gathered from its events and laid out for drawing."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from outgate._web.console.history import Logged

_DRAWN_PLACES = 12
_DRAWN_FLOWS = 6
_LISTED = 100
_TOP, _ROW, _LANE = 92, 62, 18
_LABEL_CHARACTERS = 30


class Flow(NamedTuple):
    """Requests that were stopped, and whose data they held."""

    source: str | None
    """The origin where the text was read, or a canary or secret. None if they held neither."""
    target: str
    reason: str


class Place(NamedTuple):
    name: str
    label: str
    y: int
    passed: int
    stopped: int
    failed: int


class Arrow(NamedTuple):
    number: int
    start: int
    end: int
    reach: int


@dataclass
class Journey:
    events: int = 0
    passed: Counter[str] = field(default_factory=Counter)
    stopped: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    flows: Counter[Flow] = field(default_factory=Counter)

    def add(self, event: Logged) -> None:
        self.events += 1
        if event["type"] not in ("request", "websocket", "action"):
            return
        origin = event["origin"] or "no valid origin"
        {"block": self.stopped, "error": self.failed}.get(event["decision"], self.passed)[origin] += 1
        if event["decision"] == "block":
            sources = {_source(found) for found in event["findings"] if found.get("blocks", True)}
            self.flows.update(Flow(source, origin, event["reason"]) for source in sorted(sources))
            if not sources:
                self.flows[Flow(None, origin, event["reason"])] += 1


class Picture:
    """One column of places. Arrows for the stopped flows run down its right, each in a lane of its own."""

    def __init__(self, journey: Journey) -> None:
        self.journey = journey
        # Leaks come first, so that a flood of refused trackers cannot crowd one out.
        ranked = sorted(journey.flows.most_common(), key=lambda counted: counted[0].source is None)
        self.flows = ranked[:_LISTED]
        self.visited = journey.passed.most_common(_LISTED)

        leaks = [(flow.source, flow.target) for flow, _ in ranked[:_DRAWN_FLOWS] if flow.source]
        busiest = (journey.passed + journey.stopped + journey.failed).most_common()
        names = list(dict.fromkeys([*(name for leak in leaks for name in leak), *dict(busiest)]))
        drawn = sorted(names[:_DRAWN_PLACES], key=lambda name: not journey.passed[name])
        rows = {name: _TOP + _ROW * row for row, name in enumerate(drawn)}
        self.left_out = len(names) - len(drawn)
        self.height = _TOP + _ROW * len(drawn) - _ROW // 2
        self.places = [
            Place(name, _label(name), y, journey.passed[name], journey.stopped[name], journey.failed[name])
            for name, y in rows.items()
        ]
        self.arrows = []
        for lane, (source, target) in enumerate(leaks):
            apart = 6 * lane - 3 * (len(leaks) - 1)
            start = rows[source] + apart - (14 if source == target else 0)
            self.arrows.append(Arrow(lane + 1, start, rows[target] + apart, 34 + _LANE * lane))
        self.width = 334 + max((arrow.reach + 12 for arrow in self.arrows), default=0)


def _source(finding: Logged) -> str:
    return str(finding.get("source") or f"{finding['kind']} {finding.get('name', '')}".strip())


def _label(name: str) -> str:
    """Cut at the front, because a host's end says whose it is."""
    name = name.removeprefix("https://")
    return name if len(name) <= _LABEL_CHARACTERS else "…" + name[1 - _LABEL_CHARACTERS :]
