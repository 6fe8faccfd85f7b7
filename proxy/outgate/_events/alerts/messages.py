"""What a webhook says, and its signature."""

import base64
import contextlib
import hmac
import html
import re
from collections.abc import Iterator
from typing import Any

from outgate._events.encoding import encode
from outgate._events.ocsf import to_ocsf
from outgate_policies.model.events import Event

_TITLES = {
    "canary": "Canary leak",
    "taint": "Text from one site on its way to another",
    "secret": "Secret in a request",
    "approval": "Approval needed",
}
_SLACK_EVENTS = 5
_SLACK_CHARACTERS = 300


def kinds(event: Event) -> Iterator[str]:
    """The names in a webhook's `events` that select this event, the most urgent first."""
    found = {finding.kind for finding in event.findings}
    if "canary" in found:
        yield "canary"
    if event.type == "approval":
        if event.extra.get("status") == "pending":
            yield "approval"
        return
    yield from (kind for kind in ("secret", "taint") if kind in found)
    yield event.reason.value


def body(
    format: str, kind: str, count: int, events: list[dict[str, Any]], console: str | None = None
) -> bytes:
    """With the console's address, each event has a `link` to its question or its decision."""
    if console:
        events = [event | {"link": _link(console, event)} for event in events]
    if format == "json":
        return encode(
            {"type": kind, "timestamp": events[0]["time"], "data": {"count": count, "events": events}}
        )
    if format == "ocsf":
        return encode([to_ocsf(event | {"alert": {"type": kind, "count": count}}) for event in events])
    title = _TITLES.get(kind, kind.replace("_", " ").capitalize())
    lines = [f"*Outgate: {title}*" + (f" ({count} events)" if count > 1 else "")]
    lines += map(_slack_line, events[:_SLACK_EVENTS])
    if count > _SLACK_EVENTS:
        lines.append(f"and {count - _SLACK_EVENTS} more")
    # Slack would fetch a link to preview it, and so make the very request that was refused.
    return encode({"text": "\n".join(lines), "parse": "none", "unfurl_links": False, "unfurl_media": False})


def signature(secret: str, message_id: str, timestamp: int, content: bytes) -> str:
    """The `webhook-signature` header of the Standard Webhooks specification."""
    signed = f"{message_id}.{timestamp}.".encode() + content
    return " ".join(
        f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in _keys(secret)
    )


def _keys(secret: str) -> Iterator[bytes]:
    # The specification's libraries read a secret as base64 with or without its prefix, and other
    # receivers take it as it stands. The header is a list, so it can serve both.
    encoded = secret.removeprefix("whsec_").rstrip("=")
    decoded = b""
    with contextlib.suppress(ValueError):
        decoded = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    if not decoded or not secret.startswith("whsec_"):
        yield secret.encode(errors="surrogateescape")
    if decoded:
        yield decoded


def _link(console: str, event: dict[str, Any]) -> str:
    is_question = event["type"] == "approval"
    return f"{console}?approval={event['approval']}" if is_question else f"{console}?event={event['id']}"


def _slack_line(event: dict[str, Any]) -> str:
    parts = [f"task {_quote(event['task'] or 'none')}"]
    if event["origin"]:
        # Chat services turn a URL into a link, even in a code span, and one click would send the request.
        origin = event.get("destination", event["origin"]).replace("://", "[://]").replace(".", "[.]")
        # An action of the browser kit's is no request, so it has no method to name.
        verb = event["method"] if event.get("action") in (None, "request") else event["action"]
        parts.append(_quote(f"{verb or ''} {origin}{event['path'] or ''}".strip()))
    parts += [
        f"{finding['kind']} {_quote(finding.get('name') or finding.get('source', '').replace('.', '[.]'))}"
        for finding in event["findings"][:3]
        if "name" in finding or "source" in finding
    ]
    if event["type"] == "approval":
        parts += [f"{key} {_quote(event[key])}" for key in ("approval", "detail") if event.get(key)]
    else:
        parts.append(f"{event['decision']} ({_quote(event['reason'])})")
    parts.append(f"event {_quote(event['id'])}")
    if "link" in event:
        parts.append(
            f"<{event['link']}|{'Answer' if event['type'] == 'approval' else 'Open'} in the console>"
        )
    return "• " + ", ".join(parts)


def _quote(value: object) -> str:
    """A code span that its text can neither leave nor turn into a mention or a link."""
    text = "".join(c if c.isprintable() else "\ufffd" for c in str(value)[:_SLACK_CHARACTERS])
    text = re.sub(r"://|@", r"[\g<0>]", text.replace("[://]", "://").replace("`", "'"))
    return f"`{html.escape(text, quote=False)}`"
