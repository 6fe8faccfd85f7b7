"""Who may see and do what in the console."""

import subprocess
import sys

import pytest

from tests.proxy.console.helpers import APPROVER, LAUNCHER, signed_in, visitor
from tests.support import reason
from tests.support.approvals import in_background, pending, prompt


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("console-shop.example")


@pytest.fixture
def task(own_proxy, shop):
    return own_proxy.task(origins=[shop.origin], approvals=True)


def is_live(task):
    return task.proxy.admin.get(f"/v1/tasks/{task.id}").status_code == 200


def last_admin_event(proxy):
    event = [event for event in proxy.events() if event["type"] == "admin"][-1]
    return event["action"], event["actor"], event["decision"]


def test_the_admin_port_leads_to_a_login_that_nothing_can_frame_or_extend(own_proxy):
    page = visitor(own_proxy).get("/", follow_redirects=True)

    assert page.status_code == 200 and 'type="password"' in page.text
    for answer in (page, visitor(own_proxy).get("/console/no/such/page"), signed_in(own_proxy).get("")):
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert answer.headers["cache-control"] == "no-store"


def test_starting_loads_no_part_of_the_console_but_its_door():
    code = "import sys, outgate._server.service, outgate._web.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    names = loaded.stdout.split()
    assert [name for name in names if name.startswith(("outgate._web.console", "jinja2"))] == [
        "outgate._web.console"
    ]


def test_only_the_admin_and_approver_tokens_sign_in(own_proxy, task):
    for token, status in ((task.token, 401), ("", 401), ("é\0<b>", 401), (LAUNCHER, 403)):
        answer = visitor(own_proxy).post("/console/", data={"token": token})
        assert answer.status_code == status and "set-cookie" not in answer.headers
        assert last_admin_event(own_proxy)[2] == "block"

    assert signed_in(own_proxy, f" {APPROVER}\n").get("").status_code == 200
    assert last_admin_event(own_proxy) == ("login", "approver", "allow")
    assert APPROVER not in own_proxy.stdout + own_proxy.stderr


def test_wrong_tokens_share_the_api_s_limit_and_lock_nobody_out(serve):
    proxy = serve({"limits": {"failed_logins_per_minute": 2}})
    proxy.admin.get("/v1/tasks", headers={"Authorization": "Bearer wrong"})

    answers = [visitor(proxy).post("/console/", data={"token": "wrong"}) for _ in range(2)]

    assert [answer.status_code for answer in answers] == [401, 429]
    assert answers[1].headers["retry-after"] == "60"
    assert signed_in(proxy).get("").status_code == 200


def test_the_approver_sees_and_answers_approvals_and_nothing_else(own_proxy, task, shop):
    console = signed_in(own_proxy, APPROVER)
    task.get(shop.url("/earlier-visit"))
    held = in_background(task.post, shop.url("/buy"))
    approval = prompt(task)

    home = console.get("").text
    assert approval["id"] in home and "earlier-visit" not in home
    for page in ("decisions", "tasks", f"tasks/{task.id}"):
        assert console.get(page).status_code == 403
    for action in (f"tasks/{task.id}/revoke", f"tasks/{task.id}/reset", "logout"):
        assert console.post(action, data={"who": "everyone"}).status_code == 403
    assert console.post(f"approvals/{approval['id']}", data={"decision": "yes"}).status_code == 400
    assert pending(task)

    console.post(f"approvals/{approval['id']}", data={"decision": "deny"})
    assert reason(held.result(30)) == "denied_by_human"
    assert task.event(type="approval", status="denied")["actor"] == "approver"
    late = console.post(f"approvals/{approval['id']}", data={"decision": "approve"}, follow_redirects=True)
    assert "did not count" in late.text
    assert shop.paths == ["/earlier-visit"]


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "https://attacker.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_a_form_from_anywhere_else_does_nothing_even_with_the_whole_session(own_proxy, task, headers):
    console = signed_in(own_proxy)
    del console.headers["Origin"]

    assert console.post(f"tasks/{task.id}/revoke", headers=headers).status_code == 403
    login = console.post(f"{own_proxy.admin_url}/console/", data={"token": APPROVER}, headers=headers)
    assert login.status_code == 403
    assert is_live(task)

    console.post(f"tasks/{task.id}/revoke", headers={"Sec-Fetch-Site": "same-origin"})
    assert not is_live(task)
    assert last_admin_event(own_proxy) == ("revoke_task", "admin", "allow")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *(
            (host, 303)
            for host in ("localhost:1", "[::1]:1", "10.0.0.7", "console.example.", "other.example")
        ),
        *((host, 421) for host in ("attacker.example:1", "127.0.0.1.attacker.example", "a.console.example")),
    ],
)
def test_a_name_that_could_be_rebound_gets_no_console(own_proxy, host, status):
    headers = {"Host": host, "Origin": f"https://{host}"}
    answer = visitor(own_proxy).post("/console/", data={"token": APPROVER}, headers=headers)

    assert answer.status_code == status
    assert "Secure" in answer.headers["set-cookie"] if status == 303 else "CONSOLE_HOSTS" in answer.text


def test_neither_half_of_a_session_works_alone_or_on_the_api(own_proxy, task):
    mine, other, stranger = signed_in(own_proxy), signed_in(own_proxy, APPROVER), visitor(own_proxy)
    [(name, value)], [other_name] = mine.cookies.items(), other.cookies
    cookie = {"Cookie": f"{name}={value}; {other_name}={value}"}

    assert stranger.get(mine.base_url).status_code == 401
    assert stranger.post(f"{mine.base_url}tasks/{task.id}/revoke").status_code == 401
    assert stranger.get(other.base_url, headers=cookie).status_code == 401
    assert mine.base_url.path not in stranger.get("/", headers=cookie, follow_redirects=True).text
    assert stranger.get("/v1/tasks", headers=cookie).status_code == 401
    assert is_live(task)
    assert stranger.get(mine.base_url, headers=cookie).status_code == 200


def test_a_session_holds_on_every_replica_until_it_is_ended(serve, redis_url):
    env = {"OUTGATE_SECRET": "shared-" + "s3" * 20, "OUTGATE_ADMIN_TOKEN": "admin-" + "t5" * 12}
    first = serve({}, store=redis_url, env=env | {"OUTGATE_APPROVER_TOKEN": APPROVER})
    ca = ("--ca-cert", first.ca_path, "--ca-key", first.state_dir / "ca-key.pem")
    second = serve({}, *ca, store=redis_url, env=env | {"OUTGATE_APPROVER_TOKEN": APPROVER + "-changed"})

    def copy_of(client):
        [(name, value)] = client.cookies.items()
        path, cookie = f"{client.base_url.path}decisions", {"Cookie": f"{name}={value}"}
        return lambda proxy: visitor(proxy).get(path, headers=cookie).status_code

    leaving, staying = signed_in(first), signed_in(first)
    left, stayed, approver = copy_of(leaving), copy_of(staying), copy_of(signed_in(first, APPROVER))
    assert (left(second), approver(first), approver(second)) == (200, 403, 401)

    leaving.post("logout")
    assert (left(first), left(second), stayed(second)) == (401, 401, 200)
    # Each replica stores its events in batches. Asking for them stores these before the other's.
    assert last_admin_event(first) == ("logout", "admin", "allow")

    signed_in(second).post("logout", data={"who": "everyone"})
    assert (stayed(first), approver(first)) == (401, 401)
    assert last_admin_event(second) == ("logout_all", "admin", "allow")
