"""A SQLite file that never holds up the event loop.

A small transaction runs on the loop: it only writes to the page cache, which costs a fraction of a
trip to a thread. It never waits for a lock (we sleep and try again) and never syncs to disk
(checkpoints do, in a thread). So a commit survives the death of the process, but the last second's
may not survive a power cut.
"""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from outgate_addons.ports import Unavailable

PATIENCE_SECONDS = 2.0

type Work[T] = Callable[[sqlite3.Connection], T]


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._turn = asyncio.Lock()
        self._threads = ThreadPoolExecutor(2, "store")
        self._changes = 0
        self.checkpointing = threading.Lock()
        """Held by the checkpoint that runs beside other work, and makes any other checkpoint fail."""

    async def run[T](self, work: Work[T]) -> T:
        """One small transaction."""
        return await self._run(work, in_thread=False)

    async def run_long[T](self, work: Work[T]) -> T:
        """One transaction that may touch many pages."""
        return await self._run(work, in_thread=True)

    async def checkpoint(self) -> None:
        """Move the write-ahead log into the file, if there is anything new in it."""
        if not self._connection or self._connection.total_changes == self._changes:
            return
        # The bulk goes beside other writes. Only what they added meanwhile makes them wait.
        await asyncio.get_running_loop().run_in_executor(self._threads, self._checkpoint_aside)
        self._changes = await self.run_long(_restart_log)

    async def close(self) -> None:
        with suppress(Unavailable):
            await self.checkpoint()
            await self._take_turn(time.monotonic() + PATIENCE_SECONDS)
            self._disconnect()
        self._threads.shutdown(wait=False)

    async def _run[T](self, work: Work[T], *, in_thread: bool) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            await self._take_turn(deadline)
            try:
                # Connecting reads the whole log.
                if in_thread or not self._connection:
                    return await self._in_thread(work)
                try:
                    return self._transact(work)
                finally:
                    self._turn.release()
            except sqlite3.Error as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise Unavailable(f"the store cannot be used: {error}") from error
            await asyncio.sleep(0.05)

    async def _take_turn(self, deadline: float) -> None:
        if not self._turn.locked():
            await self._turn.acquire()
            return
        try:
            await asyncio.wait_for(self._turn.acquire(), max(deadline - time.monotonic(), 0.5))
        except TimeoutError:
            raise Unavailable("the store's disk does not answer") from None

    async def _in_thread[T](self, work: Work[T]) -> T:
        running = asyncio.get_running_loop().run_in_executor(self._threads, self._transact, work)
        # The turn ends with the thread's work, even if the caller has given up by then.
        running.add_done_callback(self._end_turn)
        if not (await asyncio.wait([running], timeout=5 * PATIENCE_SECONDS))[0]:
            raise Unavailable("the store's disk does not answer")
        return running.result()

    def _end_turn[T](self, finished: asyncio.Future[T]) -> None:
        self._turn.release()
        finished.exception()

    def _transact[T](self, work: Work[T]) -> T:
        try:
            if not self._connection:
                self._connection = self._connect()
            with self._connection as connection:
                connection.execute("BEGIN")
                return work(connection)
        except sqlite3.Error as error:
            if _code(error) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL):
                # A new connection sees a mended file; this one would go on trusting its cache.
                self._disconnect()
            raise

    def _connect(self) -> sqlite3.Connection:
        # mode=rw: a file that has vanished must not come back as an empty store.
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;"
                "PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST;"
                "PRAGMA temp_store = MEMORY"  # a read-only root has no folder for temporary files
            )
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._changes = None, -1

    def _checkpoint_aside(self) -> None:
        with self.checkpointing, suppress(sqlite3.Error), closing(self._connect()) as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _restart_log(connection: sqlite3.Connection) -> int:
    connection.commit()
    connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
    # The first write after a checkpoint syncs the log's new header, so it is made here, off the loop.
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    connection.execute(f"PRAGMA user_version = {version:d}")
    return connection.total_changes


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
