"""Serves the tools on standard input and output, until the host closes them."""

import asyncio
import base64
import logging
import os
import threading
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, cast

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from playwright.async_api import Browser as Chromium
from playwright.async_api import Error, Playwright, async_playwright
from pydantic import ValidationError

from outgate._client import Task
from outgate._tools.cdp.restore import set_cookies, too_much
from outgate._tools.cdp.session import Options, Session
from outgate._tools.cdp.storage_state import Stored
from outgate._tools.mcp import advice
from outgate._tools.mcp.tools import TOOLS, Means, Tool
from outgate._tools.mcp.uploads import Uploads
from outgate.browser import SYSTEM_PROMPT, Browser, BrowserError, Refused
from outgate.browser._launch import guarded

_ANSWER_SECONDS = 5
_CLOSING_SECONDS = 30


def serve_mcp(options: Options, offered: Collection[Path]) -> int:
    """The exit status. Raises UsageError before anything is served."""
    session = Session(options)
    uploads = Uploads(offered, session.secret_files)
    logging.getLogger("mcp").setLevel(logging.CRITICAL + 1)  # its lines quote what the model sent

    async def attend(session: Session) -> None:
        async with async_playwright() as playwright, AsyncExitStack() as stack:
            async with session.setting_up(Error):
                browser = await _open_browser(session, playwright, stack)
            session.go_online()
            await _Server(session, browser, uploads).serve()

    return session.run(attend)


async def _open_browser(session: Session, playwright: Playwright, stack: AsyncExitStack) -> Browser:
    """The kit, signed in, until `stack` closes."""
    chromium = await playwright.chromium.connect_over_cdp(session.cdp_url, timeout=0)
    stack.push_async_callback(_disconnect, chromium)
    state = session.storage_state
    # Playwright takes hold of every new tab, so it must be the one to fill the local storage.
    origins = state.with_local_storage if state else []
    stores = {"origins": list(map(_for_playwright, origins))}
    try:
        browser = await stack.enter_async_context(guarded(_login(session), chromium, storage_state=stores))
    except Error as error:
        if "QuotaExceededError" in error.message:
            raise too_much(origins) from None
        raise
    if state:
        await set_cookies(state.cookies, session.control, default_context=False)
    return browser


async def _disconnect(chromium: Chromium) -> None:
    """Or Playwright leaves its temporary folder behind."""
    with suppress(Error, TimeoutError):
        await asyncio.wait_for(chromium.close(), _CLOSING_SECONDS)


def _for_playwright(stored: Stored) -> dict[str, Any]:
    return stored.model_dump(include={"localStorage"}) | {"origin": str(stored.site)}


class _Server:
    def __init__(self, session: Session, browser: Browser, uploads: Uploads) -> None:
        self._session, self._browser, self._uploads = session, browser, uploads
        # A host may call several tools at once, and a click must return the page that it led to.
        self._turn = asyncio.Lock()

    async def serve(self) -> None:
        means = self._means()
        allowed = [
            advice.what_is_allowed(self._session.task.scope),
            advice.which_credentials(means.credentials),
        ]
        instructions = "\n\n".join([SYSTEM_PROMPT, " ".join([*allowed, self._uploads.describe()])])
        server: Any = Server("outgate", metadata.version("outgate"), instructions)
        server.list_tools()(_list_tools)
        server.call_tool(validate_input=False)(self._call)
        async with stdio_server(cast(Any, _input_lines())) as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    def _means(self) -> Means:
        """As they are now: an operator can change the task."""
        task, policy = self._session.task, self._session.service.registry.policy
        credentials = {name: policy.credentials[name] for name in task.placeholders}
        return Means(self._browser, self._uploads, credentials, task.placeholders)

    async def _call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            async with self._turn:
                result = await self._use(_parsed(name, arguments))
        except Refused as refused:
            return _error(advice.explain(refused, self._session.task.scope))
        except BrowserError as error:
            return _error(str(error))
        except Exception as error:  # the SDK would pass on its message, which may quote a page
            return _error(f"The tool failed ({type(error).__name__}). Read the page again.")
        if isinstance(result, bytes):
            picture = types.ImageContent(
                type="image", mimeType="image/png", data=base64.b64encode(result).decode()
            )
            return types.CallToolResult(content=[picture])
        return types.CallToolResult(content=[types.TextContent(type="text", text=result)])

    async def _use(self, tool: Tool) -> str | bytes:
        try:
            if not self._session.why_ended:
                return await tool.use(self._means())
        except BrowserError:
            await self._notice_lost_driver()
            if not self._session.why_ended:
                raise
        why = self._session.why_ended
        raise BrowserError(f"No tool works any more, because {why}. Only the user can restart this server.")

    async def _notice_lost_driver(self) -> None:
        """Playwright does not say when its own process has died. Every call then fails as on a closed tab."""
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._browser.context.cookies(), _ANSWER_SECONDS)
        except Error:
            self._session.end("the browser has closed")


async def _list_tools() -> list[types.Tool]:
    def schema(tool: type[Tool]) -> dict[str, Any]:
        return {
            key: value
            for key, value in tool.model_json_schema().items()
            if key not in ("title", "description")
        }

    return [
        types.Tool(
            name=name,
            description=tool.__doc__,
            inputSchema=schema(tool),
            annotations=types.ToolAnnotations(readOnlyHint=tool.only_reads, openWorldHint=True),
        )
        for name, tool in TOOLS.items()
    ]


def _parsed(name: str, arguments: dict[str, Any]) -> Tool:
    if name not in TOOLS:
        raise BrowserError(f"There is no such tool. The tools are: {', '.join(TOOLS)}.")
    try:
        return TOOLS[name].model_validate(arguments)
    except ValidationError as error:
        problems = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors() if each["loc"])
        raise BrowserError(f"Wrong arguments. {problems}.") from None


def _error(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], isError=True)


def _login(session: Session) -> Task:
    task, service = session.task, session.service
    return Task(
        id=task.id,
        token=session.token,
        proxy_url=service.proxy_url(task.id, session.token),
        expires_at=session.expires_at or datetime.max.replace(tzinfo=UTC),
        listener_url=None,
        placeholders=task.placeholders,
        ca_pem=service.ca.pem.decode(),
    )


async def _input_lines() -> AsyncIterator[str]:
    """The SDK's own reader cannot be cancelled, so with it a signal would not end the process."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()

    def read() -> None:
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError), os.fdopen(os.dup(0), encoding="utf-8", errors="replace") as file:
                for line in file:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, "")

    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        yield line
