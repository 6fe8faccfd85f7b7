import signal
import subprocess
import time

import pytest

from outgate._base.errors import UsageError
from outgate._store import resp
from outgate._store.base import TASKS, Position
from outgate_addons.ports import Unavailable
from tests.proxy.store.helpers import soon
from tests.support import free_port, needs, start
from tests.support.servers import start_redis

pytestmark = pytest.mark.anyio

DOCUMENT, JOURNAL = "outgate:document:tasks:t", "outgate:journal:t"


@pytest.fixture
async def store(processes, server):
    store = await processes.store(server.url)
    await store.put(TASKS, "t", b"v", expires_at=time.time() + 600)
    return store


@pytest.fixture
def guarded_port(lab, tmp_path):
    """A server that wants TLS and a password."""
    port, pem = free_port(), tmp_path / "redis.pem"
    pem.write_bytes(lab.ca.issue(["127.0.0.1"]))
    command = [needs("redis-server"), "--bind", "127.0.0.1", "--port", 0, "--tls-port", port, "--save", ""]
    command += ["--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no", "--dir", tmp_path]
    start([*command, "--requirepass", "pass/w@rd"], port=port, stdout=subprocess.DEVNULL)
    return port


async def test_tls_and_a_password_are_both_checked(processes, lab, guarded_port):
    address, trust = f"127.0.0.1:{guarded_port}", f"?ssl_ca_certs={lab.ca.path}"
    for url, message in [
        (f"rediss://:pass%2Fw%40rd@{address}", "not trusted"),
        (f"rediss://:hunter2@{address}{trust}", "refuses the login"),
        (f"rediss://{address}{trust}", "refuses the login"),
        (f"rediss://:pass%2Fw%40rd@{address}/99{trust}", "no database 99"),
    ]:
        with pytest.raises(UsageError, match=message) as refused:
            await processes.store(url)
        assert "hunter2" not in str(refused.value) and "%40rd" not in str(refused.value)
    store = await processes.store(f"rediss://default:pass%2Fw%40rd@{address}/3{trust}")
    assert await store.put("s", "k", b"v")


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "postgres://:hunter2@localhost",
        "redis://",
        "redis://:hunter2/x@localhost",
        "redis://:hunter2@localhost:port",
        "redis://localhost/zero",
        "rediss://localhost?ssl_cert_reqs=none",
    ],
)
def test_a_bad_url_gets_the_right_form_and_is_not_repeated(url):
    with pytest.raises(UsageError, match="--store takes redis://") as refused:
        resp.Server.parse(url)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("difference", "message"), [({"secret": b"x" * 32}, "OUTGATE_SECRET"), ({"ca": "other"}, "--ca-cert")]
)
async def test_a_replica_that_differs_does_not_start(processes, server, difference, message):
    await processes.store(server.url)
    with pytest.raises(UsageError, match=message):
        await processes.store(server.url, "two", **difference)


async def test_the_ca_can_change_once_no_replica_runs(processes, server, store):
    await processes.stop()
    assert 0 < server.ttl("outgate:replicas") <= 10
    server.delete("outgate:replicas")
    assert await (await processes.store(server.url, ca="next")).get(TASKS, "t")


async def test_a_running_replica_stops_serving_a_store_that_others_took_over(server, store):
    server.set("outgate:replicas", "another CA")
    with pytest.raises(Unavailable, match="another secret, CA"):
        await store.ping()
    with pytest.raises(Unavailable):
        await store.follow("t", Position())
    server.delete("outgate:replicas")
    await store.ping()
    assert await store.follow("t", Position())


async def test_a_newer_format_stops_the_start(processes, server):
    server.hset("outgate:identity", "format", 2)
    with pytest.raises(UsageError, match="newer Outgate"):
        await processes.store(server.url)


async def test_a_stalled_or_stopped_server_refuses_and_service_returns(processes, tmp_path, monkeypatch):
    url, process = start_redis(tmp_path, port := free_port())
    store = await processes.store(url)
    with monkeypatch.context() as patch:
        patch.setattr(resp, "PATIENCE_SECONDS", 0.2)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(Unavailable, match="in time"):
            await store.ping()
    process.kill()
    process.wait()
    with pytest.raises(Unavailable, match="cannot be reached"):
        await store.ping()
    with pytest.raises(UsageError, match=f"127.0.0.1:{port}: the store cannot be reached"):
        await processes.store(url, "two")
    start_redis(tmp_path, port)
    assert await store.put("s", "k", b"v")


async def test_a_full_server_refuses_writes(server, store):
    server.config_set("maxmemory", 1)
    try:
        for write in (store.ping, lambda: store.follow("t", Position(), [b"read"])):
            with pytest.raises(Unavailable, match="out of memory"):
                await write()
    finally:
        server.config_set("maxmemory", 0)
    await store.ping()


async def test_an_evicted_journal_is_lost_for_every_reader_until_it_starts_again(server, store):
    await store.follow("t", Position(), [b"read"])
    server.delete(JOURNAL)
    assert (await store.follow("t", Position(), [b"more"])).lost
    tail = await store.follow("t", Position())
    assert tail.lost
    await store.put(TASKS, "t", b"v", replaces=tail.version, new_journal=True)
    assert not (await store.follow("t", tail.position)).lost


@pytest.mark.parametrize("regrown", [0, 1, 2])
async def test_a_return_to_a_snapshot_is_a_loss(server, store, regrown):
    early = await store.follow("t", Position(), [b"a"])
    snapshot = {key: server.dump(key) for key in (DOCUMENT, JOURNAL)}
    late = await store.follow("t", early.position, [b"b"])
    for key, dump in snapshot.items():
        server.restore(key, 0, dump, replace=True)
    await store.follow("t", early.position, [b"c"] * regrown)
    assert (await store.follow("t", late.position)).lost


async def test_a_tasks_keys_expire_with_it(server, store):
    written = await store.get(TASKS, "t")
    await store.follow("t", Position(), [b"read"])
    assert 0 < server.ttl(JOURNAL) <= 601
    await store.put(TASKS, "t", b"v", replaces=written.version, expires_at=time.time() + 0.05)
    await soon(lambda: not server.keys("*:t") and not server.zcard("outgate:index:tasks"))


async def test_changes_name_the_keys_written_or_admit_to_not_knowing(server, store):
    changed, cursor = await store.changes("s", "")
    assert changed is None
    await store.put("s", "first", b"v")
    _, cursor = await store.changes("s", cursor)
    await store.put("s", "a", b"v")
    await store.delete("s", "first")
    changed, cursor = await store.changes("s", cursor)
    assert changed == {"a", "first"}
    assert await store.changes("s", cursor) == (set(), cursor)
    server.flushall()
    assert (await store.changes("s", cursor))[0] is None
