"""The registry over both stores, and between replicas."""

import asyncio
import gc
import weakref
from dataclasses import replace

import pytest

from outgate._tasks import Conflict, NoSuchTask, TooManyTasks
from outgate._tasks import task as task_module
from outgate_addons.ports import Unavailable
from outgate_policies.model.limits import Limits
from outgate_policies.model.origins import parse_url
from outgate_policies.model.scope import Credential, ScopeError, parse_scope
from outgate_policies.policy import Policy, StandingTask
from tests.proxy.store.helpers import soon

pytestmark = pytest.mark.anyio

SHOP, MAIL = (parse_url(f"https://{host}.example/").origin for host in ("shop", "mail"))
TOKEN = "nightly-token-0123456789"
CANARY = {"name": "decoy", "value": "Zq8xV2mK9pLw4RtY7uB3nD6s"}


def scope(**keys):
    return parse_scope(keys)


POLICY = Policy(
    profiles={"shopping": scope(origins=["shop.example"])},
    tasks={"nightly": StandingTask(scope(profile="shopping"), TOKEN)},
    credentials={"login": Credential("login", SHOP, "the real password")},
)


class Memory:
    """Stands in for a Watch, to show exactly what the journal delivered."""

    def __init__(self, key):
        self.forget()

    @property
    def size(self):
        return sum(map(len, self.entries))

    def configure(self, *settings):
        pass

    def apply(self, entry):
        if entry == b"garbled":
            raise ValueError
        self.entries.append(entry)

    def forget(self):
        self.entries, self.lost = [], False

    def mark_lost(self):
        self.lost = True


@pytest.fixture(autouse=True)
def _plain_memory(monkeypatch):
    monkeypatch.setattr(task_module, "_Watch", Memory)


@pytest.fixture
async def registry(processes, store_url):
    return await processes.registry(store_url, POLICY)


@pytest.fixture
async def replicas(processes, server):
    return [await processes.registry(server.url, POLICY, name) for name in ("one", "two")]


async def opened(registry, task_id):
    task = await registry.find(task_id)
    await task.refresh()
    return task


async def test_a_token_opens_its_own_task_only(registry):
    (one, token), (two, other) = [await registry.create(scope()) for _ in range(2)]
    assert await registry.login(one.id, token) is one
    assert token[:16] == other[:16] and token.isalnum()
    for task_id, wrong in [(two.id, token), (one.id, ""), (one.id, token[:-1]), ("\udc80", "\udc80")]:
        assert await registry.login(task_id, wrong) is None


async def test_a_task_expires_and_subscribers_hear_of_it(registry):
    registry.subscribe((heard := []).append)
    task, token = await registry.create(scope(ttl_seconds=1))
    await soon(lambda: task in heard)
    assert not task.alive and await registry.login(task.id, token) is None
    assert registry.count == 1


async def test_an_update_replaces_the_keys_that_it_names_and_keeps_the_memory(registry):
    task, _ = await registry.create(scope(origins=["shop.example"], taint="alert", ttl_seconds=60))
    await task.record(b"read")
    before = task.expires_at
    await registry.update(task.id, scope(origins=["mail.example"], ttl_seconds=600))
    assert task.scope.covers(MAIL) and not task.scope.covers(SHOP) and task.scope.taint == "alert"
    assert task.expires_at >= before + 540 and task.watch.entries == [b"read"]
    with pytest.raises(ScopeError, match="unscanned"):
        await registry.update(task.id, scope(unscanned=["https://mail.example"]))
    assert task.scope.covers(MAIL) and not task.scope.unscanned


async def test_a_change_that_cannot_be_announced_is_not_made(registry):
    async def fail(task_id):
        raise Unavailable("no log")

    task, _ = await registry.create(scope())
    await task.freeze()
    for change in [
        registry.create(scope(), announce=fail),
        registry.update(task.id, scope(origins=["shop.example"]), announce=fail),
        registry.reset(task.id, announce=fail),
        registry.revoke(task.id, announce=fail),
    ]:
        with pytest.raises(Unavailable):
            await change
    assert registry.count == 2 and task.alive and task.frozen and not task.scope.origins


