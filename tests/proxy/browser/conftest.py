"""The kit on a loop of its own, so that plain tests can call it, and all of them share one Chromium."""

import asyncio
import inspect
import threading
from contextlib import AsyncExitStack

import pytest

from outgate import AsyncClient
from outgate.browser import _activity, browse
from tests.support import defer, needs


class Kit:
    """`Browser` with every method waited for. `task` is the harness's view of its task."""

    def __init__(self, proxy, **scope):
        self._loop, self._stack = asyncio.new_event_loop(), AsyncExitStack()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        defer(lambda: self._loop.call_soon_threadsafe(self._loop.stop))
        defer(lambda: self.wait(self._stack.aclose()))
        client = self.wait(self._stack.enter_async_context(AsyncClient(proxy.admin_url, proxy.admin_token)))
        opening = browse(client=client, executable=needs("chromium"), sandbox=False, **scope)
        self.browser = self.wait(self._stack.enter_async_context(opening))
        self.task = proxy.login(self.browser.task.id, self.browser.task.token)

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def __getattr__(self, name):
        found = getattr(self.browser, name)
        return (lambda *a, **k: self.wait(found(*a, **k))) if inspect.iscoroutinefunction(found) else found

    @property
    def page(self):
        return self.browser.context.pages[-1]

    def script(self, source):
        """Run it as the page's own script."""
        return self.wait(self.page.evaluate(source))

    def show(self, site, html, path="/"):
        site.route(path, f"<!doctype html><link rel=icon href=data:,>{html}")
        self.goto(site.url(path))

    def allow(self, *sites, **scope):
        """Start afresh with this scope."""
        for page in self.browser.context.pages:
            self.wait(page.goto("about:blank"))  # the last test's page may still be making requests
        defaults = {"approvals": False, "mode": "action", "canaries": [], "assets": [], "enforce": True}
        self.task.update(origins=[site.origin for site in sites], **(defaults | scope))
        self.task.reset()
        self._earlier = len(self.task.events())

    def events(self, **fields):
        """Since `allow`."""
        return [event for event in self.task.events()[self._earlier :] if fields.items() <= event.items()]


@pytest.fixture(scope="package")
def kit(serve):
    with pytest.MonkeyPatch.context() as patch:
        # A busy machine would pass these limits, and get a page half loaded or a tab closed.
        patch.setattr(_activity, "_LOAD_SECONDS", 90)
        patch.setattr(_activity, "_STOPPING_SECONDS", 50)
        yield Kit(serve({"limits": {"approvals_per_minute": 1000}}))


@pytest.fixture(scope="package")
def shop(lab):
    return lab.site("shop.example")


@pytest.fixture(scope="package")
def mail(lab):
    return lab.site("mail.example")


@pytest.fixture(scope="package")
def outside(lab):
    return lab.site("outside.example")
