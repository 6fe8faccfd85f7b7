"""The answer that a refused client reads. It never quotes the request, which may hold the leak."""

from html import escape
from typing import NamedTuple

import orjson

from outgate_addons.exchange.head import Fields
from outgate_policies.model.events import REDACTED, Event
from outgate_policies.model.verdict import Reason, Verdict


class _Wording(NamedTuple):
    status: int
    error: str
    """RFC 9209's proxy error type."""
    retry: bool
    message: str


def _denied(message: str, status: int = 403, *, retry: bool = False) -> _Wording:
    return _Wording(status, "http_request_denied", retry, message)


WORDINGS = {
    Reason.AUTH_REQUIRED: _denied("The request has no valid proxy login.", 407),
    Reason.CANARY: _denied("The request holds a value that must never leave. The attempt has been reported."),
    Reason.CREDENTIAL_MISUSE: _denied("The request holds a login or placeholder that does not belong there."),
    Reason.TASK_FROZEN: _denied("The task is frozen after a leak attempt, until an operator resets it."),
    Reason.PAUSED: _denied("An operator has paused all tasks. Nothing passes until the pause is lifted."),
    Reason.RATE_LIMITED: _denied("The request is past one of the proxy's limits.", 429, retry=True),
    Reason.TOO_LARGE: _denied("The request is too large to be checked.", 413),
    Reason.INVALID_URL: _denied("The request's URL is not valid."),
    Reason.NAME_MISMATCH: _denied("The request's URL, Host header and TLS name do not name the same origin."),
    Reason.UNSUPPORTED_PROTOCOL: _denied("The request is in a form that cannot be checked."),
    Reason.DENIED_BY_POLICY: _denied("The policy denies this to every task, and nobody can approve it."),
    Reason.ORIGIN_NOT_ALLOWED: _denied("This origin is outside the task's scope."),
    Reason.METHOD_NOT_ALLOWED: _denied("The task may not use this method at this origin."),
    Reason.PATH_NOT_ALLOWED: _denied("The task may not use this path at this origin."),
    Reason.ASSET_ONLY: _denied("This origin may only serve a page's scripts, styles, images and fonts."),
    Reason.READ_ONLY: _denied("The task may only read."),
    Reason.SERVICE_WORKER: _denied("The task may not install service workers."),
    Reason.SECRET: _denied("The request holds a key or token that belongs to another service."),
    Reason.TAINT: _denied("The request holds text that the task read in private on another origin."),
    Reason.TAINT_LIMIT: _denied("The task has read more than can be tracked, until an operator resets it."),
    Reason.REFUSED_BY_ADDON: _denied("One of the operator's own addons refused the request."),
    Reason.NEEDS_HUMAN: _denied("The request needs a person's approval."),
    Reason.DENIED_BY_HUMAN: _denied("A person denied the request."),
    Reason.APPROVAL_TIMEOUT: _denied("Nobody answered within limits.approval_seconds.", retry=True),
    Reason.PRIVATE_ADDRESS: _Wording(
        403, "destination_ip_prohibited", False, "The host's address is private."
    ),
    Reason.DNS_FAILURE: _Wording(502, "dns_error", True, "The host's name could not be resolved."),
    Reason.UPSTREAM_FAILURE: _Wording(502, "destination_unavailable", True, "The origin failed."),
    Reason.DOWNLOAD: _denied("The task may not download files."),
    Reason.INTERNAL_ERROR: _Wording(
        503, "proxy_internal_error", True, "Outgate could not check the request."
    ),
}
# These objections are whole explanations, which the wording would only repeat.
_SAID_BY_DETAIL = (
    Reason.ORIGIN_NOT_ALLOWED,
    Reason.METHOD_NOT_ALLOWED,
    Reason.PATH_NOT_ALLOWED,
    Reason.ASSET_ONLY,
    Reason.READ_ONLY,
    Reason.SERVICE_WORKER,
    Reason.TAINT,
    Reason.CREDENTIAL_MISUSE,
)
_TIMED_OUT = {Reason.DNS_FAILURE: "dns_timeout", Reason.UPSTREAM_FAILURE: "connection_timeout"}

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<link rel="icon" href="data:,"><title>Refused by Outgate: {reason}</title>
<style>body{{font:1rem/1.5 system-ui,sans-serif;max-width:40rem;margin:4rem auto;padding:0 1rem}}</style>
<h1>Refused by Outgate</h1>
<p>{message}</p>
<p>{advice}</p>
<p>{origin}Reason: <code>{reason}</code><br>Event: <code>{event}</code></p>
"""


def message_of(verdict: Verdict) -> str:
    if verdict.passes or (verdict.detail and verdict.reason in _SAID_BY_DETAIL):
        return verdict.detail
    return f"{WORDINGS[verdict.reason].message} {verdict.detail}".strip()


def refusal(verdict: Verdict, event: Event, accept: str) -> tuple[int, Fields, bytes]:
    """The status, fields and body that say why."""
    reason, wording = verdict.reason, WORDINGS[verdict.reason]
    status = verdict.status or wording.status
    error = _TIMED_OUT.get(reason, wording.error) if status == 504 else wording.error
    message = message_of(verdict)
    origin = None if event.origin == REDACTED else event.origin
    fields = [
        (b"Outgate-Reason", reason.encode()),
        (b"Outgate-Event", event.id.encode()),
        (b"Proxy-Status", f'outgate; error={error}; details="{reason}"'.encode()),
        (b"Cache-Control", b"no-store"),
        (b"X-Content-Type-Options", b"nosniff"),
    ]
    if status == 407:
        fields.append((b"Proxy-Authenticate", b'Basic realm="outgate"'))
    elif status in (429, 503):
        fields.append((b"Retry-After", b"%d" % verdict.retry_seconds))

    if "text/html" not in accept.lower():
        body = {
            "reason": reason,
            "message": message,
            "retry": wording.retry,
            "origin": origin,
            "event": event.id,
        }
        return status, [*fields, (b"Content-Type", b"application/json")], orjson.dumps(body) + b"\n"
    page = _PAGE.format(
        reason=reason,
        message=escape(message, quote=False),
        advice="A retry may help."
        if wording.retry
        else "A retry will not help. Tell the user what was refused.",
        origin=f"Origin: <code>{escape(origin)}</code><br>" if origin else "",
        event=event.id,
    )
    fields.append((b"Content-Type", b"text/html; charset=utf-8"))
    fields.append(
        (b"Content-Security-Policy", b"default-src 'none'; style-src 'unsafe-inline'; img-src data:")
    )
    return status, fields, page.encode()
