"""This process's copy of every live task, kept level with the policy, the store and the clock."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import batched

from outgate._base.errors import UsageError
from outgate._base.state import StateDir
from outgate._store.base import TASKS, Document, Store
from outgate._tasks.ended import EndedTasks
from outgate._tasks.listening import Listeners, Listening
from outgate._tasks.pause import Pause
from outgate._tasks.records import LEASE_SECONDS, TASK_ID, Keys, Record
from outgate._tasks.standing import StandingRecords
from outgate._tasks.task import LiveTask, NoSuchTask, Surroundings
from outgate._tasks.watched import Watched
from outgate_addons.ports import GuardedTask, Unavailable
from outgate_policies.leaks import CanarySet
from outgate_policies.model.scope import ScopeError
from outgate_policies.policy import Policy

logger = logging.getLogger(__name__)

_UPKEEP_SECONDS = 0.2


class Roster:
    def __init__(
        self,
        store: Store,
        state: StateDir,
        policy: Policy,
        own_tokens: Mapping[str, str],
        listeners: Listeners | None = None,
        *,
        keeps_pause: bool = True,
    ) -> None:
        """`own_tokens` are the admin API's, by role."""
        self.is_busy: Callable[[LiveTask], bool] = lambda task: True
        """Whether a task has an unfinished request, response or WebSocket. Only the host can tell."""
        self._store, self._keys = store, Keys(state)
        self._watched = Watched(self._keys.marker, own_tokens, state.secret, store.password)
        self.pause = Pause(store if keeps_pause else None, self._stop_all)
        canaries = self._watched.build(policy)
        self._around = Surroundings(store, self._keys, policy, canaries, self._changed, self.pause)
        self._listening = Listening(listeners, store.shared)
        self._tasks: dict[str, LiveTask] = {}
        self._own: set[LiveTask] = set()
        self._unsettled: set[LiveTask] = set()
        self._ended = EndedTasks()
        self._subscribers: list[Callable[[GuardedTask], None]] = []
        self._cursor = ""
        self._standing_due = True
        self._catching_up = asyncio.Lock()
        self._standing = StandingRecords(store, self._keys, state.path)
        self._upkeep: list[asyncio.Task[None]] = []
        store.stored_events = policy.limits.stored_events

    @property
    def policy(self) -> Policy:
        return self._around.policy

    @property
    def canaries(self) -> CanarySet:
        return self._around.canaries

    @property
    def count(self) -> int:
        return len(self._tasks)

    @property
    def remembered(self) -> int:
        return sum(task.remembered for task in self._tasks.values())

    @property
    def is_empty(self) -> bool:
        return not self._tasks

    def subscribe(self, changed: Callable[[GuardedTask], None]) -> None:
        self._subscribers.append(changed)

    def listener_url(self, task_id: str) -> str | None:
        return self._listening.url(task_id)

    async def start(self) -> None:
        """Load the stored tasks and open their listeners. Raises UsageError."""
        try:
            await self.pause.follow()
            await self._catch_up()
        except Unavailable as error:
            raise UsageError(f"cannot load the tasks: {error}") from None
        for name in self.policy.tasks:
            try:
                await self._listening.follow(self._tasks[name])
            except ScopeError as error:
                raise UsageError(str(error.under("tasks", name))) from None
        await self._settle()
        jobs = (self._keep_up, self._keep_time, self.pause.keep_up)
        self._upkeep = [asyncio.create_task(job()) for job in jobs]

    async def close(self) -> None:
        for upkeep in self._upkeep:
            upkeep.cancel()
        with suppress(Unavailable):
            for task in list(self._own):
                task.own = False
                await self._store.delete(TASKS, task.id)
        for task_id in self._tasks:
            self._listening.close(task_id)

    async def set_policy(self, policy: Policy) -> None:
        """Put a reloaded policy in force for every task. What needs the store is retried until it is done."""
        canaries = self.canaries
        if self._watched.differs(policy, self.policy):
            canaries = await asyncio.to_thread(self._watched.build, policy)
        self._around.policy, self._around.canaries = policy, canaries
        self._store.stored_events = policy.limits.stored_events
        self._standing_due = True
        for index, task in enumerate(list(self._tasks.values())):
            standing = self.policy.tasks.get(task.id)
            if task.standing and not (standing and task.opens_with(standing.token)):
                task.end()
                continue
            task.standing = task.standing and standing
            task.follow_policy()
            if task.problem:
                logger.warning("task %s is refused everything: %s", task.id, task.problem)
            if task.scope.listener:
                self._unsettled.add(task)
            if index % 20 == 19:
                await asyncio.sleep(0)
        with suppress(Unavailable):
            await self._catch_up()
        await self._settle()

    async def login(self, task_id: str, token: str) -> LiveTask | None:
        task = await self.find(task_id)
        return task if task and task.opens_with(token) else None

    async def find(self, task_id: str) -> LiveTask | None:
        task = self._tasks.get(task_id)
        if not task or not task.alive:
            if task_id in self.policy.tasks:
                await self._catch_up()
            elif self._store.shared and TASK_ID.fullmatch(task_id):
                # Another replica may have made it, or given it more time, a moment ago.
                await self._load(task_id)
            task = self._tasks.get(task_id)
        return task if task and task.alive else None

    async def tasks(self) -> list[LiveTask]:
        """Oldest first."""
        await self._catch_up()
        return sorted(
            (task for task in self._tasks.values() if task.alive), key=lambda t: t.stored.created_at
        )

    def _add(self, task_id: str, record: Record, document: Document) -> LiveTask:
        # A catch-up may have met the task before its creator got the store's answer.
        if not (task := self._tasks.get(task_id)):
            standing = self.policy.tasks[task_id] if record.kind == "standing" else None
            task = self._tasks[task_id] = LiveTask(self._around, task_id, record, document, standing)
            if task.scope.listener:
                self._unsettled.add(task)
        return task

    def _changed(self, task: LiveTask) -> None:
        if task.alive:
            self._unsettled.add(task)
        elif self._tasks.get(task.id) is task:
            del self._tasks[task.id]
            self._own.discard(task)
            if self._store.shared:
                self._ended.note(task)
            # A standing task with a new token keeps its port.
            if task.id not in self.policy.tasks:
                self._listening.close(task.id)
        self._tell(task)

    def _stop_all(self) -> None:
        for task in list(self._tasks.values()):
            self._tell(task)

    def _tell(self, task: LiveTask) -> None:
        for subscriber in self._subscribers:
            try:
                subscriber(task)
            except Exception:
                logger.exception("a change to task %s did not reach all of its connections", task.id)

    async def _catch_up(self) -> None:
        # Asked before the lock, so that callers time out side by side while the store is away.
        asked = self._cursor
        changed, cursor = await self._store.changes(TASKS, asked)
        async with self._catching_up:
            if changed is None:
                await self._load_all()
            for task_id in changed or ():
                await self._load(task_id)
            if self._cursor == asked:
                self._cursor = cursor
            if self._standing_due:
                policy = self.policy
                await self._follow_standing(policy)
                self._standing_due = policy is not self.policy

    async def _load(self, task_id: str) -> None:
        if task := self._tasks.get(task_id):
            await task.reload()
        elif document := await self._store.get(TASKS, task_id):
            await self._meet(task_id, document)

    async def _load_all(self) -> None:
        for tasks in batched(list(self._tasks.values()), 50):
            await asyncio.gather(*(task.check_journal() for task in tasks))
        documents = await self._store.documents(TASKS)
        for task in list(self._tasks.values()):
            if (document := documents.pop(task.id, None)) != task.document:
                await task.reload()
        for index, (task_id, document) in enumerate(documents.items()):
            await self._meet(task_id, document)
            if index % 20 == 19:
                await asyncio.sleep(0)

    async def _meet(self, task_id: str, document: Document) -> None:
        if task_id in self.policy.tasks:
            return
        record = self._keys.unseal(task_id, document.value)
        if not record:
            logger.warning("task %r is damaged in the store, so its login is refused", task_id)
        elif self._ended.rules_out(task_id, record):
            logger.warning("the store went back in time: task %s had ended, and is removed again", task_id)
            await self._store.delete(TASKS, task_id)
        elif record.kind == "process" and not self._store.shared:
            await self._store.delete(TASKS, task_id)
        elif record.kind != "standing":
            self._add(task_id, record, document)
        elif not self._cursor:
            self._standing.stored.add(task_id)

    async def _follow_standing(self, policy: Policy) -> None:
        for name in policy.tasks.keys() - self._tasks.keys():
            record, document = await self._standing.enrol(name)
            if name in self.policy.tasks:
                self._unsettled.add(self._add(name, record, document))
        await self._standing.retire_all_but(policy.tasks.keys())

    async def _settle(self) -> None:
        """Do for each changed task what could not be done on the spot."""
        tasks, self._unsettled = self._unsettled, set()
        for task in tasks:
            if task.alive and not await self._listening.try_to_follow(task):
                self._unsettled.add(task)
            if task.alive and task.unsaved_freeze:
                self._unsettled.add(task)
                await task.freeze()

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(_UPKEEP_SECONDS)
            try:
                with suppress(Unavailable, NoSuchTask):
                    await self._catch_up()
                    for task in list(self._own) if self._store.shared else ():
                        if (task.document.expires_at or 0) < time.time() + LEASE_SECONDS - 30:
                            await task.edit(lambda same: same, expires_at=time.time() + LEASE_SECONDS)
                await self._settle()
            except Exception:
                logger.exception("the tasks could not be brought up to date")

    async def _keep_time(self) -> None:
        """Apart from the upkeep, so that tasks expire on time while the store is away."""
        while True:
            await asyncio.sleep(2 * _UPKEEP_SECONDS)
            now = time.time()
            for task in [task for task in self._tasks.values() if (task.document.expires_at or now) < now]:
                if not task.alive:
                    task.end()
            await self._unload_idle()

    async def _unload_idle(self) -> None:
        """Keep to limits.remembered_total_bytes. The tasks that were used longest ago go first."""
        if (excess := self.remembered - self.policy.limits.remembered_total_bytes) <= 0:
            return
        for task in sorted(self._tasks.values(), key=lambda task: task.used_at):
            if excess > 0 and (before := task.remembered) and not self.is_busy(task):
                task.unload()
                excess -= before - task.remembered
                await asyncio.sleep(0)
