"""A page that hangs or crashes ends one call, and never the session."""

import asyncio
import threading
from contextlib import suppress

import pytest
from playwright.async_api import Error

from outgate.browser import BrowserError, _browser, _watchdog
from tests.support import eventually
from tests.support.approvals import in_background

HANG = """window.hang = () => {
    const request = new XMLHttpRequest();
    request.open("GET", "/hanging", false);
    request.send();
    for (;;);
}; 0"""


def test_a_page_that_hangs_or_crashes_does_not_end_the_session(kit, shop, monkeypatch):
    kit.allow(shop)
    kit.show(shop, "<title>Shop</title>Kettles")
    kit.script("void setTimeout(() => { for (;;); })")
    with monkeypatch.context() as patch, pytest.raises(BrowserError, match="did not answer in time"):
        patch.setattr(_browser, "_LOOKING_SECONDS", 0.3)
        patch.setattr(_browser, "_TITLE_SECONDS", 0.3)
        eventually(lambda: f">\n{shop.url('/')}\n" in kit.tabs())
        kit.read()
    assert "Kettles" in kit.read()

    page = kit.page
    with suppress(Error):
        kit.wait(page.goto("chrome://crash"))
    eventually(page.is_closed)
    kit.show(shop, "Teapots")
    assert "Teapots" in kit.read()


@pytest.mark.parametrize("leaves", [False, True], ids=["click", "goto"])
def test_an_action_on_a_page_that_hangs_fails_and_frees_the_browser(kit, shop, leaves):
    kit.allow(shop)
    kit.show(shop, "<button onclick='void hang()'>Kettles</button>")
    kit.script(HANG)
    activity, watchdog = kit.browser._activity, kit.browser._watchdog
    if leaves:
        kit.script("void setTimeout(hang)")
        eventually(lambda: "/hanging" in shop.paths)
    action = in_background(kit.goto, shop.url("/")) if leaves else in_background(kit.click, "button")
    eventually(lambda: activity._uncommitted if leaves else "/hanging" in shop.paths)
    assert not activity.is_waiting()

    async def run_out():
        watchdog._limit.reschedule(0)

    kit.wait(run_out())
    with pytest.raises(BrowserError, match="tab was closed" if leaves else "Try again, or close"):
        action.result(60)
    kit.show(shop, "Teapots")
    assert "Teapots" in kit.read()


def test_a_new_window_that_hangs_is_closed(kit, shop, monkeypatch):
    kit.allow(shop)
    kit.show(shop, "Kettles")
    window = kit.wait(kit.browser.context.new_page())
    kit.wait(window.goto(shop.url("/")))
    kit.script(HANG)
    kit.script("void setTimeout(hang)")
    eventually(lambda: "/hanging" in shop.paths)
    with monkeypatch.context() as patch, pytest.raises(BrowserError, match="tab was closed"):
        patch.setattr(_browser, "_LOOKING_SECONDS", 0.3)
        kit.read()
    assert window.is_closed() and "Kettles" in kit.read()


def test_a_slow_site_is_something_to_wait_for(kit, shop):
    kit.allow(shop)
    answer = threading.Event()
    shop.route("/slow", lambda _: answer.wait(60) and "Kettles")
    action = in_background(kit.goto, shop.url("/slow"))
    eventually(kit.browser._activity.is_waiting)
    answer.set()
    action.result(60)
    assert "Kettles" in kit.read()


def test_only_time_with_nothing_to_wait_for_counts_as_a_hang(monkeypatch):
    monkeypatch.setattr(_watchdog, "_STUCK_SECONDS", 100)
    monkeypatch.setattr(_watchdog, "_LOOK_SECONDS", 10)

    async def act():
        loop, waiting, steps = asyncio.get_running_loop(), [True], []
        watchdog, now = _watchdog.Watchdog(lambda: bool(waiting)), [0]
        loop.time = lambda: now[0]

        async def spend(seconds):
            for _ in range(seconds):
                now[0] += 1
                await asyncio.sleep(0)

        with pytest.raises(TimeoutError):
            async with watchdog.watching():
                await spend(500)
                waiting.clear()
                with watchdog.paused():
                    await spend(500)
                    now[0] += 500  # code that blocks the loop
                for _ in range(3):
                    await spend(40)
                    steps.append(now[0])
        return steps

    assert asyncio.run(act()) == [1540, 1580]
