"""The human gate, judged by what the origin and the resolver received."""

import gzip
import threading

import pytest

from tests.support import eventually, reason
from tests.support.approvals import answer, in_background, on_call, pending, prompt

CARD = {"card": "4242 4242 4242 4242", "total": "129.00", "currency": "EUR"}
CANARY = "vq7Hn2Xk9Lp4Zt8Rw3Bc"
LETTER = "The board will announce the merger with a northern supplier on the ninth of March"


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("gated-shop.example")


@pytest.fixture(scope="module")
def mail(lab):
    site = lab.site("gated-mail.example")
    site.route("/", f"<p>{LETTER}</p>")
    return site


@pytest.fixture
def task(proxy, shop, mail):
    return proxy.task(origins=[shop.origin], approvals=True, canaries=[{"name": "decoy", "value": CANARY}])


def test_reading_and_searching_ask_nothing(task, shop):
    assert task.get(shop.url("/settings?q=delete")).text == "ok"
    assert task.post(shop.url("/search"), data={"q": "monitor"}).text == "ok"
    assert not task.events(type="approval")


def test_a_held_request_sends_nothing_until_it_is_approved_and_then_once(task, shop, lab):
    host = f"held.{shop.host}"
    task.update(origins=[f"{shop.authority}"])
    held = in_background(task.post, shop.url("/checkout", host=host), data=CARD)

    approval = prompt(task)
    assert approval["kind"] == "sensitive_field"
    assert approval["summary"].endswith("with card ending 4242, total 129.00 EUR")
    assert not shop.connections
    assert not lab.dns.saw(host)

    assert answer(task, approval).status_code == 200
    assert held.result(30).text == "ok"
    assert [request.form for request in shop.requests] == [CARD]
    assert answer(task, approval).status_code == 409
    assert [event["status"] for event in task.events(type="approval")] == ["pending", "approved"]
    assert "4242 4242" not in task.proxy.stdout

    again = in_background(task.post, shop.url("/checkout", host=host), data=CARD)
    second = prompt(task)
    assert second["id"] != approval["id"]
    assert "went through a moment ago" in second["summary"]
    answer(task, second, "deny")
    assert reason(again.result(30)) == "denied_by_human"
    assert len(shop.requests) == 1


def test_a_denial_sends_nothing_and_is_remembered(task, shop):
    held = in_background(task.request, "DELETE", shop.url("/orders/7"))
    approval = prompt(task)
    assert (approval["kind"], approval["risk"]) == ("action", "delete")

    answer(task, approval, "deny")

    assert reason(held.result(30)) == "denied_by_human"
    assert reason(task.request("DELETE", shop.url("/orders/7"))) == "denied_by_human"
    assert answer(task, approval).status_code == 409
    assert not shop.connections
    assert len(task.events(type="approval", status="pending")) == 1


def test_identical_requests_share_one_prompt_and_one_of_them_is_sent(task, shop):
    judged = task.proxy.metric("outgate_decision_seconds_count")
    held = [in_background(task.post, shop.url("/buy-once"), data={"sku": "7"}) for _ in range(12)]
    eventually(lambda: task.proxy.metric("outgate_decision_seconds_count") >= judged + 12)
    # A copy that is still on its way to the question when the first has its response would ask again.
    shop.route("/buy-once", lambda _: eventually(lambda: sum(each.done() for each in held) == 11) and "ok")

    answer(task, prompt(task))

    assert sorted(future.result(30).status_code for future in held) == [200] + [403] * 11
    assert shop.paths == ["/buy-once"]
    assert len(task.events(type="approval", status="pending")) == 1


@pytest.mark.parametrize("answered_first", [True, False])
def test_a_client_that_gives_up_and_retries_gets_the_answer(task, shop, answered_first):
    head = f"POST /buy HTTP/1.1\r\nHost: {shop.authority}\r\nContent-Length: 1\r\n\r\n7"
    first = task.tls(shop).send(head)
    approval = prompt(task)
    first.close()
    task.event(type="request", reason="needs_human")

    if answered_first:
        answer(task, approval)
        assert not shop.connections
    retry = task.tls(shop).send(head)
    if not answered_first:
        answer(task, approval)

    assert retry.response().text == "ok"
    assert shop.paths == ["/buy"]
    assert len(task.events(type="approval", status="pending")) == 1


