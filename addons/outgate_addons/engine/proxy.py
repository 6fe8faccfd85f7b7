"""The engine as a whole: it takes connections, within their limits, and drains them when it stops."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from outgate_addons.checks import Checks
from outgate_addons.checks.tasks import LAST_WORDS_SECONDS
from outgate_addons.engine.gateway import Gateway
from outgate_addons.engine.session import Session
from outgate_addons.engine.wire import Certificates, ClientLink
from outgate_addons.ports import Authority, Unavailable
from outgate_addons.routes import Routes
from outgate_policies.model.events import Event
from outgate_policies.model.verdict import Reason

_ANONYMOUS_CONNECTIONS = 1024
_CLOSING_SOCKETS = 4096


class Proxy:
    def __init__(self, checks: Checks, authority: Authority) -> None:
        self.checks = checks
        self.routes = Routes(checks, authority.pem)
        self.gateway = Gateway(checks)
        self.certificates = Certificates(authority)
        self._registry = checks.ports.registry
        self._links: set[ClientLink] = set()
        self._anonymous: dict[ClientLink, None] = {}  # oldest first
        self._closing: deque[asyncio.Transport] = deque()
        self._jobs: set[asyncio.Task[None]] = set()
        self._full = False

    def accept(self, listener_task: str | None = None) -> asyncio.Protocol:
        """The protocol for a new connection: to the proxy port, or to one task's listener."""
        return ClientLink(Session(self, listener_task), self.certificates)

    async def drain(self) -> None:
        """Let unfinished requests end, for as long as the limit allows, and then close everything."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._registry.policy.limits.drain_seconds
        for link in list(self._links):
            link.close_when_idle()
        while (self._links or self._jobs) and clock() < deadline:
            await asyncio.sleep(0.02)
        for link in list(self._links):
            link.abort()
        self.gateway.close()
        # Scans that are under way still have their say.
        await asyncio.sleep(LAST_WORDS_SECONDS if clock() >= deadline else 0.02)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        job = asyncio.create_task(work)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)

    def admit(self, link: ClientLink) -> None:
        self._links.add(link)
        self._anonymous[link] = None
        most = self._registry.policy.limits.connections
        full = len(self._links) > most or len(self._anonymous) > _ANONYMOUS_CONNECTIONS
        if full:
            # The oldest connection with no login goes, so that idle sockets cannot shut out real clients.
            next(iter(self._anonymous)).abort()
            if not self._full:
                self.spawn(self._report_full())
        self._full = full

    def recognise(self, link: ClientLink) -> None:
        self._anonymous.pop(link, None)

    def forget(self, link: ClientLink) -> None:
        self._links.discard(link)
        self._anonymous.pop(link, None)
        # A socket stays open for a while so that its client can read a refusal, and no limit counts it.
        self._closing.append(link.transport)
        if len(self._closing) > _CLOSING_SOCKETS:
            self._closing.popleft().abort()

    async def _report_full(self) -> None:
        detail = "The proxy is past limits.connections, so connections with no login are being closed."
        with suppress(Unavailable):
            await self.checks.ports.events.emit(
                Event("limit", None, "block", Reason.RATE_LIMITED, extra={"detail": detail})
            )
