"""Keeping a Watch level with its task's journal.

One call to the store is under way per task at a time, so entries are applied in order. Whoever asks
meanwhile joins the next call, never the current one: its answer may be older than their question.

A Watch can be dropped to save memory. The next call then reads the journal from its start.
"""

import asyncio
import logging
import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from outgate._store.base import Position, Tail
from outgate_addons.ports import Unavailable
from outgate_policies.leaks import Watch

type Fetch = Callable[[Position, Sequence[bytes]], Awaitable[Tail]]

logger = logging.getLogger(__name__)

_STEP_SECONDS = 0.003


@dataclass(slots=True)
class _Call:
    append: list[bytes] = field(default_factory=list)
    done: bool = False
    failure: str | None = None


class Follower:
    def __init__(self, task_id: str, watch: Watch) -> None:
        self._task_id = task_id
        self.watch = watch
        self.lost = False
        self.position = Position()
        self._before_drop: Position | None = None
        self._callers = 0
        self._turn = asyncio.Lock()
        self._next = _Call()

    @property
    def furthest(self) -> Position:
        """How far the journal is known to have reached."""
        return self._before_drop or self.position

    def drop(self, empty: Watch) -> bool:
        """Replace the Watch, unless it is in use or holds what the store has lost."""
        if self._callers or self.lost:
            return False
        # A scan in a worker thread can outlive its request. If anything still holds the Watch, it stays.
        held, self.watch = weakref.ref(self.watch), empty
        if kept := held():
            self.watch = kept
            return False
        self._before_drop, self.position = self.furthest, Position()
        return True

    async def catch_up(self, fetch: Fetch, entry: bytes | None = None) -> None:
        self._callers += 1
        try:
            await self._join_call(fetch, entry)
        finally:
            self._callers -= 1

    async def _join_call(self, fetch: Fetch, entry: bytes | None) -> None:
        # `fetch` is not kept: that cycle would hold an ended task's memory until a full collection.
        call = self._next
        if entry:
            call.append.append(entry)
        async with self._turn:
            if not call.done:
                if call is self._next:
                    self._next = _Call()
                try:
                    await self._follow(fetch, call.append)
                except Unavailable as error:
                    call.failure = str(error)
                # Not reached on cancellation, so the next one waiting repeats the call.
                call.done = True
        if call.failure is not None:
            raise Unavailable(call.failure)

    async def _follow(self, fetch: Fetch, append: Sequence[bytes]) -> None:
        # Read from its start, a journal that has lost its end would look whole.
        if self._before_drop and (proof := await fetch(self._before_drop, ())).lost:
            self.position = Position(proof.position.generation)
            self._lose()
        while True:
            tail = await fetch(self.position, append)
            if tail.lost:
                self._lose()
            if tail.position.generation != self.position.generation:
                # A journal also starts again when it is lost, and then our copy is the best there is.
                if self.position.generation and not tail.lost:
                    self.watch.forget()
                    self.lost = False
                # Should we be cancelled below, a later reset must still clear what was applied.
                self.position = Position(tail.position.generation)
            pause_at = time.monotonic() + _STEP_SECONDS
            for entry in tail.entries:
                if time.monotonic() > pause_at:
                    await asyncio.sleep(0)
                    pause_at = time.monotonic() + _STEP_SECONDS
                try:
                    self.watch.apply(entry)
                except Exception:
                    self._lose()
            self.position, append = tail.position, ()
            if not tail.more:
                self._before_drop = None
                return
            await asyncio.sleep(0)

    def _lose(self) -> None:
        if not self.lost:
            self.lost = True
            self.watch.mark_lost()
            logger.warning("the store lost some of what task %s has read: reset the task", self._task_id)