async def test_a_restart_keeps_tasks_revocations_freezes_memory_and_placeholders(
    processes, store_url, registry
):
    (kept, token), (revoked, _) = [await registry.create(scope(credentials=["login"])) for _ in range(2)]
    own, _ = await registry.create_for_process(scope())
    assert kept.placeholders["login"] != revoked.placeholders["login"]
    await registry.revoke(revoked.id)
    for task in (kept, await registry.find("nightly")):
        await task.record(b"read")
        await task.freeze()
    await processes.stop()
    registry = await processes.registry(store_url, POLICY)
    assert (await registry.login(kept.id, token)).placeholders == kept.placeholders
    for task_id in (kept.id, "nightly"):
        task = await opened(registry, task_id)
        assert task.frozen and task.watch.entries == [b"read"] and not task.watch.lost
    assert await registry.find(revoked.id) is await registry.find(own.id) is None


async def test_a_reset_forgets_thaws_and_narrows(registry):
    task = await opened(registry, "nightly")
    await task.record(b"old")
    await task.freeze()
    await registry.widen("nightly", MAIL)
    await registry.reset("nightly")
    await task.refresh()
    assert not task.frozen and task.watch.entries == [] and not task.scope.covers(MAIL)


async def test_widening_adds_exactly_one_origin_and_outlasts_a_reload(registry):
    task, _ = await registry.create(scope(profile="shopping"))
    for each in (task, await registry.find("nightly")):
        await registry.widen(each.id, MAIL)
        await registry.set_policy(replace(POLICY))
        assert each.scope.covers(MAIL) and each.scope.covers(SHOP)
        assert not each.scope.covers(MAIL._replace(host="www.mail.example"))
    with pytest.raises(ScopeError):
        await registry.widen(task.id, MAIL._replace(host="*.mail.example"))


async def test_a_reloaded_profile_changes_live_tasks_and_a_vanished_one_closes_them(registry):
    task, _ = await registry.create(scope(profile="shopping", enforce=False, canaries=[CANARY]))
    await registry.widen(task.id, MAIL)
    registry.subscribe((heard := []).append)
    await registry.set_policy(Policy())
    assert not task.scope.origins and task.scope.enforce and task in heard
    assert "shopping" in task.problem and [canary.name for canary in task.scope.canaries] == ["decoy"]
    await registry.set_policy(Policy(profiles={"shopping": scope(origins=["mail.example"])}))
    assert task.scope.covers(MAIL) and not task.scope.covers(SHOP) and task.problem is None


async def test_a_standing_task_changes_only_through_the_policy(registry):
    for change in (registry.revoke("nightly"), registry.update("nightly", scope())):
        with pytest.raises(Conflict):
            await change
    old = await registry.login("nightly", TOKEN)
    await old.record(b"read")
    await registry.set_policy(replace(POLICY, tasks={"nightly": StandingTask(scope(), TOKEN + "2")}))
    assert not old.alive and await registry.login("nightly", TOKEN) is None
    assert await registry.login("nightly", TOKEN + "2")
    assert (await opened(registry, "nightly")).watch.entries == [b"read"]


async def test_a_standing_task_left_out_by_a_slip_comes_back_frozen(registry):
    await (await registry.find("nightly")).freeze()
    await registry.set_policy(Policy())
    assert await registry.login("nightly", TOKEN) is None and registry.is_empty
    assert (await registry._store.get("tasks", "nightly")).expires_at
    await registry.set_policy(POLICY)
    task = await registry.login("nightly", TOKEN)
    assert task.frozen and task.document.expires_at is None


async def test_the_limit_on_tasks_holds_for_calls_made_at_once(registry):
    await registry.set_policy(replace(POLICY, limits=Limits(tasks=3)))
    results = await asyncio.gather(*(registry.create(scope()) for _ in range(9)), return_exceptions=True)
    made = [result for result in results if not isinstance(result, TooManyTasks)]
    assert len(made) == 3
    await registry.revoke(made[0][0].id)
    assert await registry.create(scope())


