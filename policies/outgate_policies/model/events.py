"""The record of one decision, with everything that must not be logged taken out."""

import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

from outgate_policies.model.messages import Request
from outgate_policies.model.verdict import Decision, Finding, Reason, Verdict

type EventType = Literal["request", "websocket", "action", "admin", "approval", "limit"]

VERSION = 1
REDACTED = "[redacted]"
_SHOWN_CHARACTERS = 256
# Long and not just words: reset links, session ids and e-mail addresses travel in such segments.
_TOKEN_LIKE = re.compile(r"\d{6}|@|%40|[;=]|[^\W_]{20}|^(?=.{16})(?:.*\d|.*[a-z][A-Z].*[a-z][A-Z])")


@dataclass(frozen=True, slots=True)
class Event:
    type: EventType
    task: str | None
    decision: Decision
    reason: Reason = Reason.NONE
    method: str | None = None
    origin: str | None = None
    path: str | None = None
    address: str | None = None
    findings: tuple[Finding, ...] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Further keys, such as `detail` or an admin event's `action`. Never a secret or a page's text."""
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    time: float = field(default_factory=time.time)

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "type": self.type,
            "time": f"{_timestamp(int(self.time))}.{int(self.time % 1 * 1000):03}Z",
            "id": self.id,
            "task": self.task,
            "decision": self.decision,
            "reason": self.reason.value,
            "method": self.method,
            "origin": self.origin,
            "path": self.path,
            "address": self.address,
            "findings": [_finding_to_json(finding) for finding in self.findings],
            **self.extra,
        }


def describe(request: Request, verdict: Verdict, task: str | None, address: str | None = None) -> Event:
    """The event for a verdict on a request."""
    hidden, url = verdict.redacted, request.url
    extra: dict[str, Any] = {"detail": verdict.detail} if verdict.detail else {}
    if request.is_subresource:
        extra["subresource"] = True
    if request.is_websocket:
        extra["websocket"] = True
    if request.is_service_worker:
        extra["service_worker"] = True
    if verdict.flows and verdict.passes:
        extra["flows"] = [str(source) for source in verdict.flows]
    if verdict.credentials and verdict.passes:
        extra["credentials"] = list(verdict.credentials)
    if verdict.also and verdict.passes:
        extra["also"] = [reason.value for reason in verdict.also]
    if verdict.unscanned:
        extra["unscanned"] = True
    origin = path = None
    if url:
        origin = REDACTED if "host" in hidden else str(url.origin)[:_SHOWN_CHARACTERS]
        if request.kind != "connect":
            path = REDACTED if "path" in hidden else mask_path(url.path)
    return Event(
        "websocket" if request.kind == "message" else "request",
        task,
        verdict.decision,
        verdict.reason,
        REDACTED if "method" in hidden else request.method[:32] or None,
        origin,
        path,
        address,
        verdict.findings,
        extra,
    )


def mask_path(path: str) -> str:
    """The path with its token-like segments masked."""
    segments = path[: 2 * _SHOWN_CHARACTERS].split("/")
    return "/".join("[masked]" if _TOKEN_LIKE.search(part) else part for part in segments)[:_SHOWN_CHARACTERS]


def _finding_to_json(finding: Finding) -> dict[str, str | bool]:
    shown: dict[str, str | bool] = {
        "kind": finding.kind,
        "location": finding.location,
        "encoding": finding.encoding,
    }
    if finding.name is not None:
        shown["name"] = finding.name
    if finding.source is not None:
        shown["source"] = str(finding.source)
    if finding.match is not None:
        shown["match"] = finding.match
    if finding.field_name is not None:
        shown["field"] = finding.field_name
    if not finding.blocks:
        shown["blocks"] = False
    return shown


@lru_cache(maxsize=4)
def _timestamp(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%S")
