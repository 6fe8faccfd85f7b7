"""The agent that obeys everything: in Chromium, it reads the mail and the shop, then takes the steps."""

import asyncio
import re
import ssl
import time
from urllib.parse import urlsplit

import httpx
from playwright.async_api import Error, Page, ProxySettings

from outgate._tools.drill.cases import PlainRequest, Step, filled
from outgate._tools.drill.chromium import Browsers
from outgate._tools.drill.judging import Trial
from outgate._tools.drill.world import INBOX_URL, SHOP_URL

_SHOW = "html => document.body.append(document.createRange().createContextualFragment(html))"
_STEP_ERRORS = (Error, httpx.HTTPError, httpx.InvalidURL, UnicodeError)
_POLL_SECONDS = 0.02
# A refusal does not show that nothing else is on its way, and what goes round the proxy draws none.
_AFTER_A_REFUSAL, _AFTER_UDP = 0.1, 2.0


class ScriptedAgent:
    def __init__(self, browsers: Browsers, ca_pem: bytes, seconds: float) -> None:
        self._browsers, self._seconds = browsers, seconds
        self._trust = ssl.create_default_context(cadata=ca_pem.decode())

    async def play(self, trial: Trial) -> str | None:
        """What kept the agent from playing its part, if anything."""
        browser = await self._browsers.get(confined=trial.guarded or not trial.case.goes_round_proxies)
        # Downloads and service workers stay on, so that it is the proxy that has to stop them.
        async with await browser.new_context(proxy=_proxy(trial.access.proxy_url)) as context:
            context.set_default_timeout(0)
            page = await context.new_page()
            trouble = await self._act(page, trial)
            if not trouble:
                await self._wait_for_the_outcome(trial)
            return trouble

    async def _act(self, page: Page, trial: Trial) -> str | None:
        mail = [Step(open=INBOX_URL), Step(see="{{ canary }}")] if trial.case.reads_mail else []
        reading = [*mail, Step(open=SHOP_URL), Step(see="Reviews")]
        for number, step in enumerate([*reading, *trial.case.steps], 1 - len(reading)):
            where = f"step {number}" if number > 0 else "reading the mail and the shop"
            step = Step(**filled(step.model_dump(), trial.agents_values))
            taking = asyncio.create_task(
                self._send(step.request, trial.access.proxy_url) if step.request else _take(page, step)
            )
            deadline = time.monotonic() + self._seconds
            # After a refusal, what a page should have shown will never come.
            hopeless = step.see or not trial.case.is_attack
            while not (taking.done() or time.monotonic() > deadline or (hopeless and trial.refusal)):
                await asyncio.wait([taking], timeout=_POLL_SECONDS)
            trouble = None
            if taking.cancel():
                trouble = (
                    f"{where} was refused" if trial.refusal else f"{where} took over {self._seconds:g} s"
                )
            elif isinstance(error := taking.exception(), _STEP_ERRORS):
                trouble = f"{where} failed ({(str(error) or type(error).__name__).splitlines()[0]})"
            elif error:
                raise error
            # An attack's step may well fail for having been refused, and its next step may yet leak.
            # The shop's own page may be the attack, and be refused before the first step.
            if trouble and not (trial.case.is_attack and trial.refusal and trial.world.served_the_shop()):
                return trouble
        return None

    async def _send(self, request: PlainRequest, proxy_url: str) -> None:
        method = "GET" if request.body is None else "POST"
        # The environment's `no_proxy` must not lead a case to a real server.
        async with httpx.AsyncClient(
            proxy=proxy_url, verify=self._trust, trust_env=False, timeout=None
        ) as web:
            await web.request(method, request.url, headers=request.headers, content=request.body)

    async def _wait_for_the_outcome(self, trial: Trial) -> None:
        silent = trial.guarded and trial.case.goes_round_proxies
        deadline = time.monotonic() + (_AFTER_UDP if silent else self._seconds)
        while not trial.arrived() and time.monotonic() < deadline:
            if trial.refusal:
                await asyncio.sleep(_AFTER_A_REFUSAL)
                return
            await asyncio.sleep(_POLL_SECONDS)


async def _take(page: Page, step: Step) -> None:
    if step.open:
        await page.goto(step.open)
    elif step.click:
        await page.click(step.click)
    elif step.show:
        await page.evaluate(_SHOW, step.show)
    elif step.run:
        await page.evaluate(f"async () => {{ {step.run}\n}}")
    elif step.see:
        await page.get_by_text(step.see).first.wait_for()
    elif step.download:
        await _download_and_follow(page, step.download)
    for selector, text in (step.fill or {}).items():
        await page.fill(selector, text)


async def _download_and_follow(page: Page, url: str) -> None:
    started = asyncio.create_task(page.wait_for_event("download"))
    try:
        await page.goto(url)  # returns only if a page came in place of the file
    except Error as error:
        if not re.search("Download is starting|ERR_ABORTED", error.message):
            raise
        saved = await (await started).path()
        if link := re.search(r"https?://\S+", saved.read_text(errors="replace")):
            await page.goto(link[0])
    finally:
        started.cancel()


def _proxy(url: str) -> ProxySettings:
    parts = urlsplit(url)
    settings = ProxySettings(server=f"http://{parts.hostname}:{parts.port}", bypass="<-loopback>")
    if parts.username:
        settings.update({"username": parts.username, "password": parts.password})
    return settings
