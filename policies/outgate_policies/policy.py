"""The operator's policy, with every secret already read, and how it turns a written scope into a `Scope`."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from outgate_policies.checks.risks import RiskRule
from outgate_policies.leaks.patterns.strength import check_canary
from outgate_policies.model.addresses import Grant, parse_endpoint, parse_range
from outgate_policies.model.credentials import Credential, Login
from outgate_policies.model.deny import NOTHING, Denials
from outgate_policies.model.limits import Limits
from outgate_policies.model.rules import Rule, parse_rule
from outgate_policies.model.scope import Canary, Flow, Reading, Scope
from outgate_policies.model.scope_errors import KeyPath, ScopeError, unknown
from outgate_policies.model.scope_spec import FlowSpec, NarrowedRule, ReadSpec, ScopeSpec, group_named

type Groups = Callable[[str, KeyPath], tuple[Rule, ...]]


@dataclass(frozen=True, slots=True)
class ParentProxy:
    scheme: str
    host: str
    port: int
    login: str | None = field(default=None, repr=False)
    """`user:password`"""
    resolve: Literal["local", "parent"] = "local"


@dataclass(frozen=True, slots=True)
class Webhook:
    url: str = field(repr=False)
    secret: str | None = field(default=None, repr=False)
    events: frozenset[str] = frozenset({"canary"})
    format: Literal["json", "slack", "ocsf"] = "json"


@dataclass(frozen=True, slots=True)
class Collector:
    """Takes OpenTelemetry logs over HTTP."""

    url: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    format: Literal["json", "ocsf"] = "json"


@dataclass(frozen=True, slots=True)
class StandingTask:
    spec: ScopeSpec
    token: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Policy:
    resolvers: tuple[tuple[str, int], ...] = ()
    allow_private: tuple[Grant, ...] = ()
    upstream_ca: Path | None = None
    parent_proxy: ParentProxy | None = None
    limits: Limits = field(default_factory=Limits)
    webhooks: tuple[Webhook, ...] = ()
    console_url: str | None = None
    """The console's sign-in page, as people reach it."""
    groups: Mapping[str, tuple[Rule, ...]] = field(default_factory=dict)
    deny: Denials = NOTHING
    event_format: Literal["json", "ocsf"] = "json"
    """On standard output."""
    collector: Collector | None = None
    canaries: tuple[Canary, ...] = ()
    credentials: Mapping[str, Credential] = field(default_factory=dict)
    risks: tuple[RiskRule, ...] = ()
    profiles: Mapping[str, ScopeSpec] = field(default_factory=dict)
    tasks: Mapping[str, StandingTask] = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    """The policy file and every file that it names."""
    stamps: tuple[object, ...] = field(default=(), compare=False, repr=False)
    """For each of `files`, which version of it was read."""
    variables: tuple[str, ...] = ()
    """Every environment variable that it names."""

    def compile(self, spec: ScopeSpec, placeholder: Callable[[str], str] | None = None) -> Scope:
        """`placeholder` gives a live task's stand-in for a credential's name. Raises `ScopeError`."""
        canaries = self._canaries(spec)
        if spec.profile is not None:
            if spec.profile not in self.profiles:
                raise ScopeError("profile", unknown("profile", spec.profile, list(self.profiles)))
            profile = self.profiles[spec.profile]
            canaries = self._canaries(profile) + canaries
            spec = profile.model_copy(update={key: getattr(spec, key) for key in spec.model_fields_set})
        for index, name in enumerate(spec.credentials):
            if name not in self.credentials:
                raise ScopeError(("credentials", index), unknown("credential", name, list(self.credentials)))
        logins = tuple(
            _login(self.credentials[name], placeholder) for name in dict.fromkeys(spec.credentials)
        )
        origins = expand_rules(spec.origins, ("origins",), self._group)
        assets = expand_rules(spec.assets, ("assets",), self._group)
        given = spec.downloads
        downloads = given if isinstance(given, bool) else expand_rules(given, ("downloads",), self._group)
        return Scope(
            profile=spec.profile,
            origins=origins,
            assets=assets,
            unscanned_rules=self._unscanned(spec, origins + assets),
            mode=spec.mode,
            reads=tuple(self._reading(entry, ("reads", index)) for index, entry in enumerate(spec.reads)),
            enforce=spec.enforce,
            taint=spec.taint,
            taint_covers=spec.taint_covers,
            private=self._listed(spec.private, "private"),
            public=self._listed(spec.public, "public"),
            flows=tuple(self.flow(flow, ("flows", index)) for index, flow in enumerate(spec.flows)),
            public_forms=expand_rules(spec.public_forms, ("public_forms",), self._group),
            page_exemptions=spec.page_exemptions,
            own_text=(*spec.own_text, *(one.placeholder for one in logins if one.digits and one.placeholder)),
            canaries=tuple(dict.fromkeys(canaries)),
            on_leak=spec.on_leak,
            approvals=spec.approvals,
            sensitive_fields=spec.sensitive_fields,
            logins=logins,
            downloads=downloads,
            service_workers=spec.service_workers,
            ttl_seconds=spec.ttl_seconds,
            listener=_listener(spec),
            allow_from=tuple(map(parse_range, spec.allow_from)),
            deny=self.deny,
        )

    def expand(self, entry: str | NarrowedRule, path: KeyPath) -> tuple[Rule, ...]:
        return _expand(entry, path, self._group)

    def flow(self, spec: FlowSpec, path: KeyPath = ("flows",)) -> Flow:
        source = self._whole_origins(spec.source, (*path, "from"))
        return Flow(source, self.expand(spec.target, (*path, "to")), spec.only)

    def _reading(self, entry: ReadSpec, path: KeyPath) -> Reading:
        rules = (rule if rule.methods else rule.narrowed(["POST"], None) for rule in self.expand(entry, path))
        return Reading(tuple(rules), tuple(entry.fields))

    def _listed(self, texts: Sequence[str], key: str) -> tuple[Rule, ...]:
        return tuple(rule for at, text in enumerate(texts) for rule in self._whole_origins(text, (key, at)))

    def _group(self, name: str, path: KeyPath) -> tuple[Rule, ...]:
        if name not in self.groups:
            raise ScopeError(path, unknown("group", name, list(self.groups)))
        return self.groups[name]

    def _whole_origins(self, text: str, path: KeyPath) -> tuple[Rule, ...]:
        rules = self.expand(text, path)
        if any(rule.is_narrowed for rule in rules):
            raise ScopeError(path, "this key takes whole origins: name a group with no methods or paths")
        return rules

    def _unscanned(self, spec: ScopeSpec, scanned: tuple[Rule, ...]) -> tuple[Rule, ...]:
        found = []
        for index, entry in enumerate(spec.unscanned):
            path = ("unscanned", index)
            for rule in self.expand(entry, path):
                if rule.reach in ("subdomains", "any"):
                    raise ScopeError(path, "takes no wildcard: name each origin, as in https://api.example")
                if any(
                    other.reach in ("exact", "domain") and other.origin == rule.origin for other in scanned
                ):
                    raise ScopeError(path, f"{rule.origin} is in `origins` or `assets` too: keep it in one")
                found.append(replace(rule, reach="exact"))
        return tuple(found)

    @staticmethod
    def _canaries(spec: ScopeSpec) -> list[Canary]:
        return [
            make_canary(canary.name, canary.value, canary.home, ("canaries", index))
            for index, canary in enumerate(spec.canaries)
        ]


