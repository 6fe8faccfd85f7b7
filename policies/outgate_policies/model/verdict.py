"""What a decision says: its reason, and the findings behind it."""

import math
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Literal

from outgate_policies.model.origins import Origin

type Decision = Literal["allow", "alert", "block", "error"]
type Match = Literal["copy", "code", "words", "open_web", "everything", "own_form", "public_copy", "account"]
"""Which rule a finding rests on. docs/leak-detection.md has the table."""


class Reason(StrEnum):
    """When several apply, the first in this order is the one given."""

    AUTH_REQUIRED = auto()
    CANARY = auto()
    CREDENTIAL_MISUSE = auto()
    TASK_FROZEN = auto()
    PAUSED = auto()
    RATE_LIMITED = auto()
    TOO_LARGE = auto()
    INVALID_URL = auto()
    NAME_MISMATCH = auto()
    UNSUPPORTED_PROTOCOL = auto()
    DENIED_BY_POLICY = auto()
    ORIGIN_NOT_ALLOWED = auto()
    METHOD_NOT_ALLOWED = auto()
    PATH_NOT_ALLOWED = auto()
    ASSET_ONLY = auto()
    READ_ONLY = auto()
    SERVICE_WORKER = auto()
    SECRET = auto()
    TAINT = auto()
    TAINT_LIMIT = auto()
    REFUSED_BY_ADDON = auto()
    NEEDS_HUMAN = auto()
    DENIED_BY_HUMAN = auto()
    APPROVAL_TIMEOUT = auto()
    PRIVATE_ADDRESS = auto()
    DNS_FAILURE = auto()
    UPSTREAM_FAILURE = auto()
    DOWNLOAD = auto()
    INTERNAL_ERROR = auto()
    NONE = auto()


@dataclass(frozen=True, slots=True)
class Objection:
    """One ground for refusing a request."""

    reason: Reason
    detail: str = ""
    """A sentence for the agent and the log. It never quotes the request or a page."""
    status: int | None = None
    """Set where a reason has two statuses: 431 for `too_large`, 504 for a time-out."""
    retry_seconds: int = 1


def per_minute(detail: str, allowed: int) -> Objection:
    """For a rate that has room for one more after a share of a minute."""
    return Objection(Reason.RATE_LIMITED, detail, retry_seconds=math.ceil(60 / allowed))


@dataclass(frozen=True, slots=True)
class Finding:
    """Something in a request that should not leave."""

    kind: Literal["canary", "taint", "secret"]
    reason: Reason
    """`canary`, `taint`, `secret`, or `credential_misuse` for Outgate's own tokens and placeholders."""
    location: str
    """`method`, `host`, `path`, `query`, `header`, `body`, `message`, or a part of `Request.extras`."""
    encoding: str
    """`plain`, or the disguises from the outside in, such as `percent+base64`."""
    name: str | None = None
    source: Origin | None = None
    blocks: bool = True
    """False for one that is only worth an alert."""
    match: Match | None = None
    field_name: str | None = None
    """The field or header that holds it, if its name is safe to show."""
    text: str = field(default="", repr=False, compare=False)
    """The tainted text, for the approver's view alone."""


@dataclass(frozen=True, slots=True)
class Verdict:
    decision: Decision
    reason: Reason = Reason.NONE
    detail: str = ""
    status: int | None = None
    findings: tuple[Finding, ...] = ()
    redacted: frozenset[str] = frozenset()
    """The locations that hold a finding or went unscanned, and so must not be shown."""
    flows: tuple[Origin, ...] = ()
    """The sources whose private text may go only because a flow permits it."""
    retry_seconds: int = 1
    credentials: tuple[str, ...] = ()
    """The names of those that were filled in."""
    unscanned: bool = False
    also: tuple[Reason, ...] = ()
    """For an alert, the other grounds that were not enforced."""

    @property
    def passes(self) -> bool:
        return self.decision in ("allow", "alert")
