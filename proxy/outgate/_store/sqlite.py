"""The store of one process: a SQLite file in the state folder."""

import asyncio
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection
from typing import Self

from outgate._store.backlog import Backlog, Batch
from outgate._store.base import FORMAT, PAGE_BYTES, TASKS, Document, Position, Tail, check_format
from outgate._store.database import Database, Work
from outgate._store.room import RESERVE_BYTES, STEP, Room
from outgate_addons.ports import Unavailable
from outgate_policies.model.limits import Limits

_SCHEMA = f"""
BEGIN;
CREATE TABLE documents (
    space TEXT, key TEXT, version TEXT NOT NULL, expires_at REAL, generation INTEGER NOT NULL,
    value BLOB NOT NULL, PRIMARY KEY (space, key)
);
CREATE INDEX expiry ON documents (expires_at);
CREATE TABLE journals (task TEXT, number INTEGER, entry BLOB NOT NULL, PRIMARY KEY (task, number));
CREATE TRIGGER journal_ends AFTER DELETE ON documents WHEN old.space = '{TASKS}'
    BEGIN DELETE FROM journals WHERE task = old.key; END;
CREATE TABLE events (number INTEGER PRIMARY KEY, task TEXT, line BLOB NOT NULL);
CREATE INDEX events_of_task ON events (task);
PRAGMA user_version = {FORMAT};
"""
_LIVE = "(expires_at IS NULL OR expires_at > ?)"
_ONE = f"FROM documents WHERE space = ? AND key = ? AND {_LIVE}"
_UPKEEP_SECONDS = 0.5