async def test_records_made_at_once_are_all_stored_even_if_one_caller_gives_up(
    processes, store_url, registry
):
    task, _ = await registry.create(scope())
    entries = [b"%d" % number for number in range(30)]
    calls = [asyncio.create_task(task.record(entry)) for entry in entries]
    await asyncio.sleep(0)
    await calls[0]
    await asyncio.sleep(0)
    calls[1].cancel()
    await asyncio.gather(*calls[2:])
    await processes.stop()
    again = await opened(await processes.registry(store_url, POLICY), task.id)
    assert set(task.watch.entries) == set(again.watch.entries) >= set(entries[2:])


async def test_an_entry_that_cannot_be_read_is_a_loss(registry):
    task, _ = await registry.create(scope())
    await task.record(b"garbled")
    assert task.watch.lost


async def test_a_freeze_holds_while_the_store_is_away_and_is_saved_later(registry, monkeypatch):
    async def away(*arguments, **options):
        raise Unavailable("away")

    task, _ = await registry.create(scope())
    with monkeypatch.context() as patch:
        patch.setattr(registry._store, "put", away)
        await task.freeze()
        assert task.frozen and not task.stored.frozen
    await soon(lambda: task.stored.frozen)


async def test_a_record_copied_to_another_id_opens_nothing(processes, store_url, registry):
    task, token = await registry.create(scope())
    await registry._store.put("tasks", "t" + "0" * 16, task.document.value)
    await processes.stop()
    assert await (await processes.registry(store_url)).login("t" + "0" * 16, token) is None


async def test_one_replicas_work_is_in_the_others_very_next_refresh(replicas):
    one, two = replicas
    task, token = await one.create(scope())
    twin = await two.login(task.id, token)
    for number in range(20):
        earlier = asyncio.create_task(twin.refresh())
        await task.record(b"%d" % number)
        await twin.refresh()
        assert twin.watch.entries[-1] == b"%d" % number
        await earlier
    await task.freeze()
    await one.update(task.id, scope(origins=["shop.example"]))
    await twin.refresh()
    assert twin.frozen and twin.scope.covers(SHOP)
    await one.reset(task.id)
    await twin.refresh()
    assert not twin.frozen and twin.watch.entries == []
    await one.revoke(task.id)
    await twin.refresh()
    assert not twin.alive
    with pytest.raises(NoSuchTask):
        await two.get(task.id)


async def test_a_change_reaches_a_replica_that_gets_no_request(replicas):
    one, two = replicas
    task, _ = await one.create(scope())
    await soon(lambda: two.count == 2)
    heard = []
    two.subscribe(lambda twin: heard.append((twin.frozen, twin.alive)))
    await task.freeze()
    await soon(lambda: (True, True) in heard)
    await one.revoke(task.id)
    await soon(lambda: (True, False) in heard)


async def test_changes_made_at_once_on_two_replicas_both_hold(replicas):
    one, two = replicas
    task, _ = await one.create(scope())
    twin = await two.find(task.id)
    await asyncio.gather(one.update(task.id, scope(taint="alert")), twin.freeze(), two.widen(task.id, MAIL))
    await task.refresh()
    assert task.frozen and task.scope.taint == "alert" and task.scope.covers(MAIL)


async def test_an_emptied_store_ends_api_tasks_and_marks_standing_ones_lost(replicas, server):
    task, _ = await replicas[0].create(scope())
    await (await opened(replicas[0], "nightly")).record(b"read")
    server.flushall()
    assert [(await opened(replica, "nightly")).watch.lost for replica in reversed(replicas)] == [True, True]
    await soon(lambda: not task.alive)
    await replicas[0].reset("nightly")
    assert [(await opened(replica, "nightly")).watch.lost for replica in replicas] == [False, False]


