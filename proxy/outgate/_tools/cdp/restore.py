"""Puts a storage state into Chromium, and says what it did not take."""

import json
import time
from base64 import b64encode
from itertools import count
from typing import Any

from websockets.asyncio.client import ClientConnection

from outgate._base.errors import UsageError
from outgate._base.terminal import printable
from outgate._tools.cdp.storage_state import Cookie, Stored
from outgate._tools.run.own_proxy import say

_NAMED = 10
_EMPTY_PAGE = b64encode(b"<link rel=icon href=data:,>").decode()  # or Chromium asks the site for its icon


async def set_cookies(cookies: list[Cookie], connection: ClientConnection, *, default_context: bool) -> None:
    """In the default context, or else the only other one. Raises UsageError."""
    calls, context = _Calls(connection), {}
    if not default_context:
        [context["browserContextId"]] = (await calls.make("Target.getBrowserContexts"))["browserContextIds"]
    # One at a time, since Chromium refuses a whole list for one bad cookie. Others it drops in silence.
    for cookie in cookies:
        await calls.make("Storage.setCookies", cookies=[cookie.for_cdp()], **context)
    taken = (await calls.make("Storage.getCookies", **context))["cookies"]
    held = {(each["name"], each["value"]) for each in taken}
    lost: dict[str, list[str]] = {}
    for cookie in (each for each in cookies if (each.name, each.value) not in held):
        is_old = cookie.expires is not None and 0 <= cookie.expires < time.time()
        why = "have expired" if is_old else "Chromium refuses"
        lost.setdefault(why, []).append(printable(f"{cookie.name[:50]} of {cookie.domain[:100]}"))
    for why, names in lost.items():
        more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
        say(f"--storage-state: cookies that {why}: {', '.join(names[:_NAMED])}{more}")


async def set_local_storage(origins: list[Stored], connection: ClientConnection) -> None:
    """In the default context. Raises UsageError.

    Only before any client connects: a tab that navigates while Playwright is setting it up can crash.
    """
    if not origins:
        return
    calls = _Calls(connection)
    target = await calls.make("Target.createTarget", url="about:blank")
    page = (await calls.make("Target.attachToTarget", flatten=True, **target))["sessionId"]
    await calls.make("Fetch.enable", page)
    for stored in origins:
        if "errorText" in await calls.make("Page.navigate", page, url=f"{stored.site}/"):
            raise UsageError(
                f"--storage-state: Chromium does not open {stored.site}. Take it out of the file."
            )
        items = json.dumps([[item.name, item.value] for item in stored.localStorage])
        script = f"for (const item of {items}) localStorage.setItem(...item)"
        if "exceptionDetails" in await calls.make("Runtime.evaluate", page, expression=script):
            raise too_much([stored])
    await calls.make("Target.closeTarget", **target)


def too_much(suspects: list[Stored]) -> UsageError:
    """Names the largest."""
    largest = max(suspects, key=lambda each: sum(len(item.name + item.value) for item in each.localStorage))
    return UsageError(f"--storage-state: the local storage of {largest.site} is more than Chromium holds.")


class _Calls:
    """One CDP call at a time. Meanwhile each request that Chromium holds is answered with an empty page."""

    def __init__(self, connection: ClientConnection) -> None:
        self._connection, self._ids = connection, count(1)

    async def make(self, method: str, session: str | None = None, **params: Any) -> dict[str, Any]:
        sent = await self._send(method, session, params)
        while (message := json.loads(await self._connection.recv())).get("id") != sent:
            if message.get("method") == "Inspector.targetCrashed":
                raise ConnectionError("the tab has crashed")
            if message.get("method") == "Fetch.requestPaused":
                empty = {
                    "requestId": message["params"]["requestId"],
                    "responseCode": 200,
                    "body": _EMPTY_PAGE,
                }
                empty["responseHeaders"] = [{"name": "Content-Type", "value": "text/html"}]
                await self._send("Fetch.fulfillRequest", session, empty)
        if "error" in message and method != "Storage.setCookies":
            raise UsageError(f"--storage-state: Chromium could not load the file: {method} failed.")
        return dict(message.get("result", {}))

    async def _send(self, method: str, session: str | None, params: dict[str, Any]) -> int:
        message = {"id": (number := next(self._ids)), "method": method, "params": params}
        await self._connection.send(json.dumps(message | ({"sessionId": session} if session else {})))
        return number
