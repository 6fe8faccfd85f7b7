"""Puts Outgate together, starts it, and takes it down in order."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from outgate._base.errors import UsageError
from outgate._base.sockets import BACKLOG, OwnSockets, split_address, url_of
from outgate._base.state import StateDir
from outgate._certs.ca import CertificateAuthority
from outgate._config import load_policy, watch_policy
from outgate._events.metrics import Metrics
from outgate._events.sink import Events
from outgate._server.resolver import DnsResolver
from outgate._store import Store, open_store
from outgate._tasks import TaskRegistry
from outgate._tasks.approvals import ApprovalDesk
from outgate._tasks.listeners import Listeners
from outgate._web.admin.tokens import own_tokens
from outgate_addons.checks import Checks
from outgate_addons.checks.users import UserAddons
from outgate_addons.engine.proxy import Proxy
from outgate_addons.ports import Ports, Unavailable
from outgate_policies.model.events import Event
from outgate_policies.model.origins import InvalidUrl, parse_url
from outgate_policies.model.verdict import Reason
from outgate_policies.policy import Policy

_log = logging.getLogger("outgate")
_RELOAD = {"action": "reload_policy"}


@dataclass(frozen=True)
class Settings:
    state_dir: Path
    policy: Path | None = None
    fixed_policy: Policy | None = None
    """In place of a file, and never reloaded."""
    listen: str | None = "127.0.0.1:0"
    """None under mitmdump, which has a port of its own and gives it as `advertise_url`."""
    admin_listen: str | None = None
    metrics_listen: str | None = None
    advertise_url: str | None = None
    store: str | None = None
    ca_cert: Path | None = None
    ca_key: Path | None = None
    out: BinaryIO | None = None
    """Where events are printed."""
    scripts: Sequence[Path] = ()
    script_options: Sequence[str] = ()
    keeps_pause: bool = True
    """False where the next process to get this state folder has nothing to do with this one."""


class Service:
    state: StateDir
    ca: CertificateAuthority
    store: Store
    registry: TaskRegistry
    events: Events
    approvals: ApprovalDesk
    proxy: Proxy
    listen_url: str
    admin_url: str | None = None
    console_url: str | None = None
    metrics_url: str | None = None
    _advertised: str

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.draining = False
        self.sockets = OwnSockets()
        self._reloading = asyncio.Lock()

    def proxy_url(self, task_id: str, token: str) -> str:
        return self._advertised.replace("://", f"://{quote(task_id, safe='')}:{quote(token, safe='')}@", 1)

    def greeting(self) -> list[str]:
        lines = [f"proxy listening on {self.listen_url}", f"admin API listening on {self.admin_url}"]
        lines.append(self.console_line())
        if self.metrics_url:
            lines.append(f"metrics listening on {self.metrics_url}")
        return [*lines, f"clients must trust the CA in {self.ca.path} (see `outgate trust`)"]

    def console_line(self) -> str:
        is_given = "OUTGATE_ADMIN_TOKEN" in os.environ
        token = "OUTGATE_ADMIN_TOKEN" if is_given else f"the token in {self.state.path / 'admin-token'}"
        return f"console at {self.console_url} (sign in with {token})"

    async def reload(self) -> None:
        """Read the policy again. If it is broken, the last good one stays in force."""
        if self.settings.policy is None:
            _log.warning("there is no policy file to reload")
            return
        async with self._reloading:
            try:
                policy = await asyncio.to_thread(load_policy, self.settings.policy)
            except UsageError as error:
                _log.error("the policy was not reloaded, and the last good one stays: %s", error)
                event = Event("admin", None, "error", Reason.INTERNAL_ERROR, extra=_RELOAD)
            else:
                await self.registry.set_policy(policy)
                _log.info("the policy was reloaded")
                event = Event("admin", None, "allow", extra=_RELOAD)
            self.metrics.policy_reloaded(event.decision == "allow")
            with suppress(Unavailable):
                await self.events.emit(event)

    async def _start(self, stack: AsyncExitStack) -> None:
        """The stack takes things down in reverse: ports, open requests, tasks, events, the store."""
        settings = self.settings
        policy = settings.fixed_policy or load_policy(settings.policy)
        proxy_socket = settings.listen and self._bind(stack, settings.listen, "--listen")
        admin_socket = settings.admin_listen and self._bind(stack, settings.admin_listen, "--admin-listen")
        metrics_socket = settings.metrics_listen and self._bind(
            stack, settings.metrics_listen, "--metrics-listen"
        )
        self._advertised = self.listen_url = _advertised(settings.advertise_url) or ""
        if proxy_socket:
            self.listen_url = url_of(proxy_socket)
            self._advertised = self._advertised or url_of(proxy_socket, "127.0.0.1")
        users = await stack.enter_async_context(_user_addons(settings))

        self.state = StateDir.open(settings.state_dir)
        stack.callback(self.state.close)
        self.ca = CertificateAuthority.load(self.state.path, settings.ca_cert, settings.ca_key)
        self.metrics.ca_expiry.set(self.ca.expires_at.timestamp())
        self.store = await open_store(settings.store, self.state, self.ca.fingerprint)
        stack.push_async_callback(self.store.close)

        tokens = own_tokens(self.state.admin_token)
        host = parse_url(self._advertised).origin.host
        listeners = Listeners(self.sockets, lambda task_id: self.proxy.accept(task_id), host)
        registry = self.registry = TaskRegistry(
            self.store, self.state, policy, tokens, listeners, keeps_pause=settings.keeps_pause
        )
        self.metrics.paused.set_function(lambda: registry.pause.state.paused)
        self.metrics.tasks_active.set_function(lambda: registry.count)
        self.metrics.remembered.set_function(lambda: registry.remembered)
        self.events = Events(self.state, self.store, self.metrics, lambda: registry.policy, settings.out)
        resolver = DnsResolver(lambda: registry.policy)
        approvals = self.approvals = ApprovalDesk(self.store, self.state, registry, self.events)
        ports = Ports(registry, approvals, self.events, resolver, self.sockets.is_own)
        checks = Checks(ports, users)
        registry.is_busy = lambda task: bool(checks.tasks.account(task).exchanges)
        self.proxy = Proxy(checks, self.ca)
        await self.events.start()
        stack.push_async_callback(self.events.close)
        await registry.start()
        stack.push_async_callback(registry.close)

        if admin_socket or metrics_socket:
            await self._start_admin(stack, approvals, tokens, admin_socket or None, metrics_socket or None)

        if settings.policy:
            watching = asyncio.create_task(
                watch_policy(settings.policy, lambda: registry.policy, self.reload)
            )
            stack.callback(watching.cancel)
        stack.push_async_callback(self._drain, listeners)
        if proxy_socket:
            loop = asyncio.get_running_loop()
            stack.callback(
                (await loop.create_server(self.proxy.accept, sock=proxy_socket, backlog=BACKLOG)).close
            )

    async def _start_admin(
        self,
        stack: AsyncExitStack,
        approvals: ApprovalDesk,
        tokens: dict[str, str],
        admin_socket: socket.socket | None,
        metrics_socket: socket.socket | None,
    ) -> None:
        # FastAPI is a quarter of the start-up time, which `outgate run` need not spend.
        from outgate._web.admin.context import Admin
        from outgate._web.admin.server import serve_admin
        from outgate._web.app import admin_app, probes_app

        admin = Admin(
            self.registry,
            self.store,
            self.events,
            approvals,
            self.metrics,
            self.ca.pem,
            tokens,
            self.proxy_url,
            lambda: self.draining,
        )
        if admin_socket:
            self.admin_url = url_of(admin_socket)
            self.console_url = (
                self.registry.policy.console_url or f"{url_of(admin_socket, '127.0.0.1')}/console/"
            )
            await stack.enter_async_context(serve_admin(admin_app(admin), [admin_socket]))
        if metrics_socket:
            self.metrics_url = url_of(metrics_socket)
            await stack.enter_async_context(serve_admin(probes_app(admin), [metrics_socket]))

    async def _drain(self, listeners: Listeners) -> None:
        self.draining = True
        listeners.close_all()
        await self.approvals.close()
        await self.proxy.drain()

    def _bind(self, stack: AsyncExitStack, address: str, flag: str) -> socket.socket:
        return stack.enter_context(self.sockets.bind(*split_address(address, flag), flag))


@asynccontextmanager
async def serve(settings: Settings) -> AsyncIterator[Service]:
    """Raises UsageError if it cannot start."""
    async with AsyncExitStack() as stack:
        service = Service(settings)
        await service._start(stack)
        yield service


def _user_addons(settings: Settings) -> AbstractAsyncContextManager[UserAddons | None]:
    if not (settings.scripts or settings.script_options):
        return nullcontext()
    from outgate_addons.engine.wire.scripts import load_scripts  # loads mitmproxy's `Master`

    return load_scripts(settings.scripts, settings.script_options, UsageError)


def _advertised(text: str | None) -> str | None:
    if not text:
        return None
    try:
        url = parse_url(text)
    except InvalidUrl:
        url = None
    if url is None or url.path != "/" or url.query or "@" in text:
        raise UsageError("--advertise-url: write a scheme, host and port alone, as in http://outgate:8080")
    return f"{url.origin.scheme}://{url.origin.host}:{url.origin.port}"
