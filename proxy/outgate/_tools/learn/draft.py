"""Writes a survey as a policy file. YAML libraries cannot write comments, so this writes the lines."""

import json
from collections.abc import Iterable, Iterator

from outgate._tools.learn.survey import Survey, Use
from outgate._tools.replay.summary import counted
from outgate_policies.checks.flows import spelled

_COMMENT_CHARACTERS = 300


def draft(survey: Survey, name: str) -> str:
    uses = sorted(survey.uses.values(), key=lambda use: (use.origin.host.split(".")[::-1], str(use.origin)))
    lines = [
        f"# Learned from {counted(survey.requests, 'request')} of {counted(len(survey.tasks) or 1, 'task')}.",
        "# Read it before you enforce it: it admits whatever that run reached without raising a doubt.",
        "version: 1",
        "profiles:",
        f"  {json.dumps(name)}:",
        *_profile([use for use in uses if not use.doubts]),
        *_left_out([use for use in uses if use.doubts], survey),
    ]
    return "\n".join(lines)


def _profile(uses: list[Use]) -> Iterator[str]:
    pages, assets = [use for use in uses if use.needs], [use for use in uses if not use.needs]
    yield "    # Pages, and whatever needed more than to be read."
    yield "    origins:" if pages else "    origins: []"
    yield from map(_rule, pages)
    if assets:
        yield "    # Only read by pages: images, scripts, styles and data."
        yield "    assets:"
        yield from map(_rule, assets)
    if flows := [flow for use in uses for flow in use.flows]:
        yield "    # Private text that the run moved. Keep only what it was meant to move."
        yield "    flows:"
        yield from (f"      - {spelled(flow)}" for flow in flows)
    if sources := [str(use.origin) for use in uses if "download" in use.reasons]:
        yield f"    downloads: {json.dumps(sources)}"
    if where := _where(uses, "service_worker"):
        yield f"    service_workers: true  {_comment(f'needed at {where}')}"
    if where := _where(uses, "needs_human"):
        yield f"    {_comment(f'A person must agree to what was sent to {where}. To have one on call:')}"
        yield "    # approvals: true"


def _rule(use: Use) -> str:
    notes = [counted(use.requests, "request"), *sorted(use.needs, key=str.lower)]
    notes += ["plain HTTP"] * (use.origin.scheme == "http") + ["needs network.allow_private"] * use.private
    return f"      - {json.dumps(str(use.origin))}  {_comment(', '.join(notes))}"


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
