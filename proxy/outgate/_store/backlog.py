"""Events on their way to a store, written in batches."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import islice

from outgate_addons.ports import Unavailable

type Batch = Sequence[tuple[str | None, bytes]]

_DELAY_SECONDS = 0.05
_BATCH = 500
_KEPT_WHILE_AWAY = 10_000


class Backlog:
    def __init__(self, write: Callable[[Batch], Awaitable[None]]) -> None:
        self._write = write
        self._waiting: deque[tuple[str | None, bytes]] = deque()
        self.is_stuck = False
        """The last write failed, so the store lacks the newest events."""
        self._turn = asyncio.Lock()
        self._wake = asyncio.Event()
        self._writer = asyncio.create_task(self._keep_writing())

    def add(self, task: str | None, line: bytes) -> None:
        # Past the bound an event is still in the audit log, which is the record.
        if len(self._waiting) < _KEPT_WHILE_AWAY:
            self._waiting.append((task, line))
            self._wake.set()

    async def flush(self) -> None:
        """Write every event added so far."""
        try:
            await asyncio.wait_for(self._turn.acquire(), 3)
        except TimeoutError:
            raise Unavailable("the store does not take events") from None
        try:
            for _ in range(0, len(self._waiting), _BATCH):
                batch = list(islice(self._waiting, _BATCH))
                try:
                    await self._write(batch)
                except Unavailable:
                    self.is_stuck = True
                    raise
                self.is_stuck = False
                for _ in batch:
                    self._waiting.popleft()
                await asyncio.sleep(0)
        finally:
            self._turn.release()

    async def close(self) -> None:
        with suppress(Unavailable):
            await self.flush()
        self._writer.cancel()

    async def _keep_writing(self) -> None:
        while await self._wake.wait():
            await asyncio.sleep(_DELAY_SECONDS)
            self._wake.clear()
            try:
                await self.flush()
            except Unavailable:
                await asyncio.sleep(0.5)
                self._wake.set()
