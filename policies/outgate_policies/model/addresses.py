"""Which addresses are private, and when a policy lets a host have one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_interface, ip_network

from outgate_policies.model.origins import Address, Origin
from outgate_policies.model.rules import (
    RuleError,
    is_listed_suffix,
    is_subdomain,
    parse_origin,
    registrable_domain,
)
from outgate_policies.model.verdict import Objection, Reason

type Network = IPv4Network | IPv6Network
type Endpoint = tuple[Address, int]

# From IANA's special-purpose registries (June 2025) and address-space plans. The longest prefix decides.
# `ipaddress.is_global` will not do: its answers differ between patch releases of Python.
_PRIVATE = (
    "0.0.0.0/8",  # this network
    "10.0.0.0/8",
    "100.64.0.0/10",  # carrier-grade NAT
    "127.0.0.0/8",
    "169.254.0.0/16",  # link-local, where clouds serve their metadata
    "172.16.0.0/12",
    "192.0.0.0/24",  # protocol assignments
    "192.0.2.0/24",  # documentation
    "192.88.99.0/24",  # 6to4 relays
    "192.168.0.0/16",
    "198.18.0.0/15",  # benchmarking
    "198.51.100.0/24",  # documentation
    "203.0.113.0/24",  # documentation
    "224.0.0.0/4",  # multicast
    "240.0.0.0/4",  # reserved, and broadcast
    "::/0",  # outside global unicast, all is local, multicast or reserved; IPv4-mapped addresses too
    "2001::/23",  # protocol assignments, Teredo among them
    "2001:db8::/32",  # documentation
    "2002::/16",  # 6to4
    "3fff::/20",  # documentation
)
_GLOBAL = (
    "0.0.0.0/0",
    "192.0.0.9/32",  # PCP anycast
    "192.0.0.10/32",  # TURN anycast
    "2000::/3",  # global unicast
    "2001:1::1/128",  # PCP anycast
    "2001:1::2/128",  # TURN anycast
    "2001:1::3/128",  # DNS-SD anycast
    "2001:3::/32",  # AMT
    "2001:4:112::/48",  # AS112
    "2001:20::/28",  # ORCHIDv2
    "2001:30::/28",  # drone entity tags
)
_NAT64 = IPv6Network("64:ff9b::/96")
_LOCAL_NAT64 = IPv6Network("64:ff9b:1::/48")
_MAPPED = IPv6Network("::ffff:0:0/96")
_LOOPBACK: dict[int, Address] = {4: IPv4Address("127.0.0.1"), 6: IPv6Address("::1")}


def _table(version: int) -> list[tuple[int, int, bool]]:
    rows = [(ip_network(text), text in _PRIVATE) for text in _PRIVATE + _GLOBAL]
    masks = [(int(net.netmask), int(net[0]), private) for net, private in rows if net.version == version]
    return sorted(masks, reverse=True)


_TABLES = {4: _table(4), 6: _table(6)}


@dataclass(frozen=True, slots=True)
class Grant:
    """One entry of `allow_private`: any of these hosts may be at any of these addresses."""

    hosts: tuple[str, ...]
    """From `parse_host`."""
    ranges: tuple[Network, ...] = ()
    endpoints: frozenset[Endpoint] = frozenset()

    @classmethod
    def parse(cls, hosts: Iterable[str], addresses: Iterable[str]) -> "Grant":
        places = [parse_place(text) for text in addresses]
        return cls(
            tuple(map(parse_host, hosts)),
            tuple(place for place in places if not isinstance(place, tuple)),
            frozenset(place for place in places if isinstance(place, tuple)),
        )

    def opens(self, origin: Origin, address: Address) -> bool:
        if not any(_names(pattern, origin.host) for pattern in self.hosts):
            return False
        if (address, origin.port) in self.endpoints:
            return True
        # A wide range must not open a cloud's metadata service by accident.
        return not _is_link_local(address) and any(address in network for network in self.ranges)


@lru_cache(maxsize=1024)
def is_private(address: Address) -> bool:
    if address in _NAT64:
        address = _low_ipv4(address)
    number = int(address)
    return next(private for mask, first, private in _TABLES[address.version] if number & mask == first)


def check_addresses(
    origin: Origin,
    addresses: Iterable[Address],
    grants: Sequence[Grant],
    own: Callable[[Address, int], bool],
) -> Objection | None:
    """Judge every address of an answer: one bad address refuses the name."""
    for address in addresses:
        real = _unwrapped(address)
        # Dialling the unspecified address reaches loopback.
        aliases = (real, _LOOPBACK[real.version]) if real.is_unspecified else (real,)
        if any(own(alias, origin.port) for alias in aliases):
            return Objection(Reason.PRIVATE_ADDRESS, "No policy opens Outgate's own ports.")
        if is_private(address) and not any(grant.opens(origin, real) for grant in grants):
            return Objection(
                Reason.PRIVATE_ADDRESS,
                "The host is at a private address, and network.allow_private does not name the two together.",
            )
    return None


def parse_host(text: str) -> str:
    """A host of `allow_private`: exactly one name or address, or `*.name` for a name's subdomains."""
    text = text.strip()
    name = text.removeprefix("*.")
    try:
        origin = parse_origin("https", name)
        if name.count(":") == 1 or "]:" in name:
            raise RuleError
    except RuleError:
        raise ValueError(
            'name each host alone, as in wiki.corp.example or "*.dev.corp.example"; '
            "a port goes with the address"
        ) from None
    if name == text:
        return origin.host
    if origin.address or is_listed_suffix(origin.host):
        raise ValueError(f"{origin.host} is an address or a public suffix, so it takes no wildcard")
    return f"*.{origin.host}"


