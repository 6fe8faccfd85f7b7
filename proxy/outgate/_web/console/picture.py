"""A task's journey, laid out for drawing."""

from collections import Counter
from typing import NamedTuple

from outgate._web.console.journey import FATES, Fate, Flow, Journey

_DRAWN_PLACES = 12
_DRAWN_FLOWS = 6
_LISTED = 100
_TOP, _ROW, _LANE = 92, 62, 18
_LABEL_CHARACTERS = 30


class Line(NamedTuple):
    flow: Flow
    times: int
    number: int | None
    """Of its arrow, if it has one."""


class Place(NamedTuple):
    name: str
    label: str
    y: int
    tally: str
    look: str


class Arrow(NamedTuple):
    number: int
    start: int
    end: int
    reach: int
    left: bool


class Picture:
    """One column of places. Arrows for the gravest flows run down its right, each in a lane of its own."""

    def __init__(self, journey: Journey) -> None:
        self.journey = journey
        # By gravity before number, so that no flood of lesser refusals can crowd out a canary.
        ranked = sorted(journey.flows.most_common(), key=lambda counted: counted[0].gravity)
        leaks = [flow for flow, _ in ranked[:_DRAWN_FLOWS] if flow.source]
        lines = [
            Line(*counted, place + 1 if place < len(leaks) else None) for place, counted in enumerate(ranked)
        ]
        self.stopped = _cut([line for line in lines if not line.flow.left])
        self.let_through = _cut([line for line in lines if line.flow.left])

        busiest = sorted(journey.places, key=lambda name: -journey.places[name].total())
        self.origins = _cut([(name, _tally(journey.places[name])) for name in busiest])
        names = list(dict.fromkeys([*(str(end) for leak in leaks for end in leak[:2]), *busiest]))
        fates = {name: journey.places.get(name, Counter()) for name in names[:_DRAWN_PLACES]}
        got_text = {leak.target for leak in leaks if leak.left}
        looks = {name: "flagged" if name in got_text else _look(fates[name]) for name in fates}
        drawn = sorted(fates, key=lambda name: looks[name] not in ("visited", "flagged"))
        rows = {name: _TOP + _ROW * row for row, name in enumerate(drawn)}
        self.left_out = len(names) - len(drawn)
        self.height = _TOP + _ROW * len(drawn) - _ROW // 2
        self.places = [
            Place(name, _label(name), y, _tally(fates[name]), looks[name]) for name, y in rows.items()
        ]
        self.arrows = []
        for lane, leak in enumerate(leaks):
            apart = 6 * lane - 3 * (len(leaks) - 1)
            start = rows[str(leak.source)] + apart - (14 if leak.source == leak.target else 0)
            self.arrows.append(
                Arrow(lane + 1, start, rows[leak.target] + apart, 34 + _LANE * lane, leak.left)
            )
        self.width = 334 + max((arrow.reach + 12 for arrow in self.arrows), default=0)


def _cut[T](items: list[T]) -> tuple[list[T], int]:
    """Those that are listed, and how many more there are."""
    return items[:_LISTED], len(items[_LISTED:])


def _tally(fates: Counter[Fate]) -> str:
    return " · ".join(
        f"{fates[fate]} {fate.replace('flagged', 'let through')}" for fate in FATES if fates[fate]
    )


def _look(fates: Counter[Fate]) -> str:
    looks: dict[Fate, str] = {
        "flagged": "flagged",
        "passed": "visited",
        "stopped": "refused",
        "failed": "failed",
    }
    return next((look for fate, look in looks.items() if fates[fate]), "source")


def _label(name: str) -> str:
    """Cut at the front, because a host's end says whose it is."""
    name = name.removeprefix("https://")
    return name if len(name) <= _LABEL_CHARACTERS else "…" + name[1 - _LABEL_CHARACTERS :]
