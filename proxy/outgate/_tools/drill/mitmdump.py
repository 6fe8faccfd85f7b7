"""Outgate under mitmdump, with all of mitmproxy's stock addons, inside the drill's own process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

from outgate._server.mitmdump import open_host, proxy_url
from outgate._server.service import Service, Settings, serve
from outgate_addons.engine.wire.stock import dump_master
from outgate_addons.stock.host import StockHost


@asynccontextmanager
async def serve_under_mitmdump(settings: Settings) -> AsyncIterator[Service]:
    master, listening = dump_master(settings.state_dir.with_name("mitmproxy")), asyncio.Event()
    host = StockHost()
    master.addons.add(SimpleNamespace(running=listening.set))
    running = asyncio.create_task(master.run())
    try:
        await listening.wait()
        async with serve(replace(settings, listen=None, advertise_url=proxy_url())) as service:
            open_host(host, service)
            yield service
            host.close()
    finally:
        master.shutdown()
        await running
