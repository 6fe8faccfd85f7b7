"""Names to addresses, with dnspython.

A name is always asked as it stands. A search suffix would turn the name that was allowed into another.
Failures are never cached, so service returns as soon as the name server does.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import dns.asyncresolver
import dns.exception
import dns.name
import dns.nameserver
import dns.rdatatype
import dns.resolver

from outgate_addons.ports import DnsFailure
from outgate_policies.model.origins import Address
from outgate_policies.policy import Policy

_CACHED_NAMES = 10_000
_LONGEST_TTL = 3600
_BRIEF_TTL = 5  # for the hosts file, and for an answer that lacks a family whose query failed
_CNAME_HOPS = 8
_AAAA_GRACE = 0.5  # how long an A answer waits for a slower AAAA answer
_RETRY_SECONDS = 2.0


class _Answer(NamedTuple):
    addresses: tuple[Address, ...]
    expires: float


class DnsResolver:
    def __init__(
        self,
        policy: Callable[[], Policy],
        *,
        resolv_conf: Path = Path("/etc/resolv.conf"),
        hosts_file: Path = Path("/etc/hosts"),
        cached_names: int = _CACHED_NAMES,
    ) -> None:
        self._policy = policy
        self._resolv_conf = resolv_conf
        self._hosts_file = hosts_file
        self._cached_names = cached_names
        self._servers: Sequence[tuple[str, int]] = ()
        self._cache: OrderedDict[str, _Answer] = OrderedDict()
        self._pending: dict[str, asyncio.Task[_Answer | DnsFailure]] = {}

    async def resolve(self, host: str) -> Sequence[Address]:
        """Every address of the name, IPv4 first."""
        policy = self._policy()
        if policy.resolvers != self._servers:
            self._servers, self._cache, self._pending = policy.resolvers, OrderedDict(), {}
        cached = self._cache.get(host)
        if cached and cached.expires > time.monotonic():
            self._cache.move_to_end(host)
            return cached.addresses
        # Shielded, because other requests may be waiting for the same look-up.
        outcome = await asyncio.shield(self._pending.get(host) or self._start(host, policy))
        if isinstance(outcome, DnsFailure):
            raise DnsFailure(str(outcome), timed_out=outcome.timed_out)
        return outcome.addresses

    def _start(self, host: str, policy: Policy) -> asyncio.Task[_Answer | DnsFailure]:
        # Bound now, so that a late answer from replaced name servers stays out of the new cache.
        cache, pending = self._cache, self._pending

        async def look_up() -> _Answer | DnsFailure:
            try:
                answer = cache[host] = await self._look_up(host, policy)
            except DnsFailure as failure:
                return failure
            cache.move_to_end(host)
            if len(cache) > self._cached_names:
                cache.popitem(last=False)
            return answer

        task = pending[host] = asyncio.create_task(look_up())
        task.add_done_callback(lambda _: pending.pop(host))
        return task

    async def _look_up(self, host: str, policy: Policy) -> _Answer:
        with suppress(ValueError):
            return _Answer((ip_address(host.strip("[]")),), float("inf"))
        if not policy.resolvers and (listed := _hosts(self._hosts_file).get(host)):
            return _Answer(listed, time.monotonic() + _BRIEF_TTL)
        try:
            name = dns.name.from_text(host)
        except dns.exception.DNSException:
            raise DnsFailure("the name is not valid in DNS") from None
        return await _ask_both(self._client(policy), name, policy.limits.dns_seconds)

    def _client(self, policy: Policy) -> dns.asyncresolver.Resolver:
        try:
            client = dns.asyncresolver.Resolver(str(self._resolv_conf), configure=not policy.resolvers)
        except (dns.exception.DNSException, ValueError):
            raise DnsFailure("the system names no usable name server: set network.resolvers") from None
        if policy.resolvers:
            client.nameservers = [dns.nameserver.Do53Nameserver(*server) for server in policy.resolvers]
        client.timeout = client.lifetime = policy.limits.dns_seconds
        return client


async def _ask_both(client: dns.asyncresolver.Resolver, name: dns.name.Name, seconds: float) -> _Answer:
    deadline = time.monotonic() + seconds
    ipv4, ipv6 = queries = [asyncio.create_task(_keep_asking(client, name, kind)) for kind in ("A", "AAAA")]
    try:
        await asyncio.wait([ipv4], timeout=seconds)
        left = deadline - time.monotonic()
        served = isinstance(first := _outcome(ipv4), _Answer) and first.addresses
        await asyncio.wait([ipv6], timeout=min(left, _AAAA_GRACE) if served else left)
        outcomes = [_outcome(query) for query in queries]
    finally:
        for query in queries:
            query.cancel()
    answers = [outcome for outcome in outcomes if isinstance(outcome, _Answer) and outcome.addresses]
    failures = [outcome for outcome in outcomes if isinstance(outcome, DnsFailure)]
    if not answers:
        raise failures[0] if failures else DnsFailure("the name has no address")
    latest = time.monotonic() + (_BRIEF_TTL if failures else _LONGEST_TTL)
    return _Answer(
        tuple(address for answer in answers for address in answer.addresses),
        min(latest, *(answer.expires for answer in answers)),
    )


def _outcome(query: asyncio.Task[_Answer | DnsFailure]) -> _Answer | DnsFailure:
    return query.result() if query.done() else _timed_out()


def _timed_out() -> DnsFailure:
    return DnsFailure("no name server answered in time", timed_out=True)


async def _keep_asking(
    client: dns.asyncresolver.Resolver, name: dns.name.Name, kind: str
) -> _Answer | DnsFailure:
    """Asks each server in turn. Earlier queries stay open: dnspython's own retry would miss a slow answer."""
    servers, queries = list(client.nameservers), []
    # Every server gets a turn within the limit, even if those before it are silent.
    pause = min(_RETRY_SECONDS, client.lifetime / len(servers))
    try:
        while True:
            for first in range(len(servers)):
                client = copy(client)
                client.nameservers = servers[first:] + servers[:first]
                queries.append(asyncio.create_task(_ask(client, name, kind)))
                done, _ = await asyncio.wait(queries, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
                if done:
                    return done.pop().result()
            pause *= 2
    finally:
        for query in queries:
            query.cancel()


async def _ask(client: dns.asyncresolver.Resolver, name: dns.name.Name, kind: str) -> _Answer | DnsFailure:
    """One family's addresses. dnspython's own messages repeat the name, so none is passed on."""
    expires = float("inf")
    for _ in range(_CNAME_HOPS):
        try:
            reply = await client.resolve(name, kind, search=False, raise_on_no_answer=False)
        except dns.resolver.NXDOMAIN:
            return DnsFailure("the name does not exist")
        except dns.exception.Timeout:
            return _timed_out()
        except (dns.exception.DNSException, OSError):
            return DnsFailure("no name server gave a usable answer")
        expires = min(expires, time.monotonic() + reply.chaining_result.minimum_ttl)
        # A chain that stops short of an address, with no SOA record to say there is none, goes on elsewhere.
        if reply.rrset or reply.canonical_name == name or _says_none(reply):
            return _Answer(tuple(ip_address(record.address) for record in reply.rrset or ()), expires)
        name = reply.canonical_name
    return DnsFailure("the name's CNAME chain is too long")


def _says_none(reply: dns.resolver.Answer) -> bool:
    return any(records.rdtype == dns.rdatatype.SOA for records in reply.response.authority)


def _hosts(path: Path) -> dict[str, tuple[Address, ...]]:
    try:
        status = path.stat()
        return _read_hosts(path, status.st_mtime_ns, status.st_size)
    except OSError:
        return {}


@lru_cache(maxsize=1)
def _read_hosts(path: Path, *_version: int) -> dict[str, tuple[Address, ...]]:
    found: dict[str, dict[Address, None]] = {}
    for line in path.read_text("utf-8-sig", errors="replace").splitlines():
        with suppress(ValueError):
            first, *names = line.partition("#")[0].lower().split()
            address = ip_address(first)
            for name in names:
                found.setdefault(name.removesuffix("."), {})[address] = None
    return {name: tuple(sorted(listed, key=lambda a: a.version)) for name, listed in found.items()}
