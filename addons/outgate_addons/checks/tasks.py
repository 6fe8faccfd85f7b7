"""Finds the task that a request belongs to, counts it against that task's limits, and cuts off a task that
ends or is paused."""

import asyncio
from base64 import b64decode
from functools import lru_cache
from ipaddress import IPv6Address, ip_address

from mitmproxy import http

from outgate_addons.exchange.accounts import Account, Bucket, Buffers, Peer
from outgate_addons.exchange.caller import Caller
from outgate_addons.exchange.deadline import within
from outgate_addons.exchange.faults import Refused, objection_to
from outgate_addons.exchange.flows import message_in
from outgate_addons.exchange.state import Exchange
from outgate_addons.ports import TASK_ENDED, GuardedTask, Registry, Unavailable
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Reason, per_minute

LAST_WORDS_SECONDS = 0.25
_LOGIN = b"proxy-authorization"
_HOW = "Send the task's id and token as the proxy's user name and password."
_NO_TASKS = (
    "Outgate has no task yet, so it refuses everything. "
    "Add one with `outgate task create --allow shop.example`, or start it with `--allow shop.example`."
)


class Tasks:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._buffers = Buffers(lambda: registry.policy.limits)
        self.strangers = Account(None, self._buffers)
        self._accounts: dict[int, Account] = {}
        self._failures = lru_cache(maxsize=4096)(lambda address: Bucket())
        registry.subscribe(self._task_changed)

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        """For a CONNECT too. Inside a tunnel, the CONNECT's login holds."""
        exchange = Exchange.of(flow)
        caller, headers = exchange.caller, flow.request.headers
        if caller.tunnel is None:
            login = next((value for name, value in headers.fields if name.lower() == _LOGIN), None)
            caller.login = None
            try:
                task = await within(exchange.limits.decision_seconds, self._identify(caller, login))
                caller.bind(self.account(task))
            except (Refused, Unavailable) as error:
                exchange.account = self.strangers
                exchange.standing.append(objection_to(error))
                return
        headers.fields = tuple([f for f in headers.fields if f[1] != caller.login or f[0].lower() != _LOGIN])
        exchange.account = account = caller.account
        account.exchanges.add(exchange)
        flow.metadata["outgate_task"] = exchange.task.id
        if limited := account.admit(exchange.limits):
            exchange.standing.append(limited)
            if caller.peer and len(account.peers) > exchange.limits.connections_per_task:
                caller.unbind()
                caller.peer.close_when_idle()

    async def request(self, flow: http.HTTPFlow) -> None:
        """Catch up with other replicas: a change, a freeze, or text that the task has read there."""
        exchange = Exchange.of(flow)
        if task := exchange.account.task:
            try:
                await within(exchange.limits.decision_seconds, task.refresh())
            except Unavailable as error:  # scanned all the same: a canary must page while the store is away
                exchange.standing.append(objection_to(error))
                exchange.is_stale = True

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        if message_in(flow).from_client:
            exchange = Exchange.of(flow)
            exchange.standing += filter(None, [exchange.account.admit(exchange.limits)])
            await self.request(flow)

    def account(self, task: GuardedTask) -> Account:
        account = self._accounts.get(id(task)) or Account(task, self._buffers)
        if task.alive:
            self._accounts[id(task)] = account
        return account

    async def _identify(self, caller: Caller, login: bytes | None) -> GuardedTask:
        address = caller.conn.peername[0]
        basic = _basic(login) if login else None
        logged_in = await self._registry.login(*basic) if basic else None
        task = (
            await self._listeners_task(caller.listener_task, address) if caller.listener_task else logged_in
        )
        if task:
            caller.login = login if logged_in is task else None
            return task
        # A browser sends its login only after a 407, so a missing one is no failure.
        allowed = self._registry.policy.limits.failed_logins_per_minute
        if login is not None and not self._failures(address).take(allowed, 60):
            raise Refused.of(per_minute("This address is past limits.failed_logins_per_minute.", allowed))
        raise Refused(Reason.AUTH_REQUIRED, _NO_TASKS if self._registry.is_empty else _HOW)

    async def _listeners_task(self, task_id: str, address: str) -> GuardedTask:
        task = await self._registry.find(task_id)
        if task is None or not task.alive:
            raise Refused(Reason.AUTH_REQUIRED, TASK_ENDED)
        if not _may_use_listener(task.scope, address):
            raise Refused(Reason.AUTH_REQUIRED, "This address is not in the task's allow_from.")
        return task

    def _task_changed(self, task: GuardedTask) -> None:
        account = self._accounts.get(id(task))
        if account is None:
            return
        for exchange in list(account.exchanges):
            exchange.task_changed()
        unwelcome: list[Peer] = [
            peer
            for peer, is_on_listener in account.peers.items()
            if not task.alive
            or task.paused
            or (is_on_listener and not _may_use_listener(task.scope, peer.address))
        ]
        for peer in unwelcome:
            asyncio.get_running_loop().call_later(LAST_WORDS_SECONDS, peer.abort)
            peer.close_when_idle()
        if not task.alive:
            del self._accounts[id(task)]


def _may_use_listener(scope: Scope, client: str) -> bool:
    """Whoever reaches a task's listener is the task, so only loopback may, unless `allow_from` says who."""
    if not scope.listener:
        return False  # a connection may outlive the listener that took it
    address = ip_address(client)
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    return (
        any(address in network for network in scope.allow_from) if scope.allow_from else address.is_loopback
    )


def _basic(authorization: bytes) -> tuple[str, str] | None:
    scheme, _, encoded = authorization.partition(b" ")
    try:
        task_id, _, token = b64decode(encoded.strip(), validate=True).decode().partition(":")
    except ValueError:
        return None
    return (task_id, token) if scheme.lower() == b"basic" else None
