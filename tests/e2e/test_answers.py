"""What becomes of an approval when things go wrong around it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.proxy.console.helpers import signed_in
from tests.support import eventually, free_port, reason
from tests.support.approvals import answer, in_background, pending, prompt
from tests.support.mitmdump import under_mitmdump
from tests.support.replicas import two_replicas

RACES = 12


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("race.example")


@pytest.fixture(scope="module")
def replicas(serve, shop, tmp_path_factory):
    return two_replicas(serve, tmp_path_factory.mktemp("redis"), {"limits": {"approvals_per_minute": 100}})


def test_of_two_answers_that_race_only_the_winner_is_logged_or_widens(replicas, shop, lab):
    here = replicas[0].task(origins=[], approvals=True)
    there, approved = replicas[1].login(here.id, here.token), []
    with ThreadPoolExecutor(2) as pool:
        for number in range(RACES):
            host = f"n{number}.race.example"
            held = in_background(here.get, shop.url(host=host), headers={"Sec-Fetch-Dest": "document"})
            approval, order = prompt(here), [here, there] if number % 2 else [there, here]
            yes, no = pool.map(answer, order, [approval] * 2, ["approve", "deny"])

            assert sorted([yes.status_code, no.status_code]) == [200, 409]
            assert reason(held.result(30)) == (None if yes.is_success else "denied_by_human")
            assert lab.dns.saw(host) == yes.is_success
            approved += [approval["origin"]] if yes.is_success else []

    assert replicas[1].admin.get(f"/v1/tasks/{here.id}").json()["widened"] == sorted(approved)
    there.events()  # which writes out that replica's own
    assert sorted(event["origin"] for event in here.events(type="approval", status="approved")) == sorted(
        approved
    )
    assert len(here.events(type="approval")) == 2 * RACES


def test_one_replica_knows_that_the_other_s_agent_has_hung_up(replicas, shop):
    here = replicas[0].task(origins=[shop.origin], approvals=True)
    there = replicas[1].login(here.id, here.token)
    wire = here.tls(shop).send(f"POST /buy HTTP/1.1\r\nHost: {shop.authority}\r\nContent-Length: 0\r\n\r\n")
    assert prompt(there)["waiting"]

    wire.close()

    eventually(lambda: not prompt(there)["waiting"])
    assert "the agent had stopped waiting" in answer(there, prompt(there)).json()["notice"]
    assert not shop.connections


@pytest.mark.parametrize("host", ["serve", "mitmdump"])
def test_an_approval_outlasts_a_closed_port_and_a_held_agent_is_told_of_a_shutdown(
    host, serve, lab, tmp_path
):
    shop, closed = lab.site("stop.example"), free_port()
    lab.grant([shop.host], closed)
    proxy = serve() if host == "serve" else under_mitmdump(lab, tmp_path, {})
    origin = f"https://{shop.host}:{closed}"
    task = proxy.task(origins=[origin, shop.origin], approvals=True)
    held = in_background(task.post, f"{origin}/buy")
    answer(task, prompt(task))

    assert held.result(30).status_code == 502
    console = signed_in(proxy)
    assert "failed before it left (upstream failure)" in console.get("").text
    assert task.post(f"{origin}/buy").status_code == 502 and not pending(task)
    page = console.get(f"tasks/{task.id}").text
    assert "2 failed" in page and " passed" not in page

    held = in_background(task.post, shop.url("/buy"))
    prompt(task)
    proxy.stop()
    refusal = held.result(30)
    assert (refusal.status_code, refusal.json()["retry"]) == (503, True)
    assert "shutting down" in refusal.json()["message"] and not shop.connections
