"""Every bound on input, memory and time, as the policy's `limits` key sets them."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

KIB = 1024
MIB = 1024 * KIB

Count = Annotated[int, Field(gt=0, lt=2**53, strict=True)]
Seconds = Annotated[float, Field(gt=0, le=7 * 86400, strict=True)]


class Limits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    header_bytes: Count = 64 * KIB
    """The header fields of one request."""
    url_bytes: Count = 64 * KIB
    """The path and query of one request."""
    request_body_bytes: Count = 32 * MIB
    """One request body, as sent."""
    decoded_bytes: Count = 64 * MIB
    """What the compressed parts of one request may inflate to."""
    decode_depth: Count = 3
    """Layers of encoding undone in a request."""
    websocket_message_bytes: Count = 8 * MIB
    """One WebSocket message, in either direction."""
    buffered_bytes: Count = 128 * MIB
    """Bytes held for all requests at once. One task may hold half of it."""
    remembered_bytes: Count = 32 * MIB
    """Text remembered for one task."""
    remembered_total_bytes: Count = 64 * MIB
    """Remembered text kept in memory for all tasks. Past it, idle tasks' text stays only in the store."""

    connections: Count = 8192
    """Open client connections."""
    connections_per_task: Count = 512
    """Open client connections of one task."""
    concurrent_requests_per_task: Count = 2048
    """Unfinished requests of one task."""
    requests_per_second: Count = 5000
    """Sustained requests of one task, and the size of a burst."""
    failed_logins_per_minute: Count = 30
    """Wrong logins from one client address. A right login is never refused for it."""
    approvals_per_minute: Count = 10
    """New prompts that one task may raise."""
    tasks: Count = 10_000
    """Live tasks made through the API."""
    stored_events: Count = 100_000
    """Events kept for `GET /v1/events`; the oldest go first."""
    audit_file_bytes: Count = 64 * MIB
    """The size at which the audit log is rotated."""
    audit_files: Count = 16
    """Audit files kept; the oldest go first."""

    request_seconds: Seconds = 30
    """For a client to send a request's head, and then each further 64 KiB of its body."""
    idle_seconds: Seconds = 120
    """A connection with no request in progress."""
    stream_idle_seconds: Seconds = 900
    """Silence in a response body or a WebSocket, and the wait for an `unscanned` origin's answer."""
    decision_seconds: Seconds = 30
    """One step of Outgate's own work on a request, not counting the wait for a human."""
    dns_seconds: Seconds = 5
    """One name look-up."""
    connect_seconds: Seconds = 10
    """Connecting to an origin, TLS included."""
    response_seconds: Seconds = 120
    """The wait for the head of a response."""
    approval_seconds: Seconds = 120
    """The wait for a human's answer."""
    drain_seconds: Seconds = 10
    """The wait for unfinished requests at shutdown."""
