"""What both stores promise."""

import asyncio
import time

import pytest

from outgate._base.errors import UsageError
from outgate._store.base import PAGE_BYTES, TASKS, Position
from tests.proxy.store.helpers import soon

pytestmark = pytest.mark.anyio


async def test_a_document_is_kept_by_space_and_key(store):
    written = await store.put("one", "a", b"\0\xff", expires_at=time.time() + 60)
    await store.put("two", "a", b"other")
    assert await store.get("one", "a") == written
    assert await store.documents("one") == {"a": written}
    assert await store.get("one", "b") is None


async def test_only_one_of_many_writers_replaces_a_version(store):
    first = await store.put("s", "k", b"first")
    assert await store.put("s", "k", b"again") is None
    results = await asyncio.gather(
        *(store.put("s", "k", b"%d" % n, replaces=first.version) for n in range(9))
    )
    [winner] = filter(None, results)
    assert await store.get("s", "k") == winner


async def test_a_delete_of_another_version_removes_nothing(store):
    written = await store.put("s", "k", b"v")
    assert not await store.delete("s", "k", version="stale")
    assert await store.delete("s", "k", version=written.version)
    assert not await store.delete("s", "k")
    assert await store.put("s", "k", b"v", replaces=written.version) is None
    assert await store.documents("s") == {}


async def test_an_expired_task_is_gone_and_its_successor_inherits_no_journal(store):
    written = await store.put(TASKS, "t", b"v")
    await store.follow("t", Position(), [b"read"])
    await store.put(TASKS, "t", b"v", replaces=written.version, expires_at=time.time() + 0.01)
    await asyncio.sleep(0.05)
    assert await store.get(TASKS, "t") is None
    assert await store.documents(TASKS) == {}
    assert await store.follow("t", Position(), [b"late"]) is None
    assert await store.put(TASKS, "t", b"new")
    tail = await store.follow("t", Position())
    assert not tail.entries and not tail.lost


async def test_a_longer_life_covers_the_journal(store):
    written = await store.put(TASKS, "t", b"v", expires_at=(first := time.time() + 1))
    await store.follow("t", Position(), [b"read"])
    assert await store.put(TASKS, "t", b"v", replaces=written.version, expires_at=first + 60)
    await soon(lambda: time.time() > first + 0.1)
    tail = await store.follow("t", Position())
    assert list(tail.entries) == [b"read"] and not tail.lost


async def test_each_reader_gets_every_entry_once_and_in_order(store):
    await store.put(TASKS, "t", b"v")
    one = await store.follow("t", Position(), [b"a", b"b"])
    two = await store.follow("t", Position(), [b"c"])
    assert (list(one.entries), list(two.entries)) == ([b"a", b"b"], [b"a", b"b", b"c"])
    one = await store.follow("t", one.position, [b"d"])
    assert list(one.entries) == [b"c", b"d"]
    again = await store.follow("t", one.position)
    assert not again.entries and not again.lost


async def test_a_long_journal_comes_in_pages(store):
    await store.put(TASKS, "t", b"v")
    entries = [bytes([n]) * (PAGE_BYTES // 3) for n in range(10)]
    await store.follow("t", Position(), entries)
    tail = await store.follow("t", Position(), [b"own"])
    pages = [tail.entries]
    while tail.more:
        pages.append((tail := await store.follow("t", tail.position)).entries)
    assert len(pages) > 2 and not tail.lost
    assert [entry for page in pages for entry in page] == [*entries, b"own"]


async def test_a_new_journal_starts_empty_under_a_later_generation(store):
    written = await store.put(TASKS, "t", b"v")
    before = await store.follow("t", Position(), [b"a", b"b"])
    written = await store.put(TASKS, "t", b"v", replaces=written.version, new_journal=True)
    after = await store.follow("t", before.position, [b"c"])
    assert after.position.generation > before.position.generation
    assert (list(after.entries), after.lost, after.version) == ([b"c"], False, written.version)


async def test_events_are_paged_oldest_first_for_all_or_for_one_task(store):
    for number in range(9):
        store.add_event(["a", "ab", None][number % 3], b'{"n": %d}' % number)
    first = await store.events(None, 0, 4)
    rest = await store.events(None, first[-1][0], 100)
    assert [line for _, line in first + rest] == [b'{"n": %d}' % number for number in range(9)]
    assert await store.events(None, rest[-1][0], 100) == []
    own = await store.events("a", 0, 100)
    assert [line for _, line in own] == [b'{"n": 0}', b'{"n": 3}', b'{"n": 6}']
    assert await store.events("a", own[0][0], 1) == own[1:2]
    assert await store.events("a", 10**18 - 1, 1) == await store.events(None, 10**18 - 1, 1) == []


async def test_events_are_paged_backwards_too(store):
    assert await store.events_before(None, 2**53, 9) == await store.events_before("a", 2**53, 9) == []
    for number in range(12):
        store.add_event(["a", "ab", None][number % 3], b"%d" % number)
    await store.events(None, 0, 1)
    store.stored_events = 10
    for task in (None, "a"):
        newest = await store.events_before(task, 2**53, 2)
        rest = await store.events_before(task, newest[-1][0], 100)
        assert len(newest) == 2 and newest + rest == (await store.events(task, 0, 100))[::-1]
        assert (
            await store.events_before(task, rest[-1][0], 100) == await store.events_before(task, 0, 9) == []
        )


async def test_the_oldest_events_go_first(store):
    store.stored_events = 3
    for number in range(1200):
        store.add_event("t", b"%d" % number)
    await store.events(None, 0, 1)
    store.stored_events = 100
    for task in (None, "t"):
        assert [line for _, line in await store.events(task, 0, 100)] == [b"1197", b"1198", b"1199"]


async def test_everything_is_there_after_a_restart(processes, store_url):
    store = await processes.store(store_url)
    written = await store.put(TASKS, "t", b"v")
    await store.follow("t", Position(), [b"read"])
    store.add_event("t", b"last")
    await processes.stop()
    store = await processes.store(store_url)
    assert await store.get(TASKS, "t") == written
    assert list((await store.follow("t", Position())).entries) == [b"read"]
    assert [line for _, line in await store.events("t", 0, 9)] == [b"last"]


async def test_tasks_stored_under_another_secret_stop_the_start(processes, store_url):
    await (await processes.store(store_url)).put(TASKS, "t", b"v")
    await processes.stop()
    with pytest.raises(UsageError, match=r"another secret.*OUTGATE_SECRET"):
        await processes.store(store_url, secret=b"x" * 32)
    assert await (await processes.store(store_url)).get(TASKS, "t")
