import asyncio
import base64
import json
import logging
import time
from dataclasses import replace
from email.utils import formatdate
from types import SimpleNamespace

import pytest
import standardwebhooks

from outgate._events.alerts import dispatch, outbox, sender
from outgate_addons.ports import Unavailable
from outgate_policies.model.verdict import Finding, Reason
from outgate_policies.policy import Webhook
from tests.proxy.sink import allowed, leak, sink, until, value
from tests.support import Response, free_port, redirect
from tests.support.proxy import files_in

SECRET = "whsec_" + base64.b64encode(b"a signing key of 24 byte").decode()


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(dispatch, "FIRST_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(dispatch, "LONGEST_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(dispatch, "SWEEP_SECONDS", 0.05)
    monkeypatch.setattr(dispatch, "GROUP_SECONDS", 600)
    monkeypatch.setattr(dispatch, "FLUSH_SECONDS", 60)


@pytest.fixture
def receiver(lab):
    """`.taken` holds what it accepted. Set `.up` to False for an outage."""
    site = lab.site("127.0.0.1", tls=False, granted=False)
    site.up, site.taken = True, []

    def answer(request):
        if not site.up:
            return Response(status=503)
        site.taken.append(request)
        return "ok"

    site.route("/hook*", answer)
    site.hooks = lambda **options: (Webhook(**{"url": site.url("/hook"), "secret": SECRET, **options}),)
    site.alerts = lambda: [json.loads(request.body) for request in site.taken]
    return site


def send(folder, hooks, *events, **policy):
    async def scenario():
        async with sink(folder, webhooks=hooks, **policy) as made:
            for event in events:
                await made.emit(event)

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("secret", "receivers_key"),
    [
        (SECRET, SECRET),
        (SECRET[6:], SECRET[6:]),
        ("a plain, long secret", b"a plain, long secret"),
        ("0f" * 16, b"0f" * 16),
        ("0f" * 16, "0f" * 16),
    ],
)
def test_the_standard_webhooks_library_accepts_the_signature(tmp_path, receiver, secret, receivers_key):
    send(tmp_path, receiver.hooks(secret=secret), event := leak())
    (request,) = receiver.taken
    library = standardwebhooks.Webhook(receivers_key)
    alert = library.verify(request.body, request.headers)
    assert (alert["type"], alert["data"]) == ("canary", {"count": 1, "events": [event.to_json()]})
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        library.verify(request.body + b" ", request.headers)


def test_a_webhook_without_a_secret_is_warned_of_and_sent_unsigned(tmp_path, receiver, caplog):
    send(tmp_path, receiver.hooks(secret=None), leak())
    assert caplog.text.count("alerts.webhooks[0] has no secret") == 1
    assert "webhook-signature" not in receiver.taken[0].headers


def test_a_webhook_gets_only_the_events_that_it_names(tmp_path, receiver):
    taint = allowed(
        decision="alert", reason=Reason.TAINT, findings=(Finding("taint", Reason.TAINT, "body", "plain"),)
    )
    private = allowed(decision="block", reason=Reason.PRIVATE_ADDRESS)
    held = {"type": "approval", "decision": "alert", "reason": Reason.NEEDS_HUMAN}
    pending, answered = (
        allowed(**held, extra={"status": "pending"}),
        allowed(**held, extra={"status": "denied"}),
    )
    hooks = receiver.hooks() + receiver.hooks(events=frozenset({"taint", "approval", "private_address"}))
    send(tmp_path, hooks, allowed(), leak(reason=Reason.AUTH_REQUIRED), taint, private, pending, answered)
    counts = sorted((alert["type"], alert["data"]["count"]) for alert in receiver.alerts())
    assert counts == [("approval", 1), ("canary", 1), ("private_address", 1), ("taint", 1)]


def test_each_tasks_first_leak_goes_at_once_and_shutdown_flushes_the_rest_as_one(tmp_path, receiver):
    async def scenario():
        async with sink(tmp_path, webhooks=receiver.hooks()) as made:
            for task in ["t1"] * 100 + ["t2"]:
                await made.emit(leak(task=task))
            await until(lambda: len(receiver.taken) == 2)
        async with sink(tmp_path) as made:
            assert not await made.store.documents(outbox.SPACE)

    asyncio.run(scenario())
    sizes = [(alert["data"]["count"], len(alert["data"]["events"])) for alert in receiver.alerts()]
    assert sizes == [(1, 1), (1, 1), (99, outbox.LISTED_EVENTS)]


