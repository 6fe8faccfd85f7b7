"""Replicas whose store restarts, goes back to a snapshot, or is emptied."""

import time

import pytest
import redis

from outgate._store import redis as redis_store
from outgate._store.base import TASKS
from outgate._tasks import roster
from outgate._tasks import task as task_module
from outgate_addons.ports import Unavailable
from tests.proxy.store.helpers import soon
from tests.proxy.store.test_registry import POLICY, Memory, scope
from tests.support import eventually, free_port
from tests.support.servers import start_redis

pytestmark = pytest.mark.anyio

SHOPPING = scope(origins=["shop.example"])


class Restartable:
    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self.url, self._process = start_redis(folder, self._port)
        self.client = redis.Redis.from_url(self.url)

    def crash_and_restart(self):
        self.client.close()
        self._process.kill()
        self._process.wait()
        _, self._process = start_redis(self._folder, self._port)
        eventually(lambda: not self.client.info()["loading"])


@pytest.fixture
def store(tmp_path, monkeypatch):
    # Upkeep is done by hand, so that each test chooses which replica comes first.
    monkeypatch.setattr(roster, "_UPKEEP_SECONDS", 3600)
    monkeypatch.setattr(redis_store, "SETTLING_SECONDS", 0.001)
    monkeypatch.setattr(task_module, "Watch", Memory)
    store = Restartable(tmp_path)
    yield store
    store.client.close()


@pytest.fixture
async def replicas(processes, store):
    return [await processes.registry(store.url, POLICY, name) for name in ("one", "two")]


async def retried(call):
    deadline = time.monotonic() + 30
    while True:
        try:
            return await call()
        except Unavailable:
            assert time.monotonic() < deadline


async def test_a_snapshot_undoes_no_freeze_narrowing_or_revocation(processes, replicas, store, caplog):
    one, two = replicas
    frozen, narrowed, revoked = [(await one.create(SHOPPING))[0] for _ in range(3)]
    await two.tasks()
    store.client.save()
    await frozen.freeze()
    await one.update(narrowed.id, scope(origins=[]))
    await one.revoke(revoked.id)
    deadline = narrowed.expires_at
    store.crash_and_restart()

    for replica in (two, one):
        await retried(replica.tasks)
    for replica in (one, two, await processes.registry(store.url, POLICY, "three")):
        tasks = {task.id: task for task in await replica.tasks()}
        assert tasks[frozen.id].frozen and revoked.id not in tasks
        assert not tasks[narrowed.id].scope.origins and tasks[narrowed.id].expires_at == deadline
    assert caplog.text.count("went back in time") == 3


async def test_a_replica_that_missed_the_last_change_does_not_write_over_it(replicas, store):
    one, two = replicas
    task, _ = await one.create(SHOPPING)
    store.client.save()
    await one.update(task.id, scope(origins=["mail.example"]))
    await two.tasks()
    await one.update(task.id, scope(origins=[]))
    store.crash_and_restart()

    for replica in (two, one):
        await retried(replica.tasks)
    assert not (await two.get(task.id)).scope.origins


async def test_a_loss_reaches_other_replicas_with_no_request_to_the_one_that_read(replicas, store):
    one, two = replicas
    task, _ = await one.create(SHOPPING)
    store.client.save()
    await task.record(b"read")
    store.crash_and_restart()

    await retried(one.tasks)
    there = await retried(lambda: two.get(task.id))
    await retried(there.refresh)
    assert there.watch.lost


@pytest.mark.parametrize("info", ["+info", "-info"])
async def test_nothing_is_served_until_all_have_had_time_to_check(replicas, store, monkeypatch, info):
    one, two = replicas
    task, _ = await one.create(SHOPPING)
    there = await two.get(task.id)
    store.client.save()
    await task.record(b"read")
    monkeypatch.setattr(redis_store, "SETTLING_SECONDS", 600)
    store.crash_and_restart()
    store.client.execute_command("ACL", "SETUSER", "default", info)

    await retried(two.tasks)
    for call in (there.refresh, there.reset, two._store.ping):
        with pytest.raises(Unavailable, match="just restarted"):
            await call()


async def test_a_new_replica_that_comes_first_waits_too(processes, replicas, store, monkeypatch):
    store.client.save()
    monkeypatch.setattr(redis_store, "SETTLING_SECONDS", 600)
    store.crash_and_restart()
    three = await processes.registry(store.url, POLICY, "three")
    with pytest.raises(Unavailable, match="just restarted"):
        await (await three.get("nightly")).refresh()


async def test_a_dropped_connection_holds_nothing_back(replicas, store, monkeypatch):
    monkeypatch.setattr(redis_store, "SETTLING_SECONDS", 600)
    store.client.client_kill_filter(_type="normal")
    task = await retried(lambda: replicas[0].get("nightly"))
    await task.refresh()
    assert not task.watch.lost


async def test_a_restart_that_lost_nothing_leaves_tasks_usable(replicas, store, caplog):
    task, _ = await replicas[0].create(SHOPPING)
    await task.record(b"read")
    store.client.save()
    store.crash_and_restart()

    for replica in replicas:
        await retried(replica.tasks)
        await retried((there := await replica.get(task.id)).refresh)
        assert (there.watch.entries, there.watch.lost) == ([b"read"], False)
    assert "went back" not in caplog.text


@pytest.mark.parametrize("fault", ["emptied", "lease ran out"])
async def test_a_process_writes_its_own_task_back_with_a_lost_journal(replicas, store, fault):
    one, two = replicas
    task, token = await one.create_for_process(SHOPPING)
    await two.tasks()
    if fault == "emptied":
        store.client.flushall()
    else:
        await task.edit(lambda same: same, expires_at=time.time() + 0.05)
        await soon(lambda: not store.client.exists(f"outgate:document:{TASKS}:{task.id}"))
    assert task.id not in [each.id for each in await two.tasks()]

    await task.refresh()
    await (there := await two.login(task.id, token)).refresh()
    assert task.alive and task.watch.lost and there.watch.lost
    assert store.client.ttl(f"outgate:document:{TASKS}:{task.id}") > 0


async def test_a_process_does_not_write_back_its_task_once_it_is_revoked(replicas):
    one, two = replicas
    task, token = await one.create_for_process(SHOPPING)
    await two.revoke(task.id)
    await one.tasks()
    assert not task.alive and not await two.login(task.id, token)
