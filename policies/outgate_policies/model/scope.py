"""A task's scope, with its profile and groups resolved and its rules parsed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from outgate_policies.model.addresses import Network
from outgate_policies.model.origins import Origin
from outgate_policies.model.rules import Rule, RuleIndex
from outgate_policies.model.scope_errors import ScopeError
from outgate_policies.model.scope_spec import CanarySpec, ScopeSpec, parse_scope

__all__ = ["Canary", "CanarySpec", "Flow", "Scope", "ScopeError", "ScopeSpec", "parse_scope"]


@dataclass(frozen=True, slots=True)
class Canary:
    name: str
    value: str = field(repr=False)
    home: Rule | None = None


@dataclass(frozen=True, slots=True)
class Flow:
    source: tuple[Rule, ...]
    target: tuple[Rule, ...]


@dataclass(frozen=True)
class Scope:
    """`ScopeSpec` says what each field means."""

    profile: str | None = None
    origins: tuple[Rule, ...] = ()
    assets: tuple[Rule, ...] = ()
    unscanned: frozenset[Origin] = frozenset()
    mode: Literal["action", "read-only"] = "action"
    enforce: bool = True
    taint: Literal["block", "alert", "ignore"] = "block"
    flows: tuple[Flow, ...] = ()
    public_forms: tuple[Rule, ...] = ()
    page_exemptions: bool = True
    own_text: tuple[str, ...] = field(default=(), repr=False)
    canaries: tuple[Canary, ...] = ()
    on_leak: Literal["block", "freeze"] = "block"
    approvals: bool = False
    sensitive_fields: Literal["human", "allow"] = "human"
    credentials: tuple[str, ...] = ()
    downloads: bool = False
    service_workers: bool = False
    ttl_seconds: int = 3600
    listener: str | None = None
    """`auto`, or `HOST:PORT` with an IP address for its host."""
    allow_from: tuple[Network, ...] = ()

    @cached_property
    def origin_index(self) -> RuleIndex:
        return RuleIndex(self.origins)

    @cached_property
    def asset_index(self) -> RuleIndex:
        return RuleIndex(self.assets)

    def covers(self, origin: Origin) -> bool:
        """Whether any request at all may go to the origin."""
        return origin in self.unscanned or bool(
            self.origin_index.covering(origin) or self.asset_index.covering(origin)
        )

    def may_flow(self, source: Origin, target: Origin) -> bool:
        return any(
            any(rule.covers(source) for rule in flow.source)
            and any(rule.covers(target) for rule in flow.target)
            for flow in self.flows
        )
