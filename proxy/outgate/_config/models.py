"""The keys of a policy file. policies/policy.schema.json is made from these."""

# ruff: noqa: RUF012 (pydantic copies each default)

import re
from ipaddress import ip_address
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, model_validator

from outgate_policies.checks.risks import Risk
from outgate_policies.model.addresses import parse_endpoint, parse_host, parse_place
from outgate_policies.model.deny import parse_denied
from outgate_policies.model.limits import Limits
from outgate_policies.model.origins import Origin, origin_of
from outgate_policies.model.rules import parse_rule
from outgate_policies.model.scope_errors import AS_MAPPING, AS_TEXT, unknown
from outgate_policies.model.scope_spec import (
    CanaryLabel,
    NarrowedRule,
    RuleSpec,
    RuleText,
    ScopeKeys,
    Spec,
    checked_by,
    group_named,
)
from outgate_policies.model.verdict import Reason

WEBHOOK_EVENTS = ["approval", *(reason.value for reason in Reason if reason is not Reason.NONE)]


def parse_resolver(text: str) -> tuple[str, int]:
    try:
        return str(ip_address(text.strip().strip("[]"))), 53
    except ValueError:
        address, port = parse_endpoint(text)
        return str(address), port


def parse_exact_origin(text: str) -> Origin:
    if group_named(text) is not None or (rule := parse_rule(text)).reach in ("subdomains", "any"):
        raise ValueError("name one exact origin, as in https://shop.example")
    return rule.origin


def parse_console_url(text: str) -> str:
    """Gives its sign-in page. A signed-in page's address is refused, as it holds half of a session."""
    is_bare = re.fullmatch(r"(?i)https?://[^/?#@\\\s]+(/console)?/?", text := text.strip())
    origin = origin_of(text) if is_bare else None
    if not (origin and re.fullmatch(r"[\w.:\[\]-]+", origin.host)):
        raise ValueError("write a scheme, a host and any port, as in https://outgate.corp.example")
    return f"{origin}/console/"


def _check_name(text: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text):
        raise ValueError(
            "a name is up to 64 ASCII letters, digits, `-`, `_` and `.`, and starts with no sign"
        )


def _check_event(text: str) -> None:
    if text not in WEBHOOK_EVENTS:
        hint = unknown("event", text, WEBHOOK_EVENTS)
        raise ValueError(hint if hint.endswith("?") else f"expected one of {', '.join(WEBHOOK_EVENTS)}")


Name = Annotated[str, checked_by(_check_name)]
Inline = Annotated[str | None, Field(repr=False, description="Or give it through the `_env` or `_file` key.")]
Variable = Annotated[str | None, Field(description="The environment variable that holds it.")]
File = Annotated[str | None, Field(description="The file that holds it, relative to the policy.")]


class Section(Spec):
    """Where a key with all its entries commented out can only mean that there are none."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            key: value for key, value in given.items() if value is not None or key not in cls.model_fields
        }


class PrivateEntry(Spec):
    """Any of these hosts may be at any of these addresses. The task's scope must admit the origin too."""

    hosts: list[Annotated[str, checked_by(parse_host)]] = Field(min_length=1)
    """Exact names or addresses, or `*.name` for subdomains."""
    addresses: list[Annotated[str, checked_by(parse_place)]] = Field(min_length=1)
    """Ranges, or one address and port. A link-local address needs the second form."""


class ParentEntry(Spec):
    """A proxy that all traffic goes through."""

    url: Inline = None
    url_env: Variable = None
    url_file: File = None
    resolve: Literal["local", "parent"] = "local"
    """`parent` hands name look-ups, and so the address check, to the parent."""


class NetworkSection(Section):
    resolvers: list[Annotated[str, checked_by(parse_resolver)]] = []
    """DNS servers, as `ADDRESS` or `ADDRESS:PORT`. By default, the system's, and its hosts file."""
    allow_private: list[PrivateEntry] = []
    upstream_ca: str | None = None
    """A PEM file of certificates, trusted beside the public roots."""
    parent_proxy: ParentEntry | None = None


DeniedText = Annotated[
    str, Field(max_length=2048), checked_by(lambda text: group_named(text) is not None or parse_denied(text))
]


class DeniedRule(NarrowedRule):
    """Denies only some methods or paths."""

    origin: DeniedText


