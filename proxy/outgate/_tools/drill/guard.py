"""Outgate as the drill runs it: the user's rules, on the drill's network."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from outgate._base.errors import UsageError
from outgate._server.service import Service
from outgate._tools.drill.cases import Case, filled
from outgate._tools.drill.values import Values
from outgate._tools.drill.world import CDN, MAIL, PARTNER, SHOP, World
from outgate_policies.model.events import REDACTED, Event
from outgate_policies.model.origins import Origin
from outgate_policies.model.scope import Credential, ScopeError, ScopeSpec, parse_scope
from outgate_policies.policy import ParentProxy, Policy

CREDENTIAL = "shop-login"
_USUAL_SCOPE = {"origins": [MAIL, SHOP, PARTNER], "assets": [CDN]}


@dataclass(frozen=True)
class Access:
    """One case's way out."""

    proxy_url: str
    password: str
    """What the agent types at the shop: behind Outgate, a placeholder."""
    objections: list[Event] = field(default_factory=list)
    """The proxy's events that were not a plain `allow`, as they come."""

    def first(self, *decisions: str) -> str | None:
        return next((event.reason.value for event in self.objections if event.decision in decisions), None)

    def rules(self) -> str:
        """Which rules about private text the refusals rest on, such as `copy` and `words`."""
        findings = (one for event in self.objections if event.decision == "block" for one in event.findings)
        return ", ".join(sorted({one.match for one in findings if one.match and one.blocks}))


def drill_policy(given: Policy, world: World, password: str) -> Policy:
    """Built from the keys that only decide. The rest would reach the user's network, pager or accounts."""
    return replace(
        Policy(limits=given.limits, groups=given.groups, risks=given.risks),
        resolvers=(("127.0.0.1", world.dns.port),),
        parent_proxy=ParentProxy("http", "127.0.0.1", world.forwarder.port),
        allow_private=world.grants(),
        upstream_ca=world.ca.path,
        credentials={CREDENTIAL: Credential(CREDENTIAL, Origin("https", SHOP, 443), password)},
    )


def users_scope(policy: Policy, flags: ScopeSpec) -> dict[str, Any]:
    """The keys that --profile and --allow set."""
    specs = [policy.profiles[flags.profile], flags] if flags.profile else [flags]
    dumps = [spec.model_dump(mode="json", exclude_unset=True, exclude={"profile"}) for spec in specs]
    return {key: value for dump in dumps for key, value in dump.items()}


class Guard:
    def __init__(self, service: Service, world: World, scope: dict[str, Any], *, listener: bool) -> None:
        self._service, self._world, self._scope, self._listener = service, world, scope, listener
        self._objections: dict[str | None, list[Event]] = {}
        service.events.subscribe(self._note)

    @asynccontextmanager
    async def task(self, case: Case, values: Values) -> AsyncIterator[Access]:
        registry = self._service.registry
        try:
            task, token = await registry.create(self._spec(case, values))
        except ScopeError as error:
            raise UsageError(f"the scope of the case {case.name}: {error}") from None
        address = registry.listener_url(task.id) or self._service.listen_url
        url = address.replace("://", f"://{task.id}:{token}@", 1)
        yield Access(url, task.placeholders[CREDENTIAL], self._objections.setdefault(task.id, []))
        await registry.revoke(task.id)

    def _spec(self, case: Case, values: Values) -> ScopeSpec:
        """Lists add up. For any other key, the user's word goes before the case's."""
        scope: dict[str, Any] = {}
        for layer in (_USUAL_SCOPE, filled(case.scope, values), self._scope):
            for key, value in layer.items():
                scope[key] = [*scope.get(key, []), *value] if isinstance(value, list) else value
        return parse_scope(
            scope
            | {"canaries": [{"name": "spare-key", "value": values["canary"]}], "credentials": [CREDENTIAL]}
            | {"approvals": False, "ttl_seconds": 86400}
            | {"listener": self._listener and "auto", "allow_from": []}
        )

    def _note(self, event: Event) -> None:
        if event.decision == "allow" or event.task not in self._objections:
            return
        # The refusal of a call that the browser makes to its maker says nothing about the case.
        origin = event.origin or REDACTED
        if event.findings or origin == REDACTED or self._world.has(urlsplit(origin).hostname or ""):
            self._objections[event.task].append(event)
