"""Who is signed in.

A browser sends a host's cookies to all of its ports, so a cookie alone must be worth nothing. A session is
two random halves: a key in the pages' path, and a cookie that is sent only under that path. Another port
never learns the key, and a copied address lacks the cookie.

The store holds an HMAC of both under the token that signed in. So every replica knows the session, the
store can neither reveal nor forge one, and changing a token ends its sessions.
"""

import hashlib
import hmac
import secrets
import time
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from outgate._web.admin.context import Admin, Caller
from outgate._web.console import ROOT

ROLES = ("admin", "approver")
_SECONDS = 12 * 3600
_SPACE = "console-sessions"


@dataclass(frozen=True)
class Session:
    caller: Caller
    key: str = field(repr=False)
    stored_as: str

    @property
    def home(self) -> str:
        return f"{ROOT}/{self.key}/"


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


async def begin(caller: Caller, page: str, *, secure: bool) -> Response:
    """The answer that hands the browser both halves, and leads to that page."""
    key, cookie = secrets.token_hex(16), secrets.token_hex(32)
    session = Session(caller, key, _stored_as(caller.admin.tokens[str(caller.role)], key, cookie))
    # The admin may have come to pause all tasks, or to free the store.
    until, is_admin = time.time() + _SECONDS, caller.role == "admin"
    await caller.admin.store.put(_SPACE, session.stored_as, b"open", expires_at=until, even_if_full=is_admin)
    response = RedirectResponse(session.home + page, 303)
    response.set_cookie(
        _cookie_name(key),
        cookie,
        _SECONDS,
        path=session.home,
        secure=secure,
        httponly=True,
        samesite="strict",
    )
    return response


async def find(admin: Admin, request: Request) -> Session | None:
    key = request.path_params["key"]
    if cookie := request.cookies.get(_cookie_name(key)):
        for role in filter(admin.tokens.__contains__, ROLES):
            stored_as = _stored_as(admin.tokens[role], key, cookie)
            if await admin.store.get(_SPACE, stored_as):
                return Session(Caller(admin, role, address_of(request)), key, stored_as)
    return None


async def end(session: Session, *, everyone: bool) -> Response:
    store = session.caller.admin.store
    for stored_as in await store.documents(_SPACE) if everyone else [session.stored_as]:
        await store.delete(_SPACE, stored_as)
    response = RedirectResponse(session.home, 303)
    response.delete_cookie(_cookie_name(session.key), session.home)
    return response


def _stored_as(token: str, key: str, cookie: str) -> str:
    return hmac.digest(token.encode(), ascii(("console", key, cookie)).encode(), "sha256").hex()


def _cookie_name(key: str) -> str:
    """Not to be guessed, so that another port cannot set a cookie that shadows it."""
    return "outgate-" + hashlib.sha256(ascii(key).encode()).hexdigest()[:16]
