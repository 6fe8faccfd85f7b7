"""Plays one recording as one task, taking the gateway's steps in the gateway's order."""

import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from outgate._tools.har import Entry, Message
from outgate_policies.checks.access import https_redirect
from outgate_policies.checks.decide import decide, freezes, weigh
from outgate_policies.checks.downloads import check_download
from outgate_policies.gate.questions import Kind, question_for
from outgate_policies.leaks import CanarySet, Scan, Unreadable, Watch
from outgate_policies.leaks.patterns.purpose import is_deliberate
from outgate_policies.model.addresses import check_addresses
from outgate_policies.model.events import Event, describe
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin
from outgate_policies.model.rules import Rule
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Objection, Reason, Verdict
from outgate_policies.policy import Policy

_UNREADABLE = Objection(Reason.UPSTREAM_FAILURE, "The response's encoding cannot be undone.")
UNREAD = "Its words were not judged: the recording leaves out text that its page showed."
_TEXT = re.compile(r"html|json|script|xml|text/plain")
_CHUNK_BYTES = 64 * 1024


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


def _lacks_text(entry: Entry) -> bool:
    response = entry.response
    if entry.body or response is None or response.headers.get("content-length") == "0":
        return False
    is_text = _TEXT.search(response.headers.get("content-type")) is not None
    return response.status == 304 or (is_text and response.status == 200)


class Player:
    def __init__(self, policy: Policy, scope: Scope | None, canaries: CanarySet, task: str) -> None:
        """With no scope, only what a request carries is judged."""
        self._policy, self._task, self._scoped = policy, task, scope is not None
        self._scope = scope or Scope(downloads=True, service_workers=True, sensitive_fields="allow")
        self._watch = Watch(secrets.token_bytes(32))
        self._watch.configure(self._scope, canaries, policy.limits)
        self._frozen = False
        self._unread: set[Origin | None] = set()
        """The origins whose pages showed text that the recording left out."""

    def play(self, entries: list[Entry]) -> Iterator[Outcome]:
        """An outcome for each request, and for each message that a client sent on an open WebSocket."""
        if not self._scoped:
            self._scope = replace(self._scope, origins=every_origin(entries))
        steps: list[tuple[float, Entry, Message | None]] = []
        for entry in entries:
            steps += [(entry.time, entry, None), *((m.time, entry, m) for m in entry.messages)]
        open_sockets: dict[int, Verdict] = {}
        for time, entry, message in sorted(steps, key=lambda step: step[0]):
            request, asked = entry.request, None
            if message is None:
                verdict, asked = self._request(entry)
                if verdict.passes and entry.messages:
                    open_sockets[entry.index] = verdict
            elif entry.index not in open_sockets:
                continue
            elif message.from_client:
                request = replace(request, kind="message", body=message.payload)
                verdict = self._message(request, open_sockets[entry.index])
            else:
                self._remember(
                    self._watch.read_message(self._watch.visit(request, entry.address), message.payload)
                )
                continue
            self._frozen |= freezes(verdict, self._scope)
            event = describe(request, verdict, self._task)
            extra = {**event.extra, "entry": entry.index, **({"approval": asked} if asked else {})}
            yield Outcome(entry, verdict, replace(event, time=time, extra=extra))

    def _request(self, entry: Entry) -> tuple[Verdict, Kind | None]:
        """The verdict, and what a person would have been asked."""
        request, scope, policy = entry.request, self._scope, self._policy
        verdict, scan = self._judge(request)
        plainly_refused = verdict.decision == "block" and not verdict.findings
        if plainly_refused and verdict.reason is Reason.ORIGIN_NOT_ALLOWED and https_redirect(request, scope):
            return Verdict("allow", detail="Redirected to HTTPS.", redacted=verdict.redacted), None
        asked = None
        if question := question_for(request, scope, scan, verdict, policy.risks, policy.limits):
            # Nobody can answer here. What needs only a yes goes on, so that the rest can be judged.
            asked = question.kind if scope.approvals and scope.enforce else None
            if verdict.passes:
                verdict = weigh(verdict, question.unanswered, scope, weak=bool(asked))
            elif asked == "taint":
                self._deliver(entry, Verdict("allow"), scan)
        return self._deliver(entry, verdict, scan), asked

    def _deliver(self, entry: Entry, verdict: Verdict, scan: Scan) -> Verdict:
        request, response, scope = entry.request, entry.response, self._scope
        if verdict.passes and (private := self._check_address(request)):
            verdict = weigh(verdict, private, scope)
        if not verdict.passes:
            return verdict
        self._remember([scan.sent])
        if response is None:
            return verdict
        if _lacks_text(entry):
            self._unread |= {request.origin, None if is_deliberate(request) else request.page} - {None}
        if download := check_download(request, response, scope):
            verdict = weigh(verdict, download, scope)
        if verdict.passes:
            try:
                reader = self._watch.reader(self._watch.visit(request, entry.address), response)
                for start in range(0, len(entry.body) or 1, _CHUNK_BYTES):
                    self._remember(reader.feed(entry.body[start : start + _CHUNK_BYTES]))
                self._remember(reader.finish())
            except Unreadable:
                return weigh(verdict, _UNREADABLE, scope)
        return verdict

    def _message(self, request: Request, handshake: Verdict) -> Verdict:
        verdict, scan = self._judge(request)
        if verdict.passes:
            self._remember([scan.sent])
        return replace(verdict, redacted=verdict.redacted | handshake.redacted)

    def _judge(self, request: Request) -> tuple[Verdict, Scan]:
        scan = self._watch.scan(request)
        self._remember([scan.entry])
        standing = [Objection(Reason.TASK_FROZEN)] if self._frozen else []
        if self._scoped:
            standing += self._past_limits(request)
        findings = self._watch.conclude(scan)
        if is_deliberate(request) or not (
            request.page in self._unread or (self._unread and not request.page)
        ):
            return decide(request, self._scope, scan, findings, standing=standing), scan
        known = [finding for finding in findings if finding.match != "words"]
        verdict = decide(request, self._scope, scan, known, standing=standing)
        is_unsure = len(known) < len(findings) and verdict.decision == "allow"
        return replace(verdict, detail=UNREAD) if is_unsure else verdict, scan

    def _past_limits(self, request: Request) -> Iterator[Objection]:
        sizes = {
            "url_bytes": len(request.target),
            "header_bytes": sum(len(name) + len(value) + 4 for name, value in request.headers.fields),
            "websocket_message_bytes" if request.kind == "message" else "request_body_bytes": len(
                request.body
            ),
        }
        for limit, size in sizes.items():
            if size > getattr(self._policy.limits, limit):
                yield Objection(Reason.TOO_LARGE, f"The request is past limits.{limit}.")

    def _check_address(self, request: Request) -> Objection | None:
        origin = request.origin
        if not self._scoped or origin is None or origin.address is None:
            return None
        return check_addresses(origin, [origin.address], self._policy.allow_private, lambda *_: False)

    def _remember(self, entries: Iterable[bytes | None]) -> None:
        for entry in entries:
            if entry:
                self._watch.apply(entry)
