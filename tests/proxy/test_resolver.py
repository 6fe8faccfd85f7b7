import asyncio
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import uvloop

from outgate._server import resolver
from outgate._server.resolver import DnsResolver
from outgate_addons.ports import DnsFailure
from outgate_policies.model.limits import Limits
from outgate_policies.policy import Policy
from tests.support import defer, free_port
from tests.support.names import ScriptedNameServer


class Subject:
    def __init__(self, folder):
        self.dns = name_server()
        self.hosts_file, self.resolv_conf = folder / "hosts", folder / "resolv.conf"
        self.policy = Policy(resolvers=(("127.0.0.1", self.dns.port),), limits=Limits(dns_seconds=20.0))
        self.resolver = DnsResolver(
            lambda: self.policy, hosts_file=self.hosts_file, resolv_conf=self.resolv_conf, cached_names=3
        )

    def change(self, **fields):
        self.policy = replace(self.policy, **fields)

    def resolve(self, host):
        return [str(address) for address in uvloop.run(self.resolver.resolve(host))]

    def failure(self, host):
        with pytest.raises(DnsFailure) as caught:
            self.resolve(host)
        assert host not in str(caught.value)
        return caught.value

    def times_asked(self, name):
        return sum(query[:2] == (name, "A") for query in self.dns.queries)


def name_server():
    server = ScriptedNameServer()
    defer(server.close)
    return server


@pytest.fixture
def it(tmp_path, monkeypatch):
    # On a busy machine, the real values would repeat a query or go without the AAAA answer.
    monkeypatch.setattr(resolver, "_RETRY_SECONDS", 20)
    monkeypatch.setattr(resolver, "_AAAA_GRACE", 20)
    return Subject(tmp_path)


@pytest.fixture
def system(it, monkeypatch):
    """The system's configuration is in force. resolv.conf has no way to name a port, so 53 is replaced."""
    from dns.resolver import BaseResolver

    reset = BaseResolver.reset

    def reset_to_lab_port(self):
        reset(self)
        self.port = it.dns.port

    monkeypatch.setattr(BaseResolver, "reset", reset_to_lab_port)
    it.resolv_conf.write_text("nameserver 127.0.0.1\nsearch corp.example\noptions ndots:5\n")
    it.change(resolvers=())
    return it


def test_both_families_are_returned_with_ipv4_first(it):
    it.dns.set("shop.example", "::1", "127.0.0.2")
    assert it.resolve("shop.example") == ["127.0.0.2", "::1"]


@pytest.mark.parametrize("address", ["127.0.0.2", "::1"])
def test_one_family_is_enough(it, address):
    it.dns.set("shop.example", address)
    assert it.resolve("shop.example") == [address]


@pytest.mark.parametrize("chase", [True, False])
def test_a_cname_chain_is_followed(it, chase):
    it.dns.set("shop.example", cname="a.cdn.example", chase=chase)
    it.dns.set("a.cdn.example", cname="b.cdn.example", chase=chase)
    it.dns.set("b.cdn.example", "127.0.0.2", "::1")
    assert it.resolve("shop.example") == ["127.0.0.2", "::1"]


@pytest.mark.parametrize("chase", [True, False])
def test_a_cname_loop_fails(it, chase):
    it.dns.set("a.example", cname="b.example", chase=chase)
    it.dns.set("b.example", cname="a.example", chase=chase)
    assert not it.failure("a.example").timed_out


def test_an_answer_is_kept_for_the_shortest_ttl_of_its_chain(it, monkeypatch):
    def resolve_after(seconds):
        monkeypatch.setattr(resolver, "time", SimpleNamespace(monotonic=lambda: began + seconds))
        return it.resolve("shop.example")

    began = time.monotonic()
    it.dns.set("shop.example", cname="cdn.example", ttl=60)
    it.dns.set("cdn.example", "127.0.0.2", then=["127.0.0.3"], ttl=600)
    assert resolve_after(0) == resolve_after(59) == ["127.0.0.2"]
    assert resolve_after(61) == ["127.0.0.3"]
    assert it.times_asked("shop.example") == 2


def test_a_ttl_of_zero_is_not_cached(it):
    it.dns.set("shop.example", "127.0.0.2", then=["127.0.0.3"])
    assert [it.resolve("shop.example") for _ in range(2)] == [["127.0.0.2"], ["127.0.0.3"]]


def test_the_cache_drops_the_name_least_recently_used(it):
    it.dns.set("*.example", "127.0.0.2", ttl=600)
    for name in "abcadab":
        it.resolve(f"{name}.example")
    assert (it.times_asked("a.example"), it.times_asked("b.example")) == (1, 2)


def test_concurrent_look_ups_share_a_query_that_outlives_a_cancelled_caller(it):
    it.dns.set("shop.example", "127.0.0.2", delay=0.1)

    async def together():
        first, *others = [asyncio.create_task(it.resolver.resolve("shop.example")) for _ in range(20)]
        await asyncio.sleep(0)
        first.cancel()
        return await asyncio.gather(*others)

    assert [str(answer[0]) for answer in uvloop.run(together())] == ["127.0.0.2"] * 19
    assert it.times_asked("shop.example") == 1


