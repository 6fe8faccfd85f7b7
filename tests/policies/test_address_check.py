from ipaddress import IPv6Address, IPv6Network, ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outgate_policies.model.addresses import Grant, check_addresses, is_private
from outgate_policies.model.origins import parse_url

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
NAT64 = IPv6Network("64:ff9b::/96")
WIKI = Grant.parse(["Wiki.corp.example.", "*.dev.corp.example"], ["10.1.0.0/16", "127.0.0.1:3000"])
WIDE = Grant.parse(["wiki.corp.example"], ["0.0.0.0/0", "::/0"])


def passes(url, addresses, *grants, own=lambda address, port: False):
    objection = check_addresses(parse_url(url).origin, map(ip_address, addresses.split()), grants, own)
    assert objection is None or objection.reason == "private_address"
    return objection is None


def test_one_private_address_refuses_the_name():
    assert passes("https://a.example", "8.8.8.8 2600::1")
    assert not passes("https://a.example", "8.8.8.8 fd00::1 2600::1")


@pytest.mark.parametrize(
    ("url", "addresses", "expected"),
    [
        ("https://wiki.corp.example", "10.1.2.3", True),
        ("https://wiki.corp.example", "::ffff:10.1.2.3 64:ff9b::10.1.2.3", True),
        ("https://a.b.dev.corp.example", "10.1.2.3", True),
        ("http://wiki.corp.example:3000", "127.0.0.1", True),
        ("http://wiki.corp.example:3001", "127.0.0.1", False),
        ("https://wiki.corp.example", "10.1.2.3 10.2.0.1", False),
        ("https://a.wiki.corp.example", "10.1.2.3", False),
        ("https://dev.corp.example", "10.1.2.3", False),
        ("https://10.1.2.3", "10.1.2.3", False),
    ],
)
def test_a_grant_needs_both_the_host_and_the_address(url, addresses, expected):
    assert passes(url, addresses, WIKI) is expected


def test_the_host_of_one_grant_gains_nothing_from_the_address_of_another():
    assert not passes("https://wiki.corp.example", "10.9.0.1", WIKI, Grant.parse(["b.example"], ["10.9.0.1"]))


def test_a_wildcard_may_cover_a_private_top_level_label():
    grant = Grant.parse(["*.internal"], ["10.0.0.0/8"])
    assert passes("https://a.b.internal", "10.0.0.1", grant)
    assert not passes("https://internal", "10.0.0.1", grant)


@pytest.mark.parametrize(
    "address",
    [
        "169.254.9.9",
        "fe80::1",
        "::ffff:169.254.9.9",
        "64:ff9b::169.254.9.9",
        "64:ff9b:1::a9fe:909",
        "2002:a9fe:909::",
    ],
)
def test_no_range_opens_a_link_local_address(address):
    assert not passes("https://wiki.corp.example", address, WIDE)


def test_a_link_local_address_opens_with_its_port():
    grant = Grant.parse(["a.example"], ["169.254.9.9:80", "[fe80::1]:80"])
    assert passes("http://a.example", "169.254.9.9 fe80::1%eth0", grant)
    assert not passes("https://a.example", "169.254.9.9", grant)


def test_an_ipv6_range_does_not_open_the_ipv4_addresses_inside_it():
    assert not passes("https://a.example", "::ffff:10.0.0.1", Grant.parse(["a.example"], ["::/0"]))


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "::1", "0.0.0.0", "::", "::ffff:127.0.0.1", "::ffff:0.0.0.0", "8.8.8.8"]
)
def test_nothing_opens_our_own_ports(address):
    def own(address, port):
        return port == 8081 and str(address) in ("127.0.0.1", "::1", "8.8.8.8")

    assert not passes("http://wiki.corp.example:8081", address, WIDE, own=own)
    assert passes("http://wiki.corp.example:8082", address, WIDE, own=own)


@pytest.mark.parametrize(
    ("host", "address", "advice"),
    [
        ("*", "10.0.0.1", "name each host"),
        ("https://a.example", "10.0.0.1", "name each host"),
        ("a.example:443", "10.0.0.1", "a port goes with the address"),
        ("*.github.io", "10.0.0.1", "public suffix"),
        ("a.example", "169.254.0.0/16", "only with its port"),
        ("a.example", "169.254.9.9", "only with its port"),
        ("a.example", "fe80::/64", "only with its port"),
        ("a.example", "10.1.2.3/16", "10.1.0.0/16"),
        ("a.example", "10.1.0.0/16:80", "address and port"),
        ("a.example", "localhost:80", "address and port"),
        ("a.example", "::ffff:10.0.0.0/104", "IPv4 address inside"),
    ],
)
def test_a_grant_that_cannot_work_gets_advice(host, address, advice):
    with pytest.raises(ValueError, match=advice):
        Grant.parse([host], [address])


@seeded
@given(st.ip_addresses(v=4))
def test_nat64_is_judged_by_the_address_inside_and_other_wrappers_are_private(address):
    assert is_private(NAT64[int(address)]) == is_private(address)
    for text in (f"::ffff:{address}", f"::{address}", f"::ffff:0:{address}", f"64:ff9b:1::{address}"):
        assert is_private(IPv6Address(text))
    assert is_private(IPv6Address(0x2002 << 112 | int(address) << 80))


@seeded
@given(st.ip_addresses())
def test_whatever_python_knows_for_local_or_multicast_is_private(address):
    if address.is_loopback or address.is_link_local or address.is_multicast or address.is_unspecified:
        assert is_private(address)
    assert passes("https://a.example", str(address)) != is_private(address)