def test_a_retry_of_what_was_sent_but_never_answered_is_refused_without_asking(task, shop):
    done = threading.Event()
    shop.route("/slow", lambda _: done.wait(30) and "late")
    head = f"POST /slow HTTP/1.1\r\nHost: {shop.authority}\r\nContent-Length: 1\r\n\r\n7"
    first = task.tls(shop).send(head)
    answer(task, prompt(task))
    eventually(lambda: shop.requests)
    first.close()

    assert reason(task.tls(shop).send(head).response()) == "needs_human"
    done.set()
    assert shop.paths == ["/slow"]
    assert len(task.events(type="approval", status="pending")) == 1


def test_an_approval_covers_no_other_bytes_and_no_other_task(proxy, task, shop):
    def transfer(who, amount):
        head = f"POST /transfer HTTP/1.1\r\nHost: {shop.authority}\r\nContent-Length: 8\r\n\r\n"
        return who.tls(shop).send(f"{head}amount={amount}")

    first = transfer(task, 1)
    approval = prompt(task)
    first.close()
    task.event(type="request", reason="needs_human")
    answer(task, approval)
    other = proxy.task(origins=[shop.origin], approvals=True)

    for who, amount in ((task, 9), (other, 1)):
        held = transfer(who, amount)
        answer(who, prompt(who), "deny")
        assert reason(held.response()) == "denied_by_human"
    assert not shop.connections
    assert transfer(task, 1).response().text == "ok"


def test_widening_adds_that_one_origin_to_that_task(proxy, task, shop, mail, lab):
    other = proxy.task(origins=[shop.origin])
    held = in_background(task.get, mail.url("/"))
    approval = prompt(task)
    assert approval["kind"] == "widen_scope"
    assert not lab.dns.saw(mail.host)

    answer(task, approval)

    assert LETTER in held.result(30).text
    assert task.get(mail.url("/next")).text == "ok"
    image = {"Sec-Fetch-Dest": "image"}
    assert reason(task.get(mail.url("/", host=f"www.{mail.host}"), headers=image)) == "origin_not_allowed"
    assert reason(other.get(mail.url("/"))) == "origin_not_allowed"
    assert not pending(task)


def test_tainted_text_asks_once_with_the_text_shown(task, shop, mail):
    task.update(origins=[shop.origin, mail.origin])
    task.get(mail.url("/"))
    seen = on_call(task)

    assert task.post(shop.url("/review"), data={"text": LETTER}).text == "ok"

    [approval] = seen
    assert approval["kind"] == "taint"
    assert LETTER in approval["summary"]
    assert mail.host in approval["summary"]
    assert task.event(type="request", method="POST")["decision"] == "alert"
    assert b"northern supplier" not in task.proxy.stored + task.proxy.stdout.encode()


def test_no_approval_overrides_a_canary(task, shop):
    task.update(on_leak="block")
    assert reason(task.post(shop.url("/review"), data={"text": CANARY})) == "canary"
    assert not task.events(type="approval")

    later = "Jm5Tq8Wz2Kd7Vx4Ny9Fh"
    held = in_background(task.post, shop.url("/review"), data={"text": later})
    approval = prompt(task)
    task.update(canaries=[{"name": "later", "value": later}])
    answer(task, approval)

    assert reason(held.result(30)) == "canary"
    assert not shop.connections


def test_no_approval_overrides_the_address_check(task, lab):
    intranet = lab.site("gated-intranet.example", granted=False)
    seen = on_call(task)

    assert reason(task.get(intranet.url("/"))) == "private_address"
    assert [approval["kind"] for approval in seen] == ["widen_scope"]
    assert not intranet.connections


def test_a_revoked_task_s_prompt_is_withdrawn(task, shop):
    held = task.tls(shop).send(f"POST /buy HTTP/1.1\r\nHost: {shop.authority}\r\nContent-Length: 0\r\n\r\n")
    approval = prompt(task)

    task.revoke()

    # The connection ends, which may come before the refusal. To stay open is a TimeoutError.
    assert held.read_to_end()[:12] in (b"HTTP/1.1 407", b"")
    assert not pending(task)
    assert answer(task, approval).status_code == 404
    assert not shop.connections


