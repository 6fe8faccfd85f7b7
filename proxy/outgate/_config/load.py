"""From a policy file to a `Policy`: all of it is valid, or none of it is used."""

import re
import secrets
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import ada_url
from cryptography import x509
from pydantic import ValidationError

from outgate._base.errors import UsageError
from outgate._config.credentials import read_credential
from outgate._config.deny_lists import read_deny_list
from outgate._config.document import Document, YamlError, pasting_hint
from outgate._config.models import (
    CanaryEntry,
    CollectorEntry,
    DenySection,
    ParentEntry,
    PolicyFile,
    ProfileEntry,
    TaskEntry,
    WebhookEntry,
    parse_console_url,
    parse_resolver,
)
from outgate._config.sources import Sources
from outgate_policies.checks.risks import RiskRule
from outgate_policies.model.addresses import Grant
from outgate_policies.model.deny import Denials, parse_denied
from outgate_policies.model.origins import InvalidUrl, Url, parse_url
from outgate_policies.model.rules import Rule
from outgate_policies.model.scope import Canary
from outgate_policies.model.scope_errors import KeyPath, ScopeError, explain, unknown
from outgate_policies.model.scope_spec import CanarySpec, ScopeKeys, ScopeSpec, group_named
from outgate_policies.policy import (
    Collector,
    ParentProxy,
    Policy,
    StandingTask,
    Webhook,
    expand_rules,
    make_canary,
)

MAX_GROUP_DEPTH = 16
_TOKEN = re.compile(r"[!-~]{8,1024}")
_HEADER = re.compile(r"\s*([\w-]+)\s*=\s*([!-~](?:[ -~]*[!-~])?)\s*", re.ASCII)
_UNKNOWN_TOKEN = secrets.token_urlsafe(32)


def load_policy(path: Path | None) -> Policy:
    """Raises `UsageError`, with the file and line."""
    return Policy() if path is None else read_policy(Sources(path), path)


def read_policy(sources: Sources, shown: Path) -> Policy:
    try:
        text = sources.read(sources.policy)
    except ValueError as error:
        raise UsageError(f"cannot read the policy {shown}: {error}") from None
    try:
        return _build(_validate(Document(text).data), sources)
    except YamlError as error:
        line, problem = error.line, str(error)
    except ScopeError as error:
        # Parsed again, so that a valid policy with many canaries need not keep its whole tree meanwhile.
        line, problem = Document(text).line_of(error.path), str(error)
    raise UsageError(f"{shown}:{line}: {problem}{pasting_hint(text)}")


def _validate(data: object) -> PolicyFile:
    try:
        return PolicyFile.model_validate({} if data is None else data)
    except ValidationError as error:
        raise explain(error, PolicyFile) from None


def _build(file: PolicyFile, sources: Sources) -> Policy:
    network = file.network
    policy = Policy(
        resolvers=tuple(map(parse_resolver, network.resolvers)),
        allow_private=tuple(Grant.parse(entry.hosts, entry.addresses) for entry in network.allow_private),
        upstream_ca=None if network.upstream_ca is None else _upstream_ca(network.upstream_ca, sources),
        parent_proxy=_parent(network.parent_proxy, sources) if network.parent_proxy else None,
        limits=file.limits,
        webhooks=tuple(
            _webhook(entry, sources, ("alerts", "webhooks", index))
            for index, entry in enumerate(file.alerts.webhooks)
        ),
        console_url=file.alerts.console_url and parse_console_url(file.alerts.console_url),
        groups=_groups(file),
        event_format=file.events.format,
        collector=_collector(file.events.otlp, sources) if file.events.otlp else None,
        canaries=tuple(
            _canary(entry, sources, ("canaries", index)) for index, entry in enumerate(file.canaries)
        ),
        credentials={name: read_credential(name, entry, sources) for name, entry in file.credentials.items()},
        profiles={name: _spec(entry, sources, ("profiles", name)) for name, entry in file.profiles.items()},
        tasks={name: _task(entry, sources, ("tasks", name)) for name, entry in file.tasks.items()},
    )
    _check_scopes(policy)
    return replace(
        policy,
        deny=_deny(file.deny, policy, sources),
        risks=tuple(
            RiskRule(
                entry.risk,
                policy.expand(entry, ("risks", index)),
                "origin" not in entry.model_fields_set,
                tuple(entry.fields),
            )
            for index, entry in enumerate(file.risks)
        ),
        files=tuple(sources.files),
        stamps=tuple(sources.files.values()),
        variables=tuple(sources.variables),
    )


def _check_scopes(policy: Policy) -> None:
    for name, spec in policy.profiles.items():
        if spec.profile is not None:
            raise ScopeError(
                ("profiles", name, "profile"), "profiles do not nest: share rules through `groups`"
            )
        _compile(policy, spec, ("profiles", name))
    ports: dict[str, str] = {}
    for name, task in policy.tasks.items():
        listener = _compile(policy, task.spec, ("tasks", name))
        if (
            listener
            and listener != "auto"
            and not listener.endswith(":0")
            and ports.setdefault(listener, name) != name
        ):
            raise ScopeError(
                ("tasks", name, "listener"), f"task {ports[listener]} has this port: pick another"
            )


def _compile(policy: Policy, spec: ScopeSpec, where: KeyPath) -> str | None:
    try:
        return policy.compile(spec).listener
    except ScopeError as error:
        raise error.under(*where) from None


