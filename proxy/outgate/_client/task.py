"""A task's login, in the form that each kind of client takes it."""

import atexit
import ssl
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypedDict
from urllib.parse import urlsplit

from outgate._base.chromium_flags import CHROMIUM_FLAGS

type Rules = Sequence[str | Mapping[str, Any]]


class ScopeKeys(TypedDict, total=False):
    profile: str | None
    origins: Rules
    assets: Rules
    unscanned: Rules
    mode: Literal["action", "read-anonymous", "read-signed-in", "read-only"]
    reads: Sequence[Mapping[str, Any]]
    enforce: bool
    taint: Literal["block", "alert", "ignore"]
    taint_covers: Literal["copies", "words", "everything"]
    private: Sequence[str]
    public: Sequence[str]
    flows: Sequence[Mapping[str, Any]]
    public_forms: Rules
    page_exemptions: bool
    own_text: Sequence[str]
    canaries: Sequence[Mapping[str, str]]
    on_leak: Literal["block", "freeze"]
    approvals: bool
    sensitive_fields: Literal["human", "allow"]
    credentials: Sequence[str]
    downloads: bool | Rules
    service_workers: bool
    ttl_seconds: int
    listener: str | Literal[False]
    allow_from: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Task:
    """A task that was just created."""

    id: str
    token: str = field(repr=False)
    proxy_url: str = field(repr=False)
    """The proxy's address, with the task's login in it."""
    expires_at: datetime
    listener_url: str | None
    placeholders: Mapping[str, str] = field(repr=False)
    ca_pem: str = field(repr=False)
    """The certificate that the task's clients must trust."""

    @property
    def playwright_proxy(self) -> Any:
        """For `browser.new_context(proxy=task.playwright_proxy)`."""
        url = urlsplit(self.proxy_url)
        server = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        return {"server": server, "username": self.id, "password": self.token}

    @property
    def chromium_args(self) -> list[str]:
        """For `chromium.launch(args=task.chromium_args)`. They are the same for every task."""
        return list(CHROMIUM_FLAGS)

    @property
    def httpx_options(self) -> dict[str, Any]:
        """For `httpx.Client(**task.httpx_options)`."""
        return {"proxy": self.proxy_url, "verify": ssl.create_default_context(cadata=self.ca_pem)}

    @property
    def requests_options(self) -> dict[str, Any]:
        """For `requests.get(url, **task.requests_options)`."""
        proxies = {"http": self.proxy_url, "https": self.proxy_url}
        return {"proxies": proxies, "verify": _file_of(self.ca_pem)}


def new_task(created: Mapping[str, Any], ca_pem: str) -> Task:
    same = {key: created[key] for key in ("id", "token", "proxy_url", "listener_url", "placeholders")}
    return Task(**same, expires_at=datetime.fromisoformat(created["expires_at"]), ca_pem=ca_pem)


@cache
def _file_of(pem: str) -> str:
    with tempfile.NamedTemporaryFile("w", prefix="outgate-ca-", suffix=".pem", delete=False) as file:
        file.write(pem)
    atexit.register(Path(file.name).unlink, missing_ok=True)
    return file.name
