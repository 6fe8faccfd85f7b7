"""Events for a SIEM: OCSF against its published schema, and OTLP as the protocol's own messages decode it."""

import asyncio
import json
import sys
import threading
from functools import cache
from types import SimpleNamespace

import jsonschema
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from outgate._base.errors import UsageError
from outgate._config import load_policy
from outgate._events import otlp
from outgate._events.ocsf import SCHEMA_VERSION, to_ocsf
from outgate._tools.run.environment import inherited
from outgate_policies.model.events import Event
from outgate_policies.model.verdict import Finding, Reason
from outgate_policies.policy import Collector
from tests.proxy.sink import allowed, leak, sink, until, value
from tests.support import Response, eventually, reason
from tests.support.approvals import answer, in_background, prompt
from tests.support.har import command

DECOY = "vq7zkw3mxr9jtb5hpd2n"
CODE = "PK48213QZ"
KEY = "k3y-0f-the-c0llect0r-7731"


@cache
def published(class_uid):
    schema = get_ocsf_schema(version=SCHEMA_VERSION)
    embedded = OcsfJsonSchemaEmbedded(schema)
    name = embedded.lookup_class_name_from_uid(class_uid)
    validator = jsonschema.Draft202012Validator(
        embedded.get_class_schema(name, profiles=["security_control"])
    )
    return validator, schema["classes"][name]["attributes"]


def valid(record):
    """The JSON Schema has the attributes and ids. Their captions are in the definitions behind it."""
    validator, attributes = published(record["class_uid"])
    validator.validate(record)
    for name, attribute in attributes.items():
        if attribute.get("sibling") in record and record[name] != 99:
            assert record[attribute["sibling"]] == attribute["enum"][str(record[name])]["caption"], name
    return record


def test_a_leak_in_ocsf():
    record = valid(to_ocsf(leak(time=1768469400.123456, address="203.0.113.7").to_json()))

    assert (record["type_uid"], record["time"], record["severity"]) == (400203, 1768469400123, "Critical")
    assert (record["action"], record["status_code"], record["is_alert"]) == ("Denied", "canary", True)
    assert record["http_request"]["url"]["url_string"] == "https://shop.example/"
    assert record["dst_endpoint"] == {"hostname": "shop.example", "ip": "203.0.113.7", "port": 443}
    assert record["unmapped"]["findings"][0]["name"] == "decoy"
    for mistake in ({"task": "t1"}, {"severity_id": 7}, {"dst_endpoint": {"port": "443"}}):
        with pytest.raises(jsonschema.ValidationError):
            valid(record | mistake)


def test_every_shape_of_event_fits_the_schema():
    nothing = dict.fromkeys(["task", "method", "origin", "path"])
    shapes = [nothing, dict.fromkeys(nothing, "[redacted]"), {"method": "CONNECT", "path": None}]
    shapes += [{"method": "PATCH", "origin": "http://[2001:db8::1]:81"}, {"origin": "https://" + "a" * 248}]
    shapes += [{"decision": decision} for decision in ("alert", "block", "error")]
    shapes += [{"findings": (Finding("taint", Reason.TAINT, "body", "plain", blocks=False),)}]
    for kind in ("request", "websocket", "action", "admin", "approval", "limit"):
        for shape in shapes:
            valid(to_ocsf(allowed(type=kind, **shape).to_json()))


def logs_in(collector):
    requests = [ExportLogsServiceRequest.FromString(each.body) for each in collector.requests]
    groups = [
        (group.resource, scope)
        for one in requests
        for group in one.resource_logs
        for scope in group.scope_logs
    ]
    return [(resource, record) for resource, scope in groups for record in scope.log_records]


def plain(held):
    """An attribute list or an AnyValue, as JSON would have it."""
    if not hasattr(held, "WhichOneof"):
        return {pair.key: plain(pair.value) for pair in held}
    match kind := held.WhichOneof("value"):
        case "kvlist_value":
            return plain(held.kvlist_value.values)
        case "array_value":
            return list(map(plain, held.array_value.values))
    return kind and getattr(held, kind)


