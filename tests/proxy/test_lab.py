"""Other tests trust an empty record, so the lab must be shown to record."""

import socket
import ssl
import threading

import httpx
import pytest
from websockets.sync.client import connect

from outgate._base.errors import UsageError
from tests.support import Response, Wire, eventually


@pytest.fixture
def trust(lab):
    return ssl.create_default_context(cafile=lab.ca.path)


def test_a_site_records_the_name_the_protocols_and_the_request(lab, trust):
    site = lab.site("shop.example")
    site.route("/cart/*", lambda request: {"item": request.form["item"], "page": request.query["page"]})
    trust.set_alpn_protocols(["odd-protocol", "http/1.1"])
    wire = Wire.open(site.port).start_tls(trust, "www.shop.example")
    for _ in range(2):
        wire.send("POST /cart/add?page=2 HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n")
        wire.send("7\r\nitem=mo\r\n5\r\nnitor\r\n0\r\n\r\n")
        assert wire.response().json() == {"item": "monitor", "page": "2"}
    assert [connection.sni for connection in site.connections] == ["www.shop.example"]
    assert site.paths == ["/cart/add", "/cart/add"]
    assert site.saw("odd-protocol") and site.saw("MONITOR") and not site.saw("keyboard")


def test_a_site_records_bytes_that_are_not_http(lab):
    site = lab.site("shop.example", tls=False)
    assert Wire.open(site.port).send(b"\x00\x01 not http\r\n\r\n").response().status_code == 400
    assert site.saw("not http") and not site.requests


def test_a_stream_is_sent_as_it_is_made(lab):
    site, go_on = lab.site("shop.example", tls=False), threading.Event()

    def pieces():
        yield "first"
        go_on.wait(20)
        yield "second"

    site.route("/", lambda _: Response(pieces()))
    wire = Wire.open(site.port).send("GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
    wire.read_until(b"first")
    go_on.set()
    assert b"second" in wire.read_to_end()


def test_a_route_can_reset_its_connection(lab):
    site = lab.site("shop.example", tls=False)
    site.route("/", lambda request: request.connection.reset())
    wire = Wire.open(site.port).send("GET / HTTP/1.1\r\nHost: x\r\n\r\n")
    with pytest.raises(ConnectionResetError):
        wire.socket.recv(1)


def test_a_websocket_echoes_and_records_messages_and_control_frames(lab, trust):
    site = lab.site("shop.example")
    with connect(site.ws_url(), sock=socket.create_connection(("127.0.0.1", site.port)), ssl=trust) as client:
        client.send(["hel", "lo"])
        assert client.recv() == "hello"
        client.ping(b"in a ping").wait(20)
        client.close(reason="in a close")
    assert site.messages == ["hello"]
    eventually(lambda: site.saw("in a ping") and site.saw("in a close"))


@pytest.mark.parametrize(
    ("flaw", "complaint"),
    [("expired", "expired"), ("wrong_name", "mismatch"), ("self_signed", "self.signed")],
)
def test_a_flawed_certificate_has_the_flaw_asked_for(lab, trust, flaw, complaint):
    site = lab.site("shop.example", flaw=flaw)
    with pytest.raises(ssl.SSLCertVerificationError, match=complaint):
        Wire.open(site.port).start_tls(trust, site.host)


def test_a_name_that_no_certificate_can_hold_is_explained(lab):
    with pytest.raises(UsageError, match=r"certificate for my_shop\.example: use letters"):
        lab.site("my_shop.example")


def test_the_http2_site_speaks_http2(http2_site, trust):
    site = http2_site("shop.example")
    with httpx.Client(http2=True, verify=trust, trust_env=False) as client:
        answer = client.get(site.url(host="127.0.0.1"), extensions={"sni_hostname": site.host})
    assert (answer.http_version, answer.text) == ("HTTP/2", "ok")
    assert site.requests[0].headers["x-protocol"] == "HTTP/2.0"


def test_chromium_checks_certificates(lab, chromium):
    good, bad = lab.site("shop.example"), lab.site("bad.example", flaw="self_signed")
    page = chromium().new_page()
    assert page.goto(good.url()).text() == "ok"
    with pytest.raises(Exception, match="ERR_CERT_AUTHORITY_INVALID"):
        page.goto(bad.url())
