"""Other people's mitmproxy addons beside Outgate, under both hosts."""

import pytest
from websockets.exceptions import ConnectionClosed

from tests.addons import meddling
from tests.support import Response, reason, run_outgate
from tests.support.mitmdump import under_mitmdump
from tests.support.programs import ROOT
from tests.support.watching import BOARD

CANARY, PASSWORD = "vq7Hn2Xk9Lp4Zt8Rw3Bc", "t9Rk2-Wm5xQ8-zLp4v"


def meddle(name, value=""):
    return {"X-Meddle": f"{name} {value.encode().translate(meddling.FLIP).hex()}".strip()}


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("addons-shop.example")


@pytest.fixture(scope="module")
def other(lab):
    return lab.site("addons-other.example")


@pytest.fixture(scope="module")
def policy(shop, other):
    return {
        "canaries": [{"name": "decoy", "value": CANARY}],
        "credentials": {"login": {"origin": shop.origin, "value": PASSWORD}},
        "limits": {"decision_seconds": 5},
    }


@pytest.fixture(scope="module")
def engine(serve, policy):
    return serve(policy, "-s", meddling.__file__)


@pytest.fixture(scope="module")
def stock(lab, policy, tmp_path_factory):
    return under_mitmdump(lab, tmp_path_factory.mktemp("mitmdump"), policy, "-s", meddling.__file__)


@pytest.fixture(params=["engine", "stock"])
def task(request, shop):
    return request.getfixturevalue(request.param).task(origins=[shop.origin], credentials=["login"])


@pytest.mark.parametrize("part", ["header", "body"])
def test_what_an_addon_adds_is_scanned_and_then_sent(task, shop, part):
    assert task.post(shop.url(), headers=meddle(part, "harmless")).text == "ok"
    assert reason(task.post(shop.url(), headers=meddle(part, CANARY))) == "canary"
    assert shop.saw("harmless") and not shop.saw(CANARY)


def test_an_addon_moves_a_request_only_within_the_scope(task, shop, other, lab):
    assert task.get(shop.url("/a"), headers={"X-Meddle": f"url {shop.url('/b')}"}).text == "ok"
    assert reason(task.get(shop.url(), headers={"X-Meddle": f"url {other.url()}"})) == "origin_not_allowed"
    assert shop.paths == ["/b"] and not other.received and not lab.dns.saw(other.host)


def test_an_edit_after_the_check_is_never_sent(task, shop):
    for _ in range(3):
        task.client().post(shop.url(), content="a review", headers=meddle("later", CANARY))
        task.reset()
    assert not shop.saw(CANARY)


def test_an_addon_may_answer_by_itself_and_the_request_is_still_scanned(task, shop, lab):
    assert task.get(shop.url(), headers=meddle("answer")).text == "from the addon"
    assert reason(task.get(shop.url(f"/?q={CANARY}"), headers=meddle("answer"))) == "canary"
    assert not shop.received and not lab.dns.saw(shop.host)


def test_no_addon_sees_a_brokered_credential_or_the_proxy_login(task, shop):
    placeholder = task.created["placeholders"]["login"]
    shop.route("/login", lambda request: Response(request.body, headers={"X-Echo": request.form["password"]}))

    answer = task.post(shop.url("/login"), data={"password": placeholder})

    seen = (task.proxy.folder / "seen").read_text()
    assert shop.requests[0].form["password"] == PASSWORD
    assert (answer.text, answer.headers["x-echo"]) == (f"password={placeholder}", placeholder)
    assert placeholder in seen and PASSWORD not in seen and task.authorization not in seen


@pytest.mark.parametrize(
    "head", ["Warning bad key {}", "X-Echo: {}\r\nContent-Length: 99", "Transfer-Encoding: chunked\r\n\r\n{}"]
)
def test_a_broken_answer_shows_nobody_the_credential(task, shop, head):
    shop.route(
        "/broken",
        lambda request: request.connection.send(
            f"HTTP/1.1 200 OK\r\n{head.format(PASSWORD)}\r\n\r\n".encode()
        ),
    )
    wire = task.tls(shop).send(f"GET /broken HTTP/1.1\r\nHost: {shop.authority}\r\nConnection: close\r\n\r\n")

    received = b"".join(iter(lambda: wire.socket.recv(65536), b"")).decode()
    assert shop.paths == ["/broken"] and PASSWORD not in received + (task.proxy.folder / "seen").read_text()


