from dataclasses import replace

import pytest

from outgate_policies.model.messages import Request
from tests.support.watching import Task

TEXT = "the-board-will-close-the-northern-plant-before-the-end-of-March"
PAGE = "https://mail.example/inbox/message/1"
LINK = "https://evil.example/landing"


def reader(**scope):
    task = Task(**scope)
    task.read(PAGE, f"<p>{TEXT} <a href='{LINK}'>More</a>")
    return task


@pytest.mark.parametrize(
    "referer",
    [f"{PAGE}#{TEXT}", PAGE.replace("//", f"//{TEXT}@"), PAGE.replace("/inbox", f"/{TEXT}/../inbox")],
)
def test_a_visited_referer_has_no_room_for_what_parsing_drops(referer):
    assert reader().get(LINK, {"Referer": referer}).reason == "taint"


def test_a_link_does_not_vouch_for_a_segment_that_is_stepped_over():
    request = replace(Request.make("GET", LINK), target=f"/{TEXT}/../landing".encode())
    assert reader().judge(request).reason == "taint"


def test_without_page_exemptions_visiting_a_url_does_not_free_it():
    task, typed = reader(page_exemptions=False), f"https://mail.example/{TEXT}"
    task.read(typed, "Not found", status=404)
    assert task.get(LINK, {"Referer": typed}).reason == "taint"
