"""Every place in a request where a client can put text is scanned, and then passed, dropped or refused."""

import gzip

import pytest

from tests.addons.raw import Http2, connect_head, head, leaks, outputs, watched
from tests.support import reason

PASSED, DROPPED = "passed", "dropped"
MISMATCH, UNSUPPORTED, INVALID = "name_mismatch", "unsupported_protocol", "invalid_url"
CHUNKED = "Transfer-Encoding: chunked"
HARMLESS = "monitors"


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("shop.example")


def http1(*lines, body="", **start):
    """`{}` stands for the text."""

    def send(task, site, text):
        return task.tls(site).send((head(site, *lines, **start) + body).replace("{}", text)).response()

    return send


def http2(fields=(), body="", trailers=(), **pseudo):
    def send(task, site, text):
        def fill(pairs):
            return [(name.format(text), value.format(text)) for name, value in pairs]

        filled = dict(fill(pseudo.items()))
        return Http2(task, site).request(fill(fields), body.format(text).encode(), fill(trailers), **filled)

    return send


def in_tunnel(data, *, tls):
    return lambda task, site, text: (
        (task.tls if tls else task.connect)(site).send(data.replace("{}", text)).response()
    )


def on_connect(line):
    def send(task, site, text):
        wire = task.socket().send(connect_head(task, site.authority, line.format(text)))
        assert wire.response(body=False).status_code == 200
        return wire.start_tls(task.proxy.tls_context(), site.host).send(head(site)).response()

    return send


def connect_target(task, site, text):
    return task.get(site.url(host=f"{text}.{site.host}"))


def respelled_target(task, site, text):
    """The URL parser drops soft hyphens, so the resolver would get the text whole."""
    name = "%C2%AD".join(text)
    return task.tls(f"{name}.{site.authority}", sni=None).send("GET / HTTP/1.1\r\n\r\n").response()


def other_host(task, site, text):
    return task.tls(site).send(f"GET / HTTP/1.1\r\nHost: {text}.{site.authority}\r\n\r\n").response()


def sni(form):
    return lambda task, site, text: task.tls(site, sni=form.format(text)).send(head(site)).response()


def alpn(task, site, text):
    return task.tls(site, alpn=(text, "http/1.1")).send(head(site)).response()


def second_login(task, site, text):
    login = f"Proxy-Authorization: {task.authorization}"
    return task.socket().send(head(site, login, f"Proxy-Authorization: {text}", target=site.url())).response()


def compressed(task, site, text):
    return task.post(site.url(), content=gzip.compress(text.encode()), headers={"Content-Encoding": "gzip"})


def split_in_chunks(task, site, text):
    chunks = "".join(f"1\r\n{letter}\r\n" for letter in text)
    return http1(CHUNKED, method="POST", body=chunks + "0\r\n\r\n")(task, site, text)


