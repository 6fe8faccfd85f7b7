"""All traffic through a real Squid."""

import shutil
import subprocess
import tempfile
from base64 import b64encode
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.addons.raw import leaks, outputs, watched
from tests.support import defer, eventually, free_port, needs, reason, start

PASSWORD = "p@ss/word"
LOGIN = "outgate:p%40ss%2Fword"
# Every name that it is given is in its hosts file, so it asks no name server.
_SQUID = """
http_port 127.0.0.1:{port}
https_port 127.0.0.1:{tls_port} tls-cert={folder}/squid.pem
visible_hostname parent.example
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
tcp_outgoing_address 127.0.0.3
auth_param basic program {folder}/login
auth_param basic children 1
acl known proxy_auth REQUIRED
http_access allow known
http_access deny all
logformat short %rm %ru %un
access_log stdio:{folder}/access.log short
cache_log {folder}/cache.log
cache deny all
cache_mem 0
pid_filename none
netdb_filename none
pinger_enable off
shutdown_lifetime 0 seconds
"""
_LOGIN = """#!/bin/sh
while read -r _ password; do case $password in p*ss*word) echo OK ;; *) echo ERR ;; esac; done
"""


@pytest.fixture(scope="module")
def squid(lab):
    # Not under pytest's folder, which Squid cannot enter once it has given up root.
    folder = Path(tempfile.mkdtemp(prefix="outgate-squid-"))
    defer(lambda: shutil.rmtree(folder))
    ports = {"port": free_port(), "tls_port": free_port()}
    (folder / "squid.conf").write_text(_SQUID.format(folder=folder, **ports))
    (folder / "hosts").write_text("127.0.0.1 secure.example plain.example\n")
    (folder / "login").write_text(_LOGIN)
    (folder / "squid.pem").write_bytes(lab.ca.issue(["127.0.0.1"]))
    for path in (folder, folder / "login"):
        path.chmod(0o777)
    command = [needs("squid"), "-N", "-n", f"outgate{ports['port']}", "-f", folder / "squid.conf"]
    start(command, port=ports["tls_port"], stderr=subprocess.DEVNULL)
    return SimpleNamespace(**ports, log=(folder / "access.log").read_text)


@pytest.fixture(scope="module")
def sites(lab):
    sites = [lab.site("secure.example"), lab.site("plain.example", tls=False)]
    for site in sites:
        site.route("/peer", lambda request: request.connection.socket.getpeername()[0])
    return sites


@pytest.fixture(scope="module")
def proxy(serve, sites):
    return serve()


def use_parent(proxy, url, resolve="local", **network):
    proxy.set_policy({"network": {"parent_proxy": {"url": url, "resolve": resolve}, **network}})


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("resolve", ["local", "parent"])
def test_http_https_and_websockets_go_through_the_parent(proxy, lab, squid, sites, scheme, resolve):
    port = squid.port if scheme == "http" else squid.tls_port
    use_parent(proxy, f"{scheme}://{LOGIN}@127.0.0.1:{port}", resolve)
    task, earlier = proxy.task(origins=[site.origin for site in sites]), len(squid.log())

    for site in sites:
        for http2 in (False, True):
            assert task.client(http2=http2).get(site.url("/peer")).text == "127.0.0.3"
        assert task.post(site.url(), content=bytes(600_000)).text == "ok"
        websocket = task.websocket(site)
        websocket.send("hello")
        assert websocket.recv(20) == "hello"
        assert site.requests[-1].connection.socket.getpeername()[0] == "127.0.0.3"
        assert not site.saw("proxy-authorization")
        assert lab.dns.saw(site.host) == (resolve == "local")

    task.revoke()  # Squid logs a tunnel when it closes
    named = f"127.0.0.1:{sites[0].port}" if resolve == "local" else sites[0].authority
    eventually(lambda: f"CONNECT {named} outgate" in squid.log()[earlier:], what=squid.log)
    if resolve == "parent":
        eventually(lambda: f"GET {sites[1].url('/peer')} outgate" in squid.log()[earlier:], what=squid.log)
    login = b64encode(f"outgate:{PASSWORD}".encode()).decode()
    assert not any(secret.lower() in outputs(proxy) for secret in (PASSWORD, LOGIN, login))


@pytest.mark.parametrize("resolve", ["local", "parent"])
@pytest.mark.parametrize("fault", ["down", "wrong login", "no login", "wrong certificate"])
def test_a_parent_that_fails_is_never_bypassed(proxy, squid, sites, fault, resolve):
    url = {
        "down": f"http://{LOGIN}@127.0.0.1:{free_port()}",
        "wrong login": f"http://outgate:wrong@127.0.0.1:{squid.port}",
        "no login": f"http://127.0.0.1:{squid.port}",
        "wrong certificate": f"https://{LOGIN}@localhost:{squid.tls_port}",
    }[fault]
    use_parent(proxy, url, resolve)
    task = proxy.task(origins=[site.origin for site in sites])

    for site in sites:
        answer = task.get(site.url())
        assert (answer.status_code, reason(answer)) == (502, "upstream_failure")
        assert "parent proxy" in answer.text
        assert not site.received.strip()


def test_a_direct_connection_is_not_reused_once_there_is_a_parent(proxy, squid, sites):
    proxy.set_policy({})
    task = proxy.task(origins=[sites[0].origin])
    assert task.get(sites[0].url("/peer")).text == "127.0.0.1"

    use_parent(proxy, f"http://{LOGIN}@127.0.0.1:{squid.port}")

    assert task.get(sites[0].url("/peer")).text == "127.0.0.3"


@pytest.mark.parametrize(
    ("resolve", "host"),
    [
        ("local", "127.0.0.1"),
        ("local", "alias.example"),
        ("parent", "127.0.0.1"),
        ("parent", "alias.localhost"),
    ],
)
def test_the_parent_itself_is_no_destination(proxy, lab, squid, resolve, host):
    lab.dns.set(host, "127.0.0.1")
    grant = {"hosts": [host], "addresses": [f"127.0.0.1:{squid.port}"]}
    use_parent(proxy, f"http://{LOGIN}@127.0.0.1:{squid.port}", resolve, allow_private=[grant])
    origin = f"http://{host}:{squid.port}"

    answer = proxy.task(origins=[origin]).get(f"{origin}/squid-internal-mgr/info")

    assert reason(answer) == "private_address"
    assert "parent proxy" in answer.text


@pytest.mark.parametrize("resolve", ["local", "parent"])
def test_what_is_refused_never_reaches_the_parent(proxy, lab, squid, sites, resolve):
    use_parent(proxy, f"http://{LOGIN}@127.0.0.1:{squid.port}", resolve)
    private = lab.site("127.0.0.1", tls=False, granted=False)
    task, canary = watched(proxy, sites[1])

    with leaks(proxy, 1):
        assert reason(task.get(sites[1].url(f"/{canary}"))) == "canary"
    task.update(origins=[private.origin])
    assert reason(task.get(private.url())) == "private_address"

    assert not private.connections
    assert canary not in squid.log() and f":{private.port}" not in squid.log()
