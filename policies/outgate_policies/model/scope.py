"""A task's scope, with its profile and groups resolved and its rules parsed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from outgate_policies.model.addresses import Network
from outgate_policies.model.credentials import Credential, Login
from outgate_policies.model.deny import NOTHING, Denials
from outgate_policies.model.origins import Origin, Url
from outgate_policies.model.rules import Rule, RuleIndex
from outgate_policies.model.scope_errors import ScopeError
from outgate_policies.model.scope_spec import CanarySpec, Mode, ScopeSpec, parse_scope

__all__ = ["Canary", "CanarySpec", "Credential", "Flow", "Scope", "ScopeError", "ScopeSpec", "parse_scope"]


@dataclass(frozen=True, slots=True)
class Canary:
    name: str
    value: str = field(repr=False)
    home: Rule | None = None


@dataclass(frozen=True, slots=True)
class Reading:
    """One entry of `reads`."""

    rules: tuple[Rule, ...]
    fields: tuple[str, ...] = ()

    def admits(self, method: str, url: Url) -> bool:
        return any(rule.admits(method, url) for rule in self.rules)


@dataclass(frozen=True, slots=True)
class Flow:
    source: tuple[Rule, ...]
    target: tuple[Rule, ...]
    only: Literal["codes"] | None = None

    def leads(self, source: Origin, target: Origin) -> bool:
        return any(rule.covers(source) for rule in self.source) and any(
            rule.covers(target) for rule in self.target
        )

    def admits(self, method: str, url: Url) -> bool:
        return any(rule.admits(method, url) for rule in self.target)


@dataclass(frozen=True)
class Scope:
    """`ScopeSpec` says what each field means."""

    profile: str | None = None
    origins: tuple[Rule, ...] = ()
    assets: tuple[Rule, ...] = ()
    unscanned_rules: tuple[Rule, ...] = ()
    mode: Mode = "action"
    reads: tuple[Reading, ...] = ()
    enforce: bool = True
    taint: Literal["block", "alert", "ignore"] = "block"
    taint_covers: Literal["copies", "words", "everything"] = "words"
    private: tuple[Rule, ...] = ()
    public: tuple[Rule, ...] = ()
    flows: tuple[Flow, ...] = ()
    public_forms: tuple[Rule, ...] = ()
    page_exemptions: bool = True
    own_text: tuple[str, ...] = field(default=(), repr=False)
    canaries: tuple[Canary, ...] = ()
    on_leak: Literal["block", "freeze"] = "freeze"
    approvals: bool = False
    sensitive_fields: Literal["human", "allow"] = "human"
    logins: tuple[Login, ...] = ()
    downloads: bool | tuple[Rule, ...] = False
    service_workers: bool = False
    ttl_seconds: int = 3600
    listener: str | None = None
    """`auto`, or `HOST:PORT` with an IP address for its host."""
    allow_from: tuple[Network, ...] = ()
    deny: Denials = NOTHING
    """The policy's, which no key of a scope can change."""

    @cached_property
    def origin_index(self) -> RuleIndex:
        return RuleIndex(self.origins)

    @cached_property
    def asset_index(self) -> RuleIndex:
        return RuleIndex(self.assets)

    @cached_property
    def unscanned(self) -> frozenset[Origin]:
        return frozenset(rule.origin for rule in self.unscanned_rules)

    @property
    def drops_logins(self) -> bool:
        """Whether cookies and `Authorization` are taken out on the way to a scanned origin."""
        return self.mode in ("read-only", "read-anonymous") and self.enforce

    @property
    def credentials(self) -> tuple[str, ...]:
        return tuple(login.name for login in self.logins)

    def brokers(self, origin: Origin, value: str) -> bool:
        """Whether the value is the placeholder of one of the origin's credentials."""
        return any((login.origin, login.placeholder) == (origin, value) for login in self.logins)

    def covers(self, origin: Origin) -> bool:
        """Whether any request at all may go to the origin."""
        return origin in self.unscanned or bool(
            self.origin_index.covering(origin) or self.asset_index.covering(origin)
        )

    def names(self, origin: Origin) -> bool:
        """Whether a rule other than "*" admits the origin."""
        rules = self.origin_index.covering(origin) + self.asset_index.covering(origin)
        return any(rule.reach != "any" for rule in rules)

    def is_private(self, origin: Origin, inferred: bool) -> bool:
        """The closest rule of `private` and `public` decides. With none, what was inferred stands."""
        listed = [
            (len(rule.host), rule.reach == "exact", private)
            for private, rules in ((True, self.private), (False, self.public))
            for rule in rules
            if rule.covers(origin)
        ]
        return max(listed)[2] if listed else inferred
