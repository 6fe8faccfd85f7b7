"""Where a task went, what was stopped and what got out, gathered from its events."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from outgate._web.console.history import Logged, destination_of

type Fate = Literal["passed", "flagged", "stopped", "failed"]
"""`flagged` passed too, but with an alert or with private text."""

FATES: tuple[Fate, ...] = ("passed", "flagged", "stopped", "failed")
_GRAVITY = {"canary": 0, "secret": 1, "taint": 2}
_FOLLOWED_BY_A_REQUEST = ("navigate", "submit", "request")


class Flow(NamedTuple):
    """Requests that are worth a line of their own, and whose data they held."""

    source: str | None
    """The origin where the text was read, or a canary or secret. None if they held neither."""
    target: str
    reason: str
    kind: str = ""
    """Of the finding."""
    left: bool = False
    """They were not stopped."""
    what: str = "request"
    """Or `response`, `message`, or an action of the browser kit's."""

    @property
    def gravity(self) -> tuple[int, bool]:
        return _GRAVITY.get(self.kind, len(_GRAVITY)), not self.left


@dataclass
class Journey:
    events: int = 0
    actions: int = 0
    """The kit's reports, which are no requests."""
    places: defaultdict[str, Counter[Fate]] = field(default_factory=lambda: defaultdict(Counter))
    flows: Counter[Flow] = field(default_factory=Counter)
    _sequels: dict[str, Logged] = field(default_factory=dict)

    def add(self, event: Logged) -> None:
        """Newest first, so that a request's first event finds what became of it."""
        self.events += 1
        if event["type"] not in ("request", "websocket", "action"):
            return
        origin, decision = destination_of(event) or "no valid origin", event["decision"]
        sequel = self._sequels.pop(event["id"], None)
        if event["type"] == "request" and "follows" in event:
            self._sequels[event["follows"]] = sequel or event
            if event["findings"]:  # in the rest of a body that was sent as it came
                self._note(event, origin, event["findings"])
            elif decision != "error":
                self.flows[Flow(None, origin, event["reason"], "", decision != "block", "response")] += 1
            return
        self.actions += event["type"] == "action"
        was_sent = event.get("sent", True) and (sequel is None or sequel.get("sent", True))
        fate: Fate
        if decision == "block":
            fate = "stopped"
            self._note(event, origin, [found for found in event["findings"] if found.get("blocks", True)])
        elif event["type"] == "action":
            # What passed is counted when it is sent. But a page has what is typed into it at once.
            if (
                event["findings"]
                and decision != "error"
                and event.get("action") not in _FOLLOWED_BY_A_REQUEST
            ):
                self._note(event, origin, event["findings"])
            return
        elif decision == "error" or (sequel and not was_sent):
            fate = "failed"
        elif not was_sent:
            return
        elif decision == "alert" or event["findings"] or event.get("flows"):
            fate = "flagged"
            self._note(event, origin, event["findings"])
        elif event["type"] == "websocket":
            return  # its handshake is counted
        else:
            fate = "failed" if sequel and sequel["decision"] == "error" else "passed"
        self.places[origin][fate] += 1

    def _note(self, event: Logged, origin: str, findings: list[Logged]) -> None:
        left, reason = event["decision"] != "block", event["reason"]
        what = "message" if event["type"] == "websocket" else str(event.get("action", event["type"]))
        held = {(_source(found), found["kind"]) for found in findings}
        permitted = event.get("flows", ())
        self.flows.update(Flow(source, origin, reason, kind, left, what) for source, kind in sorted(held))
        self.flows.update(Flow(source, origin, "by_a_flow", "taint", left, what) for source in permitted)
        if not (held or permitted):
            self.flows[Flow(None, origin, reason, "", left, what)] += 1


def _source(finding: Logged) -> str:
    return str(finding.get("source") or f"{finding['kind']} {finding.get('name', '')}".strip())
