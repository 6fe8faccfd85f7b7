"""The tasks that this replica has seen end, so that a store restored from a backup does not revive them."""

import math
import time
from collections import OrderedDict

from outgate._tasks.records import Record
from outgate._tasks.task import LiveTask

_KEPT = 50_000


class EndedTasks:
    def __init__(self) -> None:
        self._least_revision: OrderedDict[str, float] = OrderedDict()

    def note(self, task: LiveTask) -> None:
        if task.standing:
            return
        # One that only ran out of time may have been given more elsewhere, so a newer record may return.
        expired = not task.own and (task.document.expires_at or 0) <= time.time()
        if least := task.stored.revision if expired else math.inf:
            self._least_revision[task.id] = least
            if len(self._least_revision) > _KEPT:
                self._least_revision.popitem(last=False)

    def rules_out(self, task_id: str, record: Record) -> bool:
        return record.revision < self._least_revision.get(task_id, 0)
