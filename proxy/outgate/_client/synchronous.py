"""The client for code that does not use asyncio."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self, Unpack

import httpx

from outgate._client.calls import PAGE, OutgateError, call, options, task_path
from outgate._client.task import ScopeKeys, Task, new_task


class Client:
    """The admin API. Every method raises `OutgateError` when a call is refused or gets no answer.

    `url` defaults to OUTGATE_ADMIN_URL, then to http://127.0.0.1:8081. `token` defaults to
    OUTGATE_ADMIN_TOKEN, then to OUTGATE_LAUNCHER_TOKEN, then to the one in the state folder.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float = 30) -> None:
        self._http = httpx.Client(**options(url, token, timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def task(self, **scope: Unpack[ScopeKeys]) -> Iterator[Task]:
        """Create a task, and revoke it when the block ends."""
        task = self.create_task(**scope)
        try:
            yield task
        finally:
            try:
                self.revoke_task(task.id)
            except OutgateError as error:
                if error.status != 404:
                    raise

    def create_task(self, **scope: Unpack[ScopeKeys]) -> Task:
        """Create a task that lives until it expires or is revoked."""
        ca_pem = self._call("GET", "/ca.pem")
        return new_task(self._call("POST", "/v1/tasks", json=scope), ca_pem)

    def list_tasks(self) -> list[dict[str, Any]]:
        return list(self._call("GET", "/v1/tasks")["tasks"])

    def get_task(self, task_id: str) -> dict[str, Any]:
        return dict(self._call("GET", task_path(task_id)))

    def update_task(self, task_id: str, **scope: Unpack[ScopeKeys]) -> dict[str, Any]:
        """Replace the keys that are given."""
        return dict(self._call("PATCH", task_path(task_id), json=scope))

    def reset_task(self, task_id: str) -> dict[str, Any]:
        """Forget what the task has read, and lift its freeze."""
        return dict(self._call("POST", f"{task_path(task_id)}/reset"))

    def revoke_task(self, task_id: str) -> None:
        self._call("DELETE", task_path(task_id))

    def pause(self) -> None:
        """Stop all tasks on all replicas, until `resume`."""
        self._call("PUT", "/v1/pause")

    def resume(self) -> None:
        self._call("DELETE", "/v1/pause")

    def is_paused(self) -> bool:
        return bool(self._call("GET", "/v1/pause")["paused"])

    def events(self, task_id: str | None = None) -> list[dict[str, Any]]:
        """The stored events of one task, or of all, oldest first."""
        query = {"task": task_id or "", "limit": PAGE}
        events: list[dict[str, Any]] = []
        while True:
            page = self._call("GET", "/v1/events", params=query)
            events += page["events"]
            if len(page["events"]) < PAGE:
                return events
            query["after"] = page["next"]

    def _call(self, method: str, path: str, **request: Any) -> Any:
        return call(self._http, method, path, **request)
