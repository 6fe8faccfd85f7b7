import json
import sqlite3
from contextlib import closing

import httpx
import pytest

from outgate._store import FILE_NAME
from outgate._web.admin.server import CONNECTIONS
from outgate._web.app import openapi
from tests.support import Wire, reason
from tests.support.programs import ROOT

STANDING, LAUNCHER, APPROVER = (f"{role}-0123456789abcdef" for role in ("standing", "launcher", "approver"))
DECOY, OWN = "Zq8xV2mK9pLw4RtY7uB3nD6s", "my own words about monitors"
POLICY = {
    "profiles": {"shopping": {"origins": ["shop.example"], "taint": "alert"}},
    "tasks": {"nightly": {"profile": "shopping", "token_env": "NIGHTLY"}},
    "limits": {"failed_logins_per_minute": 40},
}


@pytest.fixture(scope="module")
def proxy(serve):
    env = {"NIGHTLY": STANDING, "OUTGATE_LAUNCHER_TOKEN": LAUNCHER, "OUTGATE_APPROVER_TOKEN": APPROVER}
    return serve(POLICY, "--metrics-listen", "127.0.0.1:0", env=env)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_the_published_document_is_current():
    published = json.loads((ROOT / "docs/openapi.json").read_text())

    def outline(document):
        """Less the spelling of schemas, which differs between versions of pydantic."""
        paths = document["paths"].items()
        routes = {
            (path, method): (route["description"], set(route["responses"]), len(route.get("parameters", ())))
            for path, methods in paths
            for method, route in methods.items()
        }
        return routes, {
            name: {key: each.get("description") for key, each in schema.get("properties", {}).items()}
            for name, schema in document["components"]["schemas"].items()
        }

    assert outline(published) == outline(openapi()), "run: python -m outgate._web > docs/openapi.json"


def test_every_route_but_the_probes_needs_a_token(proxy):
    for path, methods in openapi()["paths"].items():
        for method in methods:
            url = path.replace("{id}", "nightly")
            answer = proxy.admin.request(method, url, headers={"Authorization": ""}, content=b"{")
            is_probe = path in ("/healthz", "/readyz", "/metrics", "/ca.pem")
            assert answer.status_code == (200 if is_probe else 401), path


def test_the_metrics_port_has_only_the_probes(proxy):
    url = proxy.stderr.split("metrics listening on ")[1].split()[0]
    assert proxy.admin.get(f"{url}/ca.pem").content == proxy.ca_path.read_bytes()
    assert "outgate_tasks_active 1.0" in proxy.admin.get(f"{url}/metrics").text
    assert proxy.admin.get(f"{url}/v1/tasks").status_code == 404


