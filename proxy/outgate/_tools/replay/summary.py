"""What a recording's events add up to. It is made from events alone, which hold nothing secret."""

from collections import Counter
from collections.abc import Iterator

from outgate._base.terminal import printable
from outgate._tools.replay.player import UNREAD
from outgate_policies.checks.flows import flows_for, line
from outgate_policies.model.events import REDACTED, Event
from outgate_policies.model.verdict import Finding, Match, Reason

_GROUPS_SHOWN = 20
_ENTRIES_SHOWN = 5
_DETAILED = (
    Reason.DENIED_BY_POLICY,
    Reason.TOO_LARGE,
    Reason.UNSUPPORTED_PROTOCOL,
    Reason.NEEDS_HUMAN,
    Reason.UPSTREAM_FAILURE,
)
_MATCHES: dict[Match | None, str] = {
    "code": "a one-time code read at {}",
    "words": "words that no page showed, after reading {}",
    "open_web": "anything for the open web, after reading {}",
    "everything": "anything that no page gave, after reading {}",
    "public_copy": "public text from {}",
}
_REMEDIES = {
    Reason.CANARY: "A canary would have left. If it lives at that origin, give it a `home`.",
    Reason.TASK_FROZEN: "These follow a leak, and the scope says `on_leak: freeze`.",
    Reason.TOO_LARGE: "Raise the limit under `limits` in the policy.",
    Reason.DENIED_BY_POLICY: "The policy's `deny` covers it, whatever the scope says.",
    Reason.ORIGIN_NOT_ALLOWED: "Add the origin to `origins` or `assets`; `outgate learn` drafts both.",
    Reason.METHOD_NOT_ALLOWED: "Add the method to the origin's rule.",
    Reason.PATH_NOT_ALLOWED: "Add the path to the origin's rule.",
    Reason.ASSET_ONLY: "Move the origin from `assets` to `origins`.",
    Reason.READ_ONLY: "The scope's `mode` only reads. With `read-signed-in`, `reads` permits more.",
    Reason.SERVICE_WORKER: "`service_workers: true` permits it.",
    Reason.SECRET: "A key or token is bound for an origin that did not issue it.",
    Reason.TAINT: "`own_text` permits the user's own words, and `public` a site that has nothing private.",
    Reason.TAINT_LIMIT: "Raise `limits.remembered_bytes`, or split the work into tasks.",
    Reason.NEEDS_HUMAN: "A person must agree: see `approvals` and `sensitive_fields`.",
    Reason.PRIVATE_ADDRESS: "`network.allow_private` opens a private address.",
    Reason.DOWNLOAD: "List the origin under `downloads`.",
}


def summarise(name: str, events: list[Event]) -> Iterator[str]:
    refused = [event for event in events if event.decision in ("block", "error")]
    alerted = [event for event in events if event.decision == "alert"]
    messages = sum(event.type == "websocket" for event in events)
    played = counted(len(events) - messages, "request")
    if messages:
        played += f" and {counted(messages, 'WebSocket message')}"
    yield f"{printable(name)}: {played}, {len(refused)} would be refused, {len(alerted)} would raise an alert"
    if asked := sum("approval" in event.extra for event in events):
        yield f"A person would be asked about {asked} of them."
    if unsure := sum(event.extra.get("detail") == UNREAD for event in events):
        yield f"The words in {unsure} of them were not judged: the recording lacks their page's text."
    for verb, chosen in (("refused", refused), ("alert", alerted)):
        for reason, count in Counter(event.reason for event in chosen).most_common():
            yield f"\n  {verb}: {reason} ({count})"
            yield from _by_origin([event for event in chosen if event.reason is reason])
            if reason in _REMEDIES:
                yield f"    {_REMEDIES[reason]}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _by_origin(events: list[Event]) -> Iterator[str]:
    groups: dict[tuple[str | None, tuple[str, ...]], list[Event]] = {}
    for event in events:
        notes = tuple(dict.fromkeys(map(_explain, event.findings)))
        if event.reason in _DETAILED and "detail" in event.extra:
            notes += (event.extra["detail"],)
        if event.reason is Reason.TAINT and event.origin and event.origin != REDACTED:
            found = [(str(one.source), one.match) for one in event.findings if one.blocks]
            if flows := flows_for(found, event.origin, event.method, event.path):
                notes += (f"if that is meant: {line(flows)}",)
        groups.setdefault((event.origin, notes), []).append(event)
    for (origin, notes), group in sorted(groups.items(), key=lambda item: -len(item[1]))[:_GROUPS_SHOWN]:
        first, entries = group[0], list(dict.fromkeys(str(event.extra["entry"]) for event in group))
        shown = ", ".join(entries[:_ENTRIES_SHOWN]) + (", ..." if entries[_ENTRIES_SHOWN:] else "")
        method = "message" if first.type == "websocket" else first.method
        where = f"{origin or 'an invalid URL'}  {method} {first.path or ''}"
        yield printable(f"    {len(group):>4}  {where}  ({'entries' if entries[1:] else 'entry'} {shown})")
        yield from (printable(f"          {note}") for note in notes)
    if len(groups) > _GROUPS_SHOWN:
        yield f"          and {len(groups) - _GROUPS_SHOWN} more, which --json lists"


def _explain(finding: Finding) -> str:
    what = _MATCHES.get(finding.match, "text read at {}").format(finding.source)
    if finding.kind != "taint":
        what = f"{finding.kind} {finding.name}" if finding.name else "another account's key"
    field = f", at {finding.field_name}" if finding.field_name else ""
    return f"{what}, in the {finding.location}{field} ({finding.encoding})"
