"""Searching every stored event, newest first, in steps that leave the proxy its turn."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson

from outgate._store import Store
from outgate_policies.model.origins import DEFAULT_PORTS, origin_of

type Logged = dict[str, Any]

NEWEST = 2**53
_STEP = 500
_WRAPPING = "\"'`<>“”‘’,; \t"
_DEFANGED = re.compile(r"\[(\.|://)\]")


@dataclass(frozen=True)
class Filter:
    task: str = ""
    decision: str = ""
    reason: str = ""
    type: str = ""
    origin: str = ""
    event: str = ""

    @cached_property
    def task_part(self) -> str:
        return self.task.strip(_WRAPPING)

    @cached_property
    def _event_part(self) -> str:
        return self.event.strip(_WRAPPING).lower()

    @cached_property
    def _origin_parts(self) -> tuple[str, str | None]:
        """What an origin must contain; or, for a whole URL or a host with its port, what it must end with."""
        text = _DEFANGED.sub(r"\1", self.origin.strip(_WRAPPING)).lower().removeprefix("*")
        has_scheme = "://" in text
        origin = origin_of(text if has_scheme else f"https://{text}")
        # A part of a name must stay as it is: as a URL, `10.0` would be 10.0.0.0.
        if origin is None or (text.isascii() and not re.search("[/:?#]|[a-z][.]$", text)):
            return text, None
        if re.search(r":\d+(?:[/?#]|$)", text):
            port = "" if origin.port in DEFAULT_PORTS.values() else f":{origin.port}"
            return origin.host, origin.host + port
        return f"{origin.scheme}://{origin.host}" if has_scheme else origin.host, None

    @cached_property
    def needles(self) -> list[bytes]:
        """What a match's line must hold. Looking for these costs far less than parsing it."""
        parts = (self.task_part.lower(), self.decision, self.reason, self.type, self._event_part)
        return [part.encode(errors="replace") for part in (*parts, self._origin_parts[0]) if part]

    def admits(self, event: Logged) -> bool:
        # As for a webhook: a canary counts even where the refusal gives another reason.
        reasons = (event["reason"], *(finding["kind"] for finding in event["findings"]))
        ids = (event["id"], event.get("approval", ""), event.get("follows", ""))
        origin, (part, ending) = destination_of(event) or "", self._origin_parts
        return (
            self.decision in ("", event["decision"])
            and self.reason in ("", *reasons)
            and self.type in ("", event["type"])
            and (origin.endswith(ending) if ending else part in origin)
            and self.task_part.lower() in (event["task"] or "").lower()
            and any(self._event_part in each for each in ids)
        )


def destination_of(event: Logged) -> str | None:
    return event.get("destination") or event["origin"] or None


async def backwards(
    store: Store, task: str | None, before: int = NEWEST, needles: Sequence[bytes] = (), step: int = _STEP
) -> AsyncIterator[tuple[int, Logged]]:
    while True:
        found = kept = await store.events_before(task, before, step)
        for needle in needles:
            kept = [(number, line) for number, line in kept if needle in line.lower()]
        for number, line in kept:
            yield number, orjson.loads(line)
        if len(found) < step:
            return
        before, step = found[-1][0], _STEP
        await asyncio.sleep(0)


async def search(
    store: Store, wanted: Filter, count: int, before: int = NEWEST
) -> tuple[list[Logged], int | None]:
    """The newest matches, and where to go on from if there are older ones."""
    # A task's whole id means that task alone, though it may be a part of another's.
    is_whole = wanted.task_part and await store.events_before(wanted.task_part, NEWEST, 1)
    task = wanted.task_part if is_whole else None
    matches: list[Logged] = []
    async for number, event in backwards(store, task, before, wanted.needles, count + 1):
        if wanted.admits(event):
            if len(matches) == count:
                return matches, before
            matches.append(event)
            before = number
    return matches, None
