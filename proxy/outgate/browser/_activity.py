"""Follows the pages and what they are doing, to know when an action is over and whether it was refused."""

import asyncio
import time
from contextlib import suppress

from playwright.async_api import BrowserContext, Dialog, Error, Frame, Page, Request, Response

from outgate.browser._errors import Refused
from outgate.browser._frames import Frames
from outgate.browser._gate import Gate
from outgate_addons.exchange.refusals import WORDINGS
from outgate_policies.model.origins import InvalidUrl, parse_url
from outgate_policies.model.verdict import Reason

_QUIET_SECONDS = 0.25
_EXPECTED_SECONDS = 5
_STOPPING_SECONDS = 5
_LOAD_SECONDS = 10
_FETCH_SECONDS = 3
_BODY_SECONDS = 1
_DRAWING_SECONDS = 0.1
_MOST_REFUSALS = 1000
_READING = ("GET", "HEAD", "OPTIONS")


class Activity:
    def __init__(self, context: BrowserContext, gate: Gate) -> None:
        self._context = context
        self._gate = gate
        self.chosen: Page | None = None
        """The tab that was switched to, until another opens."""
        self._frames: Frames | None = None
        self._pending: set[Request] = set()
        self._uncommitted: set[Request] = set()
        self._fetches: dict[Request, float] = {}
        """What scripts have asked for, and until when each may still change the page."""
        self._navigations: set[str] = set()
        self._opened_window = False
        self._busy_until = 0.0
        self._refusals: list[tuple[str, str, bool, Refused]] = []
        context.on("request", self._began)
        context.on("response", self._answered)
        context.on("requestfailed", self._finished)
        context.on("requestfinished", self._finished)
        context.on("page", self._follow)
        for page in context.pages:
            self._follow(page)
        context.on("dialog", _answer_dialog)

    @property
    def page(self) -> Page | None:
        """The one that was chosen, or else the newest that is open."""
        pages = self._context.pages
        return self.chosen if self.chosen in pages else pages[-1] if pages else None

    async def frames(self) -> Frames:
        page = self.page or await self._context.new_page()
        if self._frames is None or self._frames.page is not page:
            session = await self._context.new_cdp_session(page)
            # These come before the request does, which on a busy machine may be much later.
            session.on("Page.frameRequestedNavigation", lambda _: self._expect(_EXPECTED_SECONDS))
            session.on("Page.windowOpen", self._window_opened)
            await session.send("Page.enable")
            self._frames = Frames(page, session)
        return self._frames

    def begin(self) -> None:
        self._pending.clear()
        self._navigations.clear()
        self._refusals.clear()
        self._opened_window, self._busy_until = False, 0

    def refused(self, method: str, url: str, is_document: bool, refusal: Refused) -> None:
        if is_document and refusal.reason != Reason.AUTH_REQUIRED:
            self._expect(_QUIET_SECONDS)
        if len(self._refusals) < _MOST_REFUSALS:
            self._refusals.append((method, url, is_document, refusal))

    async def settle(self) -> None:
        """Wait for the navigation and the writes that the action began, which a person may be holding."""
        now = time.monotonic
        self._busy_until = max(self._busy_until, now() + _QUIET_SECONDS)
        restless = now() + _LOAD_SECONDS  # a page that never stops posting is not waited for without end
        while now() < min(self._busy_until, restless) or self._pending or self._gate.waiting:
            waited_for = set(self._pending)
            await asyncio.sleep(0.02)
            if now() > restless:
                while waited_for & self._pending or self._gate.waiting:
                    await asyncio.sleep(0.02)
                break
        if self._opened_window and self._refusals:
            for page in self._context.pages[1:]:
                if page.url in ("", "about:blank"):
                    await page.close()
        self.check()
        await loaded((await self.frames()).page)
        self.check()

    async def drawn(self) -> None:
        """Wait for what scripts are fetching, but not for a long poll, or a page that fetches without end."""
        now = time.monotonic
        latest = now() + _FETCH_SECONDS
        while now() < min(latest, max(self._fetches.values(), default=0)):
            await asyncio.sleep(0.02)

    def is_waiting(self) -> bool:
        """For a site or a person. Once a new document has come, only the old one can hold it up."""
        return bool(self._pending - self._uncommitted or self._gate.waiting)

    async def interrupt(self) -> bool:
        """Stop a script that never ends, or failing that close its tab. True if the tab was closed."""
        page, frames = self.page, self._frames
        # No command reaches a tab that hung before we attached to it, or whose next document is waiting.
        if frames and frames.page is page and not self._pending & self._uncommitted:
            with suppress(Error, TimeoutError):
                await asyncio.wait_for(frames.stop_script(), _STOPPING_SECONDS)
                return False
        if page is None or self.is_waiting():  # a person may be about to approve its request
            return False
        with suppress(Error, TimeoutError):
            await asyncio.wait_for(page.close(), _STOPPING_SECONDS)
        return page.is_closed()

    def check(self) -> None:
        """Raise if what the action did was refused. A page's refused trackers and adverts do not count."""
        for method, url, is_document, refusal in self._refusals:
            if refusal.reason == Reason.AUTH_REQUIRED:
                continue  # a browser sends its login only when asked
            navigated = is_document and (url in self._navigations or self._opened_window)
            if navigated or refusal.reason in (
                Reason.CANARY,
                Reason.DENIED_BY_HUMAN,
                Reason.APPROVAL_TIMEOUT,
            ):
                raise refusal
            if method not in _READING and (is_document or self._is_in_scope(url)):
                raise refusal

    def _is_in_scope(self, url: str) -> bool:
        with suppress(InvalidUrl):
            return bool(self._gate.bounds.scope.origin_index.covering(parse_url(url).origin))
        return False

    def _expect(self, seconds: float) -> None:
        self._busy_until = time.monotonic() + seconds

    def _follow(self, page: Page) -> None:
        self.chosen = None
        page.on("framenavigated", self._committed)
        page.on("crash", _close)
        self._expect(_QUIET_SECONDS)
        self._committed(page.main_frame)

    def _committed(self, frame: Frame) -> None:
        while frame.parent_frame is None and self._uncommitted:
            self._ended(self._uncommitted.pop())

    def _window_opened(self, _: object) -> None:
        self._opened_window = True  # Playwright tells of no request in a window that never got a document
        self._expect(_EXPECTED_SECONDS)

    def _began(self, request: Request) -> None:
        if request.resource_type in ("fetch", "xhr", "script"):
            now = time.monotonic()
            self._fetches = {each: until for each, until in self._fetches.items() if until > now}
            self._fetches[request] = now + _FETCH_SECONDS
        if request.is_navigation_request():
            self._expect(_QUIET_SECONDS)
            if _is_top(request):
                self._navigations.add(request.url.partition("#")[0])
        if request.is_navigation_request() or (
            request.method not in _READING and request.resource_type != "ping"
        ):
            self._pending.add(request)

    def _finished(self, request: Request) -> None:
        if request in self._fetches:
            self._fetches[request] = time.monotonic() + _DRAWING_SECONDS
        self._ended(request)

    def _ended(self, request: Request) -> None:
        if request in self._pending:
            self._pending.discard(request)
            self._busy_until = max(self._busy_until, time.monotonic() + _QUIET_SECONDS)

    def _answered(self, response: Response) -> None:
        request, headers = response.request, response.headers
        if request in self._fetches:  # it never finishes if the script does not read its body
            self._fetches[request] = time.monotonic() + _BODY_SECONDS
        if (reason := headers.get("outgate-reason", "")) in WORDINGS:
            refusal = Refused(WORDINGS[Reason(reason)].message, reason, headers.get("outgate-event"))
            self.refused(
                request.method, request.url.partition("#")[0], request.is_navigation_request(), refusal
            )
        # Until the new document is in place, the old one would pass for it, loaded.
        if request in self._pending and request.is_navigation_request() and _is_top(request):
            self._uncommitted.add(request)
        else:
            self._ended(request)


async def loaded(page: Page) -> None:
    """A page that never finishes loading can be read all the same."""
    with suppress(Error):
        await page.wait_for_load_state("load", timeout=_LOAD_SECONDS * 1000)


async def _close(page: Page) -> None:
    """A tab that has crashed can never be used again."""
    with suppress(Error):
        await page.close()


def _is_top(request: Request) -> bool:
    try:
        return request.frame.parent_frame is None
    except Error:
        return True  # a new window's first request has no frame yet


async def _answer_dialog(dialog: Dialog) -> None:
    """A page that asks whether we are sure gets a yes: the gate has the say on the request that follows."""
    with suppress(Error):
        await (dialog.dismiss() if dialog.type == "prompt" else dialog.accept())
