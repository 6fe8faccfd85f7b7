"""A step that raises, is cancelled or never returns lets nothing through, and leaves nobody waiting."""

import secrets
import sys
from contextlib import contextmanager

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from tests.addons import faulty
from tests.addons.raw import Http2, head, outputs
from tests.support import eventually, reason

BEFORE_DNS = ["client_connected", "request", "http_connect", "login", "tls_clienthello", "certificates"]
BEFORE_DNS += ["head", "body", "intake", "refresh", "scan", "decide", "allowlist", "gate", "resolve"]
BEFORE_DIAL = [*BEFORE_DNS, "address check", "credentials"]
BEFORE_SENDING = [*BEFORE_DIAL, "dial", "origin tls", "remember", "emit"]
# The other steps wait only through these, or not at all.
MAY_HANG = {"login", "refresh", "scan", "resolve", "dial", "emit", "remember"}


def faults(*steps):
    kinds = ("exception", "cancelled", "hang")
    cases = [(step, kind) for step in steps for kind in kinds if kind != "hang" or step in MAY_HANG]
    return pytest.mark.parametrize(("step", "kind"), cases)


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("shop.example")


@pytest.fixture(scope="module")
def proxy(serve, shop):
    limits = {"decision_seconds": 2, "dns_seconds": 1, "connect_seconds": 2}
    return serve({"limits": limits}, command=[sys.executable, faulty.__file__])


@contextmanager
def fault(proxy, step, kind, *, later=False):
    def begin():
        (proxy.folder / "fault").write_text(f"{step}:{kind}")

    if not later:
        begin()
    try:
        yield begin
        eventually((proxy.folder / "struck").exists)
    finally:
        (proxy.folder / "fault").unlink()
        (proxy.folder / "struck").unlink(missing_ok=True)


def attempt(client, url, body=b""):
    """The answer, or None if it was cut before its body. Raises if the client was left waiting."""
    answer = None
    try:
        with client.stream("POST", url, content=body) as answer:
            answer.read()
            return answer
    except httpx.TimeoutException:
        raise
    except httpx.TransportError:
        assert answer is None or answer.num_bytes_downloaded == 0
        return None


def private_text():
    return " ".join(secrets.token_hex(4) for _ in range(20))


@faults(*BEFORE_SENDING)
def test_no_byte_of_the_request_reaches_the_origin(proxy, lab, shop, step, kind):
    task = proxy.task(origins=[shop.origin], enforce=False)

    with fault(proxy, step, kind):
        answers = [attempt(task.client(http2=http2), shop.url(), b"a review") for http2 in (False, True)]

    for answer in filter(None, answers):
        assert reason(answer) in ("internal_error", "upstream_failure")
    assert not any(connection.received for connection in shop.connections)
    assert step not in BEFORE_DIAL or not shop.received.strip()
    assert step not in BEFORE_DNS or not lab.dns.queries
    assert task.client().get(shop.url()).text == "ok"
    assert faulty.MESSAGE not in outputs(proxy)


@faults("download check", "read", "remember")
def test_no_byte_of_the_response_reaches_the_client(proxy, shop, step, kind):
    text = private_text()
    task = proxy.task(origins=[shop.origin])

    answers = []
    for http2 in (False, True):
        with fault(proxy, step, kind, later=True) as begin:
            shop.route("/inbox", lambda _, begin=begin: begin() or f"<p>{text}</p>")
            answers.append(attempt(task.client(http2=http2), shop.url("/inbox")))

    assert shop.paths == ["/inbox"] * 2
    assert {reason(answer) for answer in answers if answer} <= {"internal_error"}
    shop.route("/inbox", f"<p>{text}</p>")
    assert text in task.get(shop.url("/inbox")).text


@faults("refresh", "scan", "decide", "emit")
def test_a_websocket_message_does_not_reach_the_origin(proxy, shop, step, kind):
    websocket = proxy.task(origins=[shop.origin]).websocket(shop)

    with fault(proxy, step, kind), pytest.raises(ConnectionClosed):
        websocket.send("a review")
        websocket.recv(20)

    eventually(lambda: shop.requests[0].connection.closed)
    assert not shop.messages


@faults("read message", "remember")
def test_a_websocket_message_does_not_reach_the_client(proxy, shop, step, kind):
    def news(websocket):
        for _ in websocket:
            begin()
            websocket.send(private_text())

    shop.websocket("/news", news)
    websocket = proxy.task(origins=[shop.origin]).websocket(shop, "/news")

    with (
        fault(proxy, step, kind, later=True) as begin,
        pytest.raises(ConnectionClosed, match="internal_error"),
    ):
        websocket.send("go")
        websocket.recv(20)

    assert shop.messages == ["go"]


@faults("client_disconnected")
def test_what_a_client_left_unfinished_goes_nowhere(proxy, shop, step, kind):
    task = proxy.task(origins=[shop.origin])

    with fault(proxy, step, kind):
        task.tls(shop).send(head(shop, "Content-Length: 99", method="POST") + "half").close()
        task.event(decision="block")

    assert not shop.received.strip()
    assert task.get(shop.url()).text == "ok"
    assert faulty.MESSAGE not in outputs(proxy)


def test_one_tasks_endless_scans_leave_workers_for_the_others(proxy, shop):
    greedy, other = (proxy.task(origins=[shop.origin]) for _ in "ab")
    client = Http2(greedy, shop)

    with fault(proxy, "slow scan", "hang"):
        streams = [client.queue(body=b"endless") for _ in range(8)]
        assert {reason(client.response(stream)) for stream in streams} == {"internal_error"}
        assert other.post(shop.url(), content=bytes(200_000)).text == "ok"


def test_refused_requests_cannot_queue_for_a_scan_without_end(proxy, shop):
    client = Http2(proxy.task(origins=[shop.origin]), shop)

    with fault(proxy, "slow scan", "hang"):
        streams = [client.queue(body=b"endless", authority="other.example") for _ in range(80)]
        assert reason(client.response(streams[-1])) == "rate_limited"
