"""Which tasks need a reset. The console offers it to no other, since it wipes what guards a working task."""

from contextlib import suppress
from typing import Literal

from outgate._store import Store
from outgate._tasks import LiveTask
from outgate._web.console.history import NEWEST
from outgate_addons.ports import Unavailable

type ResetReason = Literal["frozen", "taint_limit"]

_RECENT_EVENTS = 50


async def reset_reason(task: LiveTask) -> ResetReason | None:
    if task.frozen:
        return "frozen"
    with suppress(Unavailable):
        await task.refresh()
    return "taint_limit" if task.watch.is_incomplete else None


async def likely_reset_reason(task: LiveTask, store: Store) -> ResetReason | None:
    """For a list, which must not load the memory of every task that another replica serves."""
    if not (task.frozen or task.stored.lost or (task.remembered and task.watch.is_incomplete)):
        recent = await store.events_before(task.id, NEWEST, _RECENT_EVENTS)
        if not any(b'"reason":"taint_limit"' in line for _, line in recent):
            return None
    return await reset_reason(task)
