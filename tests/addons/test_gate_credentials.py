"""The credential broker through the real proxy."""

import gzip
import html
from urllib.parse import quote

import pytest

from tests.support import Response, eventually, reason

REAL = "c0rrect&horse <battery>"


@pytest.fixture(scope="module")
def sites(lab):
    return lab.site("broker-shop.example"), lab.site("broker-sh0p.example"), lab.site("broker-model.example")


@pytest.fixture(scope="module")
def password_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("secrets") / "password"
    path.write_text(f"{REAL}\n")
    return path


@pytest.fixture(scope="module")
def broker(serve, sites, password_file):
    return serve(
        {
            "credentials": {"shop": {"origin": sites[0].origin, "value_file": str(password_file)}},
            "tasks": {"nightly": {"credentials": ["shop"], "token": "nightly-" + "t9" * 12}},
        }
    )


@pytest.fixture
def task(broker, sites):
    shop, lookalike, model = sites
    return broker.task(
        origins=[shop.authority, lookalike.origin], unscanned=[model.origin], credentials=["shop"]
    )


@pytest.fixture
def placeholder(task):
    return task.created["placeholders"]["shop"]


def test_the_origin_gets_the_password_and_nobody_else_sees_it(task, placeholder, sites):
    shop = sites[0]

    def echo(request):
        password = request.form["password"]
        page = [f'<input value="{html.escape(password)[:9]}', f'{html.escape(password)[9:]}">']
        return Response(page, 302, {"Location": f"/retry?p={quote(password)}"})

    shop.route("/login", echo)

    answer = task.post(shop.url("/login"), data={"password": placeholder, "comment": placeholder})

    assert shop.requests[0].form == {"password": REAL, "comment": placeholder}
    assert answer.text == f'<input value="{placeholder}">'
    assert answer.headers["location"] == f"/retry?p={placeholder}"
    assert b"c0rrect" not in task.proxy.stored + (task.proxy.stdout + task.proxy.stderr).encode()


def test_an_echo_cannot_be_fetched_compressed_in_ranges_or_over_a_websocket(task, placeholder, sites):
    shop = sites[0]
    shop.route("/profile", f"<p>{REAL}</p>")
    shop.route("/packed", Response(gzip.compress(REAL.encode()), headers={"Content-Encoding": "gzip"}))
    shop.websocket("/live", lambda websocket: (websocket.send(REAL), websocket.receive()))

    assert task.get(shop.url("/profile"), headers={"Range": "bytes=3-6"}).text == f"<p>{placeholder}</p>"
    assert "range" not in shop.requests[0].headers
    assert shop.requests[0].headers["accept-encoding"] == "identity"
    assert reason(task.get(shop.url("/packed"))) == "upstream_failure"
    assert task.websocket(shop, "/live").recv(20) == placeholder


def test_a_placeholder_bound_elsewhere_is_misuse(task, placeholder, sites):
    shop, lookalike, _ = sites

    for url in (lookalike.url("/login"), shop.url("/login", host=f"www.{shop.host}")):
        assert reason(task.post(url, data={"password": placeholder})) == "credential_misuse"
        assert reason(task.get(url, auth=("alice", placeholder))) == "credential_misuse"

    assert not lookalike.received
    assert not shop.received
    assert task.event(reason="credential_misuse")["findings"][0]["name"] == "shop"


def test_the_model_gets_the_placeholder_unfilled(task, placeholder, sites):
    model = sites[2]

    assert task.post(model.url("/v1/chat"), json={"password": placeholder}).text == "ok"
    assert model.saw(placeholder)
    assert not model.saw("c0rrect")


@pytest.mark.parametrize("credentials", [[], ["shop"]])
def test_another_task_s_placeholder_is_worth_nothing(broker, placeholder, sites, credentials):
    shop = sites[0]

    broker.task(origins=[shop.origin], credentials=credentials).post(
        shop.url("/"), data={"password": placeholder}
    )

    assert shop.requests[0].form == {"password": placeholder}


def test_a_task_without_the_grant_does_not_see_the_value_either(broker, sites):
    shop, task = sites[0], broker.task(origins=[sites[0].origin])
    shop.route("/profile", f"<p>{REAL}</p>")

    assert task.post(shop.url("/profile"), data={"password": "[redacted]"}).text == "<p>[redacted]</p>"
    assert not shop.saw("c0rrect")


def test_a_rotated_file_is_picked_up(task, placeholder, sites, password_file):
    def arrives():
        task.post(sites[0].url("/"), data={"password": placeholder})
        return sites[0].requests[-1].form["password"]

    password_file.write_text("rotated-password")
    eventually(lambda: arrives() == "rotated-password")
    password_file.write_text(REAL)
    eventually(lambda: arrives() == REAL)


def test_a_standing_task_s_placeholder_survives_a_restart(broker):
    before = broker.admin.get("/v1/tasks/nightly").json()["placeholders"]

    broker.restart()

    assert before["shop"]
    assert broker.admin.get("/v1/tasks/nightly").json()["placeholders"] == before
