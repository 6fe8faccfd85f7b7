"""Starts and stops the service inside mitmdump or mitmweb."""

import asyncio
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader

from outgate._base.errors import UsageError
from outgate._base.state import default_state_dir
from outgate._server.service import Service, Settings, serve
from outgate_addons.checks.tasks import LAST_WORDS_SECONDS
from outgate_addons.engine.wire.stock import listening_addresses
from outgate_addons.exchange.flows import with_port
from outgate_addons.stock.host import StockHost
from outgate_addons.stock.options import problem_with

_ADMIN_PORT = 8081


def install() -> None:
    """A script that is loaded again finds Outgate running."""
    if ctx.master.addons.get(StockHost.name) is None:
        ctx.master.addons.add(Launcher(StockHost()))


def open_host(host: StockHost, service: Service) -> None:
    """No task may reach mitmproxy's own ports."""
    web = [("0.0.0.0", ctx.options.web_port)] if "web_port" in ctx.options else []
    for address in (*listening_addresses(), *web):
        service.sockets.add(*address)
    host.open(service.proxy)


def proxy_url() -> str:
    if not (addresses := listening_addresses()):
        raise UsageError("mitmproxy is not listening, so there is nothing to check")
    host, port = min(addresses, key=lambda address: ":" in address[0])
    host = "127.0.0.1" if host in ("0.0.0.0", "::") else host
    return f"http://{with_port(host, port)}"


class Launcher:
    name = "outgate-launcher"

    def __init__(self, host: StockHost) -> None:
        self._host, self._stack = host, AsyncExitStack()
        self._reloads: set[asyncio.Task[None]] = set()

    def load(self, loader: Loader) -> None:
        loader.add_option("outgate_policy", str, "", "Outgate's policy file.")
        loader.add_option("outgate_state_dir", str, "", "Holds Outgate's CA, store and audit log.")
        loader.add_option("outgate_admin_listen", str, "", "Outgate's admin API: 127.0.0.1:8081 by default.")

    async def running(self) -> None:
        try:
            service = await self._stack.enter_async_context(serve(_settings()))
            open_host(self._host, service)
        except Exception as error:
            print(f"outgate: {error}", file=sys.stderr)
            raise SystemExit(2) from None
        self._stack.callback(self._host.close)
        self._stack.push_async_callback(_refuse_held, service)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._reload, service)
        print("\n".join(f"outgate: {line}" for line in service.greeting()), file=sys.stderr, flush=True)

    async def done(self) -> None:
        await self._stack.aclose()

    def _reload(self, service: Service) -> None:
        self._reloads.add(task := asyncio.create_task(service.reload()))
        task.add_done_callback(self._reloads.discard)


async def _refuse_held(service: Service) -> None:
    """Before the host hangs up on every client."""
    if await service.approvals.close():
        await asyncio.sleep(LAST_WORDS_SECONDS)


def _settings() -> Settings:
    options = ctx.options
    if problem := problem_with(options):
        raise UsageError(problem)
    # mitmproxy keeps an option that nothing has declared, in silence.
    if unknown := [name for name in options.deferred if name.startswith("outgate")]:
        raise UsageError(f"there is no option {unknown[0]}: see `mitmdump --options`")
    port = _ADMIN_PORT + (getattr(options, "web_port", None) == _ADMIN_PORT)
    return Settings(
        state_dir=Path(options.outgate_state_dir).expanduser()
        if options.outgate_state_dir
        else default_state_dir(),
        policy=Path(options.outgate_policy).expanduser() if options.outgate_policy else None,
        listen=None,
        advertise_url=proxy_url(),
        admin_listen=options.outgate_admin_listen or f"127.0.0.1:{port}",
    )