def test_a_group_goes_when_its_window_ends_and_no_event_is_left_out(tmp_path, receiver, monkeypatch):
    # This clock stands still during a burst, so that all of it falls in one window on any machine.
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, time=time.time)
    monkeypatch.setattr(dispatch, "time", clock)
    monkeypatch.setattr(dispatch, "GROUP_SECONDS", 0.1)

    def counts():
        return sorted(alert["data"]["count"] for alert in receiver.alerts())

    async def scenario():
        async with sink(tmp_path, webhooks=receiver.hooks()) as made:
            for total in (50, 100):
                await asyncio.gather(*(made.emit(leak(task=f"t{number}")) for number in range(50)))
                await until(lambda total=total: sum(counts()) >= total)
                clock.now += 1

    asyncio.run(scenario())
    assert counts() == [1] * 10 + [45] * 2  # in each window five tasks alone, and the rest as one


def test_an_alert_is_retried_under_one_id_and_its_url_is_kept_nowhere(tmp_path, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    receiver.up = False

    async def scenario():
        async with sink(tmp_path, webhooks=receiver.hooks(url=receiver.url("/hook/s3cr3t"))) as made:
            await made.emit(leak())
            await until(lambda: len(receiver.requests) >= 3)
            assert b"s3cr3t" not in b"".join(files_in(tmp_path).values())
            receiver.up = True
            await until(lambda: value(made.metrics, "outgate_webhook_attempts_total", result="success"))

    asyncio.run(scenario())
    assert len(receiver.taken) == len({request.headers["webhook-id"] for request in receiver.requests}) == 1
    assert caplog.text.count("did not take an alert (status 503)") == 1 and "s3cr3t" not in caplog.text


def test_an_undelivered_alert_goes_after_a_restart(tmp_path, receiver):
    receiver.up = False
    send(tmp_path, receiver.hooks(), event := leak())
    receiver.up = True
    send(tmp_path, receiver.hooks())
    send(tmp_path, receiver.hooks())
    assert [alert["data"]["events"][0]["id"] for alert in receiver.alerts()] == [event.id]


def test_a_receiver_that_is_gone_does_not_hold_up_another(tmp_path, receiver):
    hooks = receiver.hooks(url=f"http://127.0.0.1:{free_port()}/") + receiver.hooks()

    async def scenario():
        async with sink(tmp_path, webhooks=hooks) as made:
            await made.emit(leak())
            await until(lambda: receiver.taken)  # not by the flush at shutdown, which tries every alert

    asyncio.run(scenario())
    assert len(receiver.taken) == 1


def test_the_queue_is_bounded_and_a_flood_of_one_kind_leaves_room_for_a_leak(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(dispatch, "QUEUED", 3)
    receiver.up = False

    async def scenario():
        async with sink(tmp_path, webhooks=receiver.hooks(events=frozenset({"canary", "read_only"}))) as made:
            for number in range(50):
                await made.emit(allowed(task=f"t{number}", decision="block", reason=Reason.READ_ONLY))
            await made.emit(leak())
            assert len(await made.store.documents(outbox.SPACE)) == 5
            receiver.up = True

    asyncio.run(scenario())
    assert "canary" in [alert["type"] for alert in receiver.alerts()]
    assert sum(alert["data"]["count"] for alert in receiver.alerts()) == 51


def test_a_leak_is_listed_behind_another_tasks_flood_that_filled_the_queue(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(dispatch, "QUEUED", 3)
    monkeypatch.setattr(dispatch, "GROUP_SECONDS", 0)
    receiver.up = False

    async def scenario():
        async with sink(tmp_path, webhooks=receiver.hooks()) as made:
            for task in ["loud"] * 50 + ["quiet"] + ["loud"] * 50:
                await made.emit(leak(task=task))
            assert len(await made.store.documents(outbox.SPACE)) == 4
            receiver.up = True
            await until(lambda: sum(alert["data"]["count"] for alert in receiver.alerts()) == 101)

    asyncio.run(scenario())
    assert "quiet" in [event["task"] for alert in receiver.alerts() for event in alert["data"]["events"]]


@pytest.mark.parametrize(
    ("status", "retry_after", "rest"),
    [
        (503, None, 0),
        (503, "120", 120),
        (503, formatdate(1090, usegmt=True), 90),
        (503, "9" * 400, 3600),
        (429, "soon", 30),
        (429, "-5", 30),
        (410, None, 3600),
    ],
    ids=lambda value: str(value)[:8],
)
def test_a_receiver_says_how_long_it_wants_to_rest(receiver, monkeypatch, status, retry_after, rest):
    monkeypatch.setattr(sender, "time", SimpleNamespace(time=lambda: 1000))
    receiver.route(
        "/busy", Response(status=status, headers={"Retry-After": retry_after} if retry_after else {})
    )
    (hook,) = receiver.hooks(url=receiver.url("/busy"))
    assert asyncio.run(sender.send(hook, "id", b"{}", None)) == (f"status {status}", rest)


@pytest.mark.parametrize("end", ["time", "reload"])
def test_a_resting_receiver_gets_no_alert_and_loses_none(tmp_path, receiver, monkeypatch, end):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, time=time.time)
    monkeypatch.setattr(dispatch, "time", clock)
    receiver.route("/busy", Response(status=429))

    async def scenario():
        async with sink(tmp_path, webhooks=receiver.hooks(url=receiver.url("/busy"))) as made:
            await made.emit(leak())
            await until(lambda: value(made.metrics, "outgate_webhooks_failing"))
            await made.emit(leak(task="t2"))
            await asyncio.sleep(0.2)
            assert len(receiver.requests) == 1
            receiver.route("/busy", "ok")
            if end == "time":
                clock.now += 31
            else:
                made.policy = replace(made.policy)
            await until(lambda: value(made.metrics, "outgate_webhook_attempts_total", result="success") == 2)
            assert not value(made.metrics, "outgate_webhooks_failing")

    asyncio.run(scenario())


def test_an_alert_goes_out_while_the_store_is_away(tmp_path, receiver):
    async def away(*_, **__):
        raise Unavailable("away")

    async def scenario():
        async with sink(tmp_path, webhooks=receiver.hooks()) as made:
            made.store.put = made.store.get = made.store.delete = made.store.documents = away
            receiver.up = False
            await made.emit(leak())
            await until(lambda: receiver.requests)
            receiver.up = True
            await until(lambda: receiver.taken)

    asyncio.run(scenario())
    assert len(receiver.taken) == 1


def test_replicas_send_each_alert_once_also_when_they_inherit_it(tmp_path, receiver, redis_url, monkeypatch):
    monkeypatch.setenv("OUTGATE_SECRET", "shared by all replicas")
    receiver.up = False

    def replica(name):
        return sink(tmp_path / name, webhooks=receiver.hooks(), store_url=redis_url)

    async def scenario():
        async with replica("a") as first, replica("b") as second:
            async with replica("leaving") as leaving:
                for task in ("t1", "t2", "t3"):
                    await leaving.emit(leak(task=task))
            await first.emit(leak(task="t4"))
            await second.emit(leak(task="t5"))
            await until(lambda: len(receiver.requests) > 30)
            receiver.up = True
            await until(lambda: len(receiver.taken) >= 5)

    asyncio.run(scenario())
    tasks = sorted(alert["data"]["events"][0]["task"] for alert in receiver.alerts())
    assert tasks == ["t1", "t2", "t3", "t4", "t5"]


def test_a_replica_leaves_an_alert_that_another_took_over_or_delivered_meanwhile(tmp_path, receiver):
    receiver.up = False
    send(tmp_path, receiver.hooks(), leak())

    async def scenario():
        async with sink(tmp_path) as made:
            quick, slow, slowest = replicas = [outbox.Outbox(made.store) for _ in range(3)]
            found = {replica: (await replica.adopt(lambda _: True))[0] for replica in replicas}
            for replica in replicas:
                replica.lease(found[replica], 60)
            await quick.save(found[quick])
            await slow.save(found[slow])
            assert (found[quick].finished, found[slow].finished) == (False, True)
            await quick.remove(found[quick])
            await slowest.save(found[slowest])
            assert found[slowest].finished and not await made.store.documents(outbox.SPACE)

    asyncio.run(scenario())


def test_redirects_and_proxy_variables_are_ignored(tmp_path, lab, receiver, monkeypatch):
    elsewhere = lab.site("127.0.0.1", tls=False, granted=False)
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, elsewhere.origin)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    receiver.route("/moved", redirect(elsewhere.url("/"), 307))
    send(tmp_path, receiver.hooks(url=receiver.url("/moved")), leak())
    assert receiver.requests and not elsewhere.connections


def test_a_receivers_certificate_is_checked_and_a_login_in_its_url_is_sent(tmp_path, lab, caplog):
    site = lab.site("127.0.0.1", granted=False)
    hooks = (Webhook(site.url("/").replace("//", "//bot:p%40ss@"), SECRET),)
    send(tmp_path, hooks, leak())
    assert not site.requests and "network.upstream_ca" in caplog.text
    send(tmp_path, hooks, upstream_ca=lab.ca.path)
    assert site.requests[0].headers["authorization"] == "Basic " + base64.b64encode(b"bot:p@ss").decode()


def test_page_text_cannot_mention_link_or_format_in_slack(tmp_path, receiver):
    path = "/`<!channel>\n*x*<https://evil.example|click>&@here\u202e"
    send(tmp_path, receiver.hooks(format="slack"), leak(path=path))
    (message,) = receiver.alerts()
    title, line = message["text"].split("\n")
    assert title == "*Outgate: Canary leak*" and "canary `decoy`" in line
    assert not any(mark in line for mark in ("<", ">", "s://", "@here", "\u202e", "shop.example"))
    assert "*x*" in line.split("`")[3] and message["unfurl_links"] is False
