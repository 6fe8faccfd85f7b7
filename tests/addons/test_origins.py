"""Origins that fail, or use the corners of HTTP."""

import socket
import threading
from pathlib import Path

import httpx
import pytest
from hyperframe.frame import GoAwayFrame

from tests.addons.http2_origin import Http2Origin
from tests.addons.raw import Http2, head
from tests.support import eventually, free_port, reason

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"
HTTP_1_1_REQUIRED = 13
BOTH = pytest.mark.parametrize("http2", [False, True])


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("shop.example")


@pytest.fixture(scope="module")
def api(lab):
    return Http2Origin(lab, "api.example")


def says(data):
    return lambda request: request.connection.send(data)


def answer_ok(h2, stream, _fields=None):
    h2.send_headers(stream, [(":status", "200")])
    h2.send_data(stream, b"ok", end_stream=True)


BROKEN = {
    "reset": lambda request: request.connection.reset(),
    "close": says(b""),
    "not http": says(b"SSH-2.0-OpenSSH\r\n\r\n"),
    "half a head": says(b"HTTP/1.1 200 OK\r\nContent-"),
    "endless head": says(b"HTTP/1.1 200 OK\r\nX-Note: " + b"a" * 600_000),
    "two lengths": says(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok"),
    "transfer coding": says(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
    "unreadable text": says(OK.replace(b"OK", b"OK\r\nContent-Type: text/html\r\nContent-Encoding: lzfse")),
}
UNUSUAL = {
    "early hints": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n" + OK,
    "trailers": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n",
    "until close": b"HTTP/1.0 200 OK\r\n\r\nok",
    "equal lengths": OK.replace(b"OK", b"OK\r\nContent-Length: 2"),
    "listed lengths": OK.replace(b": 2", b": 2, 02"),
    "spaces in names": OK.replace(b"OK", b"OK\r\nX Note: 1\r\nX-Note : 1\r\nno colon"),
    "no reason": OK.replace(b" OK", b""),
    "identity": OK.replace(b"OK", b"OK\r\nTransfer-Encoding: identity"),
    "chunked with a length": CHUNKED.replace(b"OK", b"OK\r\nContent-Length: 9"),
    "chunked twice": CHUNKED.replace(b"OK", b"OK\r\nTransfer-Encoding: chunked"),
    "chunked in HTTP/1.0": CHUNKED.replace(b"1.1", b"1.0"),
    "folded line": OK.replace(b"OK", b"OK\r\nX-Note: a\r\n b"),
    "folded length": OK.replace(b": 2", b":\r\n 2"),
    "lower case": OK.replace(b"HTTP", b"http"),
    "another version": OK.replace(b"1.1", b"2"),
    "no space": OK.replace(b"200 ", b"200"),
    "byte order mark": b"\xef\xbb\xbf" + OK,
    **{f"length {text}": OK.replace(b"h: 2", b"h: " + text.encode()) for text in ("", "-1", "0_1", "9" * 30)},
    "chunked with no number": CHUNKED.replace(b"OK", b"OK\r\nContent-Length: null"),
    "binary": OK.replace(b"OK", b"OK\r\nTransfer-Encoding: binary"),
    "no carriage returns": CHUNKED.replace(b"\r", b""),
    "odd trailer": CHUNKED.replace(b"0\r\n\r\n", b"0\r\nno colon\r\n\r\n"),
}


@BOTH
@pytest.mark.parametrize("way", BROKEN)
def test_a_broken_answer_is_the_origins_failure_and_does_not_stick(proxy, shop, way, http2):
    shop.route("/broken", BROKEN[way])
    client = proxy.task(origins=[shop.origin]).client(http2=http2)

    answer = client.get(shop.url("/broken"))

    assert (answer.status_code, reason(answer)) == (502, "upstream_failure")
    assert client.get(shop.url()).text == "ok"


@BOTH
@pytest.mark.parametrize("way", UNUSUAL)
def test_an_unusual_answer_arrives(proxy, shop, way, http2):
    shop.route("/unusual", says(UNUSUAL[way]))

    assert proxy.task(origins=[shop.origin]).client(http2=http2).get(shop.url("/unusual")).text == "ok"


@BOTH
def test_a_control_character_neither_starts_a_field_nor_spoils_the_answer(proxy, shop, http2):
    shop.route("/cr", says(OK.replace(b"OK", b"OK\rA: 1\r\nX-Note: a\x01b\rOutgate-Reason: canary\0")))

    answer = proxy.task(origins=[shop.origin]).client(http2=http2).get(shop.url("/cr"))

    assert (answer.text, answer.headers["x-note"]) == ("ok", "a b Outgate-Reason: canary")
    assert "\r" not in answer.reason_phrase


@pytest.mark.parametrize(
    ("field", "passed_on"),
    [
        (("connection", "keep-alive"), None),
        (("upgrade", "h2"), None),
        (("content-length", "null"), "2"),  # httpx counts it
        (("content-length", "0"), "2"),
        ((":status", "500"), None),
        (("x-note", " a\rb "), "a b"),
    ],
)
def test_an_unusual_http2_answer_arrives(proxy, api, field, passed_on):
    def answer(h2, stream, _fields):
        h2.config.validate_outbound_headers = h2.config.normalize_outbound_headers = False
        h2.send_headers(stream, [(":status", "200"), field])
        h2.send_data(stream, b"ok")
        h2.send_headers(stream, [("X-Sum", "1\n"), (":status", "200")], end_stream=True)

    api.answer = answer

    got = Http2(proxy.task(origins=[api.origin]), api).request()

    assert (got.text, got.headers.get(field[0]), got.trailers) == ("ok", passed_on, {b"x-sum": b"1"})


@pytest.mark.parametrize(
    "fields", [[("a", "200")], [(":status", "099")], [(":status", "200"), ("transfer-encoding", "gzip")]]
)
def test_a_broken_http2_answer_fails_alone(proxy, api, fields):
    def answer(h2, stream, _fields):
        if stream > 1:
            return answer_ok(h2, stream)
        h2.config.validate_outbound_headers = h2.config.normalize_outbound_headers = False
        h2.send_headers(stream, fields)
        return h2.send_data(stream, b"no", end_stream=True)

    api.answer, api.connections = answer, []
    client = Http2(proxy.task(origins=[api.origin]), api)

    assert [client.request().status_code for _ in range(2)] == [502, 200]
    assert len(api.connections) == 1


def test_a_client_that_says_goodbye_still_gets_its_answer(proxy, shop):
    client = Http2(proxy.task(origins=[shop.origin]), shop)
    stream = client.queue()

    client.flush(GoAwayFrame().serialize())

    assert client.response(stream).text == "ok"
    with pytest.raises(EOFError):
        client.next_event(stream)


def test_trailers_cannot_end_a_body_before_its_length(proxy, shop):
    client = Http2(proxy.task(origins=[shop.origin]), shop)

    short, whole = (client.request([("content-length", size)], b"ab", [("x", "y")]) for size in "92")

    assert (reason(short), whole.text) == ("unsupported_protocol", "ok")
    assert [request.body for request in shop.requests] == [b"ab"]


@BOTH
def test_a_body_that_is_cut_short_looks_so_to_the_client(proxy, shop, http2):
    shop.route("/cut", says(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n"))

    with pytest.raises(httpx.RemoteProtocolError):
        proxy.task(origins=[shop.origin]).client(http2=http2).get(shop.url("/cut"))


def test_a_second_answer_is_not_taken_for_the_next_requests(proxy, shop):
    def twice(request):
        request.connection.send(OK + OK.replace(b"ok", b"no"))
        request.connection.receive()

    shop.route("/twice", twice)
    task = proxy.task(origins=[shop.origin])

    assert [task.get(shop.url(path)).text for path in ("/twice", "/")] == ["ok", "ok"]


def test_a_closed_port_and_one_that_hangs_up_fail_at_once(proxy, lab):
    port = free_port()
    lab.dns.set("down.example", "127.0.0.1")
    lab.grant(["down.example"], port)
    task = proxy.task(origins=[f"http://down.example:{port}"])
    assert task.get(f"http://down.example:{port}/").status_code == 502

    with socket.create_server(("127.0.0.1", port)) as server:
        server.settimeout(20)
        threading.Thread(target=lambda: [server.accept()[0].close() for _ in range(20)]).start()
        assert {task.get(f"http://down.example:{port}/").status_code for _ in range(20)} == {502}


def test_the_next_checked_address_is_tried(serve, lab, shop):
    lab.dns.set("shop.example", "127.0.0.2", "127.0.0.1")
    grant = {"hosts": ["shop.example"], "addresses": [f"127.0.0.2:{shop.port}"]}
    task = serve({"network": {"allow_private": [grant]}}).task(origins=[shop.origin])

    assert task.get(shop.url()).text == "ok"
    assert task.event()["address"] == "127.0.0.1"


def test_a_connection_to_an_address_that_the_name_no_longer_has_is_not_used(serve, lab, shop):
    grant = {"hosts": ["shop.example"], "addresses": [f"127.0.0.2:{shop.port}"]}
    task = serve({"network": {"allow_private": [grant]}}).task(origins=[shop.origin])
    assert task.get(shop.url()).text == "ok"

    lab.dns.set("shop.example", "127.0.0.2")

    assert reason(task.get(shop.url())) == "upstream_failure"
    assert len(shop.requests) == 1


def test_a_second_name_does_not_borrow_a_verified_connection(proxy, lab):
    shop = lab.site("shop.example", granted=False)
    lab.dns.set("other.example", "127.0.0.1")
    lab.grant(["other.example", "shop.example"], shop.port)
    task = proxy.task(origins=[shop.origin, f"https://other.example:{shop.port}"])

    assert task.get(shop.url()).text == "ok"
    assert reason(task.get(shop.url(host="other.example"))) == "upstream_failure"
    assert len(shop.requests) == 1


@pytest.mark.parametrize(("method", "status", "sent"), [("GET", 200, 2), ("POST", 502, 1)])
def test_only_a_safe_request_is_repeated_after_a_stale_connection(proxy, shop, method, status, sent):
    shop.route("/again", lambda request: None if request.connection is shop.requests[0].connection else "ok")
    task = proxy.task(origins=[shop.origin])
    task.get(shop.url())

    assert task.request(method, shop.url("/again")).status_code == status
    assert shop.paths.count("/again") == sent


def test_a_connection_that_the_origin_let_go_is_not_used(proxy, shop):
    shop.route("/last", says(OK))
    task = proxy.task(origins=[shop.origin])
    task.get(shop.url("/last"))
    eventually(lambda: shop.requests[0].connection.closed)

    assert task.post(shop.url()).text == "ok"


def test_a_hundred_streams_share_a_few_connections_to_an_http1_origin(proxy, shop):
    client = Http2(proxy.task(origins=[shop.origin]), shop)

    streams = [client.queue([("cookie", "a=1"), ("cookie", "b=2")]) for _ in range(100)]

    assert {client.response(stream).text for stream in streams} == {"ok"}
    assert len({request.connection for request in shop.requests}) <= 16
    assert {request.headers["cookie"] for request in shop.requests} == {"a=1; b=2"}


def test_the_origin_gets_outgates_own_handshake(proxy, shop):
    task = proxy.task(origins=[shop.origin])

    task.tls(shop, sni=None, alpn=("spdy/3", "http/1.1")).send(head(shop)).response()

    assert shop.requests[0].connection.sni == shop.host
    assert not shop.saw("spdy/3")


def test_a_client_that_offers_no_protocol_is_served_http1(proxy, shop):
    wire = proxy.task(origins=[shop.origin]).tls(shop, alpn=None)
    assert wire.socket.selected_alpn_protocol() is None
    assert wire.send(head(shop)).response().text == "ok"


def test_a_stream_outlives_a_goaway_and_the_next_gets_a_new_connection(proxy, api):
    def answer(h2, stream, _fields):
        answer_ok(h2, stream)
        return GoAwayFrame(last_stream_id=stream).serialize()

    api.answer, api.connections = answer, []
    client = Http2(proxy.task(origins=[api.origin]), api)

    assert [client.request(body=b"a").text for _ in range(3)] == ["ok"] * 3
    assert len(api.connections) == 3


def test_a_post_that_a_goaway_turned_away_is_sent_again(proxy, api):
    def answer(h2, stream, _fields):
        return GoAwayFrame(last_stream_id=1).serialize() if stream > 1 else answer_ok(h2, stream)

    api.answer, api.connections = answer, []
    client = Http2(proxy.task(origins=[api.origin]), api)

    assert [client.request(body=b"a").text for _ in range(2)] == ["ok"] * 2
    assert len(api.connections) == 2


def test_a_reset_stream_fails_alone(proxy, api):
    api.connections = []
    api.answer = lambda h2, stream, _: h2.reset_stream(stream, 2) if stream == 1 else answer_ok(h2, stream)
    client = Http2(proxy.task(origins=[api.origin]), api)

    assert [client.request(body=b"a").status_code for _ in range(2)] == [502, 200]
    assert len(api.connections) == 1


def test_grpc_gets_its_trailers_and_its_errors(proxy, api):
    def answer(h2, stream, fields):
        first = [(":status", "200"), ("content-type", "application/grpc")]
        if fields[b":path"] == b"/missing" or fields.get(b"te") != b"trailers":
            return h2.send_headers(stream, [*first, ("grpc-status", "5")], end_stream=True)
        h2.send_headers(stream, [(":status", "103")])
        h2.send_headers(stream, first)
        h2.send_data(stream, bytes(5))
        return h2.send_headers(stream, [("grpc-status", "0")], end_stream=True)

    api.answer = answer
    client = Http2(proxy.task(origins=[api.origin]), api)
    fields = [("content-type", "application/grpc"), ("te", "trailers")]

    found, missing = (client.request(fields, bytes(5), path=path) for path in ("/found", "/missing"))

    assert (found.content, found.trailers) == (bytes(5), {b"grpc-status": b"0"})
    assert (missing.headers["grpc-status"], missing.ended_with_head) == ("5", True)


@pytest.mark.parametrize("way", ["reset", "goaway"])
def test_an_origin_that_requires_http1_gets_the_request_again_over_it(proxy, lab, way):
    origin = Http2Origin(lab, f"{way}.example")
    goaway = GoAwayFrame(last_stream_id=0, error_code=HTTP_1_1_REQUIRED).serialize()
    origin.answer = lambda h2, stream, _: (
        h2.reset_stream(stream, HTTP_1_1_REQUIRED) if way == "reset" else goaway
    )

    assert Http2(proxy.task(origins=[origin.origin]), origin).request(body=b"a").text == "over HTTP/1.1"


def test_an_http2_client_that_expects_100_is_asked_for_its_body(proxy, shop):
    client = Http2(proxy.task(origins=[shop.origin]), shop)
    stream = client.queue([("expect", "100-continue")], end=False, method="POST")

    assert client.next_event(stream).headers == [(b":status", b"100")]
    client.h2.send_data(stream, b"a review", end_stream=True)
    assert client.response(stream).text == "ok" and shop.requests[0].body == b"a review"


def test_a_silent_connection_to_an_origin_is_kept_alive(proxy, shop):
    task = proxy.task(origins=[shop.origin])
    task.get(shop.url())
    local = shop.requests[0].connection.socket.getpeername()[1]

    def timers():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        return [
            row[5][:2]
            for row in rows
            if row[1].endswith(f":{local:04X}") and row[2].endswith(f":{shop.port:04X}")
        ]

    eventually(lambda: timers() == ["02"], what=timers)  # the keep-alive timer
