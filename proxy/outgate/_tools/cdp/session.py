"""What `browser` and `mcp` share: the proxy, the task, Chromium and its URL, from start to end."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from websockets import WebSocketException
from websockets.asyncio.client import ClientConnection

from outgate._base.errors import UsageError
from outgate._base.process import run_process, settle
from outgate._base.sockets import split_address
from outgate._server.service import Service, Settings, serve
from outgate._tasks.task import LiveTask, NoSuchTask
from outgate._tools.cdp.chromium import Chromium
from outgate._tools.cdp.endpoint import endpoint
from outgate._tools.cdp.storage_state import Cookie, StorageState, load_storage_state
from outgate._tools.run.confine import outgates_own
from outgate._tools.run.own_proxy import LEAKED, OwnProxy, ProxyFlags, admin_flags, say
from outgate._tools.run.summary import Summary
from outgate_addons.ports import Unavailable
from outgate_policies.model.scope import ScopeError

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SET_UP_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class Options:
    proxy: ProxyFlags
    chromium: str | None
    confine: bool
    storage_state: Path | None
    ttl_seconds: int | None
    admin_listen: str
    listen: str = "127.0.0.1:0"


class Session:
    service: Service
    task: LiveTask
    token: str
    cdp_url: str
    control: ClientConnection
    """Outgate's own connection to Chromium."""

    def __init__(self, options: Options) -> None:
        """Checks the flags and the files, and starts nothing. Raises UsageError."""
        self._options, self._proxy = options, OwnProxy(options.proxy)
        self._address = split_address(options.listen, "--listen")
        self.storage_state: StorageState | None = None
        if options.storage_state:
            self.storage_state = load_storage_state(options.storage_state, self._proxy.scope)
        self.secret_files = outgates_own([*self._proxy.files, *filter(None, [options.storage_state])])
        self._chromium = Chromium(options.chromium, self.secret_files, confined=options.confine)
        self._summary = Summary()
        self._ending = asyncio.Event()
        self.why_ended = ""
        """Empty until the task or the browser has ended."""

    @property
    def expires_at(self) -> datetime | None:
        return datetime.fromtimestamp(self.task.expires_at, UTC) if self.task.expires_at else None

    def run(self, attend: Callable[["Session"], Awaitable[None]]) -> int:
        """Start, and last until `attend` returns or a signal comes. Gives the exit status."""
        if not self._options.confine:
            say("--no-confine: whoever controls this browser can go round the proxy and read your files")
        with self._proxy.settings(self._options.admin_listen) as settings:
            run_process(self._serve(settings, attend))
            # Only now: the last scans and webhooks end with the service.
            say(*self._summary.lines(settings.state_dir))
        return LEAKED if self._summary.leaks else 0

    @asynccontextmanager
    async def setting_up(self, *failures: type[Exception]) -> AsyncIterator[None]:
        """Bounds what Chromium is asked before anything is served. Raises UsageError.

        `failures` are the errors with which a client says that Chromium has gone. It does not always notice.
        """

        async def give_up_at_the_end(limit: asyncio.Timeout) -> None:
            await self.ended()
            if not limit.expired():
                limit.reschedule(0)

        failures += (TimeoutError, OSError, WebSocketException)
        try:
            async with asyncio.timeout(_SET_UP_SECONDS) as limit, AsyncExitStack() as stack:
                stack.callback(asyncio.create_task(give_up_at_the_end(limit)).cancel)
                yield
        except failures:
            raise UsageError(
                "Chromium started, but stopped answering before it was ready. "
                "Check that it has enough memory, or name another with --chromium FILE."
            ) from None

    def go_online(self) -> None:
        """Once it is set up. Restoring a site's storage opens its page, which must send the site nothing."""
        self._chromium.online = True

    def end(self, why: str) -> None:
        if not self._ending.is_set():
            self.why_ended = why
            self._ending.set()
            self._chromium.kill()
            say(why)

    async def ended(self) -> None:
        await self._ending.wait()

    async def _serve(self, settings: Settings, attend: Callable[["Session"], Awaitable[None]]) -> None:
        stopped = asyncio.Event()
        for number in _STOPPING:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with serve(settings) as self.service:
            self.service.events.subscribe(self._summary.add)
            working = asyncio.create_task(self._work(attend))
            stopping = asyncio.create_task(stopped.wait())
            await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
            stopping.cancel()
            working.cancel()
            with suppress(asyncio.CancelledError):
                await working

    async def _work(self, attend: Callable[["Session"], Awaitable[None]]) -> None:
        service = self.service
        async with AsyncExitStack() as stack:
            port = stack.enter_context(service.sockets.bind(*self._address, "--listen"))
            await self._create_task()
            stack.push_async_callback(self._revoke)
            if self.storage_state:
                await _watch_cookies(self.storage_state.cookies, self.task)
            proxy_url = service.proxy_url(self.task.id, self.token)
            await stack.enter_async_context(self._chromium.running(proxy_url, service.ca.pem))
            async with self.setting_up():
                self.control = await stack.enter_async_context(self._chromium.connection())
            self.cdp_url = await stack.enter_async_context(endpoint(self._chromium, port))
            stack.callback(asyncio.create_task(self._notice_exit()).cancel)
            say(f"task {self.task.id} is ready", service.console_line())
            say(f"`outgate task`, `approvals` and `pause` reach it with {admin_flags(service)}")
            settle()
            service.registry.subscribe(self._follow_task)
            self._follow_task()
            try:
                await attend(self)
            except Exception as error:
                self._follow_task()
                # The end of the task or of the browser explains an error, but a failed start stays one.
                if not self.why_ended or (isinstance(error, UsageError) and self.task.alive):
                    raise

    async def _create_task(self) -> None:
        registry, profile = (
            self.service.registry,
            self._proxy.policy.profiles.get(self._proxy.spec.profile or ""),
        )
        # A listener would let any local user act as the task.
        keys: dict[str, object] = {"listener": False, "allow_from": []}
        if self._options.ttl_seconds:
            keys["ttl_seconds"] = self._options.ttl_seconds
        expires = self._options.ttl_seconds or (profile and "ttl_seconds" in profile.model_fields_set)
        try:
            create = registry.create if expires else registry.create_for_process
            self.task, self.token = await create(self._proxy.spec_with(**keys))
        except ScopeError as error:
            raise UsageError(str(error)) from None

    def _follow_task(self, _: object = None) -> None:
        if not self.task.alive:
            self.end("the task has ended")

    async def _revoke(self) -> None:
        self._ending.set()
        with suppress(NoSuchTask, Unavailable):
            await self.service.registry.revoke(self.task.id)

    async def _notice_exit(self) -> None:
        await self.control.wait_closed()
        self.end("the browser has closed")


async def _watch_cookies(cookies: list[Cookie], task: LiveTask) -> None:
    """A client can read them, though they never passed the proxy.

    Only HttpOnly ones: a page's scripts send the others to places that the file does not name.
    """
    for cookie in cookies:
        if cookie.httpOnly and cookie.site and (entry := task.watch.read_cookie(cookie.site, cookie.pair)):
            await task.record(entry)