@pytest.mark.parametrize("fault", ["servfail", "refused", "silence", "garbage"])
def test_an_a_answer_serves_when_the_aaaa_query_fails(it, fault, monkeypatch):
    monkeypatch.setattr(resolver, "_AAAA_GRACE", 0.1)
    it.change(limits=Limits(dns_seconds=3600.0))
    it.dns.set("shop.example", "127.0.0.2", "::1", fault=fault, only="AAAA")
    assert it.resolve("shop.example") == ["127.0.0.2"]


def test_a_truncated_answer_is_asked_again_over_tcp(it):
    addresses = [f"127.0.1.{last}" for last in range(1, 101)]
    it.dns.set("shop.example", *addresses, truncate=True)
    assert set(it.resolve("shop.example")) == set(addresses)
    assert ("shop.example", "A", "tcp") in it.dns.queries


@pytest.mark.parametrize(
    ("trouble", "timed_out"),
    [({"fault": "silence"}, True), ({"delay": 30}, True), ({"fault": "servfail"}, False), ({}, False)],
)
def test_a_failure_is_reported_and_not_remembered(it, trouble, timed_out):
    patient = it.policy.limits
    it.change(limits=Limits(dns_seconds=0.2) if timed_out else patient)
    it.dns.set("shop.example", **trouble)
    assert it.failure("shop.example").timed_out == timed_out
    it.change(limits=patient)
    it.dns.set("shop.example", "127.0.0.2")
    assert it.resolve("shop.example") == ["127.0.0.2"]


def test_a_name_server_that_is_down_fails_the_look_up(it):
    it.change(resolvers=(("127.0.0.1", free_port()),), limits=Limits(dns_seconds=0.2))
    assert "name server" in str(it.failure("shop.example"))


def test_an_answer_that_is_slower_than_the_retries_is_taken(it, monkeypatch):
    monkeypatch.setattr(resolver, "_RETRY_SECONDS", 0.05)
    it.dns.set("shop.example", "127.0.0.2", delay=0.4)
    assert it.resolve("shop.example") == ["127.0.0.2"]


def test_a_lost_query_is_repeated(it, monkeypatch):
    monkeypatch.setattr(resolver, "_RETRY_SECONDS", 0.05)
    it.dns.set("shop.example", "127.0.0.2")
    respond = it.dns.respond
    it.dns.respond = lambda asked, reply: respond(asked, reply) if it.dns.queries.count(asked) > 1 else None
    assert it.resolve("shop.example") == ["127.0.0.2"]


def test_the_second_name_server_answers_when_the_first_is_silent(it):
    second = name_server()
    second.set("shop.example", "127.0.0.2")
    it.dns.fault = "silence"
    it.change(resolvers=(*it.policy.resolvers, ("127.0.0.1", second.port)), limits=Limits(dns_seconds=6.0))
    assert it.resolve("shop.example") == ["127.0.0.2"]


@pytest.mark.parametrize("host", ["a" * 64 + ".example", "abc." * 70 + "example", "a..example"])
def test_a_name_that_dns_cannot_carry_fails_without_a_query(it, host):
    it.failure(host)
    assert not it.dns.queries


def test_an_address_is_its_own_answer(it):
    assert (it.resolve("127.0.0.2"), it.resolve("[::1]")) == (["127.0.0.2"], ["::1"])
    assert not it.dns.queries


def test_a_reload_keeps_the_cache_unless_the_name_servers_change(it):
    other = name_server()
    other.set("shop.example", "127.0.0.4")
    it.dns.set("shop.example", "127.0.0.2", then=["127.0.0.3"], ttl=600)
    it.resolve("shop.example")
    it.change(limits=Limits())
    assert it.resolve("shop.example") == ["127.0.0.2"]
    it.change(resolvers=(("127.0.0.1", other.port),))
    assert it.resolve("shop.example") == ["127.0.0.4"]


def test_named_resolvers_replace_the_hosts_file(it):
    it.hosts_file.write_text("127.0.0.2 shop.example\n")
    assert "does not exist" in str(it.failure("shop.example"))


def test_the_hosts_file_comes_before_the_systems_name_server(system):
    system.hosts_file.write_bytes(
        b"\xef\xbb\xbf::1 wiki.example\r\n# caf\xe9\n\nnonsense here\n"
        b"127.0.0.2\twiki Wiki.Example. # shop.example\n"
    )
    system.dns.set("*.example", "127.0.0.3")
    assert system.resolve("wiki.example") == ["127.0.0.2", "::1"]
    assert system.resolve("shop.example") == ["127.0.0.3"]
    assert not system.dns.saw("wiki")


@pytest.mark.parametrize("host", ["wiki", "shop.example"])
def test_no_search_suffix_is_added(system, host):
    system.dns.set("*.corp.example", "127.0.0.2")
    system.failure(host)
    assert {query.name for query in system.dns.queries} == {host}


def test_a_system_with_no_name_server_is_told_the_remedy(system):
    system.resolv_conf.write_text("# empty\n")
    assert "network.resolvers" in str(system.failure("shop.example"))