def test_secrets_are_neither_shown_again_nor_stored_in_the_clear(proxy):
    task = proxy.task(profile="shopping", own_text=[OWN], canaries=[{"name": "decoy", "value": DECOY}])
    shown = proxy.admin.get(f"/v1/tasks/{task.id}").json()
    assert (shown["scope"]["origins"], shown["scope"]["taint"]) == (["shop.example"], "alert")
    assert shown["scope"]["canaries"] == [{"name": "decoy", "home": None}]
    assert task.created["proxy_url"] == task.proxy_url
    seen = proxy.admin.get("/v1/tasks").content + json.dumps(proxy.events()).encode()
    seen += proxy.stored
    assert task.id.encode() in seen
    assert not [secret for secret in (task.token, STANDING, DECOY, OWN) if secret.encode() in seen]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"origins": ["shop.example", "*.github.io"]}, "origins[1]"),
        ({"orgins": [DECOY]}, "orgins"),
        ({"profile": "absent"}, "profile"),
        ({"ttl_seconds": 0}, "ttl_seconds"),
        ({"canaries": [{"value": DECOY}]}, "canaries[0].name"),
        ({"canaries": [{"name": "a", "value": "short"}]}, "canaries[0].value"),
        ({"own_text": DECOY}, "own_text"),
        ({"own_text": ["\ud800"]}, "own_text[0]"),
        ({"\ud800": 1}, None),
        (b'{"taint": "block", "taint": "ignore"}', "taint"),
        (b'{"own_text": ["' + DECOY.encode(), None),
        (b'{"ttl_seconds": ' + b"9" * 5000 + b"}", None),
        (b"[" * 100_000, None),
        (b"\xff\xfe\xfd", None),
        (b"[]", None),
        (b"", None),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_scope_gets_its_field_named_and_makes_nothing(proxy, body, field):
    answer = proxy.admin.post("/v1/tasks", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (answer.status_code, answer.json()["field"]) == (422, field)
    assert DECOY not in answer.text and proxy.metric("outgate_tasks_active") == 1


def test_a_body_saved_with_a_byte_order_mark_is_read(proxy):
    task = proxy.task()
    answer = proxy.admin.patch(f"/v1/tasks/{task.id}", content='{"taint": "alert"}'.encode("utf-8-sig"))
    assert answer.json()["scope"]["taint"] == "alert"


def test_an_oversized_body_is_refused_before_it_is_sent(proxy):
    wire = Wire.open(proxy.admin_port)
    wire.send(f"POST /v1/tasks HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {proxy.admin_token}\r\n")
    wire.send("Content-Length: 1048577\r\n\r\n")
    assert wire.response().status_code == 413
    assert proxy.admin.post("/v1/tasks", content=iter([b" " * 1048577])).status_code == 413


def test_a_standing_task_can_be_reset_but_not_changed(proxy):
    assert proxy.admin.patch("/v1/tasks/nightly", json={"taint": "ignore"}).status_code == 409
    assert proxy.admin.delete("/v1/tasks/nightly").status_code == 409
    assert proxy.admin.post("/v1/tasks/nightly/reset").json()["expires_at"] is None


def test_each_action_is_an_event_that_outlives_the_task(proxy):
    task = proxy.task(profile="shopping")
    task.update(taint="block")
    task.reset()
    task.revoke()
    assert [(event["action"], event["actor"]) for event in task.events(type="admin")] == [
        (f"{verb}_task", "admin") for verb in ("create", "update", "reset", "revoke")
    ]
    assert proxy.events(task=task.id, limit=1) == task.events(type="admin")
    assert proxy.admin.get(f"/v1/tasks/{task.id}").status_code == 404


@pytest.mark.parametrize("query", [{"after": "soon"}, {"limit": 0}, {"task_id": "a"}, {"after": "9" * 30}])
def test_a_bad_query_names_its_parameter(proxy, query):
    answer = proxy.admin.get("/v1/events", params=query)
    assert (answer.status_code, [answer.json()["field"]]) == (422, list(query))


def test_the_launcher_makes_tasks_from_profiles_and_revokes_only_those(proxy):
    def call(method, path="", **body):
        return proxy.admin.request(method, f"/v1/tasks{path}", json=body, headers=bearer(LAUNCHER))

    assert call("POST", origins=["*"]).status_code == 403
    assert call("POST", profile=None).status_code == 403
    assert call("POST", profile="shopping", ttl_seconds=9).status_code == 403
    own = call("POST", profile="shopping", own_text=[OWN]).json()["id"]
    others = proxy.task().id
    refused = [("GET", ""), ("GET", f"/{own}"), ("PATCH", f"/{own}"), ("POST", f"/{own}/reset")]
    assert {call(*each).status_code for each in [*refused, ("DELETE", f"/{others}")]} == {403}
    assert call("DELETE", f"/{own}").status_code == 204


def test_the_approver_has_no_say_over_tasks_or_events(proxy):
    assert proxy.admin.post("/v1/tasks", json={}, headers=bearer(APPROVER)).status_code == 403
    assert proxy.admin.get("/v1/events", headers=bearer(APPROVER)).status_code == 403


def test_no_token_of_outgates_reaches_an_origin(proxy, lab):
    shop = lab.site("shop.example")
    task, other = proxy.task(origins=[shop.origin]), proxy.task()
    for token in (task.token, other.token, STANDING, LAUNCHER, APPROVER, proxy.admin_token):
        assert reason(task.post(shop.url("/"), content=f"key={token}")) == "credential_misuse"
    assert not shop.requests
    assert task.post(shop.url("/"), content="key=harmless").status_code == 200


def test_an_auto_listener_keeps_its_port_across_a_restart_and_closes_with_its_task(proxy, lab):
    shop = lab.site("shop.example", tls=False)
    task = proxy.task(origins=[shop.origin], listener="auto")
    with httpx.Client(proxy=task.created["listener_url"], trust_env=False, timeout=30) as client:
        # What remains of this connection also keeps the kernel from giving the port to another test.
        assert client.get(shop.url("/")).text == "ok"
        proxy.restart(kill=True)
        assert client.get(shop.url("/")).text == "ok"
    task.update(listener=False)
    with pytest.raises(ConnectionRefusedError):
        Wire.open(httpx.URL(task.created["listener_url"]).port)


def test_a_busy_listener_port_is_a_bad_field(proxy):
    answer = proxy.admin.post("/v1/tasks", json={"listener": f"127.0.0.1:{proxy.port}"})
    assert (answer.status_code, answer.json()["field"]) == (422, "listener")


def test_a_locked_store_is_not_ready_and_takes_no_task(proxy):
    with closing(sqlite3.connect(proxy.state_dir / FILE_NAME, isolation_level=None, timeout=20)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert proxy.admin.post("/v1/tasks", json={}).status_code == 503
        assert "locked" in proxy.admin.get("/readyz").json()["detail"]
        assert proxy.admin.get("/healthz").status_code == 200
    assert proxy.admin.get("/readyz").status_code == 200
    assert proxy.metric("outgate_tasks_active") == 1
    assert [event["decision"] for event in proxy.events()[-2:]] == ["allow", "error"]


def test_idle_connections_do_not_keep_the_operator_out(proxy):
    oldest, *_ = [Wire.open(proxy.admin_port) for _ in range(CONNECTIONS + 1)]
    assert proxy.admin.get("/v1/tasks").status_code == 200
    assert oldest.socket.recv(1) == b""


def test_guessing_is_slowed_without_locking_out_the_right_token(proxy):
    def guess():
        return proxy.admin.get("/v1/tasks", headers=bearer("a-wrong-guess")).status_code

    assert guess() == 401
    assert 429 in [guess() for _ in range(81)]  # twice the limit, in case a new minute begins
    assert proxy.admin.get("/v1/tasks").status_code == 200
    assert '"rate_limited"' in json.dumps(proxy.events()) and "a-wrong-guess" not in proxy.stdout


def test_a_wrong_method_is_told_all_the_right_ones(proxy):
    assert proxy.admin.put("/v1/tasks").headers["allow"] == "GET, POST"
    assert proxy.admin.put("/v1/tasks/nightly").headers["allow"] == "GET, PATCH, DELETE"
