"""Resolves a cleared request's host and checks every address. Until here, no resolver has heard of it."""

import asyncio
from contextlib import suppress
from ipaddress import ip_address

from mitmproxy import http

from outgate_addons.exchange.deadline import within
from outgate_addons.exchange.faults import Refused
from outgate_addons.exchange.state import Exchange
from outgate_addons.ports import DnsFailure, Ports, standing_of
from outgate_policies.model.addresses import check_addresses
from outgate_policies.model.origins import Address, Origin
from outgate_policies.model.verdict import Objection, Reason
from outgate_policies.policy import ParentProxy

_PARENT = Objection(Reason.PRIVATE_ADDRESS, "The parent proxy is not a destination.")


class Addresses:
    def __init__(self, ports: Ports) -> None:
        self._ports = ports

    async def request(self, flow: http.HTTPFlow) -> None:
        exchange = Exchange.of(flow)
        origin = exchange.request.origin
        if not exchange.verdict.passes or origin is None or flow.response or exchange.ruling:
            return
        # A stop that came after the scope's check has not reached it, since it was not yet cleared.
        if stopped := standing_of(exchange.task):
            return exchange.weigh(stopped)
        exchange.cleared = True
        exchange.interruption.allow()
        exchange.parent = parent = self._ports.registry.policy.parent_proxy
        try:
            exchange.addresses = addresses = await self._resolve(origin, parent)
        except Refused as failure:
            return exchange.weigh(failure.objection)
        if parent and origin.port == parent.port and await _is_parent(parent, origin, addresses):
            exchange.weigh(_PARENT)
        elif addresses:
            grants = self._ports.registry.policy.allow_private  # it may have been reloaded during the look-up
            exchange.weigh(check_addresses(origin, addresses, grants, self._ports.is_own))

    async def _resolve(self, origin: Origin, parent: ParentProxy | None) -> tuple[Address, ...]:
        resolver, limits = self._ports.resolver, self._ports.registry.policy.limits
        if origin.address:
            return (origin.address,)
        # `localhost` is never left to a parent, which may well run beside Outgate's own ports.
        is_for_parent = parent and parent.resolve == "parent" and not f".{origin.host}".endswith(".localhost")
        if resolver is None or is_for_parent:
            return ()
        try:
            seconds = limits.dns_seconds + limits.decision_seconds
            addresses = tuple(await within(seconds, resolver.resolve(origin.host)))
        except DnsFailure as failure:
            raise Refused(Reason.DNS_FAILURE, str(failure), 504 if failure.timed_out else None) from None
        if not addresses:
            raise Refused(Reason.DNS_FAILURE)
        return addresses


async def _is_parent(parent: ParentProxy, origin: Origin, addresses: tuple[Address, ...]) -> bool:
    """A request to the parent itself would reach its manager pages, under Outgate's login."""
    found = []
    with suppress(OSError):  # then the parent cannot be dialled either
        found = await asyncio.get_running_loop().getaddrinfo(parent.host, parent.port)
    own = {ip_address(entry[4][0]) for entry in found}
    plain = {getattr(address, "ipv4_mapped", None) or address for address in addresses}
    return origin.host.strip("[]") == parent.host or not own.isdisjoint(plain)
