"""Each limit refuses what is past it, and passes what is not."""

import gzip
import os
import re
import socket
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from outgate_policies.model.limits import KIB, MIB, Limits
from tests.addons.raw import Http2, connect_head, head, leaks, watched
from tests.support import Response, Wire, defer, eventually, reason
from tests.support.programs import ROOT

BOTH = pytest.mark.parametrize("http2", [False, True])


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("shop.example")


@pytest.fixture(scope="module")
def proxy(serve, shop):
    return serve()


@pytest.fixture
def limited(proxy, shop):
    """Sets the limits, and gives a new task."""

    def limited(**limits):
        proxy.set_policy({"limits": limits})
        return proxy.task(origins=[shop.origin])

    return limited


def refusal(answer):
    return answer.status_code, reason(answer)


def stall(site, path, first=None):
    """The site answers the path, or goes on after `first`, only once the event is set."""
    go = threading.Event()
    defer(go.set)

    def body():
        yield first
        go.wait(60)

    site.route(path, lambda _: Response(body()) if first else go.wait(60) and "ok")
    return go


def test_the_manual_lists_every_limit_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) ?(\w*) \|", (ROOT / "docs/limits.md").read_text(), re.M)
    units = {"": 1, "s": 1, "KiB": KIB, "MiB": MIB}

    assert {name: int(n.replace(",", "")) * units[unit] for name, n, unit in rows} == Limits().model_dump()
    assert Limits().requests_per_second >= 3000


@BOTH
def test_header_and_url_bytes(limited, shop, http2):
    client = limited(header_bytes=2000, url_bytes=1000).client(http2=http2)

    assert refusal(client.get(shop.url(), headers={"X-Note": "a" * 2000})) == (431, "too_large")
    assert refusal(client.get(shop.url("/?" + "a" * 999))) == (431, "too_large")
    assert not shop.requests
    assert client.get(shop.url("/?" + "a" * 998), headers={"X-Note": "a" * 1700}).text == "ok"


@pytest.mark.parametrize("start", ["GET /", "GET / HTTP/1.1\r\nX-Note: "])
def test_a_head_with_no_end_is_refused_before_any_login(limited, start):
    wire = limited().socket().send(start + "a" * 200 * KIB)

    assert refusal(wire.response()) == (431, "too_large")
    assert wire.read_to_end() == b""


def test_a_connects_headers_are_limited_too(limited, shop):
    task = limited(header_bytes=2000)

    wire = task.socket().send(connect_head(task, shop.authority, "X-Note: " + "a" * 2000))

    assert refusal(wire.response()) == (431, "too_large")


def test_a_handshake_with_no_end_is_cut(limited, shop):
    wire = limited().connect(shop)

    with suppress(ConnectionError):
        wire.send(b"\x16\x03\x01\x00\x04\x01\xff\xff\xff" + (b"\x16\x03\x01\x40\x00" + bytes(0x4000)) * 5)

    assert wire.read_to_end() == b""


def test_a_record_that_cannot_be_decrypted_ends_the_connection(limited, shop):
    wire = limited(request_seconds=600).tls(shop)

    os.write(wire.socket.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))

    with wire.socket, socket.fromfd(wire.socket.fileno(), socket.AF_INET, socket.SOCK_STREAM) as beneath:
        beneath.settimeout(30)
        assert Wire(beneath).read_to_end()  # the alert, and then the end


@BOTH
@pytest.mark.parametrize("stated", [True, False])
def test_request_body_bytes(limited, shop, http2, stated):
    client = limited(request_body_bytes=100_000).client(http2=http2)

    def post(size):
        return client.post(shop.url(), content=bytes(size) if stated else iter([bytes(size)]))

    assert [refusal(post(size)) for size in (100_001, 3 * MIB)] == [(413, "too_large")] * 2
    assert not shop.received.strip()
    assert post(100_000).text == "ok"
    assert len(shop.requests[0].body) == 100_000


def test_a_body_that_is_too_large_is_not_invited(limited, shop):
    task = limited(request_body_bytes=100)

    def ask(size):
        return task.tls(shop).send(
            head(shop, "Expect: 100-continue", f"Content-Length: {size}", method="PUT")
        )

    assert ask(101).response().status_code == 413
    wire = ask(100)
    assert wire.response().status_code == 100
    assert wire.send("a" * 100).response().text == "ok"


