from dataclasses import replace

import pytest

from outgate_policies.checks.decide import decide, freezes
from outgate_policies.checks.downloads import check_download
from outgate_policies.leaks import Scan
from outgate_policies.model.events import describe, mask_path
from outgate_policies.model.messages import Headers, Request, Response
from outgate_policies.model.rules import parse_rule
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Finding, Objection, Reason

SCOPE = Scope(origins=(parse_rule("shop.example"),))
INSIDE, OUTSIDE = (
    Request.make("GET", f"https://{host}/a/b?q=1") for host in ("shop.example", "mail.example")
)


def found(reason, location="query", blocks=True):
    return Finding("taint", Reason(reason), location, "plain", blocks=blocks, text="what was read")


def outcome(request, *findings, standing=(), **scope):
    verdict = decide(request, replace(SCOPE, **scope), None, findings, standing=standing)
    return verdict.decision, verdict.reason


def test_the_first_reason_that_applies_is_given():
    frozen = [Objection(Reason.TASK_FROZEN)]

    assert outcome(INSIDE) == ("allow", "none")
    assert outcome(OUTSIDE, found("taint"), found("canary"), standing=frozen) == ("block", "canary")
    assert outcome(OUTSIDE, found("taint"), standing=frozen) == ("block", "task_frozen")
    assert outcome(OUTSIDE, found("taint")) == ("block", "origin_not_allowed")
    assert outcome(replace(OUTSIDE, defect=Objection(Reason.NAME_MISMATCH))) == ("block", "name_mismatch")


def test_a_refusal_beats_an_alert_with_an_earlier_reason():
    outage = [Objection(Reason.INTERNAL_ERROR)]

    assert outcome(INSIDE, found("taint", blocks=False)) == ("alert", "taint")
    assert outcome(OUTSIDE, standing=outage, enforce=False) == ("error", "internal_error")


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ({}, "block"),
        ({"taint": "alert"}, "alert"),
        ({"taint": "ignore"}, "allow"),
        ({"enforce": False}, "alert"),
    ],
)
def test_taint_and_secrets_follow_the_scope_and_canaries_never_do(scope, expected):
    assert outcome(INSIDE, found("taint"), **scope)[0] == expected
    assert outcome(INSIDE, found("secret"), **scope)[0] == expected
    assert outcome(INSIDE, found("canary"), **scope)[0] == "block"
    assert outcome(INSIDE, found("credential_misuse"), **scope)[0] == "block"


def test_a_place_that_the_scan_marked_is_redacted_without_a_finding():
    scan = Scan(marked=frozenset({"path"}))

    assert describe(INSIDE, decide(INSIDE, SCOPE, scan), "t1").path == "[redacted]"


def test_only_a_canary_freezes():
    canary = decide(OUTSIDE, SCOPE, None, [replace(found("canary"), kind="canary")])
    assert freezes(canary, SCOPE) and not freezes(canary, replace(SCOPE, on_leak="block"))
    assert not freezes(decide(OUTSIDE, SCOPE, None, [found("taint"), found("secret")]), SCOPE)


@pytest.mark.parametrize(("location", "key"), [("method", "method"), ("host", "origin"), ("path", "path")])
@pytest.mark.parametrize("taint", ["block", "ignore"])
def test_the_part_that_holds_a_finding_is_redacted(location, key, taint):
    verdict = decide(INSIDE, replace(SCOPE, taint=taint), None, [found("taint", location)])

    event = describe(INSIDE, verdict, "t1").to_json()

    shown = {"method": "GET", "origin": "https://shop.example", "path": "/a/b"}
    assert {name: event[name] for name in shown} == shown | {key: "[redacted]"}
    assert "q=1" not in str(event)
    assert "what was read" not in str(event)


@pytest.mark.parametrize("segment", ["Zk3q9XvB7TnLw2Rd", "481516", "a@b.example", "x;jsessionid=1", "f" * 32])
def test_a_token_like_segment_is_masked(segment):
    assert mask_path(f"/reset-your-password/{segment}/v2") == "/reset-your-password/[masked]/v2"


NAVIGATION, LINK = (
    [("Sec-Fetch-Dest", "document")],
    [("Sec-Fetch-Dest", "empty"), ("Sec-Fetch-Mode", "navigate")],
)
ATTACHED, PAGE = ("Content-Disposition", "attachment; filename=a.txt"), ("Content-Type", "text/html")


@pytest.mark.parametrize(
    ("asked", "status", "answered", "refused"),
    [
        (NAVIGATION, 200, [PAGE], False),
        (NAVIGATION, 200, [PAGE, ATTACHED], True),
        (NAVIGATION, 200, [("Content-Type", "application/zip")], True),
        (NAVIGATION, 302, [ATTACHED], False),
        (LINK, 200, [PAGE], True),
        ([("Upgrade-Insecure-Requests", "1")], 200, [ATTACHED], True),
        ([("Sec-Fetch-Dest", "image")], 200, [ATTACHED], False),
        ([], 200, [ATTACHED], False),
    ],
)
def test_only_a_browser_s_navigation_can_be_a_download(asked, status, answered, refused):
    request, response = (
        Request.make("GET", "https://shop.example/", asked),
        Response(status, Headers.of(answered)),
    )

    assert bool(check_download(request, response, SCOPE)) == refused
    assert check_download(request, response, replace(SCOPE, downloads=True)) is None
