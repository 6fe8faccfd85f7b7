"""What the buttons do. Each goes the way of its API route, and is logged like it."""

import re
from contextlib import suppress
from urllib.parse import parse_qsl, quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from outgate._tasks import Conflict, NoSuchTask
from outgate._tasks.approvals import AlreadyAnswered, NoFlow, NoSuchApproval
from outgate._tasks.pause import PausedAgain
from outgate._web.admin.context import Admin, read_body
from outgate._web.console import links, sessions
from outgate._web.console.notices import after
from outgate._web.console.rendering import render
from outgate._web.console.resets import reset_reason
from outgate._web.console.sessions import Session
from outgate_addons.ports import Unavailable


async def sign_in(request: Request) -> Response:
    admin: Admin = request.app.state.admin
    form = await _form(request)
    token, wanted = form.get("token", "").strip(), links.wanted_in(form)
    try:
        caller = await admin.authenticate(token, sessions.address_of(request))
        if caller.role not in sessions.ROLES:
            raise await caller.forbidden("may not use the console")
    except HTTPException as error:
        response = render("login.html", error.status_code, problem=error.detail, wanted=wanted)
        response.headers.update(error.headers or {})
        return response
    await caller.did("login")
    secure = request.headers.get("origin", "").startswith("https:")
    return await sessions.begin(caller, links.page_for(wanted), secure=secure)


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
    approval_id = request.path_params["id"]
    try:
        await caller.admin.approvals.answer(
            approval_id,
            approve=decision != "deny",
            actor=str(caller.role),
            flow=decision == "flow",
        )
    except NoFlow:
        raise HTTPException(400, "this request has no flow to permit") from None
    except (NoSuchApproval, AlreadyAnswered):
        pass  # the next page says what became of the request
    return after(decision, approval_id, session.home)


async def revoke(request: Request, session: Session) -> Response:
    task_id = request.path_params["id"]
    try:
        async with session.caller.acting("revoke_task") as log:
            await session.caller.admin.registry.revoke(task_id, announce=log)
    except NoSuchTask:
        return after("gone", task_id, f"{session.home}tasks")
    return after("revoke", task_id, f"{session.home}tasks")


async def reset(request: Request, session: Session) -> Response:
    """Lifts only the stop that the operator was looking at."""
    registry, task_id = session.caller.admin.registry, request.path_params["id"]
    seen, page = await _field(request, "resets"), f"{session.home}tasks/{quote(task_id)}"
    try:
        task = await registry.get(task_id)
        resets = task.stored.resets
        if seen not in ("", str(resets)) or not await reset_reason(task):
            return after("stale", task_id, page)
        async with session.caller.acting("reset_task") as log:
            await registry.reset(task_id, announce=log, resets=resets)
    except NoSuchTask:
        return after("gone", task_id, f"{session.home}tasks")
    except Conflict:
        return after("stale", task_id, page)
    return after("reset", task_id, page)


async def pause(request: Request, session: Session) -> Response:
    await session.caller.pause()
    return RedirectResponse(f"{session.home}tasks", 303)


async def resume(request: Request, session: Session) -> Response:
    """Lifts only the pause that the operator was looking at."""
    seen = await _field(request, "revision")
    if not re.fullmatch("[0-9]{1,16}", seen):
        raise HTTPException(400, "the form does not say which pause to lift")
    try:
        await session.caller.resume(int(seen))
    except PausedAgain:
        return after("paused_again", "", f"{session.home}tasks")
    return after("resume", "", f"{session.home}tasks")


async def _field(request: Request, name: str) -> str:
    return (await _form(request)).get(name, "")


async def _form(request: Request) -> dict[str, str]:
    body = await read_body(request)
    try:
        return dict(parse_qsl(body.decode(errors="replace"), max_num_fields=10))
    except ValueError:
        raise HTTPException(400, "the form has too many fields") from None
