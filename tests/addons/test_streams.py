"""Responses flow no faster than they are read, and their text is known before the client has it."""

import secrets
import threading
import time

import pytest

from tests.addons.raw import Http2, head, open_websocket
from tests.support import Response, defer, eventually, reason

PIECE = bytes(256 * 1024)
PIECES = 256


@pytest.fixture(scope="module")
def sites(lab, http2_site):
    return {"http1": lab.site("shop.example"), "http2": http2_site("video.example")}


class Film:
    """64 MiB, several times what all the sockets on the way can hold."""

    def __init__(self, site):
        self.sent = 0
        length = {"Content-Length": str(len(PIECE) * PIECES)}
        site.route("/film", lambda _: Response(self, headers=length, content_type="video/mp4"))
        site.websocket("/film", lambda websocket: [websocket.send(piece) for piece in self])

    def __iter__(self):
        for _ in range(PIECES):
            self.sent += 1
            yield PIECE

    def is_held_back(self):
        def still():
            before = self.sent
            time.sleep(0.4)
            return 0 < before == self.sent

        return eventually(still) and self.sent < PIECES


def private_text():
    return " ".join(secrets.token_hex(4) for _ in range(12))


def test_an_http1_client_that_does_not_read_holds_the_origin_back(proxy, sites):
    site = sites["http1"]
    film = Film(site)

    wire = proxy.task(origins=[site.origin]).tls(site).send(head(site, target="/film"))

    assert film.is_held_back()
    assert wire.response(body=False).status_code == 200
    assert all(wire.read(len(PIECE)) == PIECE for _ in range(PIECES))


@pytest.mark.parametrize("origin", ["http1", "http2"])
def test_an_unread_stream_holds_its_origin_back_but_not_its_siblings(proxy, sites, origin):
    site = sites[origin]
    film, client = Film(site), Http2(proxy.task(origins=[site.origin]), site)

    unread = client.queue(path="/film")
    client.flush()

    assert film.is_held_back()
    assert [client.request().text for _ in range(3)] == ["ok"] * 3
    assert film.sent < PIECES
    if origin == "http2":
        assert len({request.headers["x-connection"] for request in site.requests}) == 1
    assert len(client.response(unread).content) == len(PIECE) * PIECES


def test_an_http2_client_that_grants_a_window_but_does_not_read_holds_the_origin_back(proxy, sites):
    site = sites["http2"]
    film, client = Film(site), Http2(proxy.task(origins=[site.origin]), site)

    client.h2.increment_flow_control_window(2**30, client.queue(path="/film"))
    client.flush()

    assert film.is_held_back()


def test_an_unread_websocket_holds_the_origin_back(proxy, sites):
    site = sites["http1"]
    film = Film(site)

    open_websocket(proxy.task(origins=[site.origin]), site, target="/film")

    assert film.is_held_back()


def test_a_client_that_pipelines_and_never_reads_is_held_back(proxy):
    wire = proxy.login("nobody", "none").socket()
    wire.socket.settimeout(1)

    with pytest.raises(TimeoutError):
        for _ in range(1000):
            wire.send("GET /ca.pem HTTP/1.1\r\n\r\n" * 2000)

    wire.socket.settimeout(30)
    assert wire.response().content == proxy.ca_path.read_bytes()


@pytest.mark.parametrize("origin", ["http1", "http2"])
def test_a_cancelled_download_ends_at_the_origin(proxy, sites, origin):
    site = sites[origin]
    film, client = Film(site), Http2(proxy.task(origins=[site.origin]), site)
    stream = client.queue(path="/film")
    client.next_event(stream)

    client.h2.reset_stream(stream)

    assert client.request().text == "ok"
    eventually(lambda: site.requests[0].connection.closed)
    assert film.sent < PIECES


@pytest.mark.parametrize(("origin", "http2"), [("http1", False), ("http1", True), ("http2", True)])
@pytest.mark.parametrize(
    ("kind", "form"),
    [("text/event-stream", "data: {}\n\n"), ("text/html", "<p>{}</p>\n"), ("text/plain", "{}\n")],
)
def test_text_is_remembered_before_an_open_stream_releases_it(proxy, lab, sites, origin, http2, kind, form):
    site, text, done = sites[origin], private_text(), threading.Event()
    other = sites["http2" if origin == "http1" else "http1"]
    defer(done.set)

    def body():
        yield form.format(text)
        done.wait(60)

    site.route("/live", lambda _: Response(body(), content_type=kind))
    task = proxy.task(origins=[site.origin, other.origin])

    with task.client(http2=http2).stream("GET", site.url("/live")) as answer:
        lines = answer.iter_lines()
        assert text in next(lines)
        assert reason(task.post(other.url(), content=text)) == "taint"
        done.set()
        list(lines)
    assert not other.requests


def test_a_websocket_message_is_remembered_before_it_is_released(proxy, sites):
    chat, other, text = sites["http1"], sites["http2"], private_text()
    chat.websocket("/news", lambda websocket: (websocket.send(text), websocket.receive()))
    task = proxy.task(origins=[chat.origin, other.origin])

    assert task.websocket(chat, "/news").recv(20) == text

    assert reason(task.post(other.url(), content=text)) == "taint"
    assert proxy.task(origins=[other.origin]).post(other.url(), content=text).text == "ok"
