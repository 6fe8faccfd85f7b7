"""Keeps one task's long scans and large pages from holding up the others."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from outgate_addons.exchange.accounts import Account

_TURN_SECONDS = 0.002
_TURNS_OF_A_REQUEST = 8


class Turns:
    def __init__(self) -> None:
        self._workers = ThreadPoolExecutor(4, "outgate-scan")
        self._reader_waiting = asyncio.Lock()

    async def in_thread[T](self, account: Account, work: Callable[[], T]) -> T:
        account.waiting += 1
        try:
            await account.turn.acquire()
        finally:
            account.waiting -= 1
        working = asyncio.get_running_loop().run_in_executor(self._workers, work)
        # The turn ends with the thread's work, even if the request has timed out by then.
        working.add_done_callback(lambda _: account.turn.release())
        return await asyncio.shield(working)

    async def give_way(self, began: float) -> float:
        """Pauses a reader that has had the event loop for long. Gives the time at which its turn began.

        The pause lets a small request run from end to end, or a busy loop for as long as the reader had it.
        """
        if (taken := time.monotonic() - began) <= _TURN_SECONDS:
            return began
        async with self._reader_waiting:  # one at a time, or their steps would fill each other's pauses
            until = time.monotonic() + taken
            for _ in range(_TURNS_OF_A_REQUEST):
                await asyncio.sleep(0)
                if time.monotonic() > until:
                    break
        return time.monotonic()