def test_an_upload_with_no_login_is_refused_unread(limited, shop):
    wire = limited().socket().send(head(shop, f"Content-Length: {30 * MIB}", method="PUT", target=shop.url()))

    assert wire.response().status_code == 407
    assert wire.read_to_end() == b""


def test_decoded_bytes(limited, shop):
    task = limited(decoded_bytes=MIB)

    def post(size):
        return task.post(shop.url(), content=gzip.compress(b" " * size), headers={"Content-Encoding": "gzip"})

    assert refusal(post(2 * MIB)) == (413, "too_large")
    assert not shop.requests
    assert post(MIB // 2).text == "ok"


def test_decode_depth(limited, shop):
    task = limited(decode_depth=2)

    def post(layers):
        body = b"a sharp and bright monitor " * 50
        for _ in range(layers):
            body = gzip.compress(body)
        return task.post(shop.url(), content=body)

    assert refusal(post(3)) == (413, "too_large")
    assert not shop.requests
    assert post(2).text == "ok"


@pytest.mark.parametrize("sender", ["client", "origin"])
def test_websocket_message_bytes(limited, shop, sender):
    shop.websocket("/more", lambda websocket: [websocket.send("a" * int(size)) for size in websocket])
    websocket = limited(websocket_message_bytes=1000).websocket(shop, "/more" if sender == "origin" else "/")

    def exchange(size):
        websocket.send(str(size) if sender == "origin" else ["a" * 600, "a" * (size - 600)])
        return len(websocket.recv(20))

    assert exchange(1000) == 1000
    with pytest.raises(ConnectionClosed, match="outgate: too_large"):
        exchange(1001)
    assert max(map(len, shop.messages)) <= 1000


def test_buffered_bytes_leave_room_for_other_tasks_and_come_back(limited, proxy, shop):
    def reserve(task):
        lines = ("Expect: 100-continue", f"Content-Length: {MIB}")
        return task.tls(shop).send(head(shop, *lines, method="PUT"))

    first, second, third = limited(buffered_bytes=2 * MIB), *(proxy.task(origins=[shop.origin]) for _ in "ab")

    held = reserve(first)
    assert held.response().status_code == 100
    assert refusal(reserve(first).response()) == (429, "rate_limited")
    assert reserve(second).response().status_code == 100
    assert refusal(reserve(third).response()) == (429, "rate_limited")
    assert third.post(shop.url(), content="a short review").text == "ok"
    held.close()
    eventually(lambda: reserve(third).response().status_code == 100)


def test_remembered_bytes_refuse_what_could_leak_until_a_reset(limited, proxy, lab, shop):
    mail = lab.site("mail.example")
    mail.route(
        "/*", lambda request: " ".join(b64encode(f"{n}{request.path}".encode()).decode() for n in range(9999))
    )
    task = limited(remembered_bytes=20_000)
    task.update(origins=[shop.origin, mail.origin])
    review = {"text": "Sharp and bright"}

    assert task.get(mail.url("/inbox")).status_code == 200
    assert reason(task.post(shop.url(), data=review)) == "taint_limit"
    assert not shop.requests
    task.reset()
    assert task.post(shop.url(), data=review).text == "ok"


def test_a_task_that_nears_remembered_bytes_is_reported_once_and_goes_on(limited, lab, shop):
    shop.route("/page/*", lambda request: " ".join(f"{request.path[5:]}{n * 7919:x}" for n in range(500)))
    task = limited(remembered_bytes=200_000)
    for page in range(200):
        task.get(shop.url(f"/page/{page}"))
        if task.events(type="limit"):
            break
    task.get(shop.url("/page/more"))

    [warning] = task.events(type="limit")
    assert warning["action"] == "memory_nearly_full" and not task.events(decision="block")


def test_connections_drop_the_oldest_with_no_login(limited, proxy, shop):
    task = limited(connections=6)
    tunnel, idle = task.tls(shop), [task.socket() for _ in range(8)]

    assert idle[0].read_to_end() == b""
    assert tunnel.send(head(shop)).response().text == "ok"
    assert task.get(shop.url()).text == "ok"
    eventually(lambda: [event for event in proxy.events() if event["type"] == "limit"])


def test_connections_per_task(limited, proxy, shop):
    task = limited(connections_per_task=2)
    tunnels = [task.tls(shop), task.tls(shop)]

    assert refusal(task.socket().send(connect_head(task, shop.authority)).response()) == (429, "rate_limited")
    assert tunnels[0].send(head(shop)).response().text == "ok"
    assert proxy.task(origins=[shop.origin]).get(shop.url()).text == "ok"
    tunnels[1].close()
    eventually(lambda: task.socket().send(connect_head(task, shop.authority)).response(body=False).is_success)


def test_concurrent_requests_per_task(limited, shop):
    client, go = Http2(limited(concurrent_requests_per_task=2), shop), stall(shop, "/slow")

    streams = [client.queue(path="/slow") for _ in range(3)]

    assert refusal(client.response(streams.pop())) == (429, "rate_limited")
    go.set()
    assert [client.response(stream).text for stream in streams] == ["ok", "ok"]
    assert len(shop.requests) == 2


def test_requests_per_second_refuse_but_still_scan(limited, proxy, shop):
    other = limited(requests_per_second=5)
    task, canary = watched(proxy, shop)
    began, client = time.monotonic(), Http2(task, shop)
    with leaks(proxy, 1):
        streams = [client.queue() for _ in range(40)] + [client.queue(path=f"/{canary}")]
        reasons = [reason(client.response(stream)) for stream in streams]

        allowance = 5 + 5 * (time.monotonic() - began)  # the burst, and what has been earned since
    assert 4 <= reasons.count(None) == len(shop.requests) <= allowance
    assert set(reasons) == {None, "rate_limited", "canary"}
    assert other.get(shop.url()).text == "ok"
    eventually(lambda: client.request().is_success)


def test_a_flood_of_reset_streams_ends_the_connection(limited, shop):
    task = limited()
    client = Http2(task, shop)

    for _ in range(600):  # in one TLS record, so that they all arrive at once
        client.h2.reset_stream(client.queue(authority=None))
    client.flush()

    client.wire.read_to_end()
    assert not shop.requests
    assert task.get(shop.url()).text == "ok"


def test_tasks(limited, proxy):
    task = limited(tasks=2)
    proxy.task()

    assert proxy.admin.post("/v1/tasks", json={}).status_code == 429
    task.revoke()
    proxy.task()


def test_stored_events(limited, proxy, shop):
    task = limited(stored_events=10)

    for number in range(30):
        task.get(shop.url(f"/{number}"))

    eventually(lambda: len(proxy.events()) <= 10)
    assert task.events()[-1]["path"] == "/29"


def test_audit_file_bytes_and_audit_files(limited, proxy, shop):
    task = limited(audit_file_bytes=2000, audit_files=3)

    for _ in range(40):
        task.get(shop.url())

    eventually(lambda: len(list((proxy.state_dir / "audit").glob("*.jsonl"))) == 3)


def test_request_and_idle_seconds(limited, shop):
    task = limited(request_seconds=4, idle_seconds=4)
    silent, tunnel, idle = task.socket(), task.tls(shop), task.tls(shop).send(head(shop))
    slow_head = task.tls(shop).send("GET /head HTTP/1.1\r\nX-Note: a")
    slow_body = task.tls(shop).send(head(shop, "Content-Length: 9", method="PUT", target="/body") + "a")
    slow_stream = Http2(task, shop)

    assert refusal(slow_stream.request(body=b"a", end=False)) == (429, "rate_limited")
    assert refusal(slow_head.response()) == refusal(slow_body.response()) == (429, "rate_limited")
    assert idle.response().text == "ok"
    assert [wire.read_to_end() for wire in (silent, tunnel, idle, slow_head, slow_body)] == [b""] * 5
    assert shop.paths == ["/"] and not shop.saw("/body")


def test_response_and_stream_idle_seconds(limited, shop):
    task = limited(response_seconds=4, stream_idle_seconds=4)
    stall(shop, "/never"), stall(shop, "/half", first="<p>half")
    websocket = task.websocket(shop)

    with ThreadPoolExecutor() as pool:
        never, half = (pool.submit(task.get, shop.url(path)) for path in ("/never", "/half"))

    assert refusal(never.result()) == (504, "upstream_failure")
    assert isinstance(half.exception(), httpx.RemoteProtocolError)
    with pytest.raises(ConnectionClosed):
        websocket.recv(20)
