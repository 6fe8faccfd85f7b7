"""Ends an action whose page hangs, but not one that waits for a slow site or for a person."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

_STUCK_SECONDS = 45
_LOOK_SECONDS = 0.25


class Watchdog:
    """For one action at a time."""

    _limit: asyncio.Timeout

    def __init__(self, is_waiting: Callable[[], bool]) -> None:
        self._is_waiting = is_waiting

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Raises TimeoutError once the action has gone on too long with nothing to wait for."""
        async with asyncio.timeout(_STUCK_SECONDS) as self._limit:
            following = asyncio.create_task(self._follow())
            try:
                yield
            finally:
                following.cancel()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._limit.reschedule(None)
        try:
            yield
        finally:
            self._start_again()

    async def _follow(self) -> None:
        while not self._limit.expired():
            if self._limit.when() is not None and self._is_waiting():
                self._start_again()
            await asyncio.sleep(_LOOK_SECONDS)

    def _start_again(self) -> None:
        self._limit.reschedule(asyncio.get_running_loop().time() + _STUCK_SECONDS)
