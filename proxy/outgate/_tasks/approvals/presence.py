"""Which questions still have a client waiting for them, on any replica."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from outgate._store import Store
from outgate_addons.ports import Unavailable

_SPACE = "waiting"
_LEASE_SECONDS = 5
"""How long the clients of a killed replica seem to wait on."""
_RENEW_SECONDS = 1
_EXPECTED_SECONDS = 3


class Presence:
    """Each replica keeps one document, which lists the keys of the questions that its clients wait for."""

    def __init__(self, store: Store) -> None:
        self._store, self._name = store, secrets.token_hex(8)
        self._waiting: Counter[str] = Counter()
        self._written: tuple[set[str], float] = set(), 0
        self._writing = asyncio.Lock()
        self._jobs: set[asyncio.Task[None]] = set()
        self._closed = False

    @contextmanager
    def waiting_for(self, key: str) -> Iterator[None]:
        """The block calls `keep_known` for as long as it waits."""
        self._waiting[key] += 1
        try:
            yield
        finally:
            self._leave(key)

    async def expect(self, key: str) -> None:
        """The browser kit first puts a question, and then comes back to wait for it."""
        self._waiting[key] += 1
        asyncio.get_running_loop().call_later(_EXPECTED_SECONDS, self._leave, key)
        await self.keep_known()

    async def keys(self) -> set[str]:
        documents = await self._store.documents(_SPACE)
        return {key for document in documents.values() for key in document.value.decode().split()}

    async def keep_known(self) -> None:
        async with self._writing:
            keys, (written, then), now = (
                set() if self._closed else set(self._waiting),
                self._written,
                time.time(),
            )
            if keys == written and (not keys or now < then + _RENEW_SECONDS):
                return
            with suppress(Unavailable):  # a full store must not end the wait
                old = await self._store.get(_SPACE, self._name)
                value, version = " ".join(keys).encode(), old.version if old else None
                if await self._store.put(
                    _SPACE, self._name, value, replaces=version, expires_at=now + _LEASE_SECONDS
                ):
                    self._written = keys, now

    async def close(self) -> bool:
        """Whether any client was waiting."""
        self._closed, any_waited = True, bool(self._waiting)
        await self.keep_known()
        return any_waited

    def _leave(self, key: str) -> None:
        self._waiting -= Counter([key])
        if not self._closed:
            self._jobs.add(job := asyncio.create_task(self.keep_known()))
            job.add_done_callback(self._jobs.discard)
