"""Ordinary traffic through the real proxy."""

import gzip
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from outgate._tools.lab.websockets import echo
from tests.support import Response, eventually, reason


@pytest.mark.parametrize("tls", [True, False])
def test_a_request_and_its_answer_pass_unchanged(proxy, lab, tls):
    shop = lab.site("shop.example", tls=tls)
    shop.route("/cart", Response("<p>added</p>", 201, [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]))
    task = proxy.task(origins=[shop.origin])

    answer = task.post(shop.url("/cart?q={%41}'"), content=b"item=7", headers={"X-Mixed-Case": "kept"})

    assert (answer.status_code, answer.text) == (201, "<p>added</p>")
    assert answer.headers.get_list("set-cookie") == ["a=1", "b=2"]
    [request] = shop.requests
    assert (request.target, request.body) == ("/cart?q={%41}'", b"item=7")
    assert ("X-Mixed-Case", "kept") in request.fields
    assert not any(name.startswith("proxy-") for name in request.headers)
    event = task.event(decision="allow")
    assert (event["method"], event["origin"], event["path"]) == ("POST", shop.origin, "/cart")
    assert event["address"] == "127.0.0.1"


@pytest.mark.parametrize("http2", [False, True])
def test_large_bodies_arrive_whole_in_both_directions(proxy, lab, http2):
    shop = lab.site("shop.example")
    shop.route("/echo", lambda request: Response(request.body * 3, content_type="application/octet-stream"))
    body = os.urandom(1_500_000)

    answer = proxy.task(origins=[shop.origin]).client(http2=http2).post(shop.url("/echo"), content=body)

    assert answer.http_version == ("HTTP/2" if http2 else "HTTP/1.1")
    assert answer.content == body * 3


def test_http2_is_spoken_on_both_sides(proxy, http2_site):
    shop = http2_site("shop.example")
    shop.route("/echo", lambda request: Response(request.body * 4, content_type="application/octet-stream"))
    client = proxy.task(origins=[shop.origin]).client(http2=True)
    body = os.urandom(900_000)

    assert client.post(shop.url("/echo"), content=body).content == body * 4
    assert [client.get(shop.url("/")).text for _ in range(3)] == ["ok"] * 3


def test_an_http2_client_reuses_one_connection_to_an_http1_origin(proxy, lab):
    shop = lab.site("shop.example")
    client = proxy.task(origins=[shop.origin]).client(http2=True)

    assert [client.get(shop.url(f"/{n}")).text for n in range(10)] == ["ok"] * 10
    assert len(shop.connections) == 1


def test_tasks_never_share_a_connection_to_an_origin(proxy, lab):
    shop = lab.site("shop.example", tls=False)
    first, second = proxy.task(origins=[shop.origin]), proxy.task(origins=[shop.origin])
    wire = first.socket()

    for task in (first, second, first):
        wire.send(f"GET {shop.url('/')} HTTP/1.1\r\nProxy-Authorization: {task.authorization}\r\n\r\n")
        assert wire.response().text == "ok"

    one, other, again = (request.connection for request in shop.requests)
    assert one is again
    assert one is not other


def test_each_event_of_a_stream_arrives_before_the_next_is_sent(proxy, lab):
    shop, received = lab.site("shop.example"), threading.Semaphore(0)

    def events():
        for number in range(3):
            yield f"data: {number}\n\n"
            assert received.acquire(timeout=20)

    shop.route("/live", lambda _: Response(events(), content_type="text/event-stream"))
    seen = []
    with proxy.task(origins=[shop.origin]).http.stream("GET", shop.url("/live")) as answer:
        for line in filter(None, answer.iter_lines()):
            seen.append(line)
            received.release()

    assert seen == ["data: 0", "data: 1", "data: 2"]


def test_compressed_text_is_remembered_and_passed_as_it_came(proxy, lab):
    mail, shop = lab.site("mail.example"), lab.site("shop.example")
    text = "The board will announce the merger with a northern supplier on the ninth of March"
    mail.route("/", Response(gzip.compress(f"<p>{text}</p>".encode()), headers={"Content-Encoding": "gzip"}))
    task = proxy.task(origins=[mail.origin, shop.origin])

    assert task.get(mail.url("/")).headers["content-encoding"] == "gzip"
    assert reason(task.post(shop.url("/review"), data={"text": text})) == "taint"
    assert not shop.connections
    assert reason(task.post(shop.url("/review"), data={"text": "Sharp and bright"})) is None


def test_websocket_messages_pass_both_ways(proxy, lab):
    chat = lab.site("chat.example")
    chat.websocket("/", echo)
    websocket = proxy.task(origins=[chat.origin]).websocket(chat)

    for message in ("héllo", b"\x00\x01", "x" * 700_000):
        websocket.send(message)
        assert websocket.recv(20) == message
    assert websocket.ping().wait(20)
    websocket.close(4000, "done")
    assert websocket.close_code == 4000
    eventually(lambda: chat.connections[0].closed)


def test_plain_http_to_an_https_only_host_is_redirected_locally(proxy, lab):
    answer = proxy.task(origins=["shop.example"]).get("http://shop.example/a?b=c")

    assert (answer.status_code, answer.headers["location"]) == (307, "https://shop.example/a?b=c")
    assert not lab.dns.saw("shop.example")


def test_pipelined_requests_are_answered_in_order(proxy, lab):
    shop = lab.site("shop.example")
    shop.route("/1", "one")
    shop.route("/2", "two")
    wire = proxy.task(origins=[shop.origin]).tls(shop)

    wire.send("".join(f"GET /{n} HTTP/1.1\r\nHost: {shop.authority}\r\n\r\n" for n in (1, 2, 1)))

    assert [wire.response().text for _ in range(3)] == ["one", "two", "one"]


def test_many_clients_at_once_are_all_served(proxy, lab):
    shop = lab.site("shop.example")
    task = proxy.task(origins=[shop.origin])

    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda n: task.get(shop.url(f"/{n}")).text, range(60)))

    assert answers == ["ok"] * 60


def test_a_browser_reads_why_it_was_refused(proxy, lab, browser):
    shop, mail = lab.site("shop.example"), lab.site("mail.example")
    shop.route("/", "<h1>Monitors</h1>")
    page = proxy.task(origins=[shop.origin]).page(browser)

    page.goto(shop.url("/"))
    assert page.inner_text("h1") == "Monitors"
    assert page.goto(mail.url("/")).status == 403
    assert "outside the task's scope" in page.inner_text("body")
    assert not mail.connections
