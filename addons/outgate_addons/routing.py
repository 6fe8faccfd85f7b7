"""Resolves a cleared request's host and checks every address, before anything is dialled."""

from collections.abc import Callable

from outgate_addons.faults import Refused
from outgate_addons.mitm import Route, Trust
from outgate_addons.ports import DnsFailure, Registry, Resolver
from outgate_policies.addresses import check_addresses
from outgate_policies.origins import Address, Origin
from outgate_policies.policy import Policy
from outgate_policies.verdict import Reason


class Router:
    def __init__(
        self, registry: Registry, resolver: Resolver, is_own: Callable[[Address, int], bool]
    ) -> None:
        self._registry = registry
        self._resolver = resolver
        self._is_own = is_own
        self._trusted: tuple[Policy, bytes, Trust] | None = None

    async def route(self, origin: Origin, *, http2: bool, websocket: bool) -> Route:
        parent = self._registry.policy.parent_proxy
        addresses: tuple[Address, ...] = ()
        if origin.address:
            addresses = (origin.address,)
        elif not (parent and parent.resolve == "parent"):
            try:
                addresses = tuple(await self._resolver.resolve(origin.host))
            except DnsFailure as failure:
                raise Refused(Reason.DNS_FAILURE, str(failure), 504 if failure.timed_out else None) from None
            if not addresses:
                raise Refused(Reason.DNS_FAILURE)
        policy = self._registry.policy  # it may have been reloaded during the look-up
        if addresses and (
            objection := check_addresses(origin, addresses, policy.allow_private, self._is_own)
        ):
            raise Refused.of(objection)
        return Route(
            origin, addresses, self._trust(policy), parent, http2 and origin.scheme == "https", websocket
        )

    def _trust(self, policy: Policy) -> Trust:
        """The same object until the CA file changes, since open connections are kept under it."""
        if self._trusted is None or self._trusted[0] is not policy:
            pem = policy.upstream_ca.read_bytes() if policy.upstream_ca else b""
            unchanged = self._trusted and self._trusted[1] == pem and self._trusted[2]
            self._trusted = policy, pem, unchanged or Trust(policy.upstream_ca)
        return self._trusted[2]
