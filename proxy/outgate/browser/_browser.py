"""The actions. Each is described from the page, cleared by the gate, and only then done."""

import asyncio
import base64
import inspect
import mimetypes
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from playwright.async_api import BrowserContext, Error, Page
from pydantic import BaseModel

from outgate._client import Task
from outgate.browser._activity import Activity, loaded
from outgate.browser._errors import BrowserError, Refused
from outgate.browser._extract import Model, extract
from outgate.browser._frames import Element, Frames, World
from outgate.browser._gate import Gate
from outgate.browser._guard import Effect, Guard
from outgate.browser._pointer import aim, hover
from outgate.browser._reading import read_page
from outgate.browser._secrets import Secrets
from outgate.browser._text import block, tidy
from outgate.browser._watchdog import Watchdog
from outgate_policies.model.origins import browser_origin
from outgate_policies.model.verdict import Reason

type Target = int | str

_TAB_CHARACTERS = 500
_OPTION_CHARACTERS = 20_000
_LOOKING_SECONDS = 45  # no person is asked about a look, and MCP hosts often give up after a minute
_TITLE_SECONDS = 2
_SUBMITS = "a field or part of a form"
_CHANGED = "The element changed while the action was being checked. Read the page again."


class Browser:
    """Made by `browse`. A target is an element's number from the last `read`, or a CSS selector.

    A method raises `Refused` if Outgate or a person says no, and `BrowserError` if it cannot be done.
    """

    def __init__(self, task: Task, context: BrowserContext, gate: Gate, guard: Guard, activity: Activity):
        self.task = task
        self.context = context
        """Playwright's own. What is done through it passes the proxy, but not the gate or any filter."""
        self._gate = gate
        self._guard = guard
        self._activity = activity
        self._watchdog = Watchdog(activity.is_waiting)
        self._secrets = Secrets()
        self._elements: list[Element] = []
        self._read_from: Frames | None = None
        self._turn = asyncio.Lock()

    @property
    def url(self) -> str:
        """Of the current tab. A page can choose its own path, so this is untrusted text."""
        return self._secrets.hide(page.url) if (page := self._activity.page) else "about:blank"

    async def goto(self, url: str) -> None:
        async with self._acting() as frames:
            await self._gate.refresh()
            await self._clear({"action": "navigate", "url": url})
            try:
                await frames.page.goto(url, wait_until="commit", timeout=0)
            except Error as error:
                self._activity.check()
                if "Download is starting" not in error.message:
                    raise
            await loaded(frames.page)
            self._activity.check()

    async def read(self, *, max_characters: int = 100_000, start: int = 0) -> str:
        """What a person could see, in one delimited block for the page and one for each of its frames.

        `start` is the number of characters to skip, for a page that is read in parts.
        """
        async with self._acting(_LOOKING_SECONDS) as frames:
            await self._activity.drawn()
            top = await frames.top()
            await self._gate.clear({"action": "read", "url": await _address(top)})
            text, self._elements = await read_page(frames, top, self._secrets, start, max_characters)
            self._read_from = frames
            return text

    async def screenshot(self) -> bytes:
        """The window as a PNG. Nothing in a picture is delimited or hidden, not even a credential."""
        async with self._acting(_LOOKING_SECONDS) as frames:
            await self._activity.drawn()
            await self._gate.clear({"action": "read", "url": await _address(await frames.top())})
            return await frames.page.screenshot(timeout=0)

    async def tabs(self) -> str:
        """Each tab's number, and its title and address in a delimited block."""
        async with self._acting() as frames:
            listed = []
            for number, page in enumerate(self.context.pages, 1):
                said = self._secrets.hide(tidy(f"{await _title(page)}\n{page.url}"))[:_TAB_CHARACTERS]
                listed += [f"Tab {number}{' (current)' * (page is frames.page)}:"]
                listed += [block(self._secrets.hide(browser_origin(page.url) or "null"), said)]
            return "\n".join(listed)

    async def open_tab(self) -> None:
        """An empty one, which becomes the current tab."""
        async with self._acting():
            await self.context.new_page()

    async def switch_tab(self, number: int) -> None:
        async with self._acting():
            self._activity.chosen = page = self._tab(number)
            await page.bring_to_front()

    async def close_tab(self, number: int) -> None:
        async with self._acting():
            await self._tab(number).close()

    async def extract[T: BaseModel](
        self,
        schema: type[T],
        model: Model,
        question: str = "",
        *,
        max_length: int = 200,
        max_total: int = 4000,
    ) -> T:
        """Have `model(system, prompt)` read the page, and return only its validated answer.

        `max_length` bounds each string in it and `max_total` its JSON, in characters.
        """
        return await extract(await self.read(), schema, model, question, max_length, max_total)

    async def scroll(self, screens: float = 1, target: Target | None = None) -> None:
        """Scroll the page, or the box `target`, to have it load more. Negative is up."""
        async with self._acting() as frames:
            element = None if target is None else await self._find(frames, target)
            world = element.world if element else await frames.top()
            await self._gate.clear({"action": "scroll", "url": await _address(world)})
            await world.call("scroll", element.index if element else None, screens)
            await self._activity.settle()

    async def click(self, target: Target) -> None:
        async with self._acting() as frames:
            element = await self._find(frames, target)
            _, description = await aim(element)
            await self._clear(description)
            mouse = frames.page.mouse
            if _gist(await hover(mouse, element)) != _gist(description):
                raise BrowserError(_CHANGED)
            await mouse.down()
            await mouse.up()
            await self._activity.settle()

    async def type(self, target: Target, text: str) -> None:
        """Replace a field's text."""
        async with self._acting() as frames:
            element = await self._find(frames, target)
            description = await _describe(element, "type", "a text field", text)
            await self._clear(description | {"text": text})
            if not await element.call("type", text):
                raise BrowserError("The element took no text.")

    async def options(self, target: Target) -> str:
        """The labels that a person sees on opening a list, one to a line, in a delimited block."""
        async with self._acting(_LOOKING_SECONDS) as frames:
            element = await self._find(frames, target)
            url = (await _describe(element, "select", "a list of options"))["url"]
            await self._gate.clear({"action": "read", "url": url})
            labels = self._secrets.hide(tidy("\n".join(await element.call("options"))))
            return block(self._secrets.hide(browser_origin(url) or "null"), labels[:_OPTION_CHARACTERS])

    async def select(self, target: Target, option: str) -> None:
        """Choose an option of a list by its label."""
        async with self._acting() as frames:
            element = await self._find(frames, target)
            await self._clear(await _describe(element, "select", "a list of options", option))
            if not await element.call("choose", option):
                raise BrowserError("The list has no such option.")
            await self._activity.settle()

    async def submit(self, target: Target) -> None:
        """Send the form that `target` is or belongs to. A field with no form gets the Enter key."""
        async with self._acting() as frames:
            element = await self._find(frames, target)
            description = await _describe(element, "submit", _SUBMITS)
            await self._clear(description)
            if _gist(await _describe(element, "submit", _SUBMITS)) != _gist(description):
                raise BrowserError(_CHANGED)
            await element.call("submit")
            await self._activity.settle()

    async def upload(self, target: Target, path: str | os.PathLike[str]) -> None:
        """Give a file to a file field. Never let a model choose `path` freely."""
        file = Path(path)
        try:
            content = await asyncio.to_thread(file.read_bytes)
        except OSError as error:
            raise BrowserError(f"The file cannot be read: {error.strerror}.") from None
        await self.upload_bytes(target, file.name, content)

    async def upload_bytes(self, target: Target, name: str, content: bytes) -> None:
        """The page gets the very bytes that were checked, and Chromium opens no file."""
        body = base64.b64encode(content).decode()
        async with self._acting() as frames:
            element = await self._find(frames, target)
            description = await _describe(element, "upload", "a file field")
            await self._clear(description | {"text": name, "body": body})
            await element.call("giveFile", name, mimetypes.guess_type(name)[0] or "", body)
            await self._activity.settle()

    async def fill_credential(
        self,
        target: Target,
        origin: str,
        value: Callable[[], Awaitable[str] | str],
        *,
        any_field: bool = False,
    ) -> None:
        """Call `value` and fill it in, only if the field's own frame and its form are of exactly `origin`.

        The field must be a password field, unless `any_field` is set.
        """
        if (exact := browser_origin(origin)) is None:
            raise BrowserError("The credential's origin must look like https://shop.example.")
        async with self._acting() as frames:
            element = await self._find(frames, target)
            fits = await element.call("takesCredential", exact, any_field)
            url = await element.world.call("here")
            await self._clear({"action": "fill_credential", "url": url, "misplaced": not fits})
            if fits:
                with self._watchdog.paused():  # a password manager may ask its owner
                    given = value()
                    secret = await given if inspect.isawaitable(given) else given
                self._secrets.add(secret)
                if await element.call("fillCredential", exact, any_field, secret):
                    return
            raise Refused("The field is not one that this credential may go into.", Reason.CREDENTIAL_MISUSE)

    @asynccontextmanager
    async def _acting(self, seconds: float | None = None) -> AsyncIterator[Frames]:
        async with self._turn:
            self._activity.begin()
            try:
                async with asyncio.timeout(seconds or self._gate.patience), self._watchdog.watching():
                    yield await self._activity.frames()
                    return
            except Error as error:
                # Playwright's message may quote the page, a URL or what was typed.
                code = re.match(r"[\w.]+: (net::ERR_[A-Z_]{1,40}) ", error.message)
                problem = (
                    f"It did not load: {code[1]}." if code else "The page changed or closed. Read it again."
                )
            except TimeoutError:
                was_closed = await self._activity.interrupt()
                advice = "Its tab was closed. Try again." if was_closed else "Try again, or close its tab."
                problem = f"The page did not answer in time. {advice}"
        raise BrowserError(problem) from None

    async def _clear(self, description: dict[str, Any]) -> None:
        answer, action = await self._gate.clear(description), description["action"]
        if answer["answer"] == "confirm" and (risk := answer["risk"]) not in ("read", "search"):
            by_navigation = risk == "delete" or (action == "submit" and risk != "submit")
            self._guard.effect = Effect(risk, description.get("label", ""), by_navigation)
        elif action == "navigate":
            self._guard.effect = None

    def _tab(self, number: int) -> Page:
        if not 0 < number <= len(self.context.pages):
            raise BrowserError("No tab has that number. List the tabs again.")
        return self.context.pages[number - 1]

    async def _find(self, frames: Frames, target: Target) -> Element:
        if isinstance(target, str) and not target.isdecimal():
            if element := await frames.find(target, await frames.top()):
                return element
            raise BrowserError("No displayed element matches the selector.")
        # A click goes to a point of the current tab, which may have changed since.
        if frames is not self._read_from or not 0 < int(target) <= len(self._elements):
            raise BrowserError("No element has that number. Read the page again.")
        return self._elements[int(target) - 1]


async def _title(page: Page) -> str:
    """A tab that hangs must still be listed, so that it can be closed."""
    with suppress(TimeoutError, Error):
        return await asyncio.wait_for(page.title(), _TITLE_SECONDS)
    return ""


async def _address(world: World) -> str:
    if (address := await world.call("here")) == "null":
        raise BrowserError("The window shows no web page. Go to one first.")
    return str(address)


async def _describe(element: Element, action: str, kind: str, text: str = "") -> dict[str, Any]:
    if description := await element.call("describe", action, text):
        return dict(description)
    raise BrowserError(f"The element is gone, or is not {kind}.")


def _gist(description: dict[str, Any]) -> tuple[object, ...]:
    return description["action"], description["url"], description.get("form", {}).get("method")
