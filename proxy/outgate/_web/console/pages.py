"""What a signed-in person sees."""

import re
from dataclasses import asdict, fields
from typing import Any, get_args
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from outgate._tasks import NoSuchTask
from outgate._web.admin.views import show
from outgate._web.console import history
from outgate._web.console.picture import Journey, Picture
from outgate._web.console.rendering import render
from outgate._web.console.sessions import Session
from outgate_policies.model.events import EventType
from outgate_policies.model.verdict import Decision, Reason

_DECISIONS_A_PAGE = 100
_TASKS_A_PAGE = 50
_CHOICES = {
    "decision": get_args(Decision.__value__),
    "reason": sorted(Reason),
    "type": get_args(EventType.__value__),
}


async def approvals(request: Request, session: Session) -> Response:
    latest = None
    if session.caller.role == "admin":
        latest, _ = await history.search(session.caller.admin.store, history.Filter(), 8)
    return await _page(request, session, "approvals", latest=latest)


async def decisions(request: Request, session: Session) -> Response:
    wanted = history.Filter(*(_text(request, each.name) for each in fields(history.Filter)))
    before = _number(request, "before") or history.NEWEST
    events, older = await history.search(session.caller.admin.store, wanted, _DECISIONS_A_PAGE, before)
    return await _page(
        request,
        session,
        "decisions",
        events=events,
        wanted=wanted,
        choices=_CHOICES,
        query=urlencode({name: value for name, value in asdict(wanted).items() if value}),
        older=older,
        is_newest=before == history.NEWEST,
        searched=history.SEARCHED,
    )


async def tasks(request: Request, session: Session) -> Response:
    registry, wanted, start = session.caller.admin.registry, _text(request, "id"), _number(request, "from")
    found = [task for task in reversed(await registry.tasks()) if wanted in task.id]
    found.sort(key=lambda task: not task.frozen)
    shown = [show(task, registry) for task in found[start : start + _TASKS_A_PAGE]]
    return await _page(
        request,
        session,
        "tasks",
        tasks=shown,
        total=len(found),
        wanted=wanted,
        start=start,
        step=_TASKS_A_PAGE,
    )


async def task(request: Request, session: Session) -> Response:
    """A task that has ended keeps its picture for as long as its events are stored."""
    admin, task_id, journey = session.caller.admin, request.path_params["id"], Journey()
    async for _, event in history.backwards(admin.store, task_id):
        journey.add(event)
    try:
        live = show(await admin.registry.get(task_id), admin.registry)
    except NoSuchTask:
        if not journey.events:
            raise HTTPException(404, "no task has this id, and no stored event names it") from None
        live = None
    return await _page(
        request, session, "task", id=task_id, task=live, picture=Picture(journey), searched=history.SEARCHED
    )


async def _page(request: Request, session: Session, name: str, **values: Any) -> Response:
    return render(
        f"{name}.html",
        page=name,
        home=session.home,
        role=session.caller.role,
        pending=await session.caller.admin.approvals.pending(),
        done=_text(request, "done"),
        **values,
    )


def _text(request: Request, name: str) -> str:
    return request.query_params.get(name, "").strip()[:256]


def _number(request: Request, name: str) -> int:
    if not re.fullmatch("[0-9]{0,16}", text := _text(request, name)):
        raise HTTPException(400, f"`{name}` in this address must be a number")
    return int(text or 0)
