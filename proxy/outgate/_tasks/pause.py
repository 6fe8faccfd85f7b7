"""The kill switch: one stored document that stops every task on every replica.

Lifting a pause is a write too, under a higher revision. So a missing or older document is no lifting: it is a
store that has lost data, and a replica that knows of the pause writes it back.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from outgate._store.base import PAUSE, Document, Store
from outgate_addons.ports import Unavailable

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_ATTEMPTS = 20
_BUSY = "the pause is being changed from too many places at once"


class PausedAgain(Exception):
    """The pause in force is a later one than the caller meant to lift."""


@dataclass(frozen=True)
class State:
    paused: bool = False
    since: float | None = None
    revision: int = 0


_STATE = TypeAdapter(State)


class Pause:
    def __init__(self, store: Store | None, began: Callable[[], None]) -> None:
        """With no store, a pause ends with the process."""
        self.state = State()
        self.is_unsaved = False
        """It holds here, but neither on other replicas nor after a restart."""
        self._store, self._began = store, began
        self._version: str | None = None
        self._turn = asyncio.Lock()

    async def begin(self, announce: Callable[[], Awaitable[None]]) -> None:
        """In force here at once. If the store fails, this raises, and the pause is saved when it is back."""
        self.is_unsaved = True
        self._adopt(self.state if self.state.paused else replace(self.state, paused=True, since=time.time()))
        try:
            await announce()
            await self.follow()
        except Unavailable as error:
            raise Unavailable(
                "this replica is paused, but the pause reaches other replicas and survives a restart "
                f"only once the store takes it. Outgate keeps trying ({error})"
            ) from None

    async def lift(self, announce: Callable[[], Awaitable[None]], revision: int | None = None) -> None:
        """With `revision`, only that very pause. Raises PausedAgain, or Unavailable and stays paused."""
        async with self._turn:
            await self._level()
            if not (lifted := self.state).paused:
                return
            if revision not in (None, lifted.revision):
                raise PausedAgain
            await announce()
            # Someone who pauses meanwhile, here or on another replica, wins.
            if self.is_unsaved or not await self._write(resumed := State(revision=lifted.revision + 1)):
                raise PausedAgain
            if self.is_unsaved:
                raise PausedAgain
            self._adopt(resumed)

    async def follow(self) -> None:
        async with self._turn:
            await self._level()

    async def notice(self, version: str | None) -> None:
        """A request has met this version in a shared store, and must not go on by an older one."""
        if version != self._version:
            async with self._turn:
                if version != self._version:
                    await self._level()

    async def keep_up(self) -> None:
        while self._store:
            await asyncio.sleep(_POLL_SECONDS)
            if self._store.shared or self.is_unsaved:
                with suppress(Unavailable):
                    await self.follow()

    async def _level(self) -> None:
        """Take what the store has, or give it the pause that it lacks."""
        for _ in range(_ATTEMPTS):
            document = await self._store.get(*PAUSE) if self._store else None
            stored = _read(document) if self._store else self.state
            is_lost = self.state.paused and stored != self.state and stored.revision <= self.state.revision
            self._version = document.version if document else None
            if not (self.is_unsaved or is_lost):
                return self._adopt(stored)
            self.is_unsaved = True
            since = stored.since or self.state.since
            if await self._write(paused := State(True, since, max(stored.revision, self.state.revision) + 1)):
                self.is_unsaved = False
                return self._adopt(paused)
        raise Unavailable(_BUSY)

    async def _write(self, state: State) -> bool:
        if not self._store:
            return True
        value = _STATE.dump_json(state)
        if written := await self._store.put(*PAUSE, value, replaces=self._version, even_if_full=True):
            self._version = written.version
        return written is not None

    def _adopt(self, state: State) -> None:
        before, self.state = self.state, state
        if state.paused and not before.paused:
            self._began()
            logger.warning("all tasks are paused, until `outgate resume`")
        elif before.paused and not state.paused:
            logger.warning("the pause is lifted")


def _read(document: Document | None) -> State:
    try:
        return _STATE.validate_json(document.value) if document else State()
    except ValidationError:
        return State(paused=True)  # it may have said so, and lifting it writes a sound one
