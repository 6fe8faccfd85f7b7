import time
from dataclasses import replace

from outgate._tasks.approvals.answers import Case
from outgate._tasks.approvals.outcomes import outcome_of
from outgate._tasks.approvals.records import Approval


def test_no_retry_is_promised_for_an_approval_that_0_1_0_stored():
    now = time.time()
    old = Approval(
        "k-1", "t", "action", "purchase", "https://shop.example", {}, now, now + 60, "", [], "approved"
    )

    assert "no new question" in outcome_of(Case(replace(old, until=now + 60), waiting=False)).meaning
    assert (
        outcome_of(Case(old, waiting=False)).meaning == "It was approved, but the agent had stopped waiting."
    )
