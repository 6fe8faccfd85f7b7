"""The tasks whose revocation this replica has seen, in case the store goes back to before it."""

import logging
import time
from collections import OrderedDict

from outgate._store.base import TASKS, Store
from outgate._tasks.task import LiveTask

logger = logging.getLogger(__name__)

_KEPT = 50_000


class Revoked:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._ids: OrderedDict[str, None] = OrderedDict()

    def note(self, ended: LiveTask) -> None:
        # Others may rightly return: one that seems expired may have been given more time elsewhere,
        # and another process writes its own task back.
        if self._store.shared and (ended.own or (ended.expires_at or 0) > time.time()):
            self._ids[ended.id] = None
            if len(self._ids) > _KEPT:
                self._ids.popitem(last=False)

    async def remove_again(self, task_id: str) -> bool:
        """Whether it was revoked. If so, the store no longer has it."""
        if task_id not in self._ids:
            return False
        if await self._store.delete(TASKS, task_id):
            logger.warning("the store went back in time: task %s is revoked again", task_id)
        return True