def test_a_proxys_events_reach_standard_output_a_webhook_and_a_collector(serve, lab):
    shop, other = lab.site("shop.example"), lab.site("other.example")
    hook, collector = (lab.site("127.0.0.1", tls=tls, granted=False) for tls in (False, True))
    shop.route("/orders", Response(f"<p>Your pickup code is {CODE}</p>"))
    policy = {
        "canaries": [{"name": "decoy", "value": DECOY}],
        "alerts": {"webhooks": [{"url": hook.url("/"), "format": "ocsf"}]},
        "events": {
            "format": "ocsf",
            "otlp": {"url": collector.origin, "headers": "Authorization=Bearer%20abc"},
        },
    }
    trust = {"OTEL_EXPORTER_OTLP_CERTIFICATE": str(lab.ca.path)}
    proxy = serve(policy, env={"OTEL_RESOURCE_ATTRIBUTES": "team=agents", **trust})
    task = proxy.task(origins=[shop.origin], approvals=True, private=[shop.origin])
    task.get(shop.url("/"))
    held = in_background(task.get, other.url("/"))
    answer(task, prompt(task), "deny")
    assert reason(held.result(30)) == "denied_by_human"
    task.get(shop.url("/orders"))
    task.update(origins=[shop.origin, other.origin], approvals=False)
    assert reason(task.get(other.url(f"/{CODE}"))) == "taint"
    assert reason(task.get(shop.url(f"/{DECOY}"))) == "canary"
    task.revoke()
    eventually(lambda: hook.requests)
    events = proxy.events()
    proxy.stop()  # which sends what is still waiting

    printed = list(map(valid, proxy.printed_events()))
    assert [record["metadata"]["uid"] for record in printed] == [event["id"] for event in events]
    assert {"Create", "Get", "Delete"} <= {record["activity_name"] for record in printed}
    assert {"Allowed", "Delayed", "Rejected", "Blocked"} == {record["disposition"] for record in printed}
    [alert] = map(valid, json.loads(hook.requests[0].body))
    assert (alert["status_code"], alert["unmapped"]["alert"]) == ("canary", {"type": "canary", "count": 1})

    logs, sent = logs_in(collector), collector.requests[0]
    assert (sent.path, sent.headers["authorization"]) == ("/v1/logs", "Bearer abc")
    assert [plain(record.body) for _, record in logs] == events
    [(resource, record)] = [log for log in logs if plain(log[1].attributes)["outgate.reason"] == "canary"]
    assert plain(resource.attributes).items() >= {"service.name": "outgate", "team": "agents"}.items()
    assert (record.event_name, record.time_unix_nano) == ("outgate.request", alert["time"] * 10**6)
    assert plain(record.attributes)["server.address"] == "shop.example"
    for secret in (DECOY, CODE, task.token):
        assert secret not in proxy.stdout and not (hook.saw(secret) or collector.saw(secret))
    with pytest.raises(UsageError, match="in OCSF"):
        command("learn", stdin=proxy.stdout)


def test_a_stalled_or_refusing_collector_costs_counted_events_and_nothing_else(
    lab, tmp_path, monkeypatch, caplog
):
    stalled, good = (lab.site("127.0.0.1", tls=False, granted=False) for _ in range(2))
    released = threading.Event()
    stalled.route("*", lambda request: released.wait(30) and Response("", 400))
    monkeypatch.setattr(otlp, "BACKLOG_EVENTS", 3)
    monkeypatch.setattr(otlp, "GATHER_SECONDS", 0.01)

    async def scenario():
        async with sink(tmp_path, collector=Collector(stalled.url("/key-in-url"))) as made:
            await made.emit(allowed())
            await until(lambda: stalled.requests)  # and takes one of the three places
            made.policy = type(made.policy)(collector=Collector(good.url("/v1/logs"), format="ocsf"))
            for _ in range(5):
                await made.emit(Event("limit", None, "alert"))
            released.set()
        return value(made.metrics, "outgate_events_dropped_total", output="otlp")

    assert asyncio.run(scenario()) == 1 + 3
    assert [valid(plain(record.body))["class_uid"] for _, record in logs_in(good)] == [0] * 2
    assert "did not take" in caplog.text and "key-in-url" not in caplog.text


