"""The client for asyncio."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self, Unpack

import httpx

from outgate._client.calls import PAGE, OutgateError, arguments, options, read, task_path, unreachable
from outgate._client.task import ScopeKeys, Task, new_task


class AsyncClient:
    """As `Client`, with every method awaited."""

    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float = 30) -> None:
        self._http = httpx.AsyncClient(**options(url, token, timeout))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    @asynccontextmanager
    async def task(self, **scope: Unpack[ScopeKeys]) -> AsyncIterator[Task]:
        """Create a task, and revoke it when the block ends."""
        task = await self.create_task(**scope)
        try:
            yield task
        finally:
            try:
                await self.revoke_task(task.id)
            except OutgateError as error:
                if error.status != 404:
                    raise

    async def create_task(self, **scope: Unpack[ScopeKeys]) -> Task:
        """Create a task that lives until it expires or is revoked."""
        ca_pem = await self._call("GET", "/ca.pem")
        return new_task(await self._call("POST", "/v1/tasks", json=scope), ca_pem)

    async def list_tasks(self) -> list[dict[str, Any]]:
        return list((await self._call("GET", "/v1/tasks"))["tasks"])

    async def get_task(self, task_id: str) -> dict[str, Any]:
        return dict(await self._call("GET", task_path(task_id)))

    async def update_task(self, task_id: str, **scope: Unpack[ScopeKeys]) -> dict[str, Any]:
        """Replace the keys that are given."""
        return dict(await self._call("PATCH", task_path(task_id), json=scope))

    async def reset_task(self, task_id: str) -> dict[str, Any]:
        """Forget what the task has read, and lift its freeze."""
        return dict(await self._call("POST", f"{task_path(task_id)}/reset"))

    async def revoke_task(self, task_id: str) -> None:
        await self._call("DELETE", task_path(task_id))

    async def pause(self) -> None:
        """Stop all tasks on all replicas, until `resume`."""
        await self._call("PUT", "/v1/pause")

    async def resume(self) -> None:
        await self._call("DELETE", "/v1/pause")

    async def is_paused(self) -> bool:
        return bool((await self._call("GET", "/v1/pause"))["paused"])

    async def events(self, task_id: str | None = None) -> list[dict[str, Any]]:
        """The stored events of one task, or of all, oldest first."""
        query = {"task": task_id or "", "limit": PAGE}
        events: list[dict[str, Any]] = []
        while True:
            page = await self._call("GET", "/v1/events", params=query)
            events += page["events"]
            if len(page["events"]) < PAGE:
                return events
            query["after"] = page["next"]

    async def _call(self, method: str, path: str, **request: Any) -> Any:
        try:
            return read(await self._http.request(method, path, **arguments(request)))
        except httpx.RequestError as error:
            raise unreachable(self._http.base_url, error) from None
