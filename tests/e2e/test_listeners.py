"""Task listeners, the metrics port, and the address that clients are told."""

import socket
from contextlib import suppress

import httpx
import pytest

from tests.addons.raw import head, leaks, watched
from tests.support import Wire, eventually, free_port, reason
from tests.support.programs import is_listening


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("shop.example")


def port_of(task):
    return httpx.URL(task.created["listener_url"]).port


def dial(task, source="127.0.0.1"):
    return Wire(socket.create_connection(("127.0.0.1", port_of(task)), 30, (source, 0)))


def tunnel(task, site, source="127.0.0.1"):
    wire = dial(task, source).send(f"CONNECT {site.authority} HTTP/1.1\r\n\r\n")
    assert wire.response(body=False).status_code == 200
    return wire.start_tls(task.proxy.tls_context(), site.host)


def passes(wire, site, *lines, path="/"):
    with suppress(EOFError, OSError):
        return wire.send(head(site, *lines, target=site.url(path))).response().is_success
    return False


def test_whoever_reaches_a_listener_is_its_task(proxy, lab, shop):
    task, canary = watched(proxy, shop, listener="auto")

    with httpx.Client(proxy=task.created["listener_url"], verify=proxy.tls_context(), timeout=30) as client:
        assert client.get(shop.url()).text == "ok"
        assert reason(client.get("https://mail.example/")) == "origin_not_allowed"
        with leaks(proxy, 1):
            assert reason(client.get(shop.url(f"/{canary}"))) == "canary"

    assert task.created["listener_url"].startswith("http://127.0.0.1:")
    assert task.event(decision="allow")["origin"] == shop.origin
    assert shop.paths == ["/"] and not lab.dns.saw("mail.example")


def test_chromium_needs_no_login_on_a_listener(proxy, browser, shop):
    task = proxy.task(origins=[shop.origin], listener="auto")

    with browser.new_context(proxy={"server": task.created["listener_url"]}) as context:
        assert context.new_page().goto(shop.url()).text() == "ok"


def test_a_login_on_a_listener_opens_no_other_task(proxy, shop):
    task, other = proxy.task(origins=[shop.origin], listener="auto"), proxy.task(origins=[shop.origin])

    assert not passes(dial(task), shop, f"Proxy-Authorization: {other.authorization}")
    assert not shop.requests and not other.events()
    assert passes(dial(task), shop, f"Proxy-Authorization: {task.authorization}")


def test_allow_from_names_who_may_use_it(proxy, shop):
    task = proxy.task(origins=[shop.origin], listener="127.0.0.1:0", allow_from=["127.0.0.2/32"])

    assert dial(task).send(head(shop, target=shop.url())).response().status_code == 407
    assert not shop.requests
    assert passes(tunnel(task, shop, "127.0.0.2"), shop)


@pytest.mark.parametrize("change", [{"allow_from": ["127.0.0.2/32"]}, {"listener": False}])
def test_a_client_that_is_no_longer_welcome_loses_its_tunnel(proxy, shop, change):
    task = proxy.task(origins=[shop.origin], listener="127.0.0.1:0")
    wire = tunnel(task, shop)
    assert passes(wire, shop)

    task.update(**change)

    assert wire.read_to_end() == b""
    assert task.get(shop.url()).text == "ok"


def test_a_listener_beyond_loopback_needs_allow_from(proxy):
    answer = proxy.admin.post("/v1/tasks", json={"listener": "0.0.0.0:0"})

    assert answer.status_code == 422
    assert "allow_from" in answer.text


def test_a_port_closes_with_its_task_and_is_never_given_to_another(proxy):
    port = free_port()
    task = proxy.task(listener=f"127.0.0.1:{port}")
    assert is_listening(port)

    task.revoke()

    eventually(lambda: not is_listening(port))
    for taken in (port, proxy.admin_port):
        answer = proxy.admin.post("/v1/tasks", json={"listener": f"127.0.0.1:{taken}"})
        assert (answer.status_code, "listener" in answer.text) == (422, True)


def test_a_listener_keeps_its_port_through_a_crash(serve, shop):
    proxy = serve()
    task = proxy.task(origins=[shop.origin], listener="auto")
    # What remains of this connection also keeps the kernel from giving the port to another test.
    assert passes(tunnel(task, shop), shop)
    proxy.restart(kill=True)
    assert passes(tunnel(task, shop), shop)


def test_the_metrics_port_serves_only_what_needs_no_token_and_the_advertised_url_is_handed_out(serve):
    port = free_port()
    proxy = serve(
        {}, "--metrics-listen", f"127.0.0.1:{port}", "--advertise-url", "http://outgate.example:3128"
    )

    for path in ("/healthz", "/readyz", "/metrics", "/ca.pem"):
        assert proxy.admin.get(f"http://127.0.0.1:{port}{path}").status_code == 200
    assert proxy.admin.get(f"http://127.0.0.1:{port}/v1/tasks").status_code == 404
    task = proxy.task()
    assert task.created["proxy_url"] == f"http://{task.id}:{task.token}@outgate.example:3128"


@pytest.mark.parametrize("fixed", [True, False], ids=["fixed", "auto"])
def test_a_listener_keeps_its_port_when_it_opens_to_others_and_closes_again(proxy, shop, fixed):
    task = proxy.task(origins=[shop.origin], listener=f"127.0.0.1:{free_port()}" if fixed else "auto")
    port = port_of(task)

    for host, allow_from in (("0.0.0.0", ["127.0.0.0/8"]), ("127.0.0.1", [])):
        task.update(listener=f"{host}:{port}" if fixed else "auto", allow_from=allow_from)
        assert passes(tunnel(task, shop), shop)
        with socket.socket() as probe:
            assert (probe.connect_ex(("127.0.0.2", port)) == 0) == bool(allow_from)


def test_a_listener_that_cannot_move_stays_where_it_was(proxy, shop):
    task = proxy.task(origins=[shop.origin], listener="auto")

    with socket.create_server(("127.0.0.2", port_of(task))):
        answer = proxy.admin.patch(f"/v1/tasks/{task.id}", json={"allow_from": ["127.0.0.0/8"]})

    assert (answer.status_code, "already in use" in answer.text) == (422, True)
    assert passes(tunnel(task, shop), shop)


def test_a_port_that_was_taken_at_start_up_is_bound_once_it_is_free(serve, shop):
    proxy, port = serve(), free_port()
    task = proxy.task(origins=[shop.origin], listener=f"127.0.0.1:{port}")
    proxy.stop()

    with socket.create_server(("127.0.0.1", port)):
        proxy.restart()

    eventually(lambda: is_listening(port))
    assert passes(tunnel(task, shop), shop)
