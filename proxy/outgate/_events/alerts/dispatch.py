"""Turns events into alerts: the first at once, a burst as one, and each tried until it arrives."""

import asyncio
import contextlib
import hmac
import json
import logging
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from outgate._events.alerts import messages
from outgate._events.alerts.outbox import Entry, Message, Outbox
from outgate._events.alerts.sender import ATTEMPT_SECONDS, send
from outgate._events.metrics import Metrics
from outgate._store.base import Store
from outgate_addons.ports import Unavailable
from outgate_policies.model.events import Event
from outgate_policies.policy import Policy, Webhook

GROUP_SECONDS = 10.0
FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 30.0
LEASE_SECONDS = ATTEMPT_SECONDS + 10.0
SWEEP_SECONDS = 5.0
FLUSH_SECONDS = 5.0
TASKS_AT_ONCE = 5
QUEUED = 200
_log = logging.getLogger("outgate")


@dataclass
class _Lane:
    """One kind of alert to one receiver. A flood in one lane neither delays nor crowds out another."""

    window_ends: float = 0
    announced: set[str | None] = field(default_factory=set)
    """The tasks that had an alert of their own in this window."""
    group: Entry | None = None
    """Takes the other events. It is held back while the queue is full, so that none is dropped."""
    queued: int = 0
    sending: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(TASKS_AT_ONCE))


