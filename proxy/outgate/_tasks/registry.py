"""What can be done to tasks: create, change, widen, reset and revoke."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from outgate._store.base import TASKS
from outgate._tasks.records import LEASE_SECONDS, Kind, Record
from outgate._tasks.roster import Roster
from outgate._tasks.task import LiveTask, NoSuchTask
from outgate_addons.ports import Unavailable
from outgate_policies.model.origins import Origin
from outgate_policies.model.rules import parse_rule
from outgate_policies.model.scope import ScopeError, ScopeSpec, parse_scope

type Announce = Callable[[str], Awaitable[None]]
"""Called with the task's id once a change is known to be valid. If it raises, the change is not made."""


class Conflict(Exception):
    """The task is of a kind, or in a state, that cannot be changed in this way."""


class TooManyTasks(Exception):
    pass


async def _silently(task_id: str) -> None:
    pass


class TaskRegistry(Roster):
    """Each method may raise ScopeError, NoSuchTask, Conflict or Unavailable."""

    _being_made = 0

    async def create(
        self, spec: ScopeSpec, *, launched: bool = False, announce: Announce = _silently
    ) -> tuple[LiveTask, str]:
        """A task that expires, and its token."""
        await self._catch_up()
        limit = self.policy.limits.tasks
        if self.count + self._being_made >= limit:
            made = sum(task.alive and task.stored.kind == "api" for task in self._tasks.values())
            if made + self._being_made >= limit:
                raise TooManyTasks(
                    f"{limit} tasks are live: revoke some, or raise limits.tasks in the policy"
                )
        self._being_made += 1
        try:
            return await self._create("api", spec, launched, announce)
        finally:
            self._being_made -= 1

    async def create_for_process(self, spec: ScopeSpec) -> tuple[LiveTask, str]:
        """A task that lasts as long as this process, and its token."""
        task, token = await self._create("process", spec, False, _silently)
        task.own = True
        self._own.add(task)
        return task, token

    async def get(self, task_id: str) -> LiveTask:
        """The task as the store has it now."""
        task = await self.find(task_id)
        if task and self._store.shared:
            await task.reload()
        if not task or not task.alive:
            raise NoSuchTask
        return task

    async def update(self, task_id: str, keys: ScopeSpec, *, announce: Announce = _silently) -> LiveTask:
        """Replace the keys that were given, and start the task's time to live again."""
        task = await self._changeable(task_id)
        given = _as_given(keys)
        if "ttl_seconds" in given and task.stored.kind == "process":
            raise ScopeError("ttl_seconds", "this task lasts as long as its process: leave the key out")
        scope = self.policy.compile(parse_scope(task.stored.spec | given))

        def change(record: Record) -> Record:
            # Another change may have come in between, and the two may not go together.
            self.policy.compile(parse_scope(record.spec | given))
            widened = [] if given.keys() & {"origins", "profile"} else record.widened
            permitted = [] if given.keys() & {"flows", "profile"} else record.permitted
            return replace(record, spec=record.spec | given, widened=widened, permitted=permitted)

        # The listener stays as it is until the change is logged: a wider `allow_from` is a change too.
        await announce(task_id)
        try:
            await self._listening.open(task_id, scope, task.stored.listener_port)
            await task.edit(change, expires_at=time.time() + scope.ttl_seconds if task.expires_at else None)
        finally:
            self._unsettled.add(task)
            with suppress(ScopeError):
                await self._listening.follow(task)
        return task

    async def widen(self, task_id: str, origin: Origin) -> None:
        """Add exactly this origin, until the task is reset or given other origins."""
        rule = str(origin)
        try:
            exact = parse_rule(rule).reach == "exact"
        except ValueError:
            exact = False
        if not exact:
            raise ScopeError("origins", "no rule can name exactly this origin")
        task = await self.get(task_id)
        await task.edit(lambda record: replace(record, widened=sorted({*record.widened, rule})))

    async def permit(self, task_id: str, flows: list[dict[str, Any]]) -> None:
        """Add these flows, until the task is reset or given other flows."""
        self.policy.compile(parse_scope({"flows": flows}))

        def change(record: Record) -> Record:
            return replace(
                record, permitted=[*record.permitted, *(f for f in flows if f not in record.permitted)]
            )

        await (await self.get(task_id)).edit(change)

    async def reset(
        self, task_id: str, *, announce: Announce = _silently, resets: int | None = None
    ) -> LiveTask:
        """With `resets`, only if the task has had exactly so many, so that of two that race one is made."""

        def count(record: Record) -> Record:
            if resets not in (None, record.resets):
                raise Conflict("the task has been reset in the meantime")
            return replace(record, resets=record.resets + 1)

        task = await self.get(task_id)
        count(task.stored)
        await announce(task_id)
        await task.edit(count)
        await task.reset()
        return task

    async def revoke(self, task_id: str, *, announce: Announce = _silently) -> None:
        task = await self._changeable(task_id)
        await announce(task_id)
        await self._store.delete(TASKS, task_id)
        task.end()

    async def _changeable(self, task_id: str) -> LiveTask:
        task = await self.get(task_id)
        if task.standing:
            raise Conflict("this is a standing task: change or remove it in the policy file")
        return task

    async def _create(
        self, kind: Kind, spec: ScopeSpec, launched: bool, announce: Announce
    ) -> tuple[LiveTask, str]:
        scope = self.policy.compile(spec)
        task_id, token, now = self._keys.new_id(), self._keys.new_token(), time.time()
        lease = now + LEASE_SECONDS if self._store.shared else None
        try:
            port = await self._listening.open(task_id, scope)
            await announce(task_id)
            token_hash = self._keys.hash_token(task_id, token)
            record = Record(kind, now, token_hash, _as_given(spec), launched, listener_port=port)
            expires_at = now + scope.ttl_seconds if kind == "api" else lease
            document = await self._store.put(
                TASKS, task_id, self._keys.seal(task_id, record), expires_at=expires_at
            )
            if not document:
                raise Unavailable("the store already has a task with the new id")
        except BaseException:
            self._listening.close(task_id)
            raise
        return self._add(task_id, record, document), token


def _as_given(spec: ScopeSpec) -> dict[str, Any]:
    return spec.model_dump(mode="json", exclude_unset=True)