def _groups(file: PolicyFile) -> dict[str, tuple[Rule, ...]]:
    done: dict[str, tuple[Rule, ...]] = {}
    trail: list[str] = []

    def expand(name: str, where: KeyPath) -> tuple[Rule, ...]:
        if name not in file.groups:
            raise ScopeError(where, unknown("group", name, list(file.groups)))
        if name in trail:
            circle = " -> ".join([*trail[trail.index(name) :], name])
            raise ScopeError(where, f"a group cannot include itself ({circle}): take one of these out")
        if len(trail) > MAX_GROUP_DEPTH:
            raise ScopeError(where, f"groups nest more than {MAX_GROUP_DEPTH} deep: list the rules directly")
        if name not in done:
            trail.append(name)
            done[name] = expand_rules(file.groups[name], ("groups", name), expand)
            trail.pop()
        return done[name]

    return {name: expand(name, ("groups", name)) for name in file.groups}


def _deny(section: DenySection, policy: Policy, sources: Sources) -> Denials:
    rules: list[Rule] = []
    for index, entry in enumerate(section.origins):
        text = entry if isinstance(entry, str) else entry.origin
        if group_named(text) is not None:
            rules += policy.expand(entry, ("deny", "origins", index))
        else:
            rule = parse_denied(text)
            rules.append(rule if isinstance(entry, str) else rule.narrowed(entry.methods, entry.paths))
    lists = [read_deny_list(name, sources, ("deny", "lists", at)) for at, name in enumerate(section.lists)]
    return Denials(rules, lists)


def _canary(entry: CanaryEntry, sources: Sources, where: KeyPath) -> Canary:
    return make_canary(entry.name, sources.required(entry, "value", where), entry.home, where)


def _spec(entry: ProfileEntry, sources: Sources, where: KeyPath) -> ScopeSpec:
    given = {key: getattr(entry, key) for key in entry.model_fields_set & ScopeKeys.model_fields.keys()}
    if entry.canaries:
        given["canaries"] = [
            CanarySpec.model_construct(
                name=each.name,
                home=each.home,
                value=sources.required(each, "value", (*where, "canaries", index)),
            )
            for index, each in enumerate(entry.canaries)
        ]
    return ScopeSpec(**given)


def _task(entry: TaskEntry, sources: Sources, where: KeyPath) -> StandingTask:
    # A task that is reached by its own port needs no login that anyone knows.
    token = (sources.optional if entry.listener else sources.required)(entry, "token", where)
    if token is not None and not _TOKEN.fullmatch(token := token.strip()):
        raise ScopeError(
            (*where, "token"),
            "a token is 8 to 1024 ASCII characters with no space: make one with `openssl rand -hex 24`",
        )
    return StandingTask(_spec(entry, sources, where), token or _UNKNOWN_TOKEN)


def _upstream_ca(name: str, sources: Sources) -> Path:
    where = ("network", "upstream_ca")
    path, text = sources.read_named(name, where)
    try:
        x509.load_pem_x509_certificates(text.encode())
    except (ValueError, x509.InvalidVersion):
        raise ScopeError(where, f"{path} holds no valid certificate: give a PEM file") from None
    return path


def _parent(entry: ParentEntry, sources: Sources) -> ParentProxy:
    where = ("network", "parent_proxy")
    text = sources.required(entry, "url", where).strip()
    url = _http_url(text, where, "http://user:password@proxy.corp.example:3128")
    if url.path != "/" or url.query or "#" in text:
        raise ScopeError(
            (*where, "url"), "a proxy's URL has no path: percent-encode `/`, `?` and `#` in a login"
        )
    parts = ada_url.URL(text)
    login = (
        f"{unquote(parts.username)}:{unquote(parts.password)}" if parts.username or parts.password else None
    )
    return ParentProxy(url.origin.scheme, url.origin.host.strip("[]"), url.origin.port, login, entry.resolve)


def _webhook(entry: WebhookEntry, sources: Sources, where: KeyPath) -> Webhook:
    text = sources.required(entry, "url", where).strip()
    _http_url(text, where, "https://hooks.example/outgate")
    secret = sources.optional(entry, "secret", where)
    return Webhook(ada_url.normalize_url(text), secret, frozenset(entry.events), entry.format)


def _collector(entry: CollectorEntry, sources: Sources) -> Collector:
    where = ("events", "otlp")
    text = sources.required(entry, "url", where).strip()
    if _http_url(text, where, "http://collector:4318").path == "/":
        text = ada_url.replace_url(text, pathname="/v1/logs")
    headers = []
    # As OTEL_EXPORTER_OTLP_HEADERS has them, since that is what vendors tell their users to paste.
    for pair in filter(str.strip, re.split(r"[,\n]", sources.optional(entry, "headers", where) or "")):
        if not (header := _HEADER.fullmatch(unquote(pair))):
            raise ScopeError(
                (*where, "headers"),
                "write NAME=VALUE in ASCII, with commas between, as in api-key=KEY,team=a",
            )
        headers.append((header[1], header[2]))
    return Collector(ada_url.normalize_url(text), tuple(headers), entry.format)


def _http_url(text: str, where: KeyPath, example: str) -> Url:
    try:
        if not text.lower().startswith(("http://", "https://")):
            raise InvalidUrl
        return parse_url(text)
    except InvalidUrl:
        raise ScopeError((*where, "url"), f"not an HTTP or HTTPS URL: write it as {example}") from None