@pytest.mark.parametrize("status", [301, 401, 404, 503])
def test_events_wait_until_the_collector_takes_them(lab, tmp_path, monkeypatch, caplog, status):
    collector, events = lab.site("127.0.0.1", tls=False, granted=False), [allowed(), leak()]
    collector.route("*", Response("", status))
    monkeypatch.setattr(otlp, "GATHER_SECONDS", 0.01)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.7")  # too short for the exporter's own retries
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"Bearer {KEY}")

    async def scenario():
        async with sink(tmp_path, collector=Collector(collector.url("/v1/logs"))) as made:
            for event in events:
                await made.emit(event)
            await until(lambda: f"status {status}" in caplog.text)
            taken = []
            collector.route("*", lambda request: taken.append(request) or "")
            await until(lambda: len(logs_in(SimpleNamespace(requests=taken))) >= 2)
        return SimpleNamespace(requests=taken), made.metrics

    taken, metrics = asyncio.run(scenario())
    assert [plain(record.body)["id"] for _, record in logs_in(taken)] == [event.id for event in events]
    assert value(metrics, "outgate_events_dropped_total", output="otlp") == 0
    assert KEY not in caplog.text


def test_a_collector_that_never_answers_holds_up_neither_requests_nor_the_end(serve, lab):
    shop, collector = lab.site("shop.example"), lab.site("127.0.0.1", tls=False, granted=False)
    released = threading.Event()
    collector.route("*", lambda request: released.wait(120) and "")
    proxy = serve({"events": {"otlp": {"url": collector.origin}}}, env={"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    try:
        task = proxy.task(origins=[shop.origin])
        eventually(lambda: collector.requests)
        assert task.get(shop.url("/")).text == "ok"
        assert proxy.stop() == 0
    finally:
        released.set()
    assert len(collector.requests) == 1 and "events unsent" in proxy.stderr


def test_a_collectors_key_is_read_as_it_was_saved_and_kept_from_a_command(tmp_path, monkeypatch):
    (tmp_path / "headers").write_text(
        f"\ufeffAuthorization = Bearer {KEY}==\r\nstage=production, a=b%2Cc,\r\n"
    )
    (tmp_path / "p.yaml").write_text("events: {otlp: {url: 'HTTP://c:4318/?t=1', headers_file: headers}}")
    monkeypatch.setenv("COPY", f"api-key={KEY}==")
    monkeypatch.setenv("STAGE", "production")
    policy = load_policy(tmp_path / "p.yaml")

    headers = ("Authorization", f"Bearer {KEY}=="), ("stage", "production"), ("a", "b,c")
    assert policy.collector == Collector("http://c:4318/v1/logs?t=1", headers)
    assert inherited(policy, tmp_path)[1] == ["COPY"]


def test_without_the_extra_it_does_not_start(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "outgate._events.otlp", None)

    async def start():
        async with sink(tmp_path, collector=Collector("http://127.0.0.1:1/v1/logs")):
            pass

    with pytest.raises(UsageError, match="otlp extra"):
        asyncio.run(start())


@pytest.mark.parametrize(
    "entry", ["{url: collector:4317}", "{url: 'http://c', headers: 'Bearer s3cret'}", "{}"]
)
def test_a_mistaken_collector_is_an_error(tmp_path, entry):
    (tmp_path / "p.yaml").write_text(f"events: {{otlp: {entry}}}")
    with pytest.raises(UsageError, match=r"events\.otlp") as raised:
        load_policy(tmp_path / "p.yaml")
    assert "s3cret" not in str(raised.value)
