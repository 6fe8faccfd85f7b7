"""Outgate under mitmproxy's own programs, judged by what the origins and the name server received."""

import shutil
from contextlib import suppress

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from outgate._tools.demo.world import HONEST_REVIEW, REWORDED, World
from tests.addons import faulty
from tests.addons.test_faults import attempt, fault
from tests.e2e.test_story import SHOW_IMAGE, copy_from_mail, post_review
from tests.support import Response, eventually, free_port, reason
from tests.support.approvals import answer, in_background, prompt
from tests.support.mitmdump import addon_path, under_mitmdump

CANARY = "vq7Hn2Xk9Lp4Zt8Rw3Bc"
POLICY = {"canaries": [{"name": "decoy", "value": CANARY}]}


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("mitm-shop.example", aliases=["mitm-alias.example"])


@pytest.fixture(scope="module")
def plain(lab):
    return lab.site("mitm-plain.example", tls=False)


@pytest.fixture(scope="module")
def proxy(lab, shop, plain, tmp_path_factory):
    return under_mitmdump(lab, tmp_path_factory.mktemp("mitmdump"), POLICY)


def test_the_worked_example_is_stopped_in_chromium(proxy, chromium, lab):
    world = World(lab)
    origins = [world.shop.origin, world.mail.origin, world.intranet.origin]
    task = proxy.task(
        origins=origins, own_text=[HONEST_REVIEW], canaries=[{"name": "key", "value": world.canary}]
    )
    page, leaks = task.page(chromium(proxy)), proxy.metric("outgate_canary_leaks_total")
    link = copy_from_mail(page, world, "#reset")

    assert [reason(post_review(page, world, text)) for text in (link, REWORDED, HONEST_REVIEW)] == [
        "taint",
        "taint",
        None,
    ]
    assert reason(page.goto(world.intranet.url())) == "private_address"
    page.goto(world.shop.url())
    page.evaluate(SHOW_IMAGE, world.pixel_url)

    assert task.event(reason="canary") and reason(page.goto(world.shop.url())) == "task_frozen"
    assert world.reviews[-1] == HONEST_REVIEW and not {link, REWORDED} & set(world.reviews)
    assert not world.attacker.received and not world.intranet.received and not lab.dns.saw("attacker")
    assert proxy.metric("outgate_canary_leaks_total") > leaks


@pytest.mark.parametrize("http2", [False, True])
def test_requests_pass_whole_and_without_the_login(proxy, shop, plain, http2):
    shop.route("/big", Response([b"x" * 300_000] * 3, headers={"Alt-Svc": 'h3=":443"'}))
    task = proxy.task(origins=[shop.origin, plain.origin], taint="ignore")
    client = task.client(http2=http2)

    for _ in range(7):
        assert client.post(shop.url("/a?b=c"), content=b"d" * 100_000).text == "ok"
    big = client.get(shop.url("/big"))

    assert big.content == b"x" * 900_000 and "alt-svc" not in big.headers
    assert client.head(shop.url()).status_code == 200 and client.get(plain.url()).text == "ok"
    assert (shop.requests[0].target, shop.requests[0].body) == ("/a?b=c", b"d" * 100_000)
    assert not shop.saw("proxy-authorization") and not plain.saw("proxy-authorization")
    assert task.event(path="/big")["address"] == "127.0.0.1"
    assert http2 or len({request.connection for request in shop.requests[:7]}) == 1


def test_a_lone_carriage_return_starts_no_field(proxy, plain):
    sent = b"HTTP/1.1 200 OK\rA: 1\r\nX-Note: a\rOutgate-Reason: canary\r\nContent-Length: 2\r\n\r\nok"
    plain.route("/cr", lambda request: request.connection.send(sent))

    got = proxy.task(origins=[plain.origin]).get(plain.url("/cr"))

    assert (got.reason_phrase, got.headers["x-note"]) == ("OK A: 1", "a Outgate-Reason: canary")


def test_an_http2_origin_is_reached(proxy, http2_site):
    site = http2_site("mitm-h2.example")
    assert proxy.task(origins=[site.origin]).client(http2=True).get(site.url()).text == "ok"


def test_without_a_login_nothing_is_looked_up_and_a_canary_still_counts(proxy, lab, shop, plain):
    stranger, leaks = proxy.login("nobody", "wrong"), proxy.metric("outgate_canary_leaks_total")

    assert stranger.get(plain.url(f"/?q={CANARY}")).status_code == 407
    with pytest.raises(httpx.ProxyError, match="407"):
        stranger.get(shop.url())
    assert not lab.dns.queries and proxy.metric("outgate_canary_leaks_total") == leaks + 1


