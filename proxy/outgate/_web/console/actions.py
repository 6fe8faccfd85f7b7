"""What the buttons do. Each goes the way of its API route, and is logged like it."""

from contextlib import suppress
from urllib.parse import parse_qsl, quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from outgate._tasks.approvals import AlreadyAnswered, NoFlow, NoSuchApproval
from outgate._web.admin.context import Admin, read_body
from outgate._web.console import sessions
from outgate._web.console.rendering import render
from outgate._web.console.sessions import Session
from outgate_addons.ports import Unavailable


async def sign_in(request: Request) -> Response:
    admin: Admin = request.app.state.admin
    token = (await _field(request, "token")).strip()
    try:
        caller = await admin.authenticate(token, sessions.address_of(request))
        if caller.role not in sessions.ROLES:
            raise await caller.forbidden("may not use the console")
    except HTTPException as error:
        response = render("login.html", error.status_code, problem=error.detail)
        response.headers.update(error.headers or {})
        return response
    await caller.did("login")
    return await sessions.begin(caller, secure=request.headers.get("origin", "").startswith("https:"))


async def sign_out(request: Request, session: Session) -> Response:
    everyone = await _field(request, "who") == "everyone"
    if everyone and session.caller.role != "admin":
        raise await session.caller.forbidden("may end only its own session")
    with suppress(Unavailable):  # a full disk must not keep a session open
        await session.caller.did("logout_all" if everyone else "logout")
    return await sessions.end(session, everyone=everyone)


async def answer(request: Request, session: Session) -> Response:
    decision, caller = await _field(request, "decision"), session.caller
    if decision not in ("approve", "flow", "deny"):
        raise HTTPException(400, 'the decision must be "approve", "flow" or "deny"')
    try:
        await caller.admin.approvals.answer(
            request.path_params["id"],
            approve=decision != "deny",
            actor=str(caller.role),
            flow=decision == "flow",
        )
    except NoFlow:
        raise HTTPException(400, "this request has no flow to permit") from None
    except (NoSuchApproval, AlreadyAnswered):
        decision = "late"
    return RedirectResponse(f"{session.home}?done={'approve' if decision == 'flow' else decision}", 303)


async def revoke(request: Request, session: Session) -> Response:
    async with session.caller.acting("revoke_task") as log:
        await session.caller.admin.registry.revoke(request.path_params["id"], announce=log)
    return RedirectResponse(f"{session.home}tasks?done=revoke", 303)


async def reset(request: Request, session: Session) -> Response:
    async with session.caller.acting("reset_task") as log:
        task = await session.caller.admin.registry.reset(request.path_params["id"], announce=log)
    return RedirectResponse(f"{session.home}tasks/{quote(task.id)}?done=reset", 303)


async def _field(request: Request, name: str) -> str:
    body = await read_body(request)
    try:
        return dict(parse_qsl(body.decode(errors="replace"), max_num_fields=10)).get(name, "")
    except ValueError:
        raise HTTPException(400, "the form has too many fields") from None
