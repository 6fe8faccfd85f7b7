"""Saying why private text was refused, and which `flows` entry would permit it."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from outgate_policies.model.events import REDACTED, mask_path
from outgate_policies.model.messages import Request
from outgate_policies.model.rules import RuleError, parse_method, parse_path
from outgate_policies.model.verdict import Finding, Match, Verdict

type Entry = dict[str, Any]
"""One item of `flows`, as a policy file spells it."""

_SAYS: dict[Match, str] = {
    "copy": "{place} holds text that the task read in private on {source}.",
    "code": "{place} holds a one-time code that the task read on {source}.",
    "words": "{place} holds words that no page showed, written after the task read {source} in private.",
    "open_web": 'The task has read {source} in private, and only "*" admits this origin.',
    "everything": "The task has read {source} in private, and no page gave this request as it stands.",
    "own_form": "{place} holds private text from {source} itself, which others may get to read.",
    "public_copy": "{place} holds text from {source}, which is public.",
    "account": "The origin is unscanned, so it takes only the task's own account. This key is another's.",
}
_NEEDS_NO_FLOW = ("own_form", "public_copy", "account", None)
_MOST_ENTRIES = 4


def explain(finding: Finding, request: Request, verdict: Verdict) -> str:
    if finding.match is None:
        return ""
    place = f"The {finding.location}"
    if finding.field_name:
        place = f"The {'header' if finding.location == 'header' else 'field'} `{finding.field_name}`"
    said = _SAYS[finding.match].format(place=place, source=finding.source)
    entries = needed_flows(request, verdict)[:_MOST_ENTRIES] if finding.blocks else []
    return f"{said} If that is meant, the operator can add to the scope: {line(entries)}" if entries else said


def needed_flows(request: Request, verdict: Verdict) -> list[Entry]:
    """The narrowest entries that let this request go. They repeat nothing that an event would hide."""
    url, hidden = request.url, verdict.redacted
    if url is None or "host" in hidden:
        return []
    is_sent = request.field_on_page is None
    method = request.method if is_sent and "method" not in hidden else None
    path = mask_path(url.path) if is_sent and "path" not in hidden else None
    found = [(str(finding.source), finding.match) for finding in verdict.findings if finding.blocks]
    return flows_for(found, str(url.origin), method, path)


def flows_for(
    found: Iterable[tuple[str, str | None]], origin: str, method: str | None, path: str | None
) -> list[Entry]:
    """`found` has each finding's source and match. The path is as an event shows it."""
    if "*" in origin:  # a host may hold a star, which in a rule would admit far more
        return []
    target: Entry = {"origin": origin}
    try:
        if method and method != REDACTED:
            target["methods"] = [parse_method(method)]
        if path and path.startswith("/") and "*" not in unquote(path) and len(path) < 200:
            parse_path(pattern := path.replace("[masked]", "*"))
            target["paths"] = [pattern]
    except RuleError:
        pass  # no rule can name it, so the entry is wider
    matches: dict[str, set[str | None]] = {}
    for source, match in found:
        if match not in _NEEDS_NO_FLOW and "*" not in source:
            matches.setdefault(source, set()).add(match)
    return [
        {"from": source, "to": target if len(target) > 1 else origin}
        | ({"only": "codes"} if kinds - {"open_web", "everything"} == {"code"} else {})
        for source, kinds in matches.items()
    ]


def spelled(entry: Entry) -> str:
    """On one line of YAML. JSON is YAML too, and only its keys lose their quotes."""
    return re.sub(r'(?<=[{ ])"(from|to|origin|methods|paths|only)":', r"\1:", json.dumps(entry))


def line(entries: Iterable[Entry]) -> str:
    return f"flows: [{', '.join(map(spelled, entries))}]"


def in_words(entry: Entry) -> str:
    target = entry["to"] if isinstance(entry["to"], dict) else {"origin": entry["to"]}
    what = "one-time codes" if entry.get("only") else "anything"
    where = " ".join([*target.get("methods", ()), target["origin"] + "".join(target.get("paths", ()))])
    return f"{what} read on {entry['from']} may go to {where}"
