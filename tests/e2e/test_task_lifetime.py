"""Expiry, changes and revocation reach connections that are already open."""

import time
from contextlib import suppress

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from tests.support import Response, eventually, reason

ENDINGS = {
    "revoked": lambda task: task.revoke(),
    "expired": lambda task: task.update(ttl_seconds=1),
    "narrowed": lambda task: task.update(origins=[]),
}


@pytest.fixture(scope="module")
def shop(lab):
    def ticks():
        for _ in range(600):
            yield "data: tick\n\n"
            time.sleep(0.05)

    shop = lab.site("shop.example")
    shop.route("/ticks", lambda _: Response(ticks(), content_type="text/event-stream"))
    return shop


@pytest.fixture(params=ENDINGS)
def end(request):
    return ENDINGS[request.param]


@pytest.fixture(autouse=True)
def _no_ending_is_logged_as_a_bug(proxy):
    earlier = len(proxy.stderr)
    yield
    assert "internal error" not in proxy.stderr[earlier:]


def passes(tunnel, site, path):
    with suppress(EOFError, OSError):
        return tunnel.send(f"GET {path} HTTP/1.1\r\nHost: {site.authority}\r\n\r\n").response().is_success
    return False


def test_an_open_tunnel_carries_no_more_requests(proxy, shop, end):
    task = proxy.task(origins=[shop.origin])
    tunnel = task.tls(shop)
    assert passes(tunnel, shop, "/before")
    end(task)
    eventually(lambda: not passes(tunnel, shop, "/meanwhile"))
    assert not passes(tunnel, shop, "/after")
    assert "/after" not in shop.paths


def test_an_idle_websocket_is_closed_at_both_ends(proxy, shop, end):
    task = proxy.task(origins=[shop.origin])
    websocket = task.websocket(shop)
    websocket.send("hello")
    assert websocket.recv(20) == "hello"
    end(task)
    with pytest.raises(ConnectionClosed):
        websocket.recv(20)
    eventually(lambda: shop.requests[-1].connection.closed)


def test_a_stream_is_cut_off(proxy, shop, end):
    task = proxy.task(origins=[shop.origin])
    with task.http.stream("GET", shop.url("/ticks")) as answer:
        lines = answer.iter_lines()
        assert next(lines) == "data: tick"
        end(task)
        with pytest.raises(httpx.TransportError):
            list(lines)


def test_a_revoked_login_opens_nothing_new(proxy, shop):
    task = proxy.task(origins=[shop.origin])
    task.revoke()
    with pytest.raises(httpx.ProxyError, match="407"):
        task.get(shop.url())
    assert not shop.requests


def test_a_wider_scope_applies_in_an_open_tunnel(proxy, shop):
    task = proxy.task(origins=[])
    assert reason(task.get(shop.url("/before"))) == "origin_not_allowed"
    task.update(origins=[shop.origin])
    assert task.get(shop.url("/after")).text == "ok"
    assert shop.paths == ["/after"]


def test_a_websocket_outlives_another_tasks_end_and_a_change_that_still_allows_it(proxy, shop):
    task, other = proxy.task(origins=[shop.origin]), proxy.task(origins=[shop.origin])
    websocket, doomed = task.websocket(shop), other.websocket(shop)
    task.update(origins=[shop.origin, "mail.example"])
    other.revoke()
    with pytest.raises(ConnectionClosed):
        doomed.recv(20)
    websocket.send("still here")
    assert websocket.recv(20) == "still here"
