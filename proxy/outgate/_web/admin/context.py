"""What every route starts from: the service, who is calling, and the body that they sent."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from outgate._events.metrics import Metrics
from outgate._events.sink import Events
from outgate._store import Store
from outgate._tasks import TaskRegistry
from outgate._tasks.approvals import ApprovalDesk
from outgate._web.admin.tokens import Failures, role_of
from outgate_addons.ports import Unavailable
from outgate_policies.model.events import Event
from outgate_policies.model.scope import ScopeError
from outgate_policies.model.verdict import Decision, Reason

BODY_BYTES = 1024 * 1024
_BODY_SECONDS = 10
_bearer = HTTPBearer(auto_error=False, description="The admin token, or the launcher's or approver's.")


@dataclass(frozen=True)
class Admin:
    registry: TaskRegistry
    store: Store
    events: Events
    approvals: ApprovalDesk
    metrics: Metrics
    ca_pem: bytes
    tokens: Mapping[str, str] = field(repr=False)
    proxy_url: Callable[[str, str], str]
    """From a task's id and token."""
    draining: Callable[[], bool] = bool
    failures: Failures = field(default_factory=Failures)

    async def authenticate(self, token: str, address: str) -> "Caller":
        """A right token always passes, so that nobody can lock the operator out by guessing."""
        if role := role_of(token, self.tokens):
            return Caller(self, role, address)
        stranger, count = Caller(self, None, address), self.failures.add(address)
        limit = self.registry.policy.limits.failed_logins_per_minute
        if count <= limit + 1:
            await stranger.refused("login", Reason.AUTH_REQUIRED if count <= limit else Reason.RATE_LIMITED)
        if count > limit:
            raise HTTPException(429, "too many wrong tokens from this address", {"Retry-After": "60"})
        raise HTTPException(401, "the token is wrong", {"WWW-Authenticate": 'Bearer error="invalid_token"'})


@dataclass(frozen=True)
class Caller:
    admin: Admin
    role: str | None
    address: str

    @asynccontextmanager
    async def acting(
        self, action: str, **details: Any
    ) -> AsyncIterator[Callable[[str | None], Awaitable[None]]]:
        """Gives the function that logs the action on a task. Call it first: what is not logged is not done.

        If the action fails afterwards, a second event says so.
        """
        announced: list[str | None] = []

        async def announce(task_id: str | None) -> None:
            # Noted first: an event that the audit log refuses still reaches the other outputs.
            announced.append(task_id)
            await self._log(action, task_id, "allow", Reason.NONE, details)

        try:
            yield announce
        except Exception:
            for task_id in announced:
                with suppress(Unavailable):
                    await self._log(action, task_id, "error", Reason.INTERNAL_ERROR, details)
            raise

    async def pause(self) -> None:
        await self.admin.registry.pause.begin(lambda: self.did("pause"))

    async def resume(self, revision: int | None = None) -> None:
        async with self.acting("resume") as log:
            await self.admin.registry.pause.lift(lambda: log(None), revision)

    async def did(self, action: str) -> None:
        """Log an action that concerns no task."""
        await self._log(action, None, "allow", Reason.NONE, {})

    async def refused(self, action: str, reason: Reason = Reason.AUTH_REQUIRED) -> None:
        with suppress(Unavailable):
            await self._log(action, None, "block", reason, {})

    async def forbidden(self, why: str) -> HTTPException:
        if (
            self.admin.failures.add(self.address)
            <= self.admin.registry.policy.limits.failed_logins_per_minute
        ):
            await self.refused("forbidden")
        return HTTPException(403, f"the {self.role} token {why}")

    async def _log(
        self, action: str, task: str | None, decision: Decision, reason: Reason, details: Mapping[str, Any]
    ) -> None:
        extra = {"action": action, "actor": self.role, "client": self.address, **details}
        await self.admin.events.emit(Event("admin", task, decision, reason, extra=extra))


async def _admin(request: Request) -> Admin:
    admin: Admin = request.app.state.admin
    return admin


Service = Annotated[Admin, Depends(_admin)]


def allow(*roles: str) -> Any:
    """A dependency that gives the `Caller`, who must be the admin or have one of these roles."""

    async def caller(
        request: Request,
        admin: Service,
        login: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
    ) -> Caller:
        if not login:
            raise HTTPException(401, "send `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})
        found = await admin.authenticate(login.credentials, request.client.host if request.client else "")
        if found.role not in ("admin", *roles):
            raise await found.forbidden("may not use this route")
        return found

    return Depends(caller)


async def read_body(request: Request) -> bytearray:
    """The body. Routes call this themselves, because FastAPI would read it before the token is checked."""
    too_large = HTTPException(413, "the body is larger than 1 MiB", {"Connection": "close"})
    if int(request.headers.get("content-length", 0)) > BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > BODY_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the body did not arrive in time", {"Connection": "close"}) from None
    return body


async def read_json(request: Request) -> Any:
    body = await read_body(request)
    try:
        return json.loads(body, object_pairs_hook=_without_repeats)
    except ScopeError:
        raise
    except json.JSONDecodeError as error:
        raise ScopeError((), f"the body is not JSON: see line {error.lineno}, column {error.colno}") from None
    except (ValueError, RecursionError):
        raise ScopeError((), "the body is not JSON in UTF-8, or is nested too deeply") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ScopeError(key, "this key is given twice: keep one")
        found[key] = value
    return found
