"""What a page says about the button that led to it.

The address names the button, and when it was pressed. The words come from the state of things now, so a
notice goes as soon as it is no longer true.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from outgate._tasks import NoSuchTask
from outgate._tasks.approvals import Approval, Case
from outgate._tasks.approvals.outcomes import outcome_of
from outgate._web.admin.context import Admin
from outgate._web.console.resets import reset_reason

_SECONDS = 20
_LATE = "Your answer did not count."


class Notice(NamedTuple):
    headline: str
    text: str = ""
    tone: str = ""
    about: Approval | None = None


def after(done: str, subject: str, page: str) -> Response:
    return RedirectResponse(f"{page}?{urlencode({'done': done, 'of': subject, 'at': int(time.time())})}", 303)


async def notice_for(
    request: Request, admin: Admin, role: str | None, cases: Sequence[Case]
) -> Notice | None:
    done, subject, at = (request.query_params.get(name, "") for name in ("done", "of", "at"))
    if not (at.isascii() and at.isdigit() and len(at) < 12 and abs(time.time() - int(at)) < _SECONDS):
        return None
    if done in ("approve", "flow", "deny"):
        return _of_answer(done, subject, cases)
    if role != "admin":
        return None
    if done in ("revoke", "gone", "reset", "stale"):
        return await _of_task(done, subject, admin)
    is_paused = admin.registry.pause.state.paused
    if done == "resume" and not is_paused:
        return Notice("The pause is lifted.")
    if done == "paused_again" and is_paused:
        return Notice("Nothing was changed.", "Someone paused again after you opened that page.", "alert")
    return None


def _of_answer(decision: str, approval_id: str, cases: Sequence[Case]) -> Notice | None:
    case = next((case for case in cases if case.approval.id == approval_id), None)
    if case is None:
        return Notice("That request is no longer waiting.", "Outgate has no record of its outcome.", "alert")
    if case.is_pending:
        return None
    approval, (word, meaning, tone) = case.approval, outcome_of(case)
    # Compared with the stored answer, so that a second tap on the same button reads like the first.
    given = "deny" if approval.status == "denied" else "flow" if approval.flows else "approve"
    if approval.status == "answering":
        return Notice(f"{word}.", meaning, tone, approval)
    if not approval.actor:
        return Notice(_LATE, f"{word}. {meaning}", "alert", approval)
    if given != decision:
        first = {"deny": "denied it", "flow": "allowed it for the task", "approve": "approved it, once"}[
            given
        ]
        return Notice(_LATE, f"The {approval.actor} had already {first}. {meaning}", "alert", approval)
    # It could be taken for the answer to a question that has come since.
    if tone != "alert" and any(
        other.is_pending and other.approval.created_at > (approval.changed_at or 0) for other in cases
    ):
        return None
    if any(other.is_pending for other in cases):  # beside another question, it must say which it means
        return Notice(
            f"The previous request: {word.lower()}.", meaning, "alert" if tone == "alert" else "", approval
        )
    return Notice(f"{word}.", meaning, tone, approval)


async def _of_task(done: str, task_id: str, admin: Admin) -> Notice | None:
    try:
        task = await admin.registry.get(task_id)
    except NoSuchTask:
        if done == "revoke":
            return Notice("The task is revoked, and its connections are closed.")
        return Notice("The task has already ended.") if done == "gone" else None
    stuck = await reset_reason(task)
    if done == "reset" and not stuck:
        return Notice("The task is reset.")
    if done == "stale" and stuck:
        return Notice(
            "Nothing was changed.", "The task was reset, and has been stopped again since.", "alert"
        )
    if done == "stale":
        return Notice("Nothing was changed.", "The task is no longer frozen or at its limit.", "alert")
    return None
