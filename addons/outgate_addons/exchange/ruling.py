"""The answer to an action that the browser kit has described, as it takes shape."""

from dataclasses import dataclass, replace
from typing import Literal

from outgate_addons.ports import EventSink
from outgate_policies.checks.risks import Risk
from outgate_policies.gate.actions import Action
from outgate_policies.model.events import Event


@dataclass
class Ruling:
    """As the exchange's sink, it makes each event an `action` event."""

    sink: EventSink
    action: Action | None = None
    risk: Risk = "read"
    answer: Literal["allow", "confirm", "widen", "deny"] = "allow"
    approval: str | None = None
    event: str | None = None

    async def emit(self, event: Event) -> None:
        self.event = event.id
        answer = self.answer if event.decision in ("allow", "alert") else "deny"
        extra = {"action": self.action.action, "risk": self.risk, "answer": answer} if self.action else {}
        await self.sink.emit(replace(event, type="action", extra={**event.extra, **extra}))

    def observe_decision(self, seconds: float) -> None:
        self.sink.observe_decision(seconds)
