"""When a task last changed something at a site. It is in the store, since any replica may carry a change."""

import secrets
import time

from outgate._store import Store
from outgate._tasks.approvals.records import Seal
from outgate_policies.model.origins import Origin
from outgate_policies.model.rules import site_of

_CHANGES = "changes"
_SECONDS = 24 * 3600
"""Longer than a page or an approval is kept, so that neither outlives the change that outdated it."""


class Changes:
    def __init__(self, store: Store, seal: Seal) -> None:
        self._store, self._seal = store, seal

    async def last(self, task_id: str, origin: Origin) -> str:
        document = await self._store.get(_CHANGES, self._key(task_id, origin))
        return document.value.decode() if document else ""

    async def note(self, task_id: str, origin: Origin) -> str:
        key, mark = self._key(task_id, origin), secrets.token_hex(8)
        while True:
            old = await self._store.get(_CHANGES, key)
            version, until = old.version if old else None, time.time() + _SECONDS
            if await self._store.put(_CHANGES, key, mark.encode(), replaces=version, expires_at=until):
                return mark

    def _key(self, task_id: str, origin: Origin) -> str:
        return self._seal.key_of(task_id, "change", site_of(origin).host.encode())
