"""Resolves a cleared request's host and checks every address, before anything is dialled."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

from outgate_addons.faults import Refused
from outgate_addons.mitm import Route, Trust
from outgate_addons.ports import DnsFailure, Registry, Resolver
from outgate_policies.model.addresses import check_addresses
from outgate_policies.model.origins import Address, Origin
from outgate_policies.model.verdict import Reason
from outgate_policies.policy import ParentProxy, Policy


class Router:
    def __init__(
        self, registry: Registry, resolver: Resolver, is_own: Callable[[Address, int], bool]
    ) -> None:
        self._registry = registry
        self._resolver = resolver
        self._is_own = is_own
        self._trusted: tuple[Policy, bytes, Trust] | None = None

    async def route(self, origin: Origin, *, http2: bool, websocket: bool) -> Route:
        parent, limits = self._registry.policy.parent_proxy, self._registry.policy.limits
        addresses: tuple[Address, ...] = ()
        if origin.address:
            addresses = (origin.address,)
        # `localhost` is never left to a parent, which may well run beside Outgate's own ports.
        elif not (parent and parent.resolve == "parent") or f".{origin.host}".endswith(".localhost"):
            try:
                async with asyncio.timeout(limits.dns_seconds + limits.decision_seconds):
                    addresses = tuple(await self._resolver.resolve(origin.host))
            except DnsFailure as failure:
                raise Refused(Reason.DNS_FAILURE, str(failure), 504 if failure.timed_out else None) from None
            if not addresses:
                raise Refused(Reason.DNS_FAILURE)
        if parent and origin.port == parent.port and await _is_parent(parent, origin, addresses):
            raise Refused(Reason.PRIVATE_ADDRESS, "The parent proxy is not a destination.")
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


async def _is_parent(parent: ParentProxy, origin: Origin, addresses: tuple[Address, ...]) -> bool:
    """A request to the parent itself would reach its manager pages, under Outgate's login."""
    found = []
    with suppress(OSError):  # then the parent cannot be dialled either
        found = await asyncio.get_running_loop().getaddrinfo(parent.host, parent.port)
    own = {ip_address(entry[4][0]) for entry in found}
    plain = {getattr(address, "ipv4_mapped", None) or address for address in addresses}
    return origin.host.strip("[]") == parent.host or not own.isdisjoint(plain)
