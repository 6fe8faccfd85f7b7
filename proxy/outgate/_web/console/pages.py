"""What a signed-in person sees."""

import re
import time
from contextlib import suppress
from dataclasses import asdict, fields
from typing import Any, get_args
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from outgate._tasks import LiveTask, NoSuchTask
from outgate._tasks.approvals import Case
from outgate._tasks.approvals.answers import KEPT_SECONDS
from outgate._web.admin.context import Admin
from outgate._web.admin.views import show
from outgate._web.console import history
from outgate._web.console.journey import Journey
from outgate._web.console.notices import notice_for
from outgate._web.console.picture import Picture
from outgate._web.console.rendering import render
from outgate._web.console.resets import ResetReason, likely_reset_reason, reset_reason
from outgate._web.console.sessions import Session
from outgate_addons.ports import Unavailable
from outgate_policies.model.events import EventType
from outgate_policies.model.verdict import Decision, Reason

_DECISIONS_A_PAGE = 100
_TASKS_A_PAGE = 50
_PROMPTS, _FINISHED = 50, 10
_CHOICES = {
    "decision": get_args(Decision.__value__),
    "reason": sorted(Reason),
    "type": get_args(EventType.__value__),
}


async def approvals(request: Request, session: Session) -> Response:
    """With an `id`, only that one: whoever follows a link must not find another question in its place."""
    admin, linked = session.caller.admin, request.path_params.get("id")
    latest: list[history.Logged] | None = None
    if session.caller.role == "admin" and not linked:
        latest, _ = await history.search(admin.store, history.Filter(), 8)
    cases = await admin.approvals.cases()
    shown = [case for case in cases if linked in (None, case.approval.id)]
    since = 0 if linked else time.time() - KEPT_SECONDS
    finished = [case for case in shown if not case.is_pending and _ended_at(case) > since]
    return await _page(
        request,
        session,
        "approvals",
        cases,
        latest=latest,
        linked=linked,
        queue=[case for case in shown if case.is_pending][:_PROMPTS],
        finished=sorted(finished, key=_ended_at, reverse=True)[:_FINISHED],
        retry_seconds=admin.registry.policy.limits.approval_seconds,
    )


def _ended_at(case: Case) -> float:
    approval = case.approval
    return approval.changed_at or (approval.deadline if approval.has_lapsed else approval.created_at)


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
        kept=session.caller.admin.store.stored_events,
    )


async def tasks(request: Request, session: Session) -> Response:
    admin, wanted, start = session.caller.admin, _text(request, "id"), _number(request, "from")
    part = history.Filter(task=wanted).task_part.lower()
    found = [task for task in reversed(await admin.registry.tasks()) if part in task.id.lower()]
    found.sort(key=lambda task: not task.frozen)
    shown = [
        _view(admin, task, await likely_reset_reason(task, admin.store))
        for task in found[start : start + _TASKS_A_PAGE]
    ]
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
        found = await admin.registry.get(task_id)
        live = _view(admin, found, await reset_reason(found))
    except NoSuchTask:
        if not journey.events:
            raise HTTPException(404, "no task has this id, and no stored event names it") from None
        live = None
    return await _page(request, session, "task", id=task_id, task=live, picture=Picture(journey))


def _view(admin: Admin, task: LiveTask, stuck: ResetReason | None) -> dict[str, Any]:
    return dict(show(task, admin.registry), stuck=stuck, resets=task.stored.resets)


async def _page(
    request: Request, session: Session, name: str, cases: list[Case] | None = None, **values: Any
) -> Response:
    admin, role = session.caller.admin, session.caller.role
    with suppress(Unavailable):
        await admin.registry.pause.follow()
    cases = await admin.approvals.cases() if cases is None else cases
    return render(
        f"{name}.html",
        page=name,
        home=session.home,
        role=role,
        pause=admin.registry.pause,
        lacks_events=role == "admin" and admin.store.lacks_events,
        pending=sum(case.is_pending for case in cases),
        notice=await notice_for(request, admin, role, cases),
        **values,
    )


def _text(request: Request, name: str) -> str:
    return request.query_params.get(name, "").strip()[:256]


def _number(request: Request, name: str) -> int:
    if not re.fullmatch("[0-9]{0,16}", text := _text(request, name)):
        raise HTTPException(400, f"`{name}` in this address must be a number")
    return int(text or 0)
