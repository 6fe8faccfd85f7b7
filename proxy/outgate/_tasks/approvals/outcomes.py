"""What became of a request that no longer waits for a person, in words that claim no more than is known."""

import time
from typing import Literal, NamedTuple

from outgate._tasks.approvals.answers import Case
from outgate_policies.model.verdict import Reason

_NOT_SENT = "Nothing was sent."
_TASK_STATES = {Reason.AUTH_REQUIRED: "Task ended", Reason.TASK_FROZEN: "Task frozen"}


class Outcome(NamedTuple):
    word: str
    meaning: str
    tone: Literal["allow", "alert", ""] = ""


def outcome_of(case: Case) -> Outcome:
    approval = case.approval
    if approval.status == "answering":
        if approval.has_lapsed:
            return Outcome("Timed out", f"An answer was given, but not stored in time. {_NOT_SENT}", "alert")
        return Outcome("Answered", "The answer is being stored.")
    if approval.status == "denied":
        return Outcome("Denied", _NOT_SENT)
    if approval.status == "outdated":
        return Outcome(
            "Not sent", "It was approved, but the order may have changed since it was shown.", "alert"
        )
    if approval.status == "pending" and case.obstacle:
        return Outcome(_TASK_STATES.get(case.obstacle, "Paused"), _NOT_SENT)
    if approval.status in ("pending", "timed_out"):
        return Outcome("Timed out", _NOT_SENT)
    if approval.kind == "widen_scope":
        gone = "" if case.waiting else " A request that the agent has given up is not sent."
        return Outcome("Approved", f"The origin was added to the task.{gone}", "allow")
    if approval.status == "approved":
        return _unused(case)
    if approval.logged.get("action"):
        return Outcome("Approved", "The browser kit was told to go ahead.", "allow")
    if approval.status == "done":
        return Outcome("Approved", "It was sent, and the site answered.", "allow")
    if approval.failure:
        meaning = f"No response came ({_words(approval.failure)}), but it may have had its effect."
        return Outcome("Approved", meaning, "alert")
    return Outcome("Approved", "It was released, and no response is on record.", "allow")


def _unused(case: Case) -> Outcome:
    approval = case.approval
    if case.waiting and not (approval.failure or case.obstacle or approval.has_lapsed):
        return Outcome("Approved", "It is about to be sent.", "allow")
    if approval.failure not in (None, Reason.NONE):
        why = f"It was approved, but failed before it left ({_words(str(approval.failure))})."
    elif case.obstacle:
        why = "It was approved, but its task was stopped first."
    else:
        why = "It was approved, but the agent had stopped waiting."
    if approval.until is None:  # 0.1.0 stored it, and knew its request by another fingerprint
        return Outcome("Not sent", why, "alert")
    if approval.has_lapsed or case.obstacle is Reason.AUTH_REQUIRED:
        retry = "The approval is no longer valid."
    else:
        until = time.strftime("%H:%M:%S UTC", time.gmtime(approval.until))
        going = "the task may go on and " if case.obstacle else ""
        retry = f"If {going}the agent repeats it before {until}, it is sent once, with no new question."
    return Outcome("Not sent", f"{why} {retry}", "alert")


def _words(reason: str) -> str:
    return reason.replace("_", " ")
