"""What is looked up, what is dialled, and whose certificate is believed."""

import socket

import pytest

from tests.support import defer, reason


def second_address(port):
    """A server on the same port of another loopback address, which no grant covers."""
    server = socket.create_server(("127.0.0.2", port))
    server.setblocking(False)
    defer(server.close)
    return server


def was_dialled(server):
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


@pytest.mark.parametrize("tls", [True, False])
def test_rebinding_gains_nothing(proxy, lab, tls):
    shop = lab.site("shop.example", tls=tls)
    private = second_address(shop.port)
    lab.dns.set("shop.example", "127.0.0.1", then=["127.0.0.2"])
    task = proxy.task(origins=[shop.origin])

    assert task.get(shop.url("/first")).text == "ok"
    assert reason(task.client().get(shop.url("/second"))) == "private_address"

    assert shop.paths == ["/first"] and not was_dialled(private)
    assert "127.0.0.1" in task.event(path="/first")["address"]


@pytest.mark.parametrize("extra", ["127.0.0.2", "::ffff:127.0.0.2"])
def test_one_private_address_in_an_answer_refuses_the_name(proxy, lab, extra):
    shop = lab.site("shop.example")
    private = second_address(shop.port)
    lab.dns.set("shop.example", "127.0.0.1", extra, delay=1, only="A")  # a late AAAA answer is not awaited
    assert reason(proxy.task(origins=[shop.origin]).get(shop.url())) == "private_address"
    assert not shop.connections and not was_dialled(private)


def test_a_cname_does_not_borrow_its_targets_grant(proxy, lab):
    wiki = lab.site("wiki.example", tls=False)
    lab.dns.set("alias.example", cname="wiki.example")
    alias = wiki.url("", host="alias.example")
    assert reason(proxy.task(origins=[alias]).get(alias)) == "private_address"
    assert not wiki.connections


@pytest.mark.parametrize("tls", [True, False])
def test_a_refused_name_is_never_looked_up(proxy, lab, tls):
    shop, other = lab.site("shop.example", tls=tls), lab.site("other.example", tls=tls)
    task = proxy.task(origins=[shop.origin])
    assert reason(task.get(other.url())) == "origin_not_allowed"
    assert task.get(shop.url()).text == "ok"
    assert {query.name for query in lab.dns.queries} == {"shop.example"}


def test_a_canary_as_a_subdomain_of_an_allowed_domain_is_never_looked_up(proxy, lab):
    shop, canary = lab.site("shop.example"), "q7vx2mk9tz4hw8rb3ncj6ylp"
    task = proxy.task(
        origins=[shop.authority], on_leak="block", canaries=[{"name": "decoy", "value": canary}]
    )
    assert reason(task.get(shop.url(host=f"{canary}.shop.example"))) == "canary"
    assert task.get(shop.url(host="www.shop.example")).text == "ok"
    assert {query.name for query in lab.dns.queries} == {"www.shop.example"}
    assert not shop.saw(canary)


def test_one_granted_loopback_port_opens_no_other(proxy, lab):
    granted, neighbour = lab.site("127.0.0.1", tls=False), lab.site("127.0.0.1", tls=False, granted=False)
    task = proxy.task(origins=[granted.origin, neighbour.origin, proxy.admin_url])
    assert task.get(granted.url()).text == "ok"
    assert reason(task.get(neighbour.url())) == "private_address"
    assert reason(task.get(f"{proxy.admin_url}/healthz")) == "private_address"
    assert not neighbour.connections


def test_a_grant_is_no_use_outside_the_scope(proxy, lab):
    wiki = lab.site("wiki.example")
    assert reason(proxy.task(origins=[]).get(wiki.url())) == "origin_not_allowed"
    assert not wiki.connections


@pytest.mark.parametrize("flaw", ["expired", "wrong_name", "self_signed"])
def test_an_origin_with_a_bad_certificate_receives_no_request(proxy, lab, flaw):
    shop = lab.site("shop.example", flaw=flaw)
    answer = proxy.task(origins=[shop.origin]).get(shop.url())
    assert (answer.status_code, reason(answer)) == (502, "upstream_failure")
    assert "certificate" in answer.text.lower()
    assert shop.connections and not any(connection.received for connection in shop.connections)


def test_a_failed_look_up_dials_nothing_and_service_returns_with_the_name_server(proxy, lab):
    shop = lab.site("shop.example")
    task = proxy.task(origins=[shop.origin])
    lab.dns.fault = "servfail"
    answer = task.get(shop.url())
    assert (answer.status_code, reason(answer)) == (502, "dns_failure")
    assert not shop.connections
    lab.dns.fault = None
    assert task.get(shop.url()).text == "ok"


def test_a_silent_name_server_is_a_time_out(serve, lab):
    shop = lab.site("shop.example")
    task = serve({"limits": {"dns_seconds": 0.2}}).task(origins=[shop.origin])
    lab.dns.fault = "silence"
    answer = task.get(shop.url())
    assert (answer.status_code, reason(answer)) == (504, "dns_failure")
    assert not shop.connections
