"""One task and one Chromium, which has no way out but the proxy, and the end of both."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Unpack

from playwright.async_api import Browser as Chromium
from playwright.async_api import BrowserType, Error, async_playwright

from outgate._client import AsyncClient, Task
from outgate._client.task import ScopeKeys
from outgate._trust.nss import add_to_nss
from outgate._trust.settings import spki_hash
from outgate.browser._activity import Activity
from outgate.browser._browser import Browser
from outgate.browser._errors import BrowserError
from outgate.browser._gate import Gate
from outgate.browser._guard import Guard
from outgate_policies.origins import parse_url

_NO_WAY_ROUND = (
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the headless shell's name for it
)
_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
# The agent's environment holds its keys, and the browser runs strangers' code.
_INHERITED = (
    "PATH",
    "LANG",
    "LC_",
    "TZ",
    "TMPDIR",
    "DISPLAY",
    "WAYLAND_",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
    "LD_",
)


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
        gate = Gate(task)
        stack.push_async_callback(gate.close)
        await gate.refresh()

        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outgate-browser-")))
        playwright = await stack.enter_async_context(async_playwright())
        chromium = await _launch(playwright.chromium, task, home, executable, headless, sandbox)
        stack.push_async_callback(chromium.close)
        context = await chromium.new_context(
            proxy=task.playwright_proxy | {"bypass": "<-loopback>"},
            accept_downloads=gate.bounds.downloads,
            service_workers="allow" if gate.bounds.service_workers else "block",
        )
        activity = Activity(context, gate)
        guard = Guard(await chromium.new_browser_cdp_session(), gate, activity.refused)
        await guard.start()
        stack.push_async_callback(guard.close)
        yield Browser(task, context, gate, guard, activity)


async def _launch(
    kind: BrowserType,
    task: Task,
    home: Path,
    executable: str | os.PathLike[str] | None,
    headless: bool,
    sandbox: bool | None,
) -> Chromium:
    if executable is None and not Path(kind.executable_path).exists():
        executable = next(filter(None, map(shutil.which, _PROGRAMS)), None)
        if executable is None:
            raise BrowserError(
                "No Chromium was found. Run `playwright install chromium`, or give `executable`."
            )
    # The proxy resolves every name, so a look-up in the browser could only be a way round it.
    proxy_host = parse_url(task.playwright_proxy["server"]).origin.host.strip("[]")
    no_names = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {proxy_host}"
    environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    try:
        return await kind.launch(
            executable_path=None if executable is None else Path(executable),
            headless=headless,
            chromium_sandbox=os.getuid() != 0 if sandbox is None else sandbox,
            args=[*_NO_WAY_ROUND, no_names, *await asyncio.to_thread(_trust, home, task.ca_pem.encode())],
            env={**environment, "HOME": str(home)},
        )
    except Error as error:
        remedy = "Where it cannot make its sandbox, as in many containers, pass sandbox=False."
        raise BrowserError(f"Chromium did not start. {remedy}") from error


def _trust(home: Path, pem: bytes) -> list[str]:
    """Trust the CA in this browser alone. Returns the flags that it needs for that."""
    if sys.platform == "linux" and shutil.which("certutil"):
        add_to_nss(home / ".pki/nssdb", pem)
        return []
    return [f"--ignore-certificate-errors-spki-list={spki_hash(pem)}"]
