"""The Python client of the admin API. `outgate` exports it."""

from outgate._client.asynchronous import AsyncClient
from outgate._client.calls import OutgateError
from outgate._client.synchronous import Client
from outgate._client.task import Task

__all__ = ["AsyncClient", "Client", "OutgateError", "Task"]
