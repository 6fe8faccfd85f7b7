"""Undelivered alerts, mirrored in the store.

A process delivers its own alerts from memory, so an outage of the store silences none. The copy in the
store carries a lease; when a process dies, whoever next finds the lease lapsed takes the alert over.
"""

import asyncio
import contextlib
import secrets
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from outgate._store.base import Document, Store
from outgate_addons.ports import Unavailable

SPACE = "alerts"
KEPT_SECONDS = 24 * 3600
LISTED_EVENTS = 20


class Message(BaseModel):
    id: str = Field(default_factory=lambda: f"msg_{secrets.token_hex(12)}")
    hook: str
    """A keyed hash: the URL may be a secret."""
    kind: str
    count: int = 0
    events: list[dict[str, Any]] = []
    expires_at: float = Field(default_factory=lambda: time.time() + KEPT_SECONDS)
    owner: str = ""
    leased_until: float = 0

    def add(self, event: dict[str, Any]) -> None:
        """Count the event. In a full list, a new task takes a place from the task that has the most."""
        self.count += 1
        self.expires_at = time.time() + KEPT_SECONDS
        if len(self.events) >= LISTED_EVENTS:
            tasks = [listed["task"] for listed in self.events]
            ((loudest, places),) = Counter(tasks).most_common(1)
            if event["task"] in tasks or places == 1:
                return
            del self.events[max(at for at, task in enumerate(tasks) if task == loudest)]
        self.events.append(event)


@dataclass(eq=False)
class Entry:
    message: Message
    version: str | None = None
    unclaimed: bool = False
    """Found in the store, where another replica may get to it first."""
    unsaved: bool = True
    finished: bool = False
    """Delivered, given up, or in another process's hands."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Outbox:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._me = secrets.token_hex(8)

    def lease(self, entry: Entry, seconds: float) -> None:
        entry.message.owner, entry.message.leased_until = self._me, time.time() + seconds
        entry.unsaved = True

    async def save(self, entry: Entry) -> None:
        """Write the entry if it has changed. Callers that queue up behind one write share the next."""
        async with entry.lock:
            if entry.finished or not entry.unsaved:
                return
            entry.unsaved = False
            with contextlib.suppress(Unavailable):
                if await self._put(entry):
                    return
                # Either another process took it over, or the store lost it, or a write of ours that
                # seemed to fail did not. In doubt, an alert sent twice is better than none.
                stored = await self._store.get(SPACE, entry.message.id)
                if self._is_mine(stored) if stored else not entry.unclaimed:
                    entry.version = stored and stored.version
                    if await self._put(entry):
                        return
                entry.finished = True

    async def remove(self, entry: Entry) -> None:
        async with entry.lock:
            entry.finished = True
            with contextlib.suppress(Unavailable):
                await self._store.delete(SPACE, entry.message.id)

    async def adopt(self, wanted: Callable[[Message], bool]) -> list[Entry]:
        """The alerts that no live process is looking after, oldest first. Raises Unavailable."""
        entries = []
        for stored in (await self._store.documents(SPACE)).values():
            with contextlib.suppress(ValidationError):
                message = Message.model_validate_json(stored.value)
                # Without replicas, any other owner was an earlier run.
                lapsed = not self._store.shared or message.leased_until <= time.time()
                if lapsed and message.owner != self._me and wanted(message):
                    entries.append(Entry(message, stored.version, unclaimed=True))
        return sorted(entries, key=lambda entry: entry.message.expires_at)

    def _is_mine(self, stored: Document) -> bool:
        return Message.model_validate_json(stored.value).owner == self._me

    async def _put(self, entry: Entry) -> bool:
        message = entry.message
        stored = await self._store.put(
            SPACE,
            message.id,
            message.model_dump_json().encode(),
            replaces=entry.version,
            expires_at=message.expires_at,
        )
        if stored:
            entry.version, entry.unclaimed = stored.version, False
        return stored is not None
