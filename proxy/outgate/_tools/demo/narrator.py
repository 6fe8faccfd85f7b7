"""How the story looks in a terminal."""

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from outgate_policies.model.events import Event
from outgate_policies.model.verdict import Reason

_WIDTH = 110
_COLOURS = {"allow": "green", "alert": "yellow", "block": "red", "error": "magenta"}


class Narrator:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._console.width = min(self._console.width, _WIDTH)
        self.failed_checks = 0

    def heading(self, text: str) -> None:
        self._console.print()
        self._console.print(text, style="bold")

    def say(self, text: str | Text, *, style: str = "", indent: int = 3) -> None:
        self._console.print(Padding(text, (0, 0, 0, indent), expand=False), style=style)

    def decision(self, event: Event) -> None:
        """Shows an event's own fields, so what the audit log redacts is redacted here."""
        if event.type != "request":
            return
        colour = _COLOURS[event.decision]
        line = Text.assemble((f"{event.decision:7}", f"bold {colour}"), f"{event.method:4} {event.origin}")
        line.append(event.path or "")
        if event.reason is not Reason.NONE:
            line.append(f"  {event.reason}", colour)
        self.say(line)
        for finding in event.findings[:1]:
            what = f"text read on {finding.source}" if finding.source else f"the canary {finding.name}"
            self.say(f"found {what} in the {finding.location}", style="dim", indent=10)

    def check(self, claim: str, holds: bool) -> None:
        self.failed_checks += not holds
        self.say(Text.assemble(("ok     ", "cyan") if holds else ("FAILED ", "bold red"), claim))
