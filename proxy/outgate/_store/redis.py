"""The store that replicas share: Redis or Valkey."""

import asyncio
import logging
import math
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from typing import Any, Self

from outgate._base.errors import UsageError
from outgate._store import scripts
from outgate._store.backlog import Backlog, Batch
from outgate._store.base import FORMAT, PAGE_BYTES, PAUSE, TASKS, Document, Position, Tail, check_format
from outgate._store.redis_link import Argument, RedisLink, Run, Script, Server
from outgate_addons.ports import Unavailable
from outgate_policies.model.limits import Limits

logger = logging.getLogger(__name__)

PRESENCE_SECONDS = 10
"""How long after the last replica stops another CA is still refused."""
SETTLING_SECONDS = 5.0
"""How long, after the server restarts, every replica is given to notice what it has lost."""
_EVENTS = ("outgate:events", "outgate:events-by-task")
_PAUSE = ":".join(("outgate:document", *PAUSE))


class RedisStore:
    shared = True

    def __init__(self, server: Server, secret_check: str, ca_fingerprint: str) -> None:
        self.stored_events = Limits().stored_events
        self.password = server.password or None
        self._link = RedisLink(server, self._greet)
        self._settled_at = 0.0
        self._identity = (secret_check, ca_fingerprint)
        self._misfit = False
        self._backlog = Backlog(self._write_events)
        self._upkeep = asyncio.create_task(self._keep_up())

    @classmethod
    async def open(cls, url: str, secret_check: str, ca_fingerprint: str) -> Self:
        server = Server.parse(url)
        store = cls(server, secret_check, ca_fingerprint)
        try:
            if eviction := await store._run(scripts.EVICTION, ()):
                raise UsageError(
                    f"the store evicts keys when it is full ({eviction.decode()}), and would forget tasks "
                    "and what they have read. Set its maxmemory-policy to noeviction."
                )
            await store._join()
        except (Unavailable, UsageError) as error:
            await store.close()
            raise UsageError(f"--store {server.host}:{server.port}: {error}") from None
        return store

    async def ping(self) -> None:
        try:
            await self._join()
        except UsageError as error:
            # The store was emptied, and a replica that is set up differently reached it first.
            if not self._misfit:
                logger.error("every request is refused: %s", error)
            self._misfit = True
        else:
            self._misfit = False
        await self._run(scripts.PROBE, ("outgate:probe",))
        self.check_settled()
        await self._backlog.flush()

    def check_settled(self) -> None:
        if time.monotonic() < self._settled_at:
            raise Unavailable("the store has just restarted, and the replicas are checking it")

    async def close(self) -> None:
        self._upkeep.cancel()
        await self._backlog.close()
        await self._link.close()

    async def get(self, space: str, key: str) -> Document | None:
        value, version, expires_at = await self._run(scripts.GET, _keys(space, key)[:1])
        if value is None or version is None:
            return None
        return Document(value, version.decode(), float(expires_at) if expires_at else None)

    async def documents(self, space: str) -> dict[str, Document]:
        found: dict[str, Document] = {}
        for keys in batched(
            map(bytes.decode, await self._run(scripts.KEYS, (f"outgate:index:{space}",))), 200
        ):
            documents = await asyncio.gather(*(self.get(space, key) for key in keys))
            found |= {key: document for key, document in zip(keys, documents, strict=True) if document}
        return found

    async def put(
        self,
        space: str,
        key: str,
        value: bytes,
        *,
        replaces: str | None = None,
        expires_at: float | None = None,
        new_journal: bool = False,
        even_if_full: bool = False,
    ) -> Document | None:
        version = secrets.token_hex(8)
        # A span, not a moment: the server's clock need not agree with ours.
        life = str(math.ceil((expires_at - time.time()) * 1000)) if expires_at else ""
        arguments = (key, value, replaces or "", version, str(expires_at or ""), life, int(new_journal))
        written = await self._run(scripts.PUT, _keys(space, key), *arguments, int(even_if_full))
        return Document(value, version, expires_at) if written else None

    async def delete(self, space: str, key: str, *, version: str | None = None) -> bool:
        return bool(
            await self._run(scripts.DELETE, _keys(space, key), key, version or "", secrets.token_hex(8))
        )

    async def changes(self, space: str, cursor: str) -> tuple[set[str] | None, str]:
        serial, *known = (cursor or "::0").split(":")
        epoch, count, keys = await self._run(scripts.CHANGES, _keys(space, "")[3:], *known)
        complete = keys is not None and serial == str(self._link.serial)
        changed = {key.decode() for key in keys} if complete else None
        return changed, f"{self._link.serial}:{epoch.decode()}:{count}"

    async def follow(self, task: str, position: Position, append: Sequence[bytes] = ()) -> Tail | None:
        self._check_fit()
        keys = (f"outgate:document:{TASKS}:{task}", f"outgate:journal:{task}", _PAUSE)
        new_mark = os.urandom(8) if append else b""
        reply = await self._link.run(scripts.FOLLOW, keys, *position, PAGE_BYTES, new_mark, *append)
        if reply is None:
            return None
        version, generation, length, mark, entries, more, lost, pause = reply
        if not more:
            # The script does not send our own entries back.
            entries += append
        position = Position(generation, length, mark)
        return Tail(version.decode(), position, entries, more == 1, lost == 1, pause and pause.decode())

    @property
    def lacks_events(self) -> bool:
        return self._backlog.is_stuck

    def add_event(self, task: str | None, line: bytes) -> None:
        self._backlog.add(task, line)

    async def events(self, task: str | None, after: int, limit: int) -> list[tuple[int, bytes]]:
        await self._backlog.flush()
        return await self._events(scripts.EVENTS, task, after, limit)

    async def events_before(self, task: str | None, before: int, limit: int) -> list[tuple[int, bytes]]:
        with suppress(Unavailable):
            await self._backlog.flush()
        return await self._events(scripts.EVENTS_BEFORE, task, before, limit)

    async def _events(
        self, script: Script, task: str | None, edge: int, limit: int
    ) -> list[tuple[int, bytes]]:
        whose = "*" if task is None else task.encode().hex()
        found = await self._run(script, _EVENTS, self.stored_events, whose, edge, limit)
        return [(number, stored.partition(b" ")[2]) for number, stored in found if stored]

    async def _write_events(self, batch: Batch) -> None:
        tagged = (b"%b %b" % ((task or "").encode().hex().encode(), line) for task, line in batch)
        await self._run(scripts.ADD_EVENTS, _EVENTS, self.stored_events, *tagged)

    async def _run(self, script: Script, keys: tuple[str, ...], *arguments: Argument) -> Any:
        self._check_fit()
        return await self._link.run(script, keys, *arguments)

    def _check_fit(self) -> None:
        if self._misfit:
            raise Unavailable("the store is in use by replicas with another secret, CA or version")

    async def _greet(self, run: Run) -> None:
        keys = ("outgate:server", "outgate:settling")
        left = await run(scripts.GREET, keys, int(SETTLING_SECONDS * 1000), self._link.serial)
        self._settled_at = time.monotonic() + left / 1000

    async def _join(self) -> None:
        keys = ("outgate:identity", "outgate:replicas", f"outgate:index:{TASKS}")
        match await self._link.run(scripts.JOIN, keys, FORMAT, *self._identity, PRESENCE_SECONDS):
            case [b"format", found]:
                check_format(int(found) if found.isdigit() else 0)
            case [b"secret", _]:
                raise UsageError(
                    "the store is in use under another secret. Give every replica the same OUTGATE_SECRET."
                )
            case [b"ca", theirs]:
                raise UsageError(
                    f"the other replicas have another CA ({theirs.decode()}; ours is {self._identity[1]}). "
                    "Give every replica the same --ca-cert and --ca-key. To change the CA, "
                    f"stop them all for {PRESENCE_SECONDS} seconds."
                )

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(1)
            with suppress(Unavailable):
                await self.ping()


def _keys(space: str, key: str) -> tuple[str, ...]:
    journal = f"outgate:journal:{key}" if space == TASKS else "outgate:no-journal"
    lists = (f"outgate:{kind}:{space}" for kind in ("index", "feed", "changed"))
    return f"outgate:document:{space}:{key}", journal, *lists
