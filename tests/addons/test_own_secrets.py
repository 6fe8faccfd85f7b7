"""Outgate's own tokens never leave, its own ports cannot be reached, and nothing secret is logged."""

import secrets
from base64 import b64encode
from ipaddress import ip_address

import pytest

from outgate._base.sockets import OwnSockets
from tests.addons.raw import head, outputs
from tests.support import Response, free_port, reason

TOKENS = {name: secrets.token_urlsafe(24) for name in ("LAUNCHER", "APPROVER", "STANDING")}
PRIVATE = "The board will announce the merger with a northern supplier on the ninth of March"


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("shop.example")


@pytest.fixture(scope="module")
def proxy(serve, shop):
    policy = {
        "tasks": {"nightly": {"token_env": "OUTGATE_STANDING_TOKEN", "origins": [shop.origin]}},
        "limits": {"failed_logins_per_minute": 3},
    }
    port = free_port()
    env = {f"OUTGATE_{name}_TOKEN": token for name, token in TOKENS.items()}
    proxy = serve(policy, "--metrics-listen", f"127.0.0.1:{port}", env=env)
    proxy.metrics_port = port
    return proxy


@pytest.mark.parametrize("key", ["origins", "unscanned"])
@pytest.mark.parametrize("whose", ["own", "another task's", "admin", *TOKENS])
def test_a_token_is_refused_wherever_it_is_put(proxy, shop, whose, key):
    task = proxy.task(**{key: [shop.origin]}, enforce=False, taint="ignore")
    known = {"own": task.token, "another task's": proxy.task().token, "admin": proxy.admin_token}
    token = (known | TOKENS)[whose]

    own = {"Authorization": "Bearer the-shops-own"}
    assert task.get(shop.url(), headers=own).text == "ok"
    answers = [
        task.get(shop.url(f"/{token}")),
        task.get(shop.url(), params={"t": b64encode(token.encode()).decode()}),
        task.get(shop.url(), headers={"Authorization": f"Bearer {token}"}),
        task.client(http2=True).post(shop.url(), json={"proxy": f"http://a:{token}@127.0.0.1"}),
    ]
    websocket = task.websocket(shop)
    websocket.send(token)

    assert [reason(answer) for answer in answers] == ["credential_misuse"] * 4
    task.event(type="websocket", reason="credential_misuse")
    assert len(shop.requests) == 2 and not shop.saw(token)
    assert token.lower() not in outputs(proxy) + "".join(answer.text for answer in answers).lower()
    assert task.get(shop.url(), headers=own).text == "ok"


def test_a_proxy_login_given_to_a_websites_401_is_refused(proxy, shop):
    shop.route("/members", Response("", 401, {"WWW-Authenticate": 'Basic realm="outgate"'}))
    task = proxy.task(origins=[shop.origin])

    assert task.get(shop.url("/members")).status_code == 401
    assert reason(task.get(shop.url("/members"), auth=(task.id, task.token))) == "credential_misuse"
    assert task.get(shop.url("/members"), auth=("ada", "her own password")).status_code == 401
    assert len(shop.requests) == 2


def test_a_login_repeated_inside_a_tunnel_is_dropped(proxy, shop):
    task = proxy.task(origins=[shop.origin])

    answer = task.tls(shop).send(head(shop, f"Proxy-Authorization: {task.authorization}")).response()

    assert answer.text == "ok"
    assert not shop.saw(task.authorization)


def test_an_origin_cannot_ask_for_the_proxy_login_or_pass_for_outgate(proxy, shop):
    shop.route("/407", Response("", 407, {"Proxy-Authenticate": 'Basic realm="outgate"'}))
    shop.route("/403", Response("", 403, {"Outgate-Reason": "canary", "Alt-Svc": 'h3=":443"'}))
    task = proxy.task(origins=[shop.origin])

    assert task.get(shop.url("/407")).status_code == 502
    assert not {"outgate-reason", "alt-svc"} & set(task.get(shop.url("/403")).headers)


def test_no_scope_or_grant_reaches_outgates_own_ports(proxy, lab):
    listener = int(proxy.task(listener="auto").created["listener_url"].rpartition(":")[2])
    lab.dns.set("self.example", "127.0.0.1")
    plain = lab.site("plain.example", tls=False, granted=False)
    hosts = ["127.0.0.1", "self.example", "[::ffff:127.0.0.1]"]
    own = [proxy.port, proxy.admin_port, proxy.metrics_port, listener]
    grant = {"hosts": hosts, "addresses": [f"127.0.0.1:{port}" for port in (*own, plain.port)]}
    proxy.set_policy(proxy.policy | {"network": {"allow_private": [grant]}})
    origins = [f"http://{host}:{port}" for host in hosts for port in own]
    task = proxy.task(origins=[*origins, f"http://self.example:{plain.port}"], enforce=False)

    for origin in origins:
        asked = f"GET {origin}/ca.pem HTTP/1.1\r\nProxy-Authorization: {task.authorization}\r\n\r\n"
        assert reason(task.socket().send(asked).response()) == "private_address"
    assert task.get(plain.url(host="self.example")).text == "ok"


def test_closing_one_socket_leaves_another_on_the_same_port_protected():
    sockets = OwnSockets()
    with sockets.bind("127.0.0.1", 0) as admin, sockets.bind("127.0.0.2", port := admin.getsockname()[1]):
        sockets.forget("127.0.0.2", port)

        assert sockets.is_own(ip_address("127.0.0.1"), port)
        assert not sockets.is_own(ip_address("127.0.0.2"), port)


def test_wrong_logins_are_limited_but_not_right_or_missing_ones(proxy, shop):
    def status(*lines):
        return task.socket().send(head(shop, *lines, target=shop.url())).response().status_code

    task = proxy.task(origins=[shop.origin])
    wrong = f"Proxy-Authorization: {proxy.login(task.id, 'wrong').authorization}"

    assert [status() for _ in range(6)] == [407] * 6
    assert [status(wrong) for _ in range(5)] == [407, 407, 407, 429, 429]
    limited = task.socket().send(head(shop, wrong, target=shop.url())).response()
    assert limited.headers["retry-after"] == "20" and "limits.failed_logins_per_minute" in limited.text
    assert status() == 407
    assert not shop.requests
    assert status(f"Proxy-Authorization: {task.authorization}") == 200


@pytest.mark.parametrize("taint", ["block", "alert", "ignore"])
def test_tainted_text_and_queries_stay_out_of_every_output(proxy, lab, shop, taint):
    mail = lab.site("mail.example")
    mail.route("/", f"<p>{PRIVATE}</p>")
    task = proxy.task(origins=[mail.origin, shop.origin], taint=taint)
    task.get(mail.url("/?session=unlogged"))

    answers = [
        task.get(shop.url("/" + PRIVATE.replace(" ", "/")), headers={"Accept": "text/html"}),
        task.get("https://elsewhere.example/" + PRIVATE.replace(" ", "/")),
        task.get(f"https://{PRIVATE.replace(' ', '.')}.example/"),
        task.post(shop.url(), content=PRIVATE),
    ]

    assert reason(answers[0]) == ("taint" if taint == "block" else None)
    task.event(method="POST")
    written = outputs(proxy) + "".join(f"{answer.headers}{answer.text}" for answer in answers)
    assert "northern" not in written and "unlogged" not in written
