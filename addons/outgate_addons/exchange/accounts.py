"""What each task is using now: connections, requests and buffers, against its limits."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

from outgate_addons.ports import GuardedTask
from outgate_policies.model.limits import Limits
from outgate_policies.model.verdict import Objection, Reason

LONG_BODY = Objection(Reason.TOO_LARGE, "The body is past limits.request_body_bytes.")
LONG_MESSAGE = Objection(Reason.TOO_LARGE, "A message is past limits.websocket_message_bytes.")
NO_ROOM = Objection(Reason.RATE_LIMITED, "More is buffered than limits.buffered_bytes allows.")


class Peer(Protocol):
    """A client's connection."""

    @property
    def address(self) -> str: ...
    @property
    def closed(self) -> bool: ...
    def close_when_idle(self) -> None: ...
    def abort(self) -> None: ...


class Unfinished(Protocol):
    """A request or WebSocket that is still in the proxy."""

    def task_changed(self) -> None: ...


class Bucket:
    """Allows a burst of `count`, and `count` more in each period."""

    __slots__ = ("_spent", "_then")

    def __init__(self) -> None:
        self._spent = 0.0
        self._then = time.monotonic()

    def take(self, count: int, seconds: float) -> bool:
        now = time.monotonic()
        self._spent = max(0.0, self._spent - (now - self._then) * count / seconds)
        self._then = now
        if self._spent + 1 > count:
            return False
        self._spent += 1
        return True


class Buffers:
    """Bytes held for all requests together."""

    def __init__(self, limits: Callable[[], Limits]) -> None:
        self.limits = limits
        self.held = 0


class Account:
    """One task's share of the proxy. Requests with no login share one account that has no task."""

    def __init__(self, task: GuardedTask | None, buffers: Buffers) -> None:
        self.task = task
        self.peers: dict[Peer, bool] = {}
        """Its connections, and whether each came to its listener."""
        self.exchanges: set[Unfinished] = set()
        self.turn = asyncio.Lock()
        """One worker thread to a task, so that no task can occupy them all."""
        self.waiting = 0
        self.is_warned = False
        """It has been reported as near `limits.remembered_bytes`."""
        self._buffers = buffers
        self._held = 0
        self._rate = Bucket()

    def hold(self, size: int) -> bool:
        self._held += size
        self._buffers.held += size
        limit = self._buffers.limits().buffered_bytes
        # Half at most, and a little always, so that no tasks can leave the others with nothing.
        return self._held <= (limit // 2 if self._buffers.held <= limit else limit // 1024)

    def admit(self, limits: Limits) -> Objection | None:
        """Count one request or message."""
        if len(self.peers) > limits.connections_per_task:
            return Objection(Reason.RATE_LIMITED, "The task is past limits.connections_per_task.")
        if len(self.exchanges) > limits.concurrent_requests_per_task:
            return Objection(Reason.RATE_LIMITED, "The task is past limits.concurrent_requests_per_task.")
        if not self._rate.take(limits.requests_per_second, 1):
            return Objection(Reason.RATE_LIMITED, "The task is past limits.requests_per_second.")
        return None
