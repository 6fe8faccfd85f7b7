"""Outgate: an egress proxy for AI browser agents."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from outgate._client import AsyncClient, Client, OutgateError, Task

__all__ = ["AsyncClient", "Client", "OutgateError", "Task"]

if not TYPE_CHECKING:
    # On first use, so that the command line and the proxy do not pay for httpx.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'outgate' has no attribute {name!r}")
        from outgate import _client

        return getattr(_client, name)

    def __dir__() -> list[str]:
        return __all__