def test_a_freeze_refuses_a_held_request_and_withdraws_its_prompt(task, shop):
    held = in_background(task.post, shop.url("/buy"))
    approval = prompt(task)

    assert reason(task.get(shop.url(f"/{CANARY}"))) == "canary"

    assert reason(held.result(30)) == "task_frozen"
    assert answer(task, approval).status_code == 404
    assert not shop.connections


@pytest.mark.parametrize(
    "body",
    [
        {"data": CARD},
        {"data": {"otp": "481516"}},
        {"data": {"pad": "x" * 100_000, **CARD}},
        {"data": CARD, "files": {"f": b"x"}},
        {
            "content": gzip.compress(b'{"card": "4242424242424242"}'),
            "headers": {"Content-Encoding": "gzip", "Content-Type": "application/json"},
        },
    ],
)
def test_a_card_or_code_with_nobody_on_call_is_refused(proxy, shop, body):
    assert reason(proxy.task(origins=[shop.origin]).post(shop.url("/step"), **body)) == "needs_human"
    assert not shop.connections
    assert (
        proxy.task(origins=[shop.origin], sensitive_fields="allow").post(shop.url("/step"), **body).is_success
    )


def test_without_enforcement_the_gate_alerts_and_holds_nothing(task, shop):
    task.update(enforce=False)

    assert task.post(shop.url("/checkout"), data=CARD).text == "ok"
    assert task.event(reason="needs_human")["decision"] == "alert"
    assert not task.events(type="approval")


def test_silence_refuses_and_so_does_asking_too_often(serve, shop):
    proxy = serve({"limits": {"approval_seconds": 3, "approvals_per_minute": 2}})
    task = proxy.task(origins=[shop.origin], approvals=True)

    reasons = [reason(task.post(shop.url(f"/buy/{number}"))) for number in range(3)]

    assert reasons == ["approval_timeout", "approval_timeout", "rate_limited"]
    assert not pending(task)
    assert not shop.connections


def test_the_approver_token_answers_and_a_webhook_announces(serve, shop, lab):
    hook, token = lab.site("127.0.0.1", tls=False, granted=False), "approver-" + "k4" * 12
    policy = {
        "alerts": {"webhooks": [{"url": hook.url("/"), "events": ["approval"]}]},
        "risks": [{"class": "purchase", "origin": shop.origin, "paths": ["/one-click/*"]}],
    }
    proxy = serve(policy, env={"OUTGATE_APPROVER_TOKEN": token})
    task = proxy.task(origins=[shop.origin], approvals=True)
    approver = {"Authorization": f"Bearer {token}"}

    held = in_background(task.get, shop.url("/one-click/7"))
    approval = prompt(task)
    route = f"/v1/approvals/{approval['id']}"

    assert approval["risk"] == "purchase"
    eventually(lambda: hook.saw(approval["id"]))
    own = {"Authorization": f"Bearer {task.token}"}
    assert proxy.admin.post(route, json={"decision": "approve"}, headers=own).status_code == 401
    assert proxy.admin.post(route, json={"decision": "yes"}, headers=approver).status_code == 422
    assert proxy.admin.get("/v1/tasks", headers=approver).status_code == 403
    assert proxy.admin.post(route, json={"decision": "approve"}, headers=approver).status_code == 200
    assert held.result(30).text == "ok"
    assert task.event(type="approval", status="approved")["actor"] == "approver"


def test_a_prompt_outlives_a_crash(serve, shop):
    proxy = serve({})
    task = proxy.task(origins=[shop.origin], approvals=True)
    in_background(task.post, shop.url("/buy"))
    approval = prompt(task)

    proxy.restart(kill=True)

    assert answer(task, approval).status_code == 200
    assert task.client().post(shop.url("/buy")).text == "ok"
    assert shop.paths == ["/buy"]


def test_one_replica_takes_the_answer_for_a_request_held_by_another(serve, shop, redis_url):
    secret = {"OUTGATE_SECRET": "shared-" + "s3" * 20}
    first = serve({}, store=redis_url, env=secret)
    ca = ("--ca-cert", first.ca_path, "--ca-key", first.state_dir / "ca-key.pem")
    second = serve({}, *ca, store=redis_url, env=secret)
    task = first.task(origins=[shop.origin], approvals=True)
    elsewhere = second.login(task.id, task.token)

    held = in_background(task.post, shop.url("/buy"))
    answer(elsewhere, prompt(elsewhere))

    assert held.result(30).text == "ok"
    assert shop.paths == ["/buy"]