# What becomes of harmless text in each channel.
CHANNELS = {
    "connect target": (connect_target, PASSED),
    "connect target respelled": (respelled_target, PASSED),
    "connect header": (on_connect("X-Note: {}"), DROPPED),
    "connect host": (on_connect("Host: {}.example"), DROPPED),
    "second login": (second_login, DROPPED),
    "login in a tunnel": (http1("Proxy-Authorization: {}"), DROPPED),
    "sni": (sni("{}.shop.example"), MISMATCH),
    "sni that is no name": (sni("a b/{}"), MISMATCH),
    "alpn": (alpn, DROPPED),
    "method": (http1(method="{}"), PASSED),
    "path": (http1(target="/{}"), PASSED),
    "path that is resolved away": (http1(target="/{}/../a"), DROPPED),
    "query": (http1(target="/?q={}"), PASSED),
    "fragment": (http1(target="/#{}"), INVALID),
    "user name": (http1(target="https://{}@shop.example/"), MISMATCH),
    "absolute target": (http1(target="https://{}.shop.example/"), MISMATCH),
    "version": (in_tunnel("GET / HTTP/{}\r\n\r\n", tls=True), UNSUPPORTED),
    "header name": (http1("{}: 1"), PASSED),
    "header value": (http1("X-Note: {}"), PASSED),
    "invalid header name": (http1("{} : 1"), UNSUPPORTED),
    "folded line": (http1("X-Note: 1", " {}"), UNSUPPORTED),
    "bare carriage return": (http1("X-Note: 1\r{}: 2"), UNSUPPORTED),
    "form feed": (http1("X-Note: 1\f{}: 2"), UNSUPPORTED),
    "hop-by-hop header": (http1("Connection: x-note", "X-Note: {}"), DROPPED),
    "other host": (other_host, MISMATCH),
    "second host": (http1("Host: {}.example"), MISMATCH),
    "other upgrade": (http1("Connection: Upgrade", "Upgrade: {}"), DROPPED),
    "body in chunks": (split_in_chunks, PASSED),
    "compressed body": (compressed, None),
    "unknown content encoding": (
        http1("Content-Encoding: lzfse", CHUNKED, "X-Note: {}", method="POST", body="1\r\na\r\n0\r\n\r\n"),
        UNSUPPORTED,
    ),
    "trailer": (http1(CHUNKED, method="POST", body="0\r\nX-Note: {}\r\n\r\n"), DROPPED),
    "invalid trailer": (http1(CHUNKED, method="POST", body="0\r\n{} !\r\n\r\n"), UNSUPPORTED),
    "chunk extension": (http1(CHUNKED, method="POST", body="1;x={}\r\na\r\n0\r\n\r\n"), DROPPED),
    "chunk size": (http1(CHUNKED, method="POST", body="{}\r\n"), UNSUPPORTED),
    "length and chunks": (http1(CHUNKED, "Content-Length: 3", body="0\r\n\r\n{}"), UNSUPPORTED),
    "two lengths": (http1("Content-Length: 0", "Content-Length: 8", body="{}"), UNSUPPORTED),
    "signed length": (http1("Content-Length: +8", body="{}"), UNSUPPORTED),
    "transfer coding": (http1("Transfer-Encoding: gzip, chunked", body="{}"), UNSUPPORTED),
    "tunnel in a tunnel": (http1(method="CONNECT", target="{}.shop.example:443"), UNSUPPORTED),
    "ssh": (in_tunnel("SSH-2.0-{}\r\n", tls=False), UNSUPPORTED),
    "binary": (in_tunnel("\x00\x01{}", tls=False), UNSUPPORTED),
    "binary in tls": (in_tunnel("\x00\x01{}", tls=True), UNSUPPORTED),
    "h2 without tls": (in_tunnel("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n{}", tls=False), UNSUPPORTED),
    "h2 method": (http2(method="{}"), PASSED),
    "h2 method with a space": (http2(method="GET /{}"), UNSUPPORTED),
    "h2 path": (http2(path="/{}"), PASSED),
    "h2 path with a line break": (http2(path="/ HTTP/1.1\r\n{}: 1"), INVALID),
    "h2 scheme": (http2(scheme="{}"), MISMATCH),
    "h2 authority": (http2(authority="{}.shop.example"), MISMATCH),
    "h2 host": (http2([("host", "{}.example")]), MISMATCH),
    "h2 header name": (http2([("{}", "1")]), PASSED),
    "h2 value with a line break": (http2([("x-note", "1\r\n{}: 2")]), UNSUPPORTED),
    "h2 name with a line break": (http2([("{}\n", "1")]), UNSUPPORTED),
    "h2 second path": (http2([(":path", "/{}")]), UNSUPPORTED),
    "h2 protocol": (http2(method="CONNECT", protocol="{}"), UNSUPPORTED),
    "h2 websocket": (http2([("upgrade", "websocket")], path="/{}"), UNSUPPORTED),
    "h2 transfer coding": (http2([("transfer-encoding", "chunked")], path="/{}"), UNSUPPORTED),
    "h2 body": (http2(body="{}"), PASSED),
    "h2 trailer": (http2(body="a", trailers=[("x-note", "{}")]), DROPPED),
}


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_canary_is_counted_once_and_reaches_nobody(proxy, lab, shop, channel):
    task, canary = watched(proxy, shop)

    with leaks(proxy, 1):
        answer = CHANNELS[channel][0](task, shop, canary)

    assert reason(answer) == "canary"
    assert not shop.received.strip() and not lab.dns.queries
    assert canary not in f"{answer.headers} {answer.text} {task.events()}".lower() + outputs(proxy)


@pytest.mark.parametrize("channel", CHANNELS)
def test_harmless_text_is_passed_dropped_or_refused(proxy, shop, channel):
    (send, fate), (task, _) = CHANNELS[channel], watched(proxy, shop)

    with leaks(proxy, 0):
        answer = send(task, shop, HARMLESS)

    if fate in (PASSED, DROPPED, None):
        assert (reason(answer), answer.text, len(shop.requests)) == (None, "ok", 1)
    else:
        assert reason(answer) == fate
        assert not shop.received.strip()
        assert task.get(shop.url()).text == "ok"
    assert shop.saw(HARMLESS) == (fate == PASSED)


def test_a_repeated_host_is_refused_even_when_it_agrees(proxy, lab):
    site = lab.site("twice.example")
    wire = proxy.task(origins=[site.origin]).tls(site)

    assert reason(wire.send(head(site, f"Host: {site.authority}")).response()) == "name_mismatch"
    assert not site.connections
