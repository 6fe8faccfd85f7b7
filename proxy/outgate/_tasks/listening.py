"""Opening and closing each task's listener as its scope says."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from outgate._tasks.task import LiveTask, NoSuchTask
from outgate_addons.ports import Unavailable
from outgate_policies.model.scope import Scope, ScopeError

logger = logging.getLogger(__name__)


class Listeners(Protocol):
    async def open(self, task_id: str, scope: Scope, preferred_port: int | None = None) -> str:
        """Listen as the scope says, and give the URL. `auto` tries `preferred_port` first.

        Calling it again follows a changed scope. On ScopeError the task's listener is as it was.
        """

    def close(self, task_id: str) -> None:
        """Does nothing if the task has no listener."""

    def url(self, task_id: str) -> str | None: ...


class Listening:
    def __init__(self, listeners: Listeners | None, shared: bool) -> None:
        self._listeners, self._shared = listeners, shared
        self._warned: set[str] = set()

    def url(self, task_id: str) -> str | None:
        return self._listeners.url(task_id) if self._listeners else None

    def close(self, task_id: str) -> None:
        self._warned.discard(task_id)
        if self._listeners:
            self._listeners.close(task_id)

    async def open(self, task_id: str, scope: Scope, port: int | None = None) -> int | None:
        """The port, where `auto` chose it. Raises ScopeError."""
        if not scope.listener:
            return None
        if self._shared and (scope.listener == "auto" or scope.listener.endswith(":0")):
            raise ScopeError("listener", "replicas would each pick another port: give HOST:PORT, not auto")
        if not self._listeners:
            raise ScopeError("listener", "this Outgate opens no listeners: use the task's proxy login")
        url = await self._listeners.open(task_id, scope, port)
        return int(url.rstrip("/").rpartition(":")[2]) if scope.listener == "auto" else None

    async def try_to_follow(self, task: LiveTask) -> bool:
        """Whether it worked. A run of failures is logged once."""
        warned = task.id in self._warned
        try:
            await self.follow(task)
        except ScopeError as error:
            if not warned:
                logger.warning("task %s has no listener for now: %s", task.id, error.message)
            self._warned.add(task.id)
            return False
        self._warned.discard(task.id)
        return True

    async def follow(self, task: LiveTask) -> None:
        """Raises ScopeError, and then the task has no listener: the old one may admit too much."""
        try:
            port = await self.open(task.id, task.scope, task.stored.listener_port) if task.alive else None
        except ScopeError:
            self.close(task.id)
            raise
        if not task.alive or not task.scope.listener:
            self.close(task.id)
        elif port != task.stored.listener_port:
            with suppress(Unavailable, NoSuchTask):
                await task.edit(lambda record: replace(record, listener_port=port))
