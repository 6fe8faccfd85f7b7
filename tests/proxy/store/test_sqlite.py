import asyncio
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from outgate._base.errors import UsageError
from outgate._store import FILE_NAME, database
from outgate._store.base import TASKS, Position
from outgate_addons.ports import Unavailable
from tests.proxy.store.helpers import soon
from tests.support import clean_environment

pytestmark = pytest.mark.anyio


@pytest.fixture
def path(processes):
    return processes.state().path / FILE_NAME


def outside(path):
    return closing(sqlite3.connect(path, isolation_level=None))


async def test_a_locked_file_refuses_without_holding_the_loop_and_works_once_freed(
    processes, path, monkeypatch
):
    store = await processes.store()
    monkeypatch.setattr(database, "PATIENCE_SECONDS", 0.3)
    with outside(path) as other:
        other.execute("BEGIN EXCLUSIVE")
        store.add_event("t", b"meanwhile")
        with pytest.raises(Unavailable, match="locked"):
            await store.ping()
        monkeypatch.setattr(database, "PATIENCE_SECONDS", 30)
        writing = asyncio.create_task(store.put("s", "k", b"v"))
        await asyncio.sleep(0.1)
        assert not writing.done()
    assert await writing
    assert [line for _, line in await store.events("t", 0, 9)] == [b"meanwhile"]


async def test_a_full_file_refuses_and_keeps_what_it_had(processes):
    store = await processes.store()
    await store.put(TASKS, "t", b"v")
    await store.follow("t", Position(), [b"first"])
    await store._database.run(lambda db: db.execute("PRAGMA max_page_count = 1").fetchall())
    with pytest.raises(Unavailable, match="full"):
        await store.follow("t", Position(), [b"x" * 100_000])
    await store._database.run(lambda db: db.execute("PRAGMA max_page_count = 100000").fetchall())
    assert list((await store.follow("t", Position(), [b"next"])).entries) == [b"first", b"next"]


async def test_a_file_damaged_in_use_refuses_until_it_is_restored(processes, path):
    await (await processes.store()).put("s", "k", b"v")
    await processes.stop()
    with outside(path) as other:
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    sound, store = path.read_bytes(), await processes.store()
    path.write_bytes(b"x" * len(sound))
    with pytest.raises(Unavailable):
        await store.ping()
    with pytest.raises(Unavailable):
        await store.get("s", "k")
    path.write_bytes(sound)
    await store.ping()
    assert (await store.get("s", "k")).value == b"v"


async def test_a_removed_or_replaced_file_is_not_ready_until_it_is_back(processes, path):
    store = await processes.store()
    moved = path.rename(path.with_name("moved"))
    for _ in ("removed", "replaced"):
        with pytest.raises(Unavailable, match="removed or replaced"):
            await store.ping()
        path.touch()
    moved.replace(path)
    await store.ping()


async def test_a_damaged_file_stops_the_start_and_is_left_as_it_is(processes, path):
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(UsageError, match=rf"{FILE_NAME}.*not a database.*restore it"):
        await processes.store()
    assert path.read_bytes() == b"not a database" * 100


@pytest.mark.parametrize(("version", "message"), [(2, "newer Outgate"), (0, "not Outgate's")])
async def test_another_format_stops_the_start(processes, path, version, message):
    with outside(path) as other:
        other.executescript(f"CREATE TABLE later (x); PRAGMA user_version = {version}")
    with pytest.raises(UsageError, match=message):
        await processes.store()


async def test_a_store_with_no_tasks_takes_a_new_secret(processes):
    await processes.store()
    await processes.stop()
    assert await (await processes.store(secret=b"x" * 32)).put(TASKS, "t", b"v")


async def test_an_expired_tasks_rows_are_removed(processes, path):
    store = await processes.store()
    written = await store.put(TASKS, "t", b"v")
    await store.follow("t", Position(), [b"read"])
    await store.put(TASKS, "t", b"v", replaces=written.version, expires_at=time.time())
    with outside(path) as other:
        rows = "SELECT task FROM journals UNION ALL SELECT key FROM documents WHERE space = 'tasks'"
        await soon(lambda: not other.execute(rows).fetchall())


async def test_a_gap_in_a_journal_is_a_loss(processes, path):
    store = await processes.store()
    await store.put(TASKS, "t", b"v")
    await store.follow("t", Position(), [b"a", b"b", b"c"])
    await store._database.run(lambda db: db.execute("DELETE FROM journals WHERE number = 2"))
    assert (await store.follow("t", Position())).lost


async def test_only_its_owner_may_read_the_file(processes, path):
    await processes.store()
    assert {each.stat().st_mode & 0o777 for each in path.parent.glob(f"{FILE_NAME}*")} == {0o600}


async def test_readiness_checks_alone_do_not_grow_the_log_for_ever(processes, path):
    store = await processes.store()
    log = path.with_name(f"{FILE_NAME}-wal")
    await store._database.checkpoint()
    for _ in range(20):
        for _ in range(20):
            await store.ping()
        await store._database.checkpoint()
    assert log.stat().st_size < 100 * 4096


async def test_a_full_disk_is_not_ready(processes, monkeypatch):
    store = await processes.store()
    full = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    with pytest.raises(Unavailable, match="full"):
        await store.ping()


async def test_a_store_that_takes_no_events_is_not_ready(processes, path):
    store = await processes.store()
    with outside(path) as other:
        other.execute("CREATE TRIGGER broken BEFORE INSERT ON events BEGIN SELECT raise(FAIL, 'no'); END")
        store.add_event("t", b"event")
        with pytest.raises(Unavailable):
            await store.ping()
        other.execute("DROP TRIGGER broken")
    await store.ping()


async def test_trimming_needs_no_folder_for_temporary_files(tmp_path):
    script = """if True:
        import asyncio, pathlib
        from outgate._store.sqlite import SqliteStore
        async def main():
            store = await SqliteStore.open(pathlib.Path("store"))
            for store.stored_events in (2000, 10):
                for _ in range(1000):
                    store.add_event("t", bytes(400))
                await store.events(None, 0, 1)
        asyncio.run(main())"""
    # SQLite takes this folder for a writable one, and then cannot make a file in it.
    env = clean_environment({"SQLITE_TMPDIR": "/proc/self/fd"})
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, check=True, timeout=60)


async def test_a_file_from_0_1_0_learns_to_shrink(processes, path):
    store = await processes.store()
    await store.put(TASKS, "t", b"v")
    await store.follow("t", Position(), [bytes(10_000)] * 400)
    await processes.stop()
    with outside(path) as other:
        other.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
    assert path.stat().st_size > 4_000_000
    assert await (await processes.store()).delete(TASKS, "t")
    await soon(lambda: path.stat().st_size < 100_000)