class SqliteStore:
    shared = False
    password: str | None = None

    def __init__(self, database: Database) -> None:
        self.stored_events = Limits().stored_events
        self._database, self._file = database, database.path.stat()
        self._room, self._appended = Room(database), 0
        self._backlog = Backlog(self._write_events)
        self._upkeep = asyncio.create_task(self._keep_up())

    @classmethod
    async def open(cls, path: Path) -> Self:
        try:
            # Opening and closing an existing file would drop the locks that SQLite holds on it.
            if not path.exists():
                path.touch(0o600)
        except OSError as error:
            raise Unavailable(f"the store cannot be made: {error.strerror}") from error
        database = Database(path)
        try:
            await database.run_long(_prepare)
        except BaseException:
            await database.close()
            raise
        store = cls(database)
        with suppress(Unavailable):
            await database.run_long(store._room.give_back)
        return store

    async def ping(self) -> None:
        def probe(db: Connection) -> None:
            db.execute("PRAGMA shrink_memory")
            for table in ("documents", "journals", "events"):
                db.execute(f"SELECT max(rowid) FROM {table}").fetchone()
            # The update alone would fit in space that the log already has.
            self._room.check(db, PAGE_BYTES)
            db.execute("UPDATE documents SET generation = generation + 1 WHERE space = 'store'")

        try:
            # SQLite would go on writing to the file that it has open, which a restart would not find.
            in_place = os.path.samestat(self._database.path.stat(), self._file)
        except OSError:
            in_place = False
        if not in_place:
            raise Unavailable(
                "the store's file has been removed or replaced: put it back, or restart Outgate"
            )
        await self._database.run(probe)
        await self._backlog.flush()

    def check_settled(self) -> None:
        pass

    async def close(self) -> None:
        self._upkeep.cancel()
        await self._backlog.close()
        await self._database.close()

    async def get(self, space: str, key: str) -> Document | None:
        query = f"SELECT value, version, expires_at {_ONE}"
        row = await self._database.run(lambda db: db.execute(query, (space, key, time.time())).fetchone())
        return Document(*row) if row else None

    async def documents(self, space: str) -> dict[str, Document]:
        query = f"SELECT key, value, version, expires_at FROM documents WHERE space = ? AND {_LIVE}"
        rows = await self._database.run_long(lambda db: db.execute(query, (space, time.time())).fetchall())
        return {key: Document(*rest) for key, *rest in rows}

    async def put(
        self,
        space: str,
        key: str,
        value: bytes,
        *,
        replaces: str | None = None,
        expires_at: float | None = None,
        new_journal: bool = False,
        even_if_full: bool = False,
    ) -> Document | None:
        def write(db: Connection) -> Document | None:
            row = db.execute(f"SELECT version, generation {_ONE}", (space, key, time.time())).fetchone()
            current, generation = row or (None, 0)
            if current != replaces:
                return None
            if new_journal or not row:
                self._remove(db, space, key)
                generation += 1
            version = secrets.token_hex(8)
            db.execute(
                "INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (space, key) DO UPDATE"
                " SET version = excluded.version, expires_at = excluded.expires_at, value = excluded.value",
                (space, key, version, expires_at, generation, value),
            )
            return Document(value, version, expires_at)

        return await (self._with_reserve if even_if_full or space == TASKS else self._database.run)(write)

    async def delete(self, space: str, key: str, *, version: str | None = None) -> bool:
        def remove(db: Connection) -> bool:
            query = f"SELECT 1 {_ONE} AND version = coalesce(?, version)"
            if found := db.execute(query, (space, key, time.time(), version)).fetchall():
                self._remove(db, space, key)
            return bool(found)

        return await (self._with_reserve if space == TASKS else self._database.run)(remove)

    async def changes(self, space: str, cursor: str) -> tuple[set[str] | None, str]:
        return set() if cursor else None, "alone"

    async def follow(self, task: str, position: Position, append: Sequence[bytes] = ()) -> Tail | None:
        def follow(db: Connection) -> Tail | None:
            if growth:
                self._room.check(db, growth)
            return _follow(db, task, position, append)

        growth = sum(map(len, append))
        self._appended += growth
        # What only the log holds must fit in the reserve, in case something else fills the disk now.
        if self._appended > RESERVE_BYTES // 4:
            self._appended = 0
            await self._database.checkpoint()
        return await self._database.run(follow)

    @property
    def lacks_events(self) -> bool:
        return self._backlog.is_stuck

    def add_event(self, task: str | None, line: bytes) -> None:
        self._backlog.add(task, line)

    async def events(self, task: str | None, after: int, limit: int) -> list[tuple[int, bytes]]:
        await self._backlog.flush()
        query = (
            f"SELECT number, line FROM events WHERE {'' if task is None else 'task = :task AND'}"
            " number > max(:after, (SELECT max(number) FROM events) - :kept) ORDER BY number LIMIT :limit"
        )
        values = {"task": task, "after": after, "kept": self.stored_events, "limit": limit}
        return await self._database.run(lambda db: db.execute(query, values).fetchall())

    async def events_before(self, task: str | None, before: int, limit: int) -> list[tuple[int, bytes]]:
        with suppress(Unavailable):
            await self._backlog.flush()
        query = (
            f"SELECT number, line FROM events WHERE {'' if task is None else 'task = :task AND'}"
            " number < :before AND number > (SELECT max(number) FROM events) - :kept"
            " ORDER BY number DESC LIMIT :limit"
        )
        values = {"task": task, "before": before, "kept": self.stored_events, "limit": limit}
        return await self._database.run(lambda db: db.execute(query, values).fetchall())

    async def _write_events(self, batch: Batch) -> None:
        def write(db: Connection) -> None:
            db.executemany("INSERT INTO events (task, line) VALUES (?, ?)", batch)
            # A lowered limit is reached over several batches, so that none of them is slow.
            db.execute(
                "DELETE FROM events WHERE number <= min("
                "(SELECT max(number) FROM events) - ?, (SELECT min(number) FROM events) + 1000)",
                (self.stored_events,),
            )

        await self._database.run(write)

    async def _with_reserve[T](self, work: Work[T], *, upkeep: bool = False) -> T:
        """For work that must succeed on a full disk."""

        def borrowing(db: Connection) -> T:
            with self._room.borrowed(db, upkeep=upkeep):
                return work(db)

        return await self._database.run_long(borrowing)

    def _remove(self, db: Connection, space: str, key: str) -> None:
        # The last entry goes with the document, so a crash on the way leaves a gap, which reads as a loss.
        oldest = (
            "DELETE FROM journals WHERE task = :key AND number < min("
            f"(SELECT min(number) FROM journals WHERE task = :key) + {STEP},"
            "(SELECT max(number) FROM journals WHERE task = :key))"
        )
        while space == TASKS and db.execute(oldest, {"key": key}).rowcount:
            self._room.next_step(db)
        db.execute("DELETE FROM documents WHERE space = ? AND key = ?", (space, key))

    async def _keep_up(self) -> None:
        def expired(db: Connection) -> list[tuple[str, str]]:
            query = "SELECT space, key FROM documents WHERE expires_at <= ? LIMIT 200"
            return db.execute(query, (time.time(),)).fetchall()

        def sweep(db: Connection) -> None:
            for space, key in expired(db):
                self._remove(db, space, key)
                self._room.next_step(db)

        while True:
            await asyncio.sleep(_UPKEEP_SECONDS)
            with suppress(Unavailable):
                await self._database.checkpoint()
            with suppress(Unavailable):
                if await self._database.run(expired):
                    await self._with_reserve(sweep, upkeep=True)
                if await self._database.run(self._room.needs_upkeep):
                    await self._database.run_long(self._room.give_back)


def _prepare(db: Connection) -> None:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if db.execute("SELECT 1 FROM sqlite_master").fetchall():
        check_format(found)
    else:
        db.executescript(_SCHEMA)


def _follow(db: Connection, task: str, position: Position, append: Sequence[bytes]) -> Tail | None:
    row = db.execute(
        f"SELECT version, generation, (SELECT ifnull(max(number), 0) FROM journals WHERE task = key) {_ONE}",
        (TASKS, task, time.time()),
    ).fetchone()
    if not row:
        return None
    version, generation, stored = row
    read = position.length if position.generation == generation else 0
    for number, entry in enumerate(append, stored + 1):
        db.execute("INSERT INTO journals VALUES (?, ?, ?)", (task, number, entry))
    end = stored + len(append)
    if read >= stored:
        return Tail(version, Position(generation, end), append, lost=read > stored)
    entries, size, lost = [], 0, False
    rows = db.execute(
        "SELECT number, entry FROM journals WHERE task = ? AND number > ? ORDER BY number LIMIT 100",
        (task, read),
    )
    for number, entry in rows:
        lost |= number != read + 1
        entries.append(entry)
        read, size = number, size + len(entry)
        if size >= PAGE_BYTES:
            break
    rows.close()
    return Tail(version, Position(generation, read), entries, read < end, lost)
