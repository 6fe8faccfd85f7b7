"""Bytes that never become a request are scanned all the same."""

import socket
import ssl

import dns.message
import pytest

from outgate._tools.lab.listener import Listener
from tests.addons.raw import Http2, connect_head, head, leaks, new_canary, outputs, watched
from tests.support import defer, eventually, reason


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("shop.example")


def untrusting_handshake(task, site, text):
    with pytest.raises(ssl.SSLError):
        task.connect(site).start_tls(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), f"{text}.example")


def reset_stream(task, site, text):
    client = Http2(task, site)
    client.h2.reset_stream(client.queue(path=f"/{text}", end=False))
    client.flush()


def before_a_broken_frame(task, site, text):
    client = Http2(task, site)
    client.queue(path=f"/{text}")
    client.flush(b"\0\0\1\6\0\0\0\0\0!")  # a PING of one byte


def http2_rejects(fields, body):
    def send(task, site, text):
        client = Http2(task, site)
        client.queue([(name, value.format(text)) for name, value in fields], body.format(text).encode())
        client.flush()

    return send


def leaves(say):
    return lambda task, site, text: say(task, site, text).socket.shutdown(socket.SHUT_WR)


WAYS = {
    "connect and wait": lambda task, site, text: task.connect(f"{text}.{site.authority}"),
    "connect and leave": leaves(lambda task, site, text: task.connect(f"{text}.{site.authority}")),
    "connect and leave at once": leaves(
        lambda task, site, text: task.socket().send(connect_head(task, site.authority) + text)
    ),
    "connect header": leaves(
        lambda task, site, text: task.socket().send(connect_head(task, site.authority, f"X-Note: {text}"))
    ),
    "connect with a body": lambda task, site, text: task.socket().send(
        connect_head(task, site.authority, f"Content-Length: {len(text)}") + text
    ),
    "handshake and wait": lambda task, site, text: task.tls(f"{text}.{site.authority}"),
    "sni": lambda task, site, text: task.tls(site, sni=f"{text}.example"),
    "alpn": lambda task, site, text: task.tls(site, alpn=(text,)),
    "failed handshake": untrusting_handshake,
    "broken hello": lambda task, site, text: task.connect(site).send(f"\x16\x09\x09\x00\x00{text}"),
    "half a head": leaves(lambda task, site, text: task.tls(site).send(f"GET /{text} HTTP/1.1\r\n")),
    "half a body": leaves(
        lambda task, site, text: task.tls(site).send(head(site, "Content-Length: 99", method="PUT") + text)
    ),
    "h2 reset": reset_stream,
    "h2 broken frame": before_a_broken_frame,
    "h2 invalid length": http2_rejects([("content-length", "x"), ("x-note", "{}")], ""),
    "h2 body past its length": http2_rejects([("content-length", "1")], "{}"),
    "h2 with no preface": lambda task, site, text: task.tls(site, alpn=("h2",)).send(text),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_canary_is_counted_once_though_no_request_follows(proxy, lab, shop, way):
    task, canary = watched(proxy, shop)

    with leaks(proxy, 1):
        WAYS[way](task, shop, canary)

    assert task.event(reason="canary")["decision"] == "block"
    assert not shop.received.strip() and not lab.dns.queries
    assert canary not in outputs(proxy)


def test_a_goaway_does_not_quote_the_request(proxy, shop):
    task, canary = watched(proxy, shop)
    client = Http2(task, shop)

    with leaks(proxy, 1):
        client.queue([("content-length", canary)])
        client.flush()
        assert canary.encode() not in client.wire.read_to_end()


@pytest.mark.parametrize(
    "host", ["a_b$.example", "*.example", "a..example", "a" * 280, "[::1]", ".", "%", ""]
)
def test_a_tunnel_to_an_odd_name_gets_a_refusal_that_can_be_read(proxy, lab, host):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    wire = proxy.task().connect(f"{host}:443").start_tls(context, None)

    assert reason(wire.send("GET / HTTP/1.1\r\n\r\n").response()) in ("origin_not_allowed", "invalid_url")
    assert not lab.dns.queries


def test_an_unused_tunnel_dials_nothing_and_is_no_event(proxy, lab, shop):
    task, _ = watched(proxy, shop)

    task.tls(shop).close()
    task.connect("elsewhere.example:443").close()
    assert not lab.dns.queries and not shop.received.strip()

    assert task.get(shop.url()).text == "ok"
    assert [event["decision"] for event in eventually(task.events)] == ["allow"]


def test_dns_in_a_tunnel_is_not_relayed_even_to_an_allowed_name_server(proxy, lab):
    lab.dns.set("dns.example", "127.0.0.1")
    lab.grant(["dns.example"], lab.dns.port)
    canary, authority = new_canary(), f"dns.example:{lab.dns.port}"
    task = proxy.task(
        origins=[f"http://{authority}"], on_leak="block", canaries=[{"name": "decoy", "value": canary}]
    )

    for name, why in ((f"{canary}.example", "canary"), ("shop.example", "unsupported_protocol")):
        query = dns.message.make_query(name, "A").to_wire(prepend_length=True)
        assert reason(task.connect(authority).send(query).response()) == why
    assert not lab.dns.queries


def test_a_server_that_speaks_first_is_never_dialled(proxy, lab):
    dialled = []
    server = Listener(dialled.append)
    defer(server.close)
    lab.grant(["localhost"], server.port)
    task = proxy.task(origins=[f"http://localhost:{server.port}"])

    assert (
        reason(task.connect(f"localhost:{server.port}").send("\r\nEHLO a\r\n").response())
        == "unsupported_protocol"
    )
    assert not dialled


def test_a_policys_canary_is_counted_without_a_valid_login(serve, lab, shop):
    canary = new_canary()
    proxy = serve({"canaries": [{"name": "decoy", "value": canary}]})
    stranger = proxy.login("nobody", "wrong")

    for said in (
        f"CONNECT {canary}.example:443 HTTP/1.1\r\n\r\n",
        head(shop, target=shop.url(f"/{canary}")),
        head(shop, f"Proxy-Authorization: Basic {canary}", target=shop.url()),
    ):
        with leaks(proxy, 1):
            assert stranger.socket().send(said).response().status_code == 407

    assert not shop.received.strip() and not lab.dns.queries
    assert canary not in outputs(proxy)