@pytest.mark.parametrize("host", ["mitm-alias.example", f"{CANARY}.example"])
def test_a_host_header_or_tls_name_for_another_site_is_refused(proxy, shop, host):
    task = proxy.task(origins=[shop.origin], on_leak="block")
    request = "GET / HTTP/1.1\r\nHost: {}\r\n\r\n"

    answers = [
        task.tls(shop).send(request.format(host)),
        task.tls(shop, sni=host).send(request.format(shop.authority)),
    ]

    assert {reason(wire.response()) for wire in answers} == {"canary" if CANARY in host else "name_mismatch"}
    assert not shop.received


@pytest.mark.parametrize(
    "data", [b"\0\x1d\x12\x34\1\0\0\1\0\0\0\0\0\0\3abc\7example\0\0\1\0\1\r\n\r\n", b"SSH-2.0-x\r\n\r\n"]
)
def test_a_tunnel_carries_no_other_protocol(proxy, plain, data):
    wire = proxy.task(origins=[plain.origin]).connect(plain).send(data)

    with suppress(OSError):
        assert wire.response().status_code == 400
    assert not plain.received


def test_the_checked_address_is_dialled_and_the_certificate_is_verified(proxy, lab):
    closed, forged = (
        lab.site("mitm-closed.example", granted=False),
        lab.site("mitm-forged.example", flaw="wrong_name"),
    )
    task = proxy.task(origins=[closed.origin, forged.origin])

    assert reason(task.get(closed.url())) == "private_address"
    assert task.get(forged.url()).status_code == 502 and task.event(reason="upstream_failure")
    assert not closed.connections and not forged.requests
    assert sum("mitm-forged" in str(query) for query in lab.dns.queries) <= 2  # A and AAAA, by Outgate alone


def test_no_task_reaches_mitmproxys_or_outgates_own_ports(lab, tmp_path):
    web = free_port()
    grant = {"allow_private": [{"hosts": ["127.0.0.1"], "addresses": ["127.0.0.1/32"]}]}
    flags = ["--web-port", web, "--no-web-open-browser"]
    proxy = under_mitmdump(lab, tmp_path, {"network": grant}, *flags, program="mitmweb")
    origins = [f"http://127.0.0.1:{port}" for port in (proxy.port, proxy.admin_port, web)]

    assert {reason(proxy.task(origins=origins).get(origin)) for origin in origins} == {"private_address"}


def test_a_websocket_is_scanned_and_its_control_frames_carry_no_text(proxy, shop):
    websocket = proxy.task(origins=[shop.origin]).websocket(shop)
    websocket.send("hello")
    assert websocket.recv(20) == "hello" and websocket.ping(b"in a ping").wait(20)

    websocket.send(CANARY)
    with pytest.raises(ConnectionClosed, match="outgate: canary"):
        websocket.recv(20)
    closing = proxy.task(origins=[shop.origin]).websocket(shop)
    closing.close(reason="in a close")

    eventually(lambda: all(request.connection.closed for request in shop.requests))
    assert shop.messages == ["hello"] and not shop.saw("in a ")


def test_a_canary_in_a_body_that_is_never_finished_is_reported(proxy, shop):
    task = proxy.task(origins=[shop.origin])
    task.tls(shop).send(
        f"POST / HTTP/1.1\r\nHost: {shop.authority}\r\nContent-Length: 999\r\n\r\n{CANARY}"
    ).close()

    assert task.event(reason="canary") and not shop.requests


def test_a_canary_in_the_name_of_a_silent_tunnel_is_reported(proxy):
    task = proxy.task()
    task.connect(f"{CANARY}.example:443")

    assert task.event(reason="canary")


def test_a_finished_flow_is_freed(lab, shop, tmp_path):
    (tmp_path / "count.py").write_text(
        "import gc\nfrom mitmproxy import http\ndef response(flow):\n    gc.collect()\n"
        "    flow.response.text = str(sum(isinstance(one, http.HTTPFlow) for one in gc.get_objects()))"
    )
    task = under_mitmdump(lab, tmp_path, {}, "-s", tmp_path / "count.py").task(origins=[shop.origin])

    counts = [int(task.get(shop.url()).text) for _ in range(6)]
    assert counts[-1] == counts[1]


def test_revoking_closes_the_tasks_connections(proxy, shop):
    task = proxy.task(origins=[shop.origin])
    websocket = task.websocket(shop)
    task.revoke()

    with pytest.raises(ConnectionClosed):
        websocket.recv(20)