class DenySection(Section):
    """What no task may reach, whatever its scope or a person says."""

    origins: list[
        Annotated[
            Annotated[DeniedText, Tag(AS_TEXT)] | Annotated[DeniedRule, Tag(AS_MAPPING)],
            Discriminator(lambda given: AS_MAPPING if isinstance(given, dict | DeniedRule) else AS_TEXT),
        ]
    ] = []
    """Rules. Each holds for both schemes, and for every port unless it names one."""
    lists: list[str] = []
    """Files of host names, such as hosts files, relative to the policy. Subdomains are denied too."""


class WebhookEntry(Spec):
    url: Inline = None
    url_env: Variable = None
    url_file: File = None
    secret: Inline = None
    secret_env: Variable = None
    secret_file: File = None
    events: list[
        Annotated[str, checked_by(_check_event), Field(json_schema_extra={"enum": [*WEBHOOK_EVENTS]})]
    ] = Field(["canary"], min_length=1)
    """Reasons to send, and `approval` for a request that waits for a human."""
    format: Literal["json", "slack", "ocsf"] = "json"


class AlertsSection(Section):
    webhooks: list[WebhookEntry] = []
    console_url: Annotated[str, checked_by(parse_console_url)] | None = None
    """Where people reach the console, as in https://outgate.corp.example. Alerts then link to it."""


class CollectorEntry(Spec):
    """Takes every event as an OpenTelemetry log record, over OTLP/HTTP. It needs the `otlp` extra."""

    url: Inline = None
    url_env: Variable = None
    url_file: File = None
    headers: Inline = None
    headers_env: Variable = None
    headers_file: File = None
    format: Literal["json", "ocsf"] = "json"
    """Of each record's body."""


class EventsSection(Section):
    format: Literal["json", "ocsf"] = "json"
    """Of the events on standard output."""
    otlp: CollectorEntry | None = None


class CanaryEntry(CanaryLabel):
    """A decoy that must never leave."""

    value: Inline = None
    value_env: Variable = None
    value_file: File = None


class CredentialEntry(Spec):
    """A secret that Outgate fills in for the agent's placeholder."""

    origin: Annotated[str, checked_by(parse_exact_origin)]
    """The one origin that gets the real value."""
    value: Inline = None
    value_env: Variable = None
    value_file: File = None
    value_command: list[Annotated[str, Field(pattern=r"^[^\x00]*$")]] = Field([], min_length=1, repr=False)
    """A program that prints it, and its arguments. It runs in the policy's folder, with no shell."""
    command_env: list[str] = []
    """The environment variables that the program needs, beside PATH and HOME."""
    refresh_seconds: float = Field(60, gt=0, le=86400)
    """How long the program's answer is used before it is run again."""
    timeout_seconds: float = Field(10, gt=0, le=300)
    """How long the program may take."""
    type: Literal["password", "totp"] = "password"
    """With `totp`, the value is a seed, and Outgate fills in the current one-time code."""
    fields: list[Annotated[str, Field(min_length=1)]] = []
    """Further fields to fill, beside password fields and authorisation headers."""


class RiskEntry(NarrowedRule):
    """Gives a class to the requests that match all of its other keys. The first entry that matches wins."""

    risk: Risk = Field(alias="class")
    origin: RuleText = "*"
    """A rule or a group. Left out, it is every origin on any port."""
    fields: list[Annotated[str, Field(pattern="^[^=]")]] = Field([], min_length=1)
    """Fields that the request must have, each as `name` or `name=value`."""

    @model_validator(mode="after")
    def _names_some_requests(self) -> "RiskEntry":
        if self.model_fields_set == {"risk"}:
            raise ValueError("this would class every request: add `origin`, `methods`, `paths` or `fields`")
        return self


class ProfileEntry(ScopeKeys):
    """A scope that tasks start from."""

    canaries: list[CanaryEntry] = []
    """Decoys watched in these tasks only."""


class TaskEntry(ProfileEntry):
    """A standing task. Its proxy login is its name and its token."""

    token: Inline = None
    token_env: Variable = None
    token_file: File = None


class PolicyFile(Section):
    """An Outgate policy. Every key is optional."""

    version: Literal[1] = 1
    network: NetworkSection = NetworkSection()
    limits: Limits = Limits()
    alerts: AlertsSection = AlertsSection()
    events: EventsSection = EventsSection()
    groups: dict[Name, list[RuleSpec]] = {}
    """Lists of rules, used as `group:NAME`."""
    deny: DenySection = DenySection()
    canaries: list[CanaryEntry] = []
    """Decoys watched in every task."""
    credentials: dict[Name, CredentialEntry] = {}
    risks: list[RiskEntry] = []
    profiles: dict[Name, ProfileEntry] = {}
    tasks: dict[Name, TaskEntry] = {}