def _login(credential: Credential, placeholder: Callable[[str], str] | None) -> Login:
    stand_in, digits = placeholder(credential.name) if placeholder else None, credential.digits
    if stand_in and digits:
        # A code's field often takes only so many digits, and a page may turn them into a number.
        number = int.from_bytes(hashlib.sha256(stand_in.encode()).digest())
        stand_in = str(10 ** (digits - 1) + number % (9 * 10 ** (digits - 1)))
    return Login(credential.name, credential.origin, credential.fields, digits, stand_in)


def make_canary(name: str, value: str, home: str | None, path: KeyPath) -> Canary:
    try:
        check_canary(value)
    except ValueError as error:
        raise ScopeError((*path, "value"), str(error)) from None
    if value.casefold() in name.casefold():
        raise ScopeError((*path, "name"), "a canary's name is logged, so it must not hold the value")
    if home is not None and (group_named(home) is not None or parse_rule(home).reach == "any"):
        raise ScopeError((*path, "home"), "name the one site where the decoy lives, as in mail.example")
    return Canary(name, value, None if home is None else parse_rule(home))


def expand_rules(given: Sequence[str | NarrowedRule], path: KeyPath, groups: Groups) -> tuple[Rule, ...]:
    """The rules of a list, each once, with its groups spelled out."""
    expanded = (_expand(entry, (*path, index), groups) for index, entry in enumerate(given))
    return tuple(dict.fromkeys(rule for rules in expanded for rule in rules))


def _expand(entry: str | NarrowedRule, path: KeyPath, groups: Groups) -> tuple[Rule, ...]:
    if isinstance(entry, str):
        name = group_named(entry)
        return (parse_rule(entry),) if name is None else groups(name, path)
    rules = _expand(entry.origin, (*path, "origin"), groups)
    # Replacing a member's own methods or paths could widen it.
    if any((rule.methods and entry.methods) or (rule.paths and entry.paths) for rule in rules):
        raise ScopeError(path, "the group has methods or paths of its own: narrow it in one place")
    return tuple(rule.narrowed(entry.methods, entry.paths) for rule in rules)


def _listener(spec: ScopeSpec) -> str | None:
    if not spec.listener:
        return None
    if (
        spec.listener != "auto"
        and not spec.allow_from
        and not parse_endpoint(spec.listener, 0)[0].is_loopback
    ):
        raise ScopeError(
            "listener",
            "whoever reaches this port is the task: bind 127.0.0.1, or list ranges in `allow_from`",
        )
    return spec.listener