async def test_a_new_replica_on_an_emptied_store_does_not_hide_the_loss(processes, server):
    old = await processes.registry(server.url, POLICY)
    old._upkeep[0].cancel()
    await (await opened(old, "nightly")).freeze()
    server.flushall()
    new = await processes.registry(server.url, POLICY, "two")
    for replica in (old, new):
        task = await opened(replica, "nightly")
        assert task.watch.lost and task.frozen


async def test_a_store_emptied_while_no_replica_ran_is_noticed(processes, server):
    assert not (await opened(await processes.registry(server.url, POLICY), "nightly")).watch.lost
    await processes.stop()
    server.flushall()
    assert (await opened(await processes.registry(server.url, POLICY), "nightly")).watch.lost


async def test_a_refresh_and_a_record_are_one_command_each(replicas, monkeypatch):
    task = await opened(replicas[0], "nightly")
    for upkeep in (*replicas[0]._upkeep, replicas[0]._store._upkeep):
        upkeep.cancel()
    link, sent = replicas[0]._store._link, []
    send = link._ask
    monkeypatch.setattr(link, "_ask", lambda command: sent.append(command) or send(command))
    await task.refresh()
    await task.record(b"read")
    assert len(sent) == 2
    await asyncio.gather(*(task.refresh() for _ in range(50)))
    assert len(sent) == 4


async def test_an_ended_tasks_memory_is_freed_without_a_collection(registry):
    task, _ = await registry.create(scope())
    await task.record(b"read")
    watch, task_id = weakref.ref(task.watch), task.id
    del task
    gc.disable()
    try:
        await registry.revoke(task_id)
        await soon(lambda: watch() is None)
    finally:
        gc.enable()


async def test_two_changes_that_do_not_go_together_are_not_both_made(replicas):
    task, _ = await replicas[0].create(scope())
    changes = [scope(origins=["https://mail.example"]), scope(unscanned=["https://mail.example"])]
    updates = (replica.update(task.id, keys) for replica, keys in zip(replicas, changes, strict=True))
    results = await asyncio.gather(*updates, return_exceptions=True)
    assert [isinstance(result, ScopeError) for result in results].count(True) == 1
    assert (await opened(replicas[0], task.id)).problem is None


async def reader(registry, *entries):
    task, _ = await registry.create(scope())
    await task.refresh()
    for entry in entries:
        await task.record(entry)
    return task


async def test_past_the_total_the_longest_idle_task_is_unloaded_and_comes_back_whole(registry):
    busy, held, old, recent = [await reader(registry, b"12345", b"67890") for _ in range(4)]
    in_a_thread = held.watch
    registry.is_busy = lambda task: task is busy
    await registry.set_policy(replace(POLICY, limits=Limits(remembered_total_bytes=30)))
    await soon(lambda: registry.remembered == 30)
    assert [task.remembered for task in (busy, held, old, recent)] == [10, 10, 0, 10]
    assert held.watch is in_a_thread
    await old.refresh()
    assert old.watch.entries == [b"12345", b"67890"] and not old.watch.lost


async def test_an_unloaded_task_can_record_and_be_reset(registry):
    task = await reader(registry, b"first")
    task.unload()
    await task.record(b"second")
    assert task.watch.entries == [b"first", b"second"]
    task.unload()
    await registry.reset(task.id)
    await task.refresh()
    assert task.watch.entries == [] and not task.watch.lost


async def test_a_journal_that_shrinks_while_unloaded_is_a_loss_and_then_stays_loaded(replicas, server):
    task = await reader(replicas[0], b"first")
    snapshot = {key: server.dump(key) for key in server.keys(f"*:{task.id}")}
    await task.record(b"second")
    task.unload()
    for key, dump in snapshot.items():
        server.restore(key, 0, dump, replace=True)
    await task.refresh()
    task.unload()
    assert task.watch.lost


async def test_a_replica_loads_a_journal_only_when_it_serves_the_task(processes, replicas, server):
    task = await reader(replicas[0], b"read")
    late = await processes.registry(server.url, POLICY, "three")
    await late.get(task.id)
    assert late.remembered == 0
    await opened(late, task.id)
    assert late.remembered == 4
