"""The stored half of the policy's standing tasks: their freeze and their journal."""

import time
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from outgate._base.state import write_atomically
from outgate._store.base import TASKS, Document, Store
from outgate._tasks.records import Keys, Record
from outgate_addons.ports import Unavailable

_GRACE_SECONDS = 7 * 86400
"""A task that leaves the policy keeps its memory and its freeze for this long, in case of a slip."""


class StandingRecords:
    def __init__(self, store: Store, keys: Keys, state_path: Path) -> None:
        self.stored: set[str] = set()
        """Names that the store is known to have held."""
        self._store, self._keys = store, keys
        # If a shared store is emptied while no replica runs, only this tells an old task from a new one.
        self._note = state_path / "standing-tasks"
        if store.shared:
            with suppress(OSError, ValueError):
                self.stored = set(self._note.read_text().split())
        self._noted = set(self.stored)

    async def enrol(self, name: str) -> tuple[Record, Document]:
        """The task's record, made if there is none."""
        for _ in range(20):
            document = await self._store.get(TASKS, name)
            record = self._keys.unseal(name, document.value) if document else None
            if not record or record.kind != "standing":
                record = Record("standing", time.time(), lost=bool(document) or name in self.stored)
            elif document and not document.expires_at:
                break
            sealed, version = self._keys.seal(name, record), document.version if document else None
            if document := await self._store.put(TASKS, name, sealed, replaces=version):
                break
        if not record or not document:
            raise Unavailable("the task is being changed from too many places at once")
        self.stored.add(name)
        return record, document

    async def retire_all_but(self, names: Set[str]) -> None:
        for name in self.stored - names:
            if (document := await self._store.get(TASKS, name)) and not document.expires_at:
                until = time.time() + _GRACE_SECONDS
                await self._store.put(
                    TASKS, name, document.value, replaces=document.version, expires_at=until
                )
            self.stored.discard(name)
        if self._store.shared and self.stored != self._noted:
            with suppress(OSError):
                write_atomically(self._note, "\n".join(sorted(self.stored)).encode())
                self._noted = set(self.stored)
