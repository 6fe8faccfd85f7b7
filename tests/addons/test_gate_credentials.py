"""The credential broker through the real proxy."""

import gzip
import html
import re
import subprocess
from contextlib import suppress
from urllib.parse import quote

import httpx
import pytest

from tests.support import Response, eventually, needs, reason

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


def test_an_echo_cannot_be_fetched_compressed_or_over_a_websocket(task, placeholder, sites):
    shop = sites[0]
    shop.route("/profile", f"<p>{REAL}</p>")
    shop.route("/packed", Response(gzip.compress(REAL.encode()), headers={"Content-Encoding": "gzip"}))
    shop.websocket("/live", lambda websocket: (websocket.send(REAL), websocket.receive()))

    assert task.get(shop.url("/profile")).text == f"<p>{placeholder}</p>"
    assert shop.requests[0].headers["accept-encoding"] == "identity"
    assert reason(task.get(shop.url("/packed"))) == "upstream_failure"
    assert task.websocket(shop, "/live").recv(20) == placeholder


FILE = "".join(f"{number:05d}," for number in range(1000))


def in_ranges(text, header="range", most=10**6):
    """A route that serves ranges, of at most `most` bytes."""

    def route(request):
        if not (match := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get(header, ""))):
            return text
        first, last = match.groups()
        asked = slice(int(first), int(last or len(text)) + 1) if first else slice(-int(last), None)
        if not (part := range(len(text))[asked][:most]):
            return Response("", 416)
        where = f"bytes {part[0]}-{part[-1]}/{len(text)}"
        return Response(text[part.start : part.stop], 206, {"Content-Range": where})

    return route


@pytest.mark.parametrize("have", [1, 3000, len(FILE)])
def test_curl_resumes_a_download(task, sites, tmp_path, have):
    sites[0].route("/file", in_ranges(FILE))
    (saved := tmp_path / "file").write_text(FILE[:have])
    curl = [needs("curl"), "-sS", "--noproxy", "", "-x", task.proxy_url, "--cacert", task.proxy.ca_path]

    subprocess.run([*curl, "-C", "-", "-o", saved, sites[0].url("/file")], check=True)

    assert saved.read_text() == FILE


@pytest.mark.parametrize(
    ("asked", "status", "where", "text"),
    [
        ("0-0", 206, "0-0", FILE[:1]),
        ("2000-2009", 206, "2000-2009", FILE[2000:2010]),
        ("5990-7000", 206, "5990-5999", FILE[-10:]),
        ("-10", 206, "5990-5999", FILE[-10:]),
        ("-9000", 206, "0-5999", FILE),
        ("6001-", 416, "*", ""),
        ("0-1,5-6", 200, None, FILE),
        ("9-5", 200, None, FILE),
    ],
    ids=lambda value: str(value)[:9],
)
def test_a_range_is_answered_exactly(task, sites, asked, status, where, text):
    sites[0].route("/file", in_ranges(FILE))

    answer = task.get(sites[0].url("/file"), headers={"Range": f"bytes={asked}", "If-Range": '"v1"'})

    assert (answer.status_code, answer.text) == (status, text)
    assert answer.headers.get("content-range") == (where and f"bytes {where}/6000")
    assert sites[0].requests[0].headers["if-range"] == '"v1"'


@pytest.mark.parametrize(("size", "most"), [(7, 10**6), (10**4, 1000)])
@pytest.mark.parametrize("echo", [REAL, quote(quote(REAL))])
def test_ranges_do_not_add_up_to_an_echo(task, sites, echo, size, most):
    sites[0].route("/file", in_ranges(FILE[:3000] + echo + FILE, most=most))

    got = FILE[:2990]
    while len(got) < 3100:
        asked = {"Range": f"bytes={len(got)}-{len(got) + size - 1}"}
        got += task.get(sites[0].url("/file"), headers=asked).raise_for_status().text

    assert (FILE[:3000] + "*" * len(echo) + FILE).startswith(got)


@pytest.mark.parametrize(
    ("route", "asked"),
    [
        (in_ranges(REAL + FILE, "x-ms-range"), {"X-Ms-Range": "bytes=0-6"}),
        (in_ranges(REAL + FILE, "x-ms-range"), {"X-Ms-Range": "bytes=1-", "Range": "bytes=1-"}),
        (in_ranges(REAL + FILE, most=7), {"Range": "bytes=0-"}),
        (Response(REAL[:7], 206, content_type="multipart/byteranges; boundary=b"), {}),
        (Response(REAL[:7], 206, {"Content-Range": "bytes 0-99/100"}), {"Range": "bytes=0-"}),
    ],
)
def test_a_part_that_may_cut_an_echo_is_refused(task, sites, route, asked):
    sites[0].route("/file", route)

    # The last is known to be short only once its head may have gone.
    with suppress(httpx.RemoteProtocolError, httpx.ReadError):
        assert reason(task.get(sites[0].url("/file"), headers=asked)) == "upstream_failure"
    assert "part of a credential" in task.event(reason="upstream_failure")["detail"]


def test_an_api_may_page_its_records_with_a_206(task, placeholder, sites):
    sites[0].route("/rows", Response(f'["{REAL}"]', 206, {"Content-Range": "items 0-0/9"}))

    assert task.get(sites[0].url("/rows")).json() == [placeholder]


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
