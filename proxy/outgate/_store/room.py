"""Disk space for the SQLite store.

Deleting from SQLite takes space before it gives any: the change goes to the write-ahead log first. So
journals stop growing a little before the volume is full. In case something else fills it, a reserve file
holds space that is given up only while a task is changed or removed.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection

from outgate._store.database import Database
from outgate_addons.ports import Unavailable

RESERVE_BYTES = 4 << 20
STEP = 50
"""Rows or pages that one transaction removes, so that its log fits in the reserve."""
_FOR_UPKEEP = RESERVE_BYTES // 2
_BLOCK = bytes(64 << 10)
_PAGES_AT_ONCE = 2000
_PAGES_KEPT_FREE = 250
_LARGEST_REWRITE = 64 << 20


class Room:
    def __init__(self, database: Database) -> None:
        self._path = path = database.path
        self._reserve, self._checkpointing = path.with_name("reserve"), database.checkpointing
        self._margin = min(RESERVE_BYTES, shutil.disk_usage(path.parent).total // 8)

    def check(self, db: Connection, growth: int = 0) -> None:
        """Raises Unavailable unless this many more bytes fit in both the log and the file."""
        if self._spare(db) < self._margin + 2 * growth:
            raise Unavailable("the store's disk is full: revoke or reset a task, or enlarge the volume")

    @contextmanager
    def borrowed(self, db: Connection, *, upkeep: bool = False) -> Iterator[None]:
        """Lends the reserve to the block, if the disk is nearly full.

        Other writers may take it meanwhile, so upkeep leaves what it can spare for the next revocation.
        """
        kept = max(self._margin - _FOR_UPKEEP, 0) if upkeep else 0
        try:
            if self._free() < self._margin:
                with suppress(OSError):
                    os.truncate(self._reserve, min(_size(self._reserve), kept))
                self.next_step(db)
            yield
            self.next_step(db)
        finally:
            self._refill()

    def next_step(self, db: Connection, *, shrink: bool = False) -> None:
        """Commit and begin again. With `shrink`, or if the disk is nearly full, empty the log in between."""
        db.commit()
        # A checkpoint that does not fit would use up the space and free none.
        if (shrink or self._is_low()) and self._spare(db) >= _bytes(db, "freelist_count"):
            with self._checkpointing:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        db.execute("BEGIN")

    def give_back(self, db: Connection) -> None:
        """Return some of the file's unused pages to the volume, where the audit log may need them."""
        self.next_step(db)
        self._refill()
        if not _pragma(db, "auto_vacuum"):
            # A new file, or one from 0.1.0, can shrink only after a rewrite, which SQLite makes in memory.
            if _used(db) < min(self._free() // 2, _LARGEST_REWRITE):
                db.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
                self.next_step(db, shrink=True)
        elif unused := min(_pragma(db, "freelist_count"), _PAGES_AT_ONCE):
            with self.borrowed(db, upkeep=True):
                for left in range(unused, 0, -STEP):
                    db.executescript(f"PRAGMA incremental_vacuum({STEP})")
                    self.next_step(db, shrink=left <= STEP)

    def needs_upkeep(self, db: Connection) -> bool:
        return self._is_low() or _pragma(db, "freelist_count") > _PAGES_KEPT_FREE or self._is_spent()

    def _spare(self, db: Connection) -> int:
        """What the file could still take once the log is moved into it."""
        return self._free() + _size(self._path) - _used(db)

    def _is_low(self) -> bool:
        return self._free() < 2 * self._margin

    def _is_spent(self) -> bool:
        return _size(self._reserve) < self._margin

    def _free(self) -> int:
        try:
            return shutil.disk_usage(self._path.parent).free
        except OSError:
            return 0

    def _refill(self) -> None:
        with suppress(OSError):
            self._reserve.touch(0o600)
            with self._reserve.open("ab", buffering=0) as file:
                while file.tell() < self._margin:
                    file.write(_BLOCK)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _pragma(db: Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def _bytes(db: Connection, pages: str) -> int:
    return _pragma(db, pages) * _pragma(db, "page_size")


def _used(db: Connection) -> int:
    return _bytes(db, "page_count") - _bytes(db, "freelist_count")
