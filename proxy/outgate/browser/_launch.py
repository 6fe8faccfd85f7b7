"""One task and one Chromium, and the end of both."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Unpack

from playwright.async_api import Browser as Chromium
from playwright.async_api import async_playwright

from outgate._client import AsyncClient, Task
from outgate._client.task import ScopeKeys
from outgate.browser._activity import Activity
from outgate.browser._browser import Browser
from outgate.browser._chromium import find_chromium, launch
from outgate.browser._errors import BrowserError
from outgate.browser._gate import Gate
from outgate.browser._guard import Guard
from outgate_policies.model.origins import parse_url


@asynccontextmanager
async def browse(
    *,
    client: AsyncClient | None = None,
    executable: str | os.PathLike[str] | None = None,
    headless: bool = True,
    sandbox: bool | None = None,
    **scope: Unpack[ScopeKeys],
) -> AsyncIterator[Browser]:
    """Create a task with this scope and a fresh browser behind it. Both end with the block.

    `client` defaults to `AsyncClient()`, and `executable` to Playwright's Chromium or else the one on PATH.
    Chromium's sandbox is on, except for root, whom it does not support.
    """
    async with AsyncExitStack() as stack:
        client = client or await stack.enter_async_context(AsyncClient())
        task = await stack.enter_async_context(client.task(**scope))
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outgate-browser-")))
        playwright = await stack.enter_async_context(async_playwright())
        if not (program := find_chromium(playwright.chromium, executable)):
            raise BrowserError(
                "No Chromium was found. Run `playwright install chromium`, or give its path as `executable`."
            )
        chromium = await launch(
            playwright.chromium,
            program,
            parse_url(task.playwright_proxy["server"]).origin.host.strip("[]"),
            task.ca_pem.encode(),
            home,
            headless=headless,
            sandbox=os.getuid() != 0 if sandbox is None else sandbox,
        )
        stack.push_async_callback(chromium.close)
        yield await stack.enter_async_context(
            guarded(task, chromium, proxy=task.playwright_proxy | {"bypass": "<-loopback>"})
        )


@asynccontextmanager
async def guarded(task: Task, chromium: Chromium, **options: Any) -> AsyncIterator[Browser]:
    """The kit in a new context of a running Chromium. `options` are the context's."""
    async with AsyncExitStack() as stack:
        gate = Gate(task)
        stack.push_async_callback(gate.close)
        await gate.refresh()
        context = await chromium.new_context(
            accept_downloads=bool(gate.bounds.downloads),
            service_workers="allow" if gate.bounds.service_workers else "block",
            **options,
        )
        activity = Activity(context, gate)
        guard = Guard(await chromium.new_browser_cdp_session(), gate, activity.refused)
        await guard.start()
        stack.push_async_callback(guard.close)
        yield Browser(task, context, gate, guard, activity)