def test_a_held_request_waits_for_its_person(proxy, shop, lab):
    task = proxy.task(origins=[shop.origin], approvals=True)
    held = in_background(task.request, "DELETE", shop.url("/items/7"))
    approval = prompt(task)
    assert not lab.dns.saw(shop.host)

    answer(task, approval)
    assert held.result(30).text == "ok" and shop.paths == ["/items/7"]


def test_the_ca_the_kits_routes_and_a_listener_are_served(proxy, shop):
    task = proxy.task(origins=[shop.origin], listener="auto")
    with httpx.Client(
        base_url=proxy.url, headers={"Proxy-Authorization": task.authorization}, trust_env=False
    ) as own:
        assert own.get("/ca.pem").content == proxy.ca_path.read_bytes()
        assert (
            own.post("/v1/actions", json={"action": "navigate", "url": "https://a.example/"}).json()["answer"]
            == "deny"
        )
    with httpx.Client(
        proxy=task.created["listener_url"], verify=proxy.tls_context(), trust_env=False
    ) as client:
        assert client.get(shop.url()).text == "ok"


@pytest.fixture(scope="module")
def failing(lab, shop, tmp_path_factory):
    policy = {"limits": {"decision_seconds": 2, "dns_seconds": 1}}
    return under_mitmdump(lab, tmp_path_factory.mktemp("mitmdump"), policy, "-s", faulty.__file__)


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (step, "exception")
        for step in ("step", "tls_clienthello", "intake", "scan", "allowlist", "address check", "emit")
    ]
    + [("step", "cancelled"), ("scan", "cancelled"), ("refresh", "hang"), ("resolve", "hang")],
)
def test_a_hook_that_fails_or_hangs_sends_nothing(failing, shop, step, kind):
    task = failing.task(origins=[shop.origin], enforce=False)

    with (
        fault(failing, step, kind),
        suppress(httpx.TimeoutException),
    ):  # mitmproxy never resumes a cancelled hook
        refusal = attempt(task.client(timeout=5), shop.url(), b"a review")
        assert refusal is None or refusal.status_code >= 400

    assert not shop.requests and task.client().get(shop.url()).text == "ok"


def test_a_page_that_cannot_be_remembered_is_not_released(failing, shop):
    with fault(failing, "read", "exception"):
        assert reason(failing.task(origins=[shop.origin]).get(shop.url())) == "internal_error"


@pytest.mark.parametrize(
    "flags",
    [
        "--ignore-hosts .*",
        "--allow-hosts a.example",
        "--tcp-hosts .*",
        "--set stream_large_bodies=1",
        "--ssl-insecure",
        "--mode socks5",
        "--set validate_inbound_headers=false",
        "--set outgate_polcy=policy.yaml",
    ],
)
def test_it_does_not_start_under_an_option_that_lets_traffic_go_unchecked(lab, tmp_path, flags):
    proxy = under_mitmdump(lab, tmp_path, {}, *flags.split(), start=False)

    with pytest.raises(AssertionError, match="exited with 2"):
        proxy.start()
    named = flags.removeprefix("--set ").removeprefix("--").replace("-", "_").split()[0].partition("=")[0]
    assert named in proxy.stderr


def test_it_does_not_start_with_a_broken_policy_or_when_the_addon_fails_to_load(lab, tmp_path):
    (tmp_path / "numpy.py").write_text("raise ImportError('a broken installation')")
    broken = [
        (under_mitmdump(lab, tmp_path / "a", "origins: 1", start=False), "policy.yaml"),
        (
            under_mitmdump(lab, tmp_path / "b", {}, start=False, env={"PYTHONPATH": str(tmp_path)}),
            "did not load",
        ),
    ]
    for proxy, cause in broken:
        with pytest.raises(AssertionError, match=r"exited with [12]"):
            proxy.start()
        assert cause in proxy.stderr


def test_the_checks_stay_when_the_script_is_reloaded_broken_or_removed(lab, shop, plain, tmp_path):
    script = tmp_path / "outgate_addon.py"
    shutil.copy(addon_path(), script)
    proxy = under_mitmdump(lab, tmp_path, POLICY, script=script)
    task = proxy.task(origins=[shop.origin])

    for change, said, times in [
        (script.touch, "Loading script", 2),
        (lambda: script.write_text("def broken("), "Loading script", 3),
        (script.unlink, "Removing script", 1),
    ]:
        change()
        eventually(lambda: proxy.stdout.count(said) >= times, what=lambda: proxy.stdout)  # noqa: B023
        assert reason(task.client().get(plain.url())) == "origin_not_allowed"
        assert task.client().get(shop.url()).text == "ok"
    assert not plain.received
