"""Reading events backwards, in steps that leave the proxy its turn."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import orjson

from outgate._store import Store

type Logged = dict[str, Any]

NEWEST = 2**53
SEARCHED = 10_000
"""The most events that one page reads."""
_STEP = 250


@dataclass(frozen=True)
class Filter:
    task: str = ""
    decision: str = ""
    reason: str = ""
    type: str = ""
    origin: str = ""

    def admits(self, event: Logged) -> bool:
        return (
            self.decision in ("", event["decision"])
            and self.reason in ("", event["reason"])
            and self.type in ("", event["type"])
            and self.origin.lower() in (event["origin"] or "")
        )


async def backwards(store: Store, task: str, before: int = NEWEST) -> AsyncIterator[tuple[int, Logged]]:
    for _ in range(SEARCHED // _STEP):
        found = await store.events_before(task or None, before, _STEP)
        for number, line in found:
            yield number, orjson.loads(line)
        if len(found) < _STEP:
            return
        before = found[-1][0]
        await asyncio.sleep(0)


async def search(
    store: Store, wanted: Filter, count: int, before: int = NEWEST
) -> tuple[list[Logged], int | None]:
    """The newest matches, and where to go on from if there may be older ones."""
    matches: list[Logged] = []
    read = 0
    async for number, event in backwards(store, wanted.task, before):
        if wanted.admits(event):
            if len(matches) == count:
                return matches, before
            matches.append(event)
        before, read = number, read + 1
    return matches, before if read == SEARCHED else None
