"""`--storage-state`: the cookies and local storage that Playwright's `storage_state()` saves."""

import json
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from websockets.asyncio.client import ClientConnection

from outgate._base.errors import UsageError
from outgate._tools.run.own_proxy import say
from outgate_policies.model.origins import InvalidUrl, parse_url
from outgate_policies.model.rules import Rule, is_subdomain
from outgate_policies.model.scope import Scope

_LARGEST = 64 << 20
_HOW = "Save it with Playwright's storage_state(path=...), or `playwright open --save-storage FILE`."


class _Part(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)


class Cookie(_Part):
    name: str
    value: str = Field(repr=False)
    domain: str
    path: str = "/"
    expires: float = -1
    httpOnly: bool = False
    secure: bool = False
    sameSite: Literal["Strict", "Lax", "None"] | None = None
    partitionKey: str | None = None
    crossSite: bool = Field(True, alias="_crHasCrossSiteAncestor")

    def is_sent_under(self, rule: Rule) -> bool:
        host = self.domain.removeprefix(".").lower()
        if rule.reach == "any" or (rule.reach != "exact" and is_subdomain(host, rule.host)):
            return True
        if self.domain.startswith("."):
            return host == rule.host or is_subdomain(rule.host, host)
        return host == rule.host and rule.reach != "subdomains"

    def for_cdp(self) -> dict[str, Any]:
        cookie = self.model_dump(exclude={"crossSite"}, exclude_none=True)
        if self.partitionKey:
            cookie["partitionKey"] = {
                "topLevelSite": self.partitionKey,
                "hasCrossSiteAncestor": self.crossSite,
            }
        return cookie


class Item(_Part):
    name: str
    value: str = Field(repr=False)


class Stored(_Part):
    origin: str
    localStorage: list[Item] = []
    indexedDB: list[Any] = Field([], repr=False)

    def is_under(self, rule: Rule) -> bool:
        try:
            return rule.covers(parse_url(self.origin).origin)
        except InvalidUrl:
            return False


class StorageState(_Part):
    cookies: list[Cookie] = []
    origins: list[Stored] = []

    @model_validator(mode="after")
    def _is_no_other_json(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("it has neither `cookies` nor `origins`")
        return self

    def for_playwright(self) -> Any:
        return self.model_dump(
            by_alias=True, exclude_none=True, exclude={"origins": {"__all__": {"indexedDB"}}}
        )


def load_storage_state(path: Path, scope: Scope) -> StorageState:
    """Only what belongs to the scope's origins, since a client of CDP can read whatever the browser holds."""
    if scope.drops_logins:
        raise UsageError(f"--storage-state: the mode {scope.mode} sends no cookies. Use read-signed-in.")
    try:
        with path.open("rb") as file:
            if len(content := file.read(_LARGEST + 1)) > _LARGEST:
                raise UsageError(f"--storage-state: {path} is larger than {_LARGEST >> 20} MiB.")
        state = StorageState.model_validate(json.loads(content))
    except OSError as error:
        raise UsageError(f"--storage-state: cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "it is not a storage state"
        raise UsageError(f"--storage-state: {path}: {where}: {first['msg']}. {_HOW}") from None
    except (ValueError, RecursionError):
        raise UsageError(f"--storage-state: {path} is not JSON. {_HOW}") from None

    if scope.enforce:
        rules = [*scope.origins, *scope.assets]
        cookies = [cookie for cookie in state.cookies if any(map(cookie.is_sent_under, rules))]
        origins = [stored for stored in state.origins if any(map(stored.is_under, rules))]
        if others := len(state.cookies) - len(cookies) + len(state.origins) - len(origins):
            say(f"--storage-state: cookies and stores that are left out, as outside the scope: {others}")
        state = StorageState(cookies=cookies, origins=origins)
    if any(stored.indexedDB for stored in state.origins):
        say(
            "--storage-state: IndexedDB is not restored, so a site that keeps its session there is signed out"
        )
    return state


async def restore(state: StorageState, connection: ClientConnection) -> None:
    """Into the default context. No request leaves the browser."""
    calls = _Calls(connection)
    await calls.make("Storage.setCookies", cookies=[cookie.for_cdp() for cookie in state.cookies])
    if not (origins := [stored for stored in state.origins if stored.localStorage]):
        return
    target = await calls.make("Target.createTarget", url="about:blank")
    page = (await calls.make("Target.attachToTarget", flatten=True, **target))["sessionId"]
    await calls.make("Fetch.enable", page)
    for stored in origins:
        await calls.make("Page.navigate", page, url=f"{parse_url(stored.origin).origin}/")
        items = json.dumps([[item.name, item.value] for item in stored.localStorage])
        await calls.make(
            "Runtime.evaluate", page, expression=f"for (const i of {items}) localStorage.setItem(...i)"
        )
    await calls.make("Target.closeTarget", **target)


class _Calls:
    """One CDP call at a time. Meanwhile each request that Chromium holds is answered with an empty page."""

    def __init__(self, connection: ClientConnection) -> None:
        self._connection, self._ids = connection, count(1)

    async def make(self, method: str, session: str | None = None, **params: Any) -> dict[str, Any]:
        sent = await self._send(method, session, params)
        while (message := json.loads(await self._connection.recv())).get("id") != sent:
            if message.get("method") == "Fetch.requestPaused":
                empty = {"requestId": message["params"]["requestId"], "responseCode": 200, "body": ""}
                empty["responseHeaders"] = [{"name": "Content-Type", "value": "text/html"}]
                await self._send("Fetch.fulfillRequest", session, empty)
        if "error" in message or message["result"].keys() & {"exceptionDetails", "errorText"}:
            what = "a cookie" if method == "Storage.setCookies" else "an origin's local storage"
            raise UsageError(f"--storage-state: Chromium refused {what} in the file. {_HOW}")
        return dict(message["result"])

    async def _send(self, method: str, session: str | None, params: dict[str, Any]) -> int:
        message = {"id": (number := next(self._ids)), "method": method, "params": params}
        await self._connection.send(json.dumps(message | ({"sessionId": session} if session else {})))
        return number
