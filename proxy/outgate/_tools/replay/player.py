"""Plays one recording as one task, through the proxy's own checks."""

import asyncio
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from outgate._tools.har import Entry, Message
from outgate_addons.offline import Offline, RecordedTask
from outgate_policies.leaks import CanarySet, Scan, Watch
from outgate_policies.leaks.patterns.purpose import is_deliberate
from outgate_policies.model.addresses import Grant
from outgate_policies.model.events import Event, describe
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin
from outgate_policies.model.rules import Rule
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Finding, Objection, Reason, Verdict
from outgate_policies.policy import Policy

UNREAD = "Its words were not judged: the recording leaves out text that its page showed."
_TEXT = re.compile(r"html|json|script|xml|text/plain")


@dataclass(frozen=True, slots=True)
class Outcome:
    entry: Entry
    verdict: Verdict
    event: Event
    """All that may be shown of it."""


def every_origin(entries: list[Entry]) -> tuple[Rule, ...]:
    """Rules that admit the whole recording, which "*" would not on other ports than 80 and 443."""
    origins = {entry.request.origin for entry in entries}
    return tuple(Rule(origin.scheme, origin.host, origin.port, "exact") for origin in origins if origin)


class _GappyWatch(Watch):
    """Where the recording lacks a page's text, that page's words would all seem to be new."""

    def __init__(self) -> None:
        super().__init__(secrets.token_bytes(32))
        self.unread: set[Origin | None] = set()
        self.is_unsure = self.passed_over = False

    def expect(self, request: Request) -> None:
        is_of_unread_page = request.page in self.unread or bool(self.unread and not request.page)
        self.is_unsure, self.passed_over = is_of_unread_page and not is_deliberate(request), False

    def conclude(self, scan: Scan) -> tuple[Finding, ...]:
        findings = super().conclude(scan)
        kept = tuple(finding for finding in findings if not (self.is_unsure and finding.match == "words"))
        self.passed_over |= len(kept) < len(findings)
        return kept

    def note_gap(self, entry: Entry) -> None:
        request, response = entry.request, entry.response
        if entry.body or response is None or response.headers.get("content-length") == "0":
            return
        if response.status == 304 or (
            response.status == 200 and _TEXT.search(response.headers.get("content-type"))
        ):
            self.unread |= {request.origin, None if is_deliberate(request) else request.page} - {None}


class Player:
    def __init__(self, policy: Policy, scope: Scope | None, canaries: CanarySet, task: str) -> None:
        """With no scope, only what a request carries is judged."""
        self._policy, self._scope, self._canaries, self._task = policy, scope, canaries, task

    def play(self, entries: list[Entry]) -> Iterator[Outcome]:
        """An outcome for each request, and for each message that a client sent on an open WebSocket."""
        watch = _GappyWatch()
        policy, scope = (self._policy, self._scope) if self._scope else _admitting(entries, self._policy)
        scope = replace(scope, deny=policy.deny)
        watch.configure(scope, self._canaries, policy.limits)
        host, sockets = Offline(policy, RecordedTask(self._task, scope, watch)), {}
        with asyncio.Runner() as runner:
            for time, entry, message in _in_order(entries):
                request, extra = entry.request, dict[str, Any](entry=entry.index)
                watch.expect(request)
                verdict: Verdict | None = None
                if message is None:
                    sent = replace(request, defect=request.defect or self._past_limits(request))
                    verdict, asked, flow = runner.run(
                        host.exchange(sent, entry.address, entry.response, entry.body)
                    )
                    extra |= {"approval": asked} if asked else {}
                    if flow:
                        watch.note_gap(entry)
                        sockets[entry.index] = flow if entry.messages and verdict.passes else None
                elif flow := sockets.get(entry.index):
                    request = replace(request, kind="message")
                    verdict = runner.run(host.message(flow, message.payload, from_client=message.from_client))
                if verdict:
                    if watch.passed_over and verdict.decision == "allow":
                        verdict = replace(verdict, detail=UNREAD)
                    event = describe(request, verdict, self._task)
                    yield Outcome(entry, verdict, replace(event, time=time, extra={**event.extra, **extra}))

    def _past_limits(self, request: Request) -> Objection | None:
        sizes = {
            "url_bytes": len(request.target),
            "header_bytes": sum(len(name) + len(value) + 4 for name, value in request.headers.fields),
            "request_body_bytes": len(request.body),
        }
        for limit, size in sizes.items() if self._scope else ():
            if size > getattr(self._policy.limits, limit):
                return Objection(Reason.TOO_LARGE, f"The request is past limits.{limit}.")
        return None


def _admitting(entries: list[Entry], policy: Policy) -> tuple[Policy, Scope]:
    origins = {origin for entry in entries if (origin := entry.request.origin) and origin.address}
    grants = tuple(Grant.parse([one.host], [f"{one.host}:{one.port}"]) for one in origins)
    scope = Scope(
        origins=every_origin(entries), downloads=True, service_workers=True, sensitive_fields="allow"
    )
    return replace(policy, allow_private=grants), scope


def _in_order(entries: list[Entry]) -> list[tuple[float, Entry, Message | None]]:
    steps: list[tuple[float, Entry, Message | None]] = []
    for entry in entries:
        steps += [(entry.time, entry, None), *((message.time, entry, message) for message in entry.messages)]
    return sorted(steps, key=lambda step: step[0])