def test_a_response_that_an_addon_replaces_is_not_released(engine, shop):
    shop.route("/account", BOARD)
    task = engine.task(origins=[shop.origin])

    assert task.get(shop.url("/account"), headers=meddle("replace")).text == "no"
    assert task.get(shop.url()).text == "ok" and task.id in (engine.folder / "seen").read_text()


def test_an_addon_may_change_a_response(task, shop):
    assert task.get(shop.url(), headers=meddle("shout")).text == "OK!"


def test_a_response_that_an_addon_streams_is_remembered_all_the_same(task, shop, other):
    task.update(origins=[shop.origin, other.origin])
    shop.route("/account", BOARD)

    assert task.get(shop.url("/account"), headers=meddle("stream-answer")).text == BOARD
    assert reason(task.post(other.url(), content=BOARD)) == "taint"


def test_websocket_messages_may_be_dropped_and_changed_before_their_scan(task, shop):
    websocket = task.websocket(shop)
    for text in ("drop", "flip " + meddle("", "changed")["X-Meddle"]):
        websocket.send(text)
    assert websocket.recv(20) == "changed"

    websocket.send("flip " + meddle("", CANARY)["X-Meddle"])
    with pytest.raises(ConnectionClosed, match="canary"):
        websocket.recv(20)
    assert shop.messages == ["changed"]


@pytest.mark.parametrize(
    ("wish", "expected"),
    [
        ("raise", "internal_error"),
        ("halt", "internal_error"),
        ("hang", "internal_error"),
        ("kill", "refused_by_addon"),
    ],
)
def test_under_serve_an_addons_failure_refuses_the_request_and_a_canary_still_counts(
    engine, shop, wish, expected
):
    task = engine.task(origins=[shop.origin], enforce=False)

    assert reason(task.get(shop.url(), headers=meddle(wish))) == expected
    assert reason(task.get(shop.url(f"/?q={CANARY}"), headers=meddle(wish))) == "canary"
    assert not shop.received and CANARY not in engine.stdout + engine.stderr


def test_under_serve_a_failure_on_the_response_releases_nothing(engine, shop):
    assert (
        reason(engine.task(origins=[shop.origin]).get(shop.url(), headers=meddle("raise-late")))
        == "internal_error"
    )


@pytest.mark.parametrize("wish", ["raise", "halt", "stream"])
def test_under_mitmdump_no_addon_gets_a_request_past_the_checks(stock, shop, other, wish):
    task = stock.task(origins=[shop.origin])

    assert task.post(other.url(), content="a review", headers=meddle(wish)).status_code >= 400
    assert task.post(shop.url(), content=CANARY, headers=meddle(wish)).status_code >= 400
    assert not other.received and not shop.saw(CANARY)


def test_serve_runs_a_stock_addon_and_the_example(serve, shop, tmp_path):
    script = tmp_path / "stock.py"
    (tmp_path / "beside.py").write_text("from mitmproxy.addons import modifybody, modifyheaders")
    script.write_text(
        "from beside import *\naddons = [modifyheaders.ModifyHeaders(), modifybody.ModifyBody()]"
    )
    options = ["modify_headers=/~q/X-Team/blue", "modify_headers=/~s/X-Seen/yes", "agent_name=shopper"]
    options += ["modify_body=/~s/ok/fine"]
    flags = [
        "-s",
        script,
        "-s",
        ROOT / "examples/addons/tag_requests.py",
        *(f"--set={one}" for one in options),
    ]
    task = serve({}, *flags).task(origins=[shop.origin])

    answer = task.get(shop.url())
    assert (answer.headers["x-seen"], answer.text) == ("yes", "fine")
    assert task.get(shop.url("/logout")).status_code == 403
    [request] = shop.requests
    assert (request.headers["x-team"], request.headers["x-agent"]) == ("blue", "shopper")


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        (None, [], "FileNotFoundError"),
        ("def request(", [], "SyntaxError"),
        ("def running(): 1 / 0", [], "ZeroDivisionError"),
        ("", ["--set", "nothing=1"], "nothing"),
    ],
)
def test_serve_does_not_start_without_an_addon_that_it_was_given(tmp_path, source, flags, cause):
    if source is not None:
        (tmp_path / "a.py").write_text(source)
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]

    done = run_outgate("serve", *ports, "--state-dir", tmp_path / "state", "-s", tmp_path / "a.py", *flags)

    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr
