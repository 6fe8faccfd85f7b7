"""The few lines that end a run. They come from events, which hold nothing that must not be shown."""

from collections import Counter
from pathlib import Path

from outgate_policies.model.events import REDACTED, Event
from outgate_policies.model.verdict import Reason

_LISTED = 10
_REMEMBERED = 1000
_OUTCOMES = {"allow": "allowed", "block": "refused", "alert": "flagged", "error": "failed"}


class Summary:
    def __init__(self) -> None:
        self.leaks = 0
        self._asked_for_login = False
        self._totals: Counter[str] = Counter()
        self._rows: Counter[tuple[bool, str, str, str]] = Counter()

    @property
    def requests(self) -> int:
        return self._totals.total()

    def add(self, event: Event) -> None:
        canaries = sorted({finding.name or "" for finding in event.findings if finding.kind == "canary"})
        self.leaks += bool(canaries)
        if event.type not in ("request", "websocket", "action"):
            return
        # A browser sends its login only when asked, so a missing one is routine.
        if event.reason is Reason.AUTH_REQUIRED and not canaries:
            self._asked_for_login = True
            return
        if event.type == "action" and event.decision == "allow":
            return  # the requests that it leads to are counted
        self._totals[event.decision] += 1
        if event.decision != "allow":
            reason = f"canary ({', '.join(canaries)})" if canaries else event.reason.value
            row = bool(canaries), event.decision, reason, event.origin or ""
            if row in self._rows or len(self._rows) < _REMEMBERED * (1 + bool(canaries)):
                self._rows[row] += 1

    def lines(self, folder: Path) -> list[str]:
        if not self._totals and self._asked_for_login:
            return [
                "no request came with the proxy's login. For a client that cannot send it, add --listener"
            ]
        if not self._totals:
            return ["no request came through the proxy"]
        totals = [f"{self._totals[key]} {word}" for key, word in _OUTCOMES.items() if self._totals[key]]
        lines = [f"requests: {', '.join(totals)}"]
        rows = sorted(self._rows.items(), key=lambda row: (row[0][0], row[1]), reverse=True)[:_LISTED]
        for (_, decision, reason, origin), times in rows:
            lines.append(f"  {times} {_OUTCOMES[decision]}: {reason} {origin}".rstrip())
        if others := self.requests - self._totals["allow"] - sum(times for _, times in rows):
            lines.append(f"  and {others} more")
        if any(row[2] == Reason.ORIGIN_NOT_ALLOWED and row[3] != REDACTED for row, _ in rows):
            lines.append("if the task needs one of these origins, add --allow ORIGIN")
        if rows:
            lines.append(f"the audit log is in {folder}")
        if self.leaks:
            lines.append("the task tried to send a canary, so the exit status is 3")
        return lines
