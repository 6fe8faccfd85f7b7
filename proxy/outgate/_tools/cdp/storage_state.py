"""`--storage-state`: the cookies and local storage that Playwright's `storage_state()` saves."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from outgate._base.errors import UsageError
from outgate._tools.run.own_proxy import say
from outgate_policies.model.origins import InvalidUrl, Origin, parse_url
from outgate_policies.model.rules import Rule, is_subdomain
from outgate_policies.model.scope import Scope

_LARGEST = 64 << 20
_SAME_SITE = {"strict": "Strict", "lax": "Lax", "none": "None", "no_restriction": "None", "unspecified": None}
_HOW = "Save it with Playwright's storage_state(path=...), or `playwright open --save-storage FILE`."


class _Part(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True, allow_inf_nan=False)


class Partition(_Part):
    topLevelSite: str = Field(validation_alias=AliasChoices("topLevelSite", "sourceOrigin"))
    hasCrossSiteAncestor: bool = False


class Cookie(_Part):
    """As Playwright, Puppeteer, CDP or an extension's `chrome.cookies` gives it."""

    name: str
    value: str = Field(repr=False)
    domain: str
    path: str = "/"
    expires: float | None = Field(None, validation_alias=AliasChoices("expires", "expirationDate"))
    httpOnly: bool = False
    secure: bool = False
    sameSite: Literal["Strict", "Lax", "None"] | None = None
    partitionKey: Partition | str | None = None
    crossSite: bool = Field(True, alias="_crHasCrossSiteAncestor")

    @field_validator("sameSite", mode="before")
    @classmethod
    def _in_any_spelling(cls, given: object) -> object:
        return _SAME_SITE.get(str(given).lower(), given) if given else None

    @property
    def site(self) -> Origin | None:
        return _site(f"https://{self.domain.removeprefix('.')}")

    @property
    def pair(self) -> bytes:
        return f"{self.name}={self.value}".encode(errors="replace")

    def is_sent_under(self, rule: Rule) -> bool:
        host = self.domain.removeprefix(".").lower()
        if rule.reach == "any" or (rule.reach != "exact" and is_subdomain(host, rule.host)):
            return True
        if self.domain.startswith("."):
            return host == rule.host or is_subdomain(rule.host, host)
        return host == rule.host and rule.reach != "subdomains"

    def for_cdp(self) -> dict[str, Any]:
        cookie = self.model_dump(exclude={"crossSite"}, exclude_none=True)
        if isinstance(self.partitionKey, str):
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

    @property
    def site(self) -> Origin | None:
        return _site(self.origin)


class StorageState(_Part):
    cookies: list[Cookie] = []
    origins: list[Stored] = []

    @model_validator(mode="after")
    def _is_no_other_json(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("it has neither `cookies` nor `origins`")
        return self

    @property
    def with_local_storage(self) -> list[Stored]:
        return [stored for stored in self.origins if stored.localStorage]


def load_storage_state(path: Path, scope: Scope) -> StorageState:
    """Only what belongs to the scope's origins, since a client of CDP can read whatever the browser holds."""
    if scope.drops_logins:
        raise UsageError(f"--storage-state: the mode {scope.mode} sends no cookies. Use read-signed-in.")
    try:
        with path.open("rb") as file:
            if len(content := file.read(_LARGEST + 1)) > _LARGEST:
                raise UsageError(f"--storage-state: {path} is larger than {_LARGEST >> 20} MiB.")
        saved = json.loads(content)
        state = StorageState.model_validate(saved if isinstance(saved, dict) else {"cookies": saved})
    except OSError as error:
        raise UsageError(f"--storage-state: cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "it is not a storage state"
        problem = first["msg"].removeprefix("Value error, ")
        raise UsageError(f"--storage-state: {path}: {where}: {problem}. {_HOW}") from None
    except UnicodeDecodeError:
        raise UsageError(f"--storage-state: {path} is not in UTF-8 or UTF-16. {_HOW}") from None
    except (ValueError, RecursionError):
        raise UsageError(f"--storage-state: {path} is not JSON. {_HOW}") from None

    cookies = [each for each in state.cookies if _is_open(each.site, scope)]
    origins = [each for each in state.origins if _is_open(each.site, scope)]
    if scope.enforce:
        # Not `assets`: with a wide rule there, the client would get the session of every site in the file.
        cookies = [cookie for cookie in cookies if any(map(cookie.is_sent_under, scope.origins))]
        origins = [each for each in origins if each.site and scope.origin_index.covering(each.site)]
    if others := len(state.cookies) - len(cookies) + len(state.origins) - len(origins):
        say(f"--storage-state: cookies and stores that are left out, as outside the scope: {others}")
    if not (cookies or origins):
        say(f"--storage-state: {path} holds nothing for the scope's origins, so the browser is signed out")
    state = StorageState(cookies=cookies, origins=origins)
    if any(stored.indexedDB for stored in state.origins):
        say(
            "--storage-state: IndexedDB is not restored, so a site that keeps its session there is signed out"
        )
    return state


def _site(url: str) -> Origin | None:
    """None for what is no web site, such as an extension."""
    try:
        return parse_url(url).origin
    except InvalidUrl:
        return None


def _is_open(site: Origin | None, scope: Scope) -> bool:
    """False where the policy denies the whole site, which wins over any scope."""
    return site is not None and all(
        isinstance(denial, Rule) and denial.is_narrowed for denial in scope.deny.covering(site)
    )
