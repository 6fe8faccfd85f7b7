"""Checks each request again before it leaves the browser, with the proxy's own policy code.

It listens on the browser's own DevTools session. Playwright's `route` would miss redirects, and would answer
every CORS preflight with yes.
"""

import asyncio
import base64
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from playwright.async_api import CDPSession, Error

from outgate.browser._errors import BrowserError, Refused
from outgate.browser._gate import Gate
from outgate_policies.model.messages import Request

_READING = ("GET", "HEAD", "OPTIONS")
_DESCRIBED_BYTES = 1 << 20


@dataclass(frozen=True)
class Effect:
    """What the last action's element says that it does."""

    risk: str
    label: str
    by_navigation: bool
    """A plain GET may be what does it."""


class Guard:
    def __init__(self, session: CDPSession, gate: Gate, stopped: Callable[[str, str, bool, Refused], None]):
        self.effect: Effect | None = None
        self._session = session
        self._gate = gate
        self._stopped = stopped
        self._jobs: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        self._session.on("Fetch.requestPaused", self._paused)
        await self._session.send("Fetch.enable")

    async def close(self) -> None:
        self._session.remove_listener("Fetch.requestPaused", self._paused)
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)

    def _paused(self, event: dict[str, Any]) -> None:
        job = asyncio.create_task(self._settle(event))
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)

    async def _settle(self, event: dict[str, Any]) -> None:
        sent, is_document = event["request"], event["resourceType"] == "Document"
        command, more = "Fetch.failRequest", {"errorReason": "Aborted"}  # which leaves the page where it is
        try:
            if await self._passes(sent, is_document):
                command, more = "Fetch.continueRequest", {}
        except Refused as refused:
            self._stopped(sent["method"], sent["url"], is_document, refused)
        except BrowserError:
            pass
        with suppress(Error):  # the page may have dropped it
            await self._session.send(command, {"requestId": event["requestId"], **more})

    async def _passes(self, sent: dict[str, Any], is_document: bool) -> bool:
        method, url = str(sent["method"]), str(sent["url"])
        if not url.startswith(("http:", "https:")):
            return url.startswith(
                ("blob:", "data:", "chrome-extension:", "chrome:")
            )  # the PDF viewer's parts
        # The browser adds Sec-Fetch-Dest only later.
        headers = [*sent["headers"].items(), ("sec-fetch-dest", "document" if is_document else "empty")]
        body = b"".join(base64.b64decode(part.get("bytes", "")) for part in sent.get("postDataEntries", ()))
        request = Request.make(method, url, headers, body)

        effect = self.effect
        if effect and method in _READING and not (is_document and effect.by_navigation):
            effect = None
        if effect is None and self._gate.bounds.admit(request):
            return True

        # What is stopped here never reaches the proxy, which must still see it: it may hold a canary.
        described = {"action": "request", "method": method, "url": url, "headers": headers}
        described["body"] = base64.b64encode(body[:_DESCRIBED_BYTES]).decode()
        if effect:
            described |= {"risk": effect.risk, "label": effect.label}
        answer = await self._gate.clear(described)
        # Until a request has been put to a person, the one that matters may be yet to come.
        if effect is self.effect and (is_document or answer["answer"] == "confirm" or answer["asked"]):
            self.effect = None
        if not self._gate.bounds.admit(request):
            await self._gate.refresh()
        return self._gate.bounds.admit(request)
