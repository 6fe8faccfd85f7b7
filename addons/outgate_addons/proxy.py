"""The proxy as a whole: it takes connections, and cuts them when their task changes or it stops."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from outgate_addons.accounts import Account, Buffers
from outgate_addons.actions import Actions
from outgate_addons.exchange import Exchange
from outgate_addons.faults import Refused
from outgate_addons.gate import Gate
from outgate_addons.gateway import Gateway
from outgate_addons.inspector import Inspector, standing_of
from outgate_addons.logins import Logins, may_use_listener
from outgate_addons.mitm import Certificates, Client, Flow
from outgate_addons.ports import Approvals, Authority, EventSink, Registry, Resolver, Task, Unavailable
from outgate_addons.routing import Router
from outgate_addons.session import Session
from outgate_policies.model.events import Event
from outgate_policies.model.limits import Limits
from outgate_policies.model.origins import Address
from outgate_policies.model.verdict import Reason

_ANONYMOUS_CONNECTIONS = 1024
_CLOSING_SOCKETS = 4096
_LAST_WORDS_SECONDS = 0.25


class Proxy:
    def __init__(
        self,
        registry: Registry,
        resolver: Resolver,
        events: EventSink,
        approvals: Approvals,
        authority: Authority,
        is_own: Callable[[Address, int], bool],
    ) -> None:
        """`is_own` says whether an address and port are Outgate's own, which no scope may reach."""
        self.registry = registry
        self.ca_pem = authority.pem
        self.logins = Logins(registry)
        gate = Gate(registry, approvals)
        self.gateway = Gateway(registry, gate, Router(registry, resolver, is_own))
        self.actions = Actions(registry, gate, approvals)
        self._events = events
        self._certificates = Certificates(authority)
        self._inspector = Inspector(registry)
        self._buffers = Buffers(lambda: registry.policy.limits)
        self.strangers = Account(None, self._buffers)
        self._accounts: dict[int, Account] = {}
        self._clients: set[Client] = set()
        self._on_listeners: set[Client] = set()
        self._anonymous: dict[Client, None] = {}  # oldest first
        self._closing: deque[asyncio.Transport] = deque()
        self._jobs: set[asyncio.Task[None]] = set()
        self._full = False
        registry.subscribe(self._task_changed)

    @property
    def limits(self) -> Limits:
        return self.registry.policy.limits

    def accept(self, listener_task: str | None = None) -> asyncio.Protocol:
        """The protocol for a new connection: to the proxy port, or to one task's listener."""
        return Client(Session(self, listener_task), self._certificates)

    async def drain(self) -> None:
        """Let unfinished requests end, for as long as the limit allows, and then close everything."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + self.limits.drain_seconds
        for client in list(self._clients):
            client.close_when_idle()
        while (self._clients or self._jobs) and clock() < deadline:
            await asyncio.sleep(0.02)
        for client in list(self._clients):
            client.abort()
        for account in self._accounts.values():
            account.pool.close()
        # Scans that are under way still have their say.
        await asyncio.sleep(_LAST_WORDS_SECONDS if clock() >= deadline else 0.02)

    # For sessions

    def account(self, task: Task) -> Account:
        account = self._accounts.get(id(task))
        if account is None:
            account = Account(task, self._buffers)
            if task.alive:
                self._accounts[id(task)] = account
        return account

    def exchange(self, flow: Flow | None, account: Account) -> Exchange:
        return Exchange(flow, account, self.limits, self._inspector, self._events)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        job = asyncio.create_task(work)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)

    def admit(self, client: Client, *, on_listener: bool) -> None:
        self._clients.add(client)
        self._anonymous[client] = None
        if on_listener:
            self._on_listeners.add(client)
        full = len(self._clients) > self.limits.connections or len(self._anonymous) > _ANONYMOUS_CONNECTIONS
        if full:
            # The oldest connection with no login goes, so that idle sockets cannot shut out real clients.
            next(iter(self._anonymous)).abort()
            if not self._full:
                self.spawn(self._report_full())
        self._full = full

    def recognise(self, client: Client) -> None:
        self._anonymous.pop(client, None)

    def forget(self, client: Client) -> None:
        self._clients.discard(client)
        self._on_listeners.discard(client)
        self._anonymous.pop(client, None)
        # A socket stays open for a while so that its client can read a refusal, and no limit counts it.
        self._closing.append(client.transport)
        if len(self._closing) > _CLOSING_SOCKETS:
            self._closing.popleft().abort()

    async def _report_full(self) -> None:
        detail = "Too many connections are open, so those with no login are being closed."
        with suppress(Unavailable):
            await self._events.emit(
                Event("limit", None, "block", Reason.RATE_LIMITED, extra={"detail": detail})
            )

    def _task_changed(self, task: Task) -> None:
        account = self._accounts.get(id(task))
        if account is None:
            return
        standing = standing_of(task)
        for exchange in list(account.exchanges):
            if exchange.cleared and exchange.flow and (objection := standing or exchange.recheck()):
                exchange.flow.interrupt(Refused.of(objection))
        unwelcome = [
            client
            for client in account.clients
            if not task.alive
            or (client in self._on_listeners and not may_use_listener(task.scope, client.peer))
        ]
        if unwelcome:
            asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, _abort, unwelcome)
        for client in unwelcome:
            client.close_when_idle()
        if not task.alive:
            del self._accounts[id(task)]
            account.pool.close()


def _abort(clients: list[Client]) -> None:
    for client in clients:
        client.abort()
