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
from tests.proxy.store.test_registry import MAIL, POLICY, Memory, scope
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
    monkeypatch.setattr(task_module, "_Watch", Memory)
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


async def test_a_snapshot_ends_the_tasks_that_were_frozen_changed_or_revoked_since(
    processes, replicas, store, caplog
):
    one, two = replicas
    made = [await one.create(SHOPPING) for _ in range(4)]
    frozen, narrowed, revoked, untouched = (task for task, _ in made)
    await two.tasks()
    store.client.save()
    await frozen.freeze()
    await one.update(narrowed.id, scope(origins=[]))
    await one.revoke(revoked.id)
    store.crash_and_restart()

    for replica in (two, one):
        await retried(replica.tasks)
    for replica in (one, two, await processes.registry(store.url, POLICY, "three")):
        assert {task.id for task in await replica.tasks()} == {"nightly", untouched.id}
        assert [bool(await replica.login(task.id, token)) for task, token in made] == [False] * 3 + [True]
    assert caplog.text.count("went back in time") == 3


async def test_a_task_stays_ended_when_the_snapshot_is_restored_again(replicas, store):
    one, two = replicas
    task, token = await one.create(SHOPPING)
    store.client.save()
    await task.freeze()
    for _ in range(2):
        store.crash_and_restart()
        await retried(one.tasks)
        assert not await one.login(task.id, token)
        assert not await retried(lambda: two.login(task.id, token))


async def test_a_task_that_cannot_be_removed_yet_is_refused_and_removed_later(replicas, store, monkeypatch):
    async def away(*arguments, **options):
        raise Unavailable("away")

    one, two = replicas
    task, token = await one.create(SHOPPING)
    store.client.save()
    await task.freeze()
    store.crash_and_restart()
    with monkeypatch.context() as patch:
        patch.setattr(one._store, "delete", away)
        with pytest.raises(Unavailable, match="away"):
            await one.tasks()
    assert not task.alive
    await one.tasks()
    assert not await two.login(task.id, token)


async def test_a_snapshot_does_not_give_back_time_that_was_taken_away(replicas, store):
    one, _ = replicas
    task, token = await one.create(SHOPPING)
    store.client.save()
    await task.edit(lambda same: same, expires_at=time.time() + 0.05)
    await soon(lambda: not task.alive)
    task.end()
    store.crash_and_restart()
    assert not await retried(lambda: one.login(task.id, token))


async def test_a_task_that_seemed_expired_returns_if_it_was_given_more_time(replicas):
    one, two = replicas
    task, token = await one.create(SHOPPING)
    await one.update(task.id, scope(ttl_seconds=60))
    there = await two.get(task.id)
    await one.update(task.id, scope(ttl_seconds=600))
    there.document = there.document._replace(expires_at=time.time() - 1)
    there.end()
    assert await two.login(task.id, token)


@pytest.mark.parametrize("first", [0, 1])
async def test_a_standing_task_keeps_its_freeze_and_loses_what_a_person_allowed(replicas, store, first):
    one, two = replicas
    await one.widen("nightly", MAIL)
    store.client.save()
    await one.reset("nightly")
    await two.tasks()
    await (await one.get("nightly")).freeze()
    store.crash_and_restart()

    for replica in (replicas[first], replicas[1 - first]):
        await retried(replica.tasks)
    for replica in replicas:
        await retried((task := await replica.get("nightly")).refresh)
        assert task.frozen and task.watch.lost and not task.scope.covers(MAIL)
    await two.reset("nightly")
    await (task := await one.get("nightly")).refresh()
    assert not task.frozen and not task.watch.lost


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
async def test_a_process_s_own_task_ends_with_its_record(replicas, store, fault, caplog):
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
    assert not task.alive and "restart for a new one" in caplog.text
    assert not await one.login(task.id, token) and not await two.login(task.id, token)


async def test_a_process_s_own_task_can_be_revoked_on_another_replica(replicas):
    one, two = replicas
    task, token = await one.create_for_process(SHOPPING)
    await two.revoke(task.id)
    await one.tasks()
    assert not task.alive and not await two.login(task.id, token)
