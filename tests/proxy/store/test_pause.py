"""The stored pause, when the store or another operator gets in the way."""

import pytest

from outgate._server.service import serve
from outgate._store.base import PAUSE
from outgate._tasks.pause import Pause, PausedAgain
from outgate._tools.run.own_proxy import OwnProxy, ProxyFlags
from outgate_addons.ports import Unavailable

pytestmark = pytest.mark.anyio


async def unlogged():
    pass


async def started(store):
    pause = Pause(store, lambda: None)
    await pause.follow()
    return pause


@pytest.mark.parametrize("loss", ["emptied", "restored"])
async def test_a_store_that_loses_a_pause_does_not_lift_it(processes, server, loss):
    store = await processes.store(server.url)
    pause = await started(store)
    await pause.begin(unlogged)
    await pause.lift(unlogged)
    backup = await store.get(*PAUSE)
    await pause.begin(unlogged)

    await store.delete(*PAUSE)
    if loss == "restored":
        await store.put(*PAUSE, backup.value)
    await pause.follow()

    other = await started(store)
    assert pause.state.paused and other.state == pause.state
    await other.lift(unlogged)
    await pause.follow()
    assert not pause.state.paused


async def test_the_pause_of_one_run_does_not_reach_the_next_that_gets_its_folder(tmp_path):
    unset = dict.fromkeys(("policy", "profile", "ca_cert", "ca_key"))
    own = OwnProxy(ProxyFlags(allow=["shop.example"], canaries=[], state_dir=tmp_path, **unset))
    for _ in range(2):
        with own.settings(None) as settings:
            async with serve(settings) as service:
                task, _ = await service.registry.create_for_process(own.spec)
                assert settings.state_dir.name == "1" and not task.paused
                await service.registry.pause.begin(unlogged)
                assert task.paused


async def test_a_damaged_record_pauses_until_it_is_lifted(processes, store_url):
    store = await processes.store(store_url)
    await store.put(*PAUSE, b'{"paused": fal')

    pause = await started(store)

    assert pause.state.paused
    await pause.lift(unlogged)
    assert not (await started(store)).state.paused


async def test_a_pause_wins_over_a_lifting_that_is_under_way(processes, server):
    store = await processes.store(server.url)
    here, there = await started(store), await started(store)
    await here.begin(unlogged)

    with pytest.raises(PausedAgain):
        await here.lift(lambda: there.begin(unlogged))

    assert here.state.paused and (await started(store)).state.paused


async def test_a_pause_that_the_store_refuses_holds_here_and_is_saved_later(processes, server):
    store = await processes.store(server.url)
    pause = await started(store)
    server.config_set("min-replicas-to-write", 1)
    try:
        with pytest.raises(Unavailable, match="this replica is paused"):
            await pause.begin(unlogged)
        with pytest.raises(Unavailable):
            await pause.lift(unlogged)
        assert pause.state.paused and pause.is_unsaved
    finally:
        server.config_set("min-replicas-to-write", 0)

    await pause.follow()

    assert not pause.is_unsaved and (await started(store)).state.paused
