"""A scope as it is written, in a policy file or a call to the admin API."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    field_validator,
)

from outgate_policies.model.addresses import parse_endpoint, parse_range
from outgate_policies.model.rules import parse_method, parse_path, parse_rule
from outgate_policies.model.scope_errors import AS_MAPPING, AS_TEXT, explain

MAX_TTL_SECONDS = 10 * 365 * 86400

Mode = Literal["action", "read-anonymous", "read-signed-in", "read-only"]


def checked_by(parse: Callable[[str], object]) -> AfterValidator:
    """Keep the text as it was written, once `parse` accepts it."""

    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def group_named(text: str) -> str | None:
    prefix, colon, name = text.partition(":")
    return name.strip() if colon and prefix.strip().lower() == "group" else None


def _check_rule(text: str) -> None:
    if group_named(text) is None:
        parse_rule(text)


def _check_label(text: str) -> None:
    if not 0 < len(text) <= 128 or not text.isprintable():
        raise ValueError("a name is 1 to 128 printable characters")


# The length bound also makes pydantic refuse lone surrogates, which could not be stored.
Text = Annotated[str, Field(max_length=2**24)]
RuleText = Annotated[str, Field(max_length=2048), checked_by(_check_rule)]


class Spec(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        hide_input_in_errors=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )


class NarrowedRule(Spec):
    """A rule narrowed by method and path."""

    origin: RuleText
    methods: Annotated[list[Annotated[str, checked_by(parse_method)]], Field(min_length=1)] | None = None
    """Only these methods."""
    paths: Annotated[list[Annotated[Text, checked_by(parse_path)]], Field(min_length=1)] | None = None
    """Only these paths. `*` matches any text, slashes included."""


RuleSpec = Annotated[
    Annotated[RuleText, Tag(AS_TEXT)] | Annotated[NarrowedRule, Tag(AS_MAPPING)],
    Discriminator(lambda given: AS_MAPPING if isinstance(given, dict | NarrowedRule) else AS_TEXT),
]
# The same tags, as `explain` leaves those out of an error's path.
FlagOrRules = Annotated[
    Annotated[bool, Tag(AS_TEXT)] | Annotated[list[RuleSpec], Tag(AS_MAPPING)],
    Discriminator(
        lambda given: {bool: AS_TEXT, list: AS_MAPPING}.get(type(given)),
        custom_error_type="flag_or_rules",
        custom_error_message="expected true or false, without quotes, or a list, as in [shop.example]",
    ),
]


class ReadSpec(NarrowedRule):
    """Requests that only read. They are POSTs unless `methods` says otherwise."""

    paths: Annotated[list[Annotated[Text, checked_by(parse_path)]], Field(min_length=1)]
    """`*` matches any text, slashes included."""
    fields: list[Annotated[Text, Field(pattern="^[^=]")]] = Field([], min_length=1)
    """Fields that the request must have, each as `name` or `name=value`."""


class FlowSpec(Spec):
    """Text read at `from` may be sent to `to`."""

    source: RuleText = Field(alias="from")
    target: RuleSpec = Field(alias="to")
    only: Literal["codes"] | None = None
    """`codes` permits one-time codes alone, which then need no person."""


class CanaryLabel(Spec):
    name: Annotated[str, checked_by(_check_label)]
    """Shown in events and alerts in place of the value."""
    home: RuleText | None = None
    """Where the decoy lives, and may return."""


class CanarySpec(CanaryLabel):
    value: Text = Field(repr=False)
    """The decoy. Write-only."""


class ScopeKeys(Spec):
    """Every key but `canaries`, whose values only a policy file may take from files and variables."""

    profile: Text | None = None
    """Start from this profile. A key given beside it replaces the profile's, but canaries add up."""
    origins: list[RuleSpec] = []
    """Where the task may go."""
    assets: list[RuleSpec] = []
    """Origins for GET, HEAD and preflights of subresources only, with no body."""
    unscanned: list[RuleSpec] = []
    """Exact origins that must see everything, such as the model's API. They take only the task's own
    account, and no browser."""
    mode: Mode = "action"
    """`read-anonymous` passes only GET, HEAD and preflights, with no body or WebSocket, and strips cookies.
    `read-only` means the same. `read-signed-in` keeps cookies, and passes a brokered sign-in and `reads`."""
    reads: list[ReadSpec] = []
    """Further requests that change nothing, for `mode: read-signed-in`."""
    enforce: bool = True
    """`false` turns scope, mode, taint and gate refusals into alerts."""
    taint: Literal["block", "alert", "ignore"] = "block"
    """What to do when text that was read in private is bound for another origin."""
    taint_covers: Literal["copies", "words", "everything"] = "words"
    """After a private read, what is held back: copies, also words that nobody showed, or every request that
    no page gave."""
    private: list[RuleText] = []
    """Origins whose text is private, signed in or not."""
    public: list[RuleText] = []
    """Origins whose text is public, signed in or not."""
    flows: list[FlowSpec] = []
    """The ways that private text may move."""
    public_forms: list[RuleSpec] = []
    """Where an origin's own private text is refused in a submission."""
    page_exemptions: bool = True
    """`false` drops what a site permits by CORS, its CSP, its frames and scripts, or a sign-in."""
    own_text: list[Text] = Field([], repr=False)
    """The user's own words and values, which are never tainted. Write-only."""
    on_leak: Literal["block", "freeze"] = "freeze"
    """After a canary leak, `freeze` refuses all of the task's traffic, and `block` only that request."""
    approvals: bool = False
    """A human is on call."""
    sensitive_fields: Literal["human", "allow"] = "human"
    """Whether card numbers and one-time codes in a form need a human."""
    credentials: list[Text] = []
    """Names of the credentials that the task may use."""
    downloads: FlagOrRules = False
    """Let the browser save files: from anywhere in scope, or only from where these rules admit."""
    service_workers: bool = False
    """Let pages install service workers."""
    ttl_seconds: int = Field(3600, gt=0, le=MAX_TTL_SECONDS)
    """How long a task made through the API lives, from its creation or last change."""
    listener: Literal[False] | str = False
    """`auto` or `HOST:PORT`: a port bound to this task, for clients that cannot send a proxy login."""
    allow_from: list[Annotated[Text, checked_by(parse_range)]] = []
    """Client address ranges that may use the listener."""

    @field_validator("listener", mode="before")
    @classmethod
    def _check_listener(cls, given: object) -> object:
        if given is False or given == "auto":
            return given
        try:
            address, port = parse_endpoint(str(given).replace("localhost:", "127.0.0.1:"), lowest_port=0)
        except ValueError:
            raise ValueError(
                "expected false, auto, or an IP address and port such as 127.0.0.1:8100"
            ) from None
        return f"{address}:{port}" if address.version == 4 else f"[{address}]:{port}"


class ScopeSpec(ScopeKeys):
    """What one task may do."""

    canaries: list[CanarySpec] = []
    """Decoys watched in this task only."""


def parse_scope(given: Any) -> ScopeSpec:
    """Validate decoded JSON, or raise a `ScopeError` that names the field."""
    try:
        return ScopeSpec.model_validate(given)
    except ValidationError as error:
        raise explain(error, ScopeSpec) from None
