"""Events for a SIEM: OCSF against its published schema, and OTLP as the protocol's own messages decode it."""

import asyncio
import json
import sys
import threading
from functools import cache

import jsonschema
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from outgate._base.errors import UsageError
from outgate._config import load_policy
from outgate._events import otlp
from outgate._events.ocsf import SCHEMA_VERSION, to_ocsf
from outgate_policies.model.events import Event
from outgate_policies.model.verdict import Finding, Reason
from outgate_policies.policy import Collector
from tests.proxy.sink import allowed, leak, sink, until, value
from tests.support import Response, eventually, reason
from tests.support.approvals import answer, in_background, prompt
from tests.support.har import command

DECOY = "vq7zkw3mxr9jtb5hpd2n"


@cache
def published(class_uid):
    schema = get_ocsf_schema(version=SCHEMA_VERSION)
    embedded = OcsfJsonSchemaEmbedded(schema)
    name = embedded.lookup_class_name_from_uid(class_uid)
    validator = jsonschema.Draft202012Validator(embedded.get_class_schema(name, profiles=["security_control"]))
    return validator, schema["classes"][name]["attributes"]


def valid(record):
    """The JSON Schema has the attributes and ids. Their captions are in the definitions that it is made from."""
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
    groups = [(group.resource, scope) for one in requests for group in one.resource_logs for scope in group.scope_logs]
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
    hook, collector = (lab.site("127.0.0.1", tls=False, granted=False) for _ in range(2))
    policy = {
        "canaries": [{"name": "decoy", "value": DECOY}],
        "alerts": {"webhooks": [{"url": hook.url("/"), "format": "ocsf"}]},
        "events": {"format": "ocsf", "otlp": {"url": collector.origin, "headers": "Authorization=Bearer%20abc"}},
    }
    proxy = serve(policy, env={"OTEL_RESOURCE_ATTRIBUTES": "team=agents"})
    task = proxy.task(origins=[shop.origin], approvals=True)
    task.get(shop.url("/"))
    held = in_background(task.get, other.url("/"))
    answer(task, prompt(task), "deny")
    assert reason(held.result(30)) == "denied_by_human"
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
    assert DECOY not in proxy.stdout and not (hook.saw(DECOY) or collector.saw(DECOY))
    with pytest.raises(UsageError, match="in OCSF"):
        command("learn", stdin=proxy.stdout)


def test_a_stalled_or_refusing_collector_costs_counted_events_and_nothing_else(lab, tmp_path, monkeypatch, caplog):
    stalled, good = (lab.site("127.0.0.1", tls=False, granted=False) for _ in range(2))
    released = threading.Event()
    stalled.route("*", lambda request: released.wait(30) and Response("", 400))
    monkeypatch.setattr(otlp, "BACKLOG_EVENTS", 3)
    monkeypatch.setattr(otlp, "GATHER_SECONDS", 0.01)

    async def scenario():
        async with sink(tmp_path, collector=Collector(stalled.url("/key-in-url"))) as made:
            await made.emit(allowed())
            await until(lambda: stalled.requests)
            made.policy = type(made.policy)(collector=Collector(good.url("/v1/logs"), format="ocsf"))
            for _ in range(5):
                await made.emit(Event("limit", None, "alert"))
            released.set()
        return value(made.metrics, "outgate_events_dropped_total", output="otlp")

    assert asyncio.run(scenario()) == 1 + 2
    assert [valid(plain(record.body))["class_uid"] for _, record in logs_in(good)] == [0] * 3
    assert "did not take" in caplog.text and "key-in-url" not in caplog.text


def test_without_the_extra_it_does_not_start(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "outgate._events.otlp", None)

    async def start():
        async with sink(tmp_path, collector=Collector("http://127.0.0.1:1/v1/logs")):
            pass

    with pytest.raises(UsageError, match="`otlp` extra"):
        asyncio.run(start())


@pytest.mark.parametrize("entry", ["{url: collector:4317}", "{url: 'http://c', headers: 'Bearer s3cret'}", "{}"])
def test_a_mistaken_collector_is_an_error(tmp_path, entry):
    (tmp_path / "p.yaml").write_text(f"events: {{otlp: {entry}}}")
    with pytest.raises(UsageError, match=r"events\.otlp") as raised:
        load_policy(tmp_path / "p.yaml")
    assert "s3cret" not in str(raised.value)
