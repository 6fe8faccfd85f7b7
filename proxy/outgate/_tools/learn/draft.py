"""Writes a survey as a policy file. YAML libraries cannot write comments, so this writes those lines."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from outgate._tools.learn.base import Base, Keys
from outgate._tools.learn.survey import Survey, Use
from outgate._tools.replay.summary import counted
from outgate_policies.checks.flows import spelled
from outgate_policies.model.origins import Address

_COMMENT_CHARACTERS = 300
_LOOPBACK = ("127.0.0.1", "[::1]")


def draft(survey: Survey, name: str, base: Base) -> str:
    uses = sorted(survey.uses.values(), key=lambda use: (use.origin.host.split(".")[::-1], str(use.origin)))
    kept = [use for use in uses if not use.doubts]
    sections = {"version": 1} | base.document
    profiles = {key: value for key, value in base.document.get("profiles", {}).items() if key != name}
    sections.pop("profiles", None)
    if grants := [grant for use in kept if (grant := _grant(use, base))]:
        network = base.document.get("network", {})
        sections["network"] = network | {"allow_private": [*network.get("allow_private", []), *grants]}
    lines = [
        f"# Learned from {counted(survey.requests, 'request')} of {counted(len(survey.tasks) or 1, 'task')}.",
        "# Read it before you enforce it: it admits whatever that run reached without raising a doubt.",
        *_dumped(sections, 0),
        "profiles:",
        *_dumped(profiles, 1),
        f"  {json.dumps(name)}:",
        *_profile(kept, base),
        *_left_out([use for use in uses if use.doubts], survey),
    ]
    return "\n".join(lines)


def gaps(survey: Survey, base: Base) -> Iterator[str]:
    """Why the run would not pass under the draft as it stands. None of these is safe to permit unread."""
    kept = [use for use in survey.uses.values() if not use.doubts]
    if suspects := len(survey.uses) - len(kept) + len(survey.nameless):
        yield f"left out {suspects} as suspect: see the end of the profile"
    if any(not use.requests and "origin_not_allowed" in use.reasons for use in survey.uses.values()):
        yield "the run was refused some origins: record it with `enforce: false` to learn those too"
    if _where(kept, "needs_human") and not base.keys.get("approvals"):
        yield "the run sent a card number or a code, which needs a person: see `approvals` in the profile"
    if where := _where(kept, "read_only"):
        yield f"the profile only reads, and the run did more at {where}: see `mode` and `reads`"
    if missing := sorted(_credentials(kept, base) - base.policy.credentials.keys()):
        yield f"the run used credentials ({', '.join(missing)}): give --policy FILE to keep them"


def _grant(use: Use, base: Base) -> Keys | None:
    """Exactly the private addresses and the port that it was reached at, unless the policy opens them."""
    origin, grants = use.origin, base.policy.allow_private
    if all(any(grant.opens(origin, address) for grant in grants) for address in use.private):
        return None
    # A host is refused unless all of its addresses are open, and this one usually has two.
    hosts = _LOOPBACK if f".{origin.host}".endswith(".localhost") else ()
    places = sorted({*hosts, *map(_as_host, use.private)})
    return {"hosts": [origin.host], "addresses": [f"{place}:{origin.port}" for place in places]}


def _as_host(address: Address) -> str:
    return str(address) if address.version == 4 else f"[{address}]"


def _credentials(uses: Iterable[Use], base: Base) -> set[str]:
    return {*base.keys.get("credentials", []), *(name for use in uses for name in use.credentials)}


def _profile(uses: list[Use], base: Base) -> Iterator[str]:
    keys, new = dict(base.keys), [use for use in uses if use.is_new]
    scanned = [use for use in new if not use.is_unscanned]
    pages = [_rule(use) for use in scanned if use.needs]
    yield from _listed(keys, "origins", pages, "Pages, and whatever needed more than to be read.")
    if not (pages or base.keys.get("origins")):
        yield "    origins: []"
    assets = [_rule(use) for use in scanned if not use.needs]
    yield from _listed(keys, "assets", assets, "Only read by pages: images, scripts, styles and data.")
    unscanned = [_rule(use) for use in new if use.is_unscanned]
    yield from _listed(keys, "unscanned", unscanned, "Unscanned in the run, so they are sent anything.")
    flows = [spelled(flow) for use in uses for flow in use.flows if flow not in base.keys.get("flows", [])]
    yield from _listed(
        keys, "flows", flows, "Private text that the run moved. Keep only what it was meant to move."
    )
    keys["credentials"] = sorted(_credentials(uses, base) & base.policy.credentials.keys())
    if keys.get("downloads") is not True:
        known = keys.get("downloads") or []
        sources = (str(use.origin) for use in uses if "download" in use.reasons)
        keys["downloads"] = [*known, *(source for source in sources if source not in known)]
    if where := _where(uses, "service_worker"):
        keys.pop("service_workers", None)
        yield f"    service_workers: true  {_comment(f'needed at {where}')}"
    yield from _dumped({key: value for key, value in keys.items() if value != []}, 2)
    if (where := _where(uses, "needs_human")) and not keys.get("approvals"):
        yield f"    {_comment(f'A person must agree to what was sent to {where}. To have one on call:')}"
        yield "    # approvals: true"


def _listed(keys: Keys, key: str, learned: list[str], remark: str) -> Iterator[str]:
    """Takes the key's entries out of `keys`, and adds the learned ones."""
    if entries := [*map(json.dumps, keys.pop(key, [])), *learned]:
        yield from (f"    # {remark}", f"    {key}:", *(f"      - {entry}" for entry in entries))


def _dumped(data: dict[str, Any], depth: int) -> list[str]:
    text = yaml.safe_dump(data, sort_keys=False, width=110) if data else ""
    return textwrap.indent(text, "  " * depth).splitlines()


def _rule(use: Use) -> str:
    notes = [counted(use.requests, "request"), *sorted(use.needs, key=str.lower)]
    notes += ["plain HTTP"] * (use.origin.scheme == "http") + ["at a private address"] * bool(use.private)
    return f"{json.dumps(str(use.origin))}  {_comment(', '.join(notes))}"


def _where(uses: Iterable[Use], reason: str) -> str:
    return ", ".join(str(use.origin) for use in uses if reason in use.reasons)


def _left_out(uses: list[Use], survey: Survey) -> Iterator[str]:
    if uses or survey.nameless:
        yield "\n# Left out as suspect. Add one only if you know why the run needed it."
    for use in uses:
        yield _comment(f"  {use.origin}")
        yield from (_comment(f"      {why}") for why in use.doubts)
        yield from (
            _comment(f"      if that is meant, also add to flows: {spelled(flow)}") for flow in use.flows
        )
    for why, count in survey.nameless.items():
        yield _comment(f"  {counted(count, 'request')} where {why}")
    if any(use.flows for use in survey.uses.values()):
        yield "# The model's API is sent all that the agent reads: it belongs under `unscanned`."


def _comment(text: str) -> str:
    """Printable ASCII alone, since YAML ends a comment at several kinds of line break."""
    shown = "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in text)
    return f"# {shown[:_COMMENT_CHARACTERS]}{'...' if shown[_COMMENT_CHARACTERS:] else ''}"
