"""Templates, and the rule that whatever they print is inert: escaped, with nothing invisible in it."""

import json
import re
import time
from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse

from outgate._tasks.approvals.outcomes import outcome_of
from outgate._web.console import ROOT
from outgate._web.console.history import destination_of
from outgate._web.console.links import page_for
from outgate_policies.checks.flows import in_words
from outgate_policies.gate.text import fold, visible


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values, now=time.time()), status)


def _inert(value: object) -> object:
    if isinstance(value, Markup):
        return value
    text = "" if value is None else str(value)
    return text if text.isprintable() else visible(text, len(text))


def _span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return "under 2 min"


def _setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _origin(origin: str | None) -> str:
    return (origin or "no valid origin").removeprefix("https://")


_templates = Environment(
    loader=PackageLoader("outgate._web.console"),
    autoescape=True,
    finalize=_inert,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["root"] = ROOT
_templates.filters |= {
    "span": _span,
    "setting": _setting,
    "flow": in_words,
    "fold": fold,
    "origin": _origin,
    "destination": destination_of,
    "outcome": outcome_of,
    "page": page_for,
    "utc": lambda moment: time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment)),
    "timestamp": datetime.timestamp,
    "words": lambda name: str(name).replace("_", " "),
    # A summary's pieces, of which every second one came from the page.
    "split_quoted": re.compile("“([^”]*)”").split,
}
