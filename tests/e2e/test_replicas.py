"""Two replicas on one Redis."""

import signal
import subprocess

import httpx
import pytest
import redis
from websockets.exceptions import ConnectionClosed

from outgate._certs.ca import CertificateAuthority
from tests.support import OUTGATE, eventually, free_port, needs, reason, run_outgate, start
from tests.support.servers import start_redis

TEXT = "Your reset code is 7Hq2mZx9Lp4Rt8Vw3Kd6 and it works for the next twenty minutes only"
DECOY = "Zq8xV2mK9pLw4RtY7uB3nD6sFg5Hj1Ac"
CANARIES = [{"name": "decoy", "value": DECOY}]
ENV = {"OUTGATE_SECRET": "the secret of both replicas", "OUTGATE_ADMIN_TOKEN": "admin-token-of-both-replicas"}
HAPROXY = """
defaults
    mode tcp
    timeout connect 5s
    timeout client 60s
    timeout server 60s
    option redispatch 1
listen outgate
    bind 127.0.0.1:{port}
    balance roundrobin
    server one 127.0.0.1:{0.port}
    server two 127.0.0.1:{1.port}
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    url, process = start_redis(tmp_path_factory.mktemp("redis"))
    with redis.Redis.from_url(url) as client:
        client.url, client.process = url, process
        yield client


@pytest.fixture(scope="module")
def ca_flags(tmp_path_factory):
    CertificateAuthority.load(folder := tmp_path_factory.mktemp("ca"))
    return ["--ca-cert", folder / "ca.pem", "--ca-key", folder / "ca-key.pem"]


@pytest.fixture(scope="module")
def sites(lab):
    shop, mail = lab.site("shop.example"), lab.site("mail.example")
    mail.route("/", f"<p>{TEXT}</p>")
    return shop, mail


@pytest.fixture(scope="module")
def replicas(serve, sites, store, ca_flags):
    # Two forks would share the seed of `hash()`, which real replicas do not.
    return [serve({}, *ca_flags, env=ENV, store=store.url, command=command) for command in (OUTGATE, None)]


@pytest.fixture
def logins(replicas, sites):
    """One task, through each replica."""
    task = replicas[0].task(
        origins=[site.origin for site in sites], canaries=CANARIES, own_text=["my own words"]
    )
    return task, replicas[1].login(task.id, task.token)


def test_text_read_through_one_is_blocked_on_the_other_in_the_next_request(logins, sites, store):
    (here, there), (shop, mail) = logins, sites
    assert there.post(shop.url("/"), content="An honest review").status_code == 200
    here.get(mail.url("/"))
    assert reason(there.post(shop.url("/"), content=TEXT)) == "taint"
    assert [request.body for request in shop.requests] == [b"An honest review"]
    assert here.event(reason="taint")
    store.config_set("rdbcompression", "no")
    stored = b"".join(store.dump(key) or b"" for key in store.scan_iter()).lower()
    assert here.id.encode() in stored
    for secret in (here.token, DECOY, "my own words", "7Hq2mZx9", "twenty minutes"):
        assert secret.lower().encode() not in stored


def test_a_canarys_pieces_add_up_across_replicas(logins, sites):
    pieces = [DECOY[start : start + 8] for start in range(0, len(DECOY), 8)]
    answers = [logins[n % 2].get(sites[0].url(f"/?p={piece}")) for n, piece in enumerate(pieces)]
    assert reason(answers[-1]) == "canary"
    assert len(sites[0].requests) < len(pieces)


def test_a_freeze_and_its_reset_hold_on_both(logins, sites):
    (here, there), shop = logins, sites[0]
    here.update(on_leak="freeze")
    assert reason(there.post(shop.url("/"), content=DECOY)) == "canary"
    assert reason(here.get(shop.url("/"))) == "task_frozen" and not shop.requests
    here.reset()
    assert there.get(shop.url("/")).status_code == 200


def test_a_revocation_closes_a_silent_tunnel_on_the_other(logins, sites):
    websocket = logins[1].websocket(sites[0])
    logins[0].revoke()
    with pytest.raises(ConnectionClosed):
        websocket.recv(timeout=20)


def test_a_lost_journal_is_not_taken_for_nothing_read(logins, sites, store):
    (here, there), (shop, mail) = logins, sites
    here.get(mail.url("/"))
    assert store.delete(f"outgate:journal:{here.id}")
    assert reason(there.post(shop.url("/"), content=TEXT)) == "taint_limit" and not shop.requests
    here.reset()
    assert there.post(shop.url("/"), content=TEXT).status_code == 200


def test_a_stalled_store_refuses_requests_until_it_is_back(logins, sites, store):
    task, shop = logins[0], sites[0]
    task.get(shop.url("/before"))
    store.process.send_signal(signal.SIGSTOP)
    try:
        assert task.get(shop.url("/during")).status_code == 503
        assert task.proxy.admin.get("/readyz").status_code == 503
    finally:
        store.process.send_signal(signal.SIGCONT)
    eventually(lambda: task.proxy.admin.get("/readyz").status_code == 200)
    task.get(shop.url("/after"))
    assert [request.path for request in shop.requests] == ["/before", "/after"]


def test_a_listener_needs_a_fixed_port(replicas):
    answer = replicas[0].admin.post("/v1/tasks", json={"listener": "auto"})
    assert (answer.status_code, answer.json()["field"]) == (422, "listener")


def test_a_replica_with_a_ca_of_its_own_does_not_start(replicas, store, tmp_path):
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    result = run_outgate("serve", *ports, "--store", store.url, "--state-dir", tmp_path, env=ENV)
    assert result.returncode == 2 and "another CA" in result.stderr and "Traceback" not in result.stderr


def test_one_is_killed_behind_a_load_balancer_with_no_leak_and_no_lost_task(
    logins, replicas, sites, tmp_path
):
    task, (shop, mail), port = logins[0], sites, free_port()
    (tmp_path / "haproxy.cfg").write_text(HAPROXY.format(*replicas, port=port))
    start([needs("haproxy"), "-db", "-f", tmp_path / "haproxy.cfg"], port=port, stderr=subprocess.DEVNULL)
    with httpx.Client(
        proxy=f"http://{task.id}:{task.token}@127.0.0.1:{port}",
        verify=replicas[0].tls_context(),
        limits=httpx.Limits(max_keepalive_connections=0),
        timeout=30,
        trust_env=False,
    ) as client:
        task.get(mail.url("/"))
        for turn in range(12):
            if turn == 6:
                assert all(f'"task":"{task.id}","decision":"block"' in each.stdout for each in replicas)
                replicas[0].kill()
            assert client.post(shop.url("/"), content="An honest review").status_code == 200
            assert {reason(client.post(shop.url("/"), content=TEXT)) for _ in range(2)} == {"taint"}
    assert [request.body for request in shop.requests] == [b"An honest review"] * 12
    replicas[0].start()
    assert reason(task.client().post(shop.url("/"), content=TEXT)) == "taint"