class Alerts:
    def __init__(self, store: Store, metrics: Metrics, policy: Callable[[], Policy], key: bytes) -> None:
        self._outbox = Outbox(store)
        self._metrics = metrics
        self._policy = policy
        self._key = key
        self._configured: tuple[Webhook, ...] = ()
        self._by_id: dict[str, Webhook] = {}
        self._lanes: defaultdict[tuple[str, str], _Lane] = defaultdict(_Lane)
        self._deliveries: dict[Entry, asyncio.Task[None]] = {}
        self._failing: set[str] = set()
        self._resting: dict[str, tuple[float, Policy]] = {}
        """Until when a receiver wants no alerts. It holds under that policy only, so a reload ends it."""
        self._closing = asyncio.Event()
        self._sweeper: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._adopt()
        self._sweeper = asyncio.create_task(self._sweep())

    async def close(self) -> None:
        """Try every alert once more, and leave the rest to the next run or another replica."""
        if self._sweeper:
            self._sweeper.cancel()
        self._closing.set()
        if not (deliveries := dict(self._deliveries)):
            return
        await asyncio.wait(deliveries.values(), timeout=FLUSH_SECONDS)
        for entry, delivery in deliveries.items():
            delivery.cancel()
            self._outbox.lease(entry, 0)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                await asyncio.gather(*map(self._outbox.save, deliveries))
        if left := sum(not entry.finished for entry in deliveries):
            _log.warning("alerts still undelivered, left in the store for the next start: %d.", left)

    def notice(self, event: Event, line: bytes) -> Awaitable[object] | None:
        """Raise the event's alerts. The result, if any, is done when they would survive a crash."""
        if event.decision == "allow" and event.type != "approval" and not event.findings:
            return None
        entries = []
        for hook_id, hook in self._hooks().items():
            kind = next((kind for kind in messages.kinds(event) if kind in hook.events), None)
            if kind is None:
                continue
            entry = self._entry_for(hook_id, kind, event.task)
            entry.message.add(json.loads(line))
            entry.unsaved = True
            entries.append(entry)
        return asyncio.shield(asyncio.gather(*map(self._outbox.save, entries))) if entries else None

    def _entry_for(self, hook_id: str, kind: str, task: str | None) -> Entry:
        lane, now = self._lanes[hook_id, kind], time.monotonic()
        if now >= lane.window_ends:
            lane.window_ends, lane.announced = now + GROUP_SECONDS, set()
        if task not in lane.announced and len(lane.announced) < TASKS_AT_ONCE and lane.queued < QUEUED:
            lane.announced.add(task)
            return self._queue(Entry(Message(hook=hook_id, kind=kind)), 0)
        if lane.group is None or lane.group.finished:
            lane.group = self._queue(Entry(Message(hook=hook_id, kind=kind)), lane.window_ends - now)
        return lane.group

    def _queue(self, entry: Entry, delay: float) -> Entry:
        lane = self._lanes[entry.message.hook, entry.message.kind]
        lane.queued += 1
        self._outbox.lease(entry, delay + LEASE_SECONDS)

        def done(_: object) -> None:
            lane.queued -= 1
            del self._deliveries[entry]

        self._deliveries[entry] = asyncio.create_task(self._deliver(entry, lane, delay))
        self._deliveries[entry].add_done_callback(done)
        return entry

    async def _deliver(self, entry: Entry, lane: _Lane, delay: float) -> None:
        await self._pause(delay)
        # A new alert is ours for certain, so its first attempt does not wait for the store.
        ours = not entry.unclaimed
        wait = FIRST_RETRY_SECONDS
        while True:
            last = self._closing.is_set()
            if lane.group is entry and (last or lane.queued <= QUEUED):
                lane.group = None
            async with lane.sending:
                if not ours:
                    self._outbox.lease(entry, wait + LEASE_SECONDS)
                    await self._outbox.save(entry)
                if entry.finished:
                    return
                done = lane.group is not entry and await self._attempt(entry.message)
            if done:
                await self._outbox.remove(entry)
            if done or last:
                return
            await self._pause(wait * random.uniform(0.75, 1))
            ours, wait = False, min(2 * wait, LONGEST_RETRY_SECONDS)

    async def _attempt(self, message: Message) -> bool:
        """Whether that is the end of the message."""
        hook = self._hooks().get(message.hook)
        if hook is None or time.time() >= message.expires_at:
            _log.warning("gave up on a %s alert: it is a day old, or its webhook was removed.", message.kind)
            self._metrics.dropped["webhook"].inc(message.count)
            return True
        until, policy = self._resting.get(message.hook, (0, None))
        if time.monotonic() < until and policy is self._policy():
            return False
        name = f"alerts.webhooks[{self._configured.index(hook)}]"
        content = messages.body(
            hook.format, message.kind, message.count, message.events, self._policy().console_url
        )
        failure = await send(hook, message.id, content, self._policy().upstream_ca)
        self._metrics.webhook_attempts[failure is None].inc()
        if failure is None:
            self._failing.discard(message.hook)
        elif message.hook not in self._failing:
            self._failing.add(message.hook)
            _log.warning("%s did not take an alert (%s). Outgate keeps trying for a day.", name, failure.why)
        if failure and failure.rest:
            self._resting[message.hook] = time.monotonic() + failure.rest, self._policy()
        self._metrics.webhooks_failing.set(len(self._failing))
        return failure is None

    async def _pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._closing.wait(), seconds)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            await self._adopt()

    async def _adopt(self) -> None:
        if not (hooks := self._hooks()):
            return
        held = {entry.message.id for entry in self._deliveries}
        with contextlib.suppress(Unavailable):
            for entry in await self._outbox.adopt(lambda found: found.hook in hooks and found.id not in held):
                if self._lanes[entry.message.hook, entry.message.kind].queued < QUEUED:
                    self._queue(entry, 0)

    def _hooks(self) -> dict[str, Webhook]:
        """The policy's webhooks, by an id that outlasts a restart, a reordering and a new secret."""
        configured = self._policy().webhooks
        if configured != self._configured:
            self._configured, self._by_id = configured, {}
            for index, hook in enumerate(configured):
                identity = repr((hook.url, hook.format)).encode()
                while (hook_id := hmac.digest(self._key, identity, "sha256").hex()[:24]) in self._by_id:
                    identity += b" again"
                self._by_id[hook_id] = hook
                if not hook.secret:
                    _log.warning(
                        "alerts.webhooks[%d] has no secret, so its alerts go unsigned. Add secret_env.",
                        index,
                    )
            self._failing &= self._by_id.keys()
            self._metrics.webhooks_failing.set(len(self._failing))
        return self._by_id
