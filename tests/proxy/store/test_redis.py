import asyncio
import re
import signal
import socket
import subprocess
import time

import pytest
import redis
import trustme

from outgate._base.errors import UsageError
from outgate._store import redis_link
from outgate._store.base import TASKS, Position
from outgate_addons.ports import Unavailable
from outgate_policies.model.scope import parse_scope
from tests.proxy.store.helpers import soon
from tests.support import free_port, needs, start
from tests.support.programs import ROOT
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


async def test_a_named_ca_replaces_the_public_roots(processes, lab, guarded_port, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(lab.ca.path))
    trustme.CA().cert_pem.write_to_path(other := tmp_path / "other.pem")
    url = f"rediss://:pass%2Fw%40rd@127.0.0.1:{guarded_port}"
    with pytest.raises(UsageError, match="not trusted"):
        await processes.store(f"{url}?ssl_ca_certs={other}")
    with pytest.raises(UsageError, match="Hostname mismatch"):
        await processes.store(url.replace("127.0.0.1", "localhost"))
    assert await processes.store(url)


async def test_a_server_of_another_protocol_is_named(processes, lab):
    with pytest.raises(UsageError, match="does not speak Redis's protocol"):
        await processes.store(f"redis://127.0.0.1:{lab.site('shop.example', tls=False).port}")


async def test_a_cancelled_call_neither_reconnects_nor_takes_anothers_reply(store):
    await store.put("s", "k", b"other")
    serial = store._link.serial
    for turns in range(1, 6):
        given_up, kept = (asyncio.create_task(store.get(*key)) for key in (("s", "k"), (TASKS, "t")))
        for _ in range(turns):
            await asyncio.sleep(0)
        given_up.cancel()
        assert (await kept).value == b"v"
    assert store._link.serial == serial


async def test_a_stall_of_our_own_loop_is_no_time_out(server, store, monkeypatch):
    monkeypatch.setattr(redis_link, "PATIENCE_SECONDS", 1)
    call = asyncio.create_task(store.get(TASKS, "t"))
    for _ in range(2):
        await asyncio.sleep(0)
    time.sleep(1.2)
    assert (await call).value == b"v"


async def test_a_write_whose_reply_is_lost_is_not_sent_again(server, store, monkeypatch):
    async def lose():
        monkeypatch.undo()
        await store._link._connection.read_response()
        raise redis.ConnectionError

    store._upkeep.cancel()
    await store.follow("t", Position())
    monkeypatch.setattr(store._link._connection, "read_response", lose)
    with pytest.raises(Unavailable, match="closed the connection"):
        await store.follow("t", Position(), [b"read"])
    assert (await store.follow("t", Position())).entries == [b"read"]


async def test_a_server_that_became_a_replica_is_dialled_again(server, store):
    serial = store._link.serial
    with socket.create_server(("127.0.0.1", 0)) as primary:
        server.replicaof(*primary.getsockname())
        try:
            with pytest.raises(Unavailable, match="read-only replica"):
                await store.ping()
        finally:
            server.replicaof("NO", "ONE")
    await store.ping()
    assert store._link.serial > serial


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
        redis_link.Server.parse(url)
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
        patch.setattr(redis_link, "PATIENCE_SECONDS", 0.2)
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


@pytest.mark.parametrize("rescue", ["reset", "revoke"])
async def test_a_replica_starts_on_a_full_server_and_frees_it(processes, server, rescue):
    task, _ = await (await processes.registry(server.url)).create(parse_scope({}))
    limit = server.info("memory")["used_memory"] + 2_000_000
    for _ in range(40):
        await task.record(bytes(100_000))
    await processes.stop()
    server.config_set("maxmemory", limit)
    try:
        registry = await processes.registry(server.url)
        with pytest.raises(Unavailable, match="out of memory: revoke or reset"):
            await registry.create(parse_scope({}))
        await (task := await registry.get(task.id)).freeze()
        assert task.stored.frozen
        await getattr(registry, rescue)(task.id)
        await soon(lambda: server.info("memory")["used_memory"] < limit - 1_000_000)
        assert await registry.create(parse_scope({}))
    finally:
        server.config_set("maxmemory", 0)


async def test_a_server_that_evicts_keys_stops_the_start(processes, tmp_path):
    url, _ = start_redis(tmp_path)
    with redis.Redis.from_url(url) as server:
        server.config_set("maxmemory-policy", "volatile-lru")
        assert await processes.store(url)  # with no maxmemory, it never evicts
        server.config_set("maxmemory", "1gb")
        with pytest.raises(UsageError, match=r"evicts keys .*volatile-lru.* noeviction"):
            await processes.store(url)


async def test_the_documented_acl_allows_everything_and_a_narrower_one_is_named(processes, server):
    (acl,) = re.findall("^ACL SETUSER .*", (ROOT / "docs/replicas.md").read_text(), re.M)
    server.execute_command(*acl.split())
    server.acl_log_reset()
    store = await processes.store(url := server.url.replace("//", "//outgate:PASSWORD@").replace("/0", "/2"))
    for _ in range(2):
        await store.put(TASKS, "t", b"v", expires_at=time.time() + 60)
        await store.follow("t", Position(), [b"a", b"b"])
        await store.follow("t", (await store.follow("t", Position())).position._replace(length=1))
        store.add_event("t", b"event")
        store.stored_events = 1
        assert await store.events("t", 0, 9) == await store.events_before("t", 2**60, 9)
        await store.changes(TASKS, (await store.changes(TASKS, ""))[1])
        assert await store.documents(TASKS) and await store.delete(TASKS, "t")
    await store.put("s", "lasting", b"v")
    await store.ping()
    assert not server.acl_log()
    server.execute_command("ACL", "SETUSER", "outgate", "-time")
    with pytest.raises(UsageError, match="see the ACL"):
        await processes.store(url)


async def test_a_user_with_no_password_logs_in_under_its_name(processes, server):
    server.execute_command("ACL", "SETUSER", "agent", "on", "nopass", "~*", "+@all")
    store = await processes.store(server.url.replace("//", "//agent@"))
    assert "agent" in [client["user"] for client in server.client_list()] and store.password is None