def parse_place(text: str) -> Network | Endpoint:
    """An address of `allow_private`: a range, or one address and port."""
    text = text.strip()
    if text.count(":") == 1 or "]:" in text:
        address, port = parse_endpoint(text)
        return _unwrapped(address), port
    network = parse_range(text)
    if network[0].is_link_local and network[-1].is_link_local:
        raise ValueError("a link-local address is opened only with its port, as in 169.254.10.1:8080")
    if isinstance(network, IPv6Network) and (network.subnet_of(_MAPPED) or network.subnet_of(_NAT64)):
        raise ValueError("these addresses are judged by the IPv4 address inside them: write that range")
    return network


def parse_range(text: str) -> Network:
    try:
        interface = ip_interface(text.strip().removeprefix("[").removesuffix("]"))
    except ValueError:
        raise ValueError("not an IP address or range: write it as 10.1.0.0/16 or 10.1.2.3") from None
    if int(interface) != int(interface.network[0]):
        raise ValueError(f"write {interface.network} for the whole range, or {interface.ip} for one address")
    return interface.network


def parse_endpoint(text: str, lowest_port: int = 1) -> Endpoint:
    host, _, port = text.strip().rpartition(":")
    try:
        address = IPv6Address(host[1:-1]) if host[:1] + host[-1:] == "[]" else IPv4Address(host)
        if not port.isdecimal() or not lowest_port <= int(port) <= 65535:
            raise ValueError
    except ValueError:
        raise ValueError('not an IP address and port: write it as 127.0.0.1:3000 or "[::1]:3000"') from None
    return address, int(port)


def _names(pattern: str, host: str) -> bool:
    if not pattern.startswith("*."):
        return host == pattern
    parent = pattern[2:]
    # Under a label such as `internal` every name has the same owner.
    return is_subdomain(host, parent) if registrable_domain(parent) else host.endswith(pattern[1:])


def _unwrapped(address: Address) -> Address:
    """Where a connection to the address ends up, without any zone."""
    if address.version == 4:
        return address
    return _low_ipv4(address) if address in _MAPPED or address in _NAT64 else ip_address(address.packed)


def _is_link_local(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        inner = _low_ipv4(address) if address in _LOCAL_NAT64 else address.sixtofour
        return (inner or address).is_link_local
    return address.is_link_local


def _low_ipv4(address: Address) -> IPv4Address:
    return IPv4Address(address.packed[-4:])
