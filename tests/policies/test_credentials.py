import html
import json
from base64 import b64decode, b64encode
from urllib.parse import parse_qs, quote, quote_plus

import pytest

from outgate_policies.checks.credentials import Echoes, fill, grants_at
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import parse_url
from outgate_policies.model.scope import Credential

REAL = 'p&ss "wörd"=\\/<1>+%41😀'
STAND_IN = "Og7-abcdefghijklmnop"
SHOP = parse_url("https://shop.example").origin
GRANTS = ((STAND_IN, Credential("shop", SHOP, REAL, ("p",))),)
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data; boundary=b"


def filled(body="", kind=FORM, headers=(), method="POST", path="/login"):
    request = Request.make(method, f"{SHOP}{path}", [("Content-Type", kind), *headers], body.encode())
    return fill(request, GRANTS)


def part(disposition, value):
    return f"--b\r\nContent-Disposition: form-data; {disposition}\r\n\r\n{value}\r\n"


@pytest.mark.parametrize("name", ["password", "user[password]", "login_pwd", "passwordConfirm", "p"])
def test_a_form_s_password_field_is_filled(name):
    body = filled(f"a=%7e&{quote(name)}={STAND_IN}&comment={STAND_IN}").body.decode()

    assert parse_qs(body) == {"a": ["~"], name: [REAL], "comment": [STAND_IN]}
    assert body.startswith("a=%7e&")


def test_json_is_filled_in_place():
    body = filled(
        f'{{"n": 1.10, "user": {{"password": "{STAND_IN}"}}, "bio": "{STAND_IN}"}}', "application/json"
    ).body

    assert json.loads(body) == {"n": 1.1, "user": {"password": REAL}, "bio": STAND_IN}
    assert body.startswith(b'{"n": 1.10, ')


def test_multipart_is_filled_but_not_its_files():
    others = (
        part('name="password"; filename="a.txt"', STAND_IN) + part('name="comment"', STAND_IN) + "--b--\r\n"
    )
    body = filled(part('name="password"', STAND_IN) + others, "multipart/form-data; boundary=b").body

    assert body.decode() == part('name="password"', REAL) + others


def test_authorisation_headers_are_filled():
    basic = b64encode(f"alice:{STAND_IN}".encode()).decode()

    bearer = filled(headers=[("Authorization", f"Bearer {STAND_IN}"), ("X-Note", STAND_IN)]).headers
    login = filled(headers=[("Authorization", f"Basic {basic}")]).headers.get("authorization")

    assert bearer.get("authorization").encode("latin-1").decode() == f"Bearer {REAL}"
    assert bearer.get("x-note") == STAND_IN
    assert b64decode(login.removeprefix("Basic ")).decode() == f"alice:{REAL}"


@pytest.mark.parametrize(
    "request_",
    [
        {"body": f"password_hint={STAND_IN}"},
        {"body": f"password=my+{STAND_IN}"},
        {"body": f"comment=x%26password%3D{STAND_IN}"},
        {"body": f"password={STAND_IN}", "kind": "text/plain"},
        {"body": json.dumps({"comment": json.dumps({"password": STAND_IN})}), "kind": "application/json"},
        {"body": f'{{"comment":"x&password={STAND_IN}&"}}'},
        {"body": f'a=1&comment=x{{"password":"{STAND_IN}"}}', "kind": "application/json"},
        {
            "body": part('name="comment"\r\nContent-Type: text/plain; name="password"', STAND_IN),
            "kind": MULTIPART,
        },
        {"body": part('name="comment"; name="password"', STAND_IN) + "--b--", "kind": MULTIPART},
        {
            "body": part('name="comment"', f'\r\n--bX; name="password"\r\n\r\n{STAND_IN}') + "--b--",
            "kind": MULTIPART,
        },
        {"body": part('name="password"', STAND_IN) + "--b--", "kind": f"{MULTIPART}; boundary=c"},
        {"path": f"/login?password={STAND_IN}"},
        {"method": "TRACE", "headers": [("Authorization", STAND_IN)]},
    ],
)
def test_anywhere_else_the_placeholder_stays(request_):
    request = filled(**request_)

    assert request.body == request_.get("body", "").encode()
    assert STAND_IN.encode() in request.body + request.target + request.headers.get("authorization").encode()


def test_a_value_with_a_line_break_never_enters_a_header():
    grants = ((STAND_IN, Credential("shop", SHOP, "a\r\nX-Evil: 1")),)
    request = Request.make("GET", str(SHOP), [("Authorization", STAND_IN)])

    assert fill(request, grants).headers.get("authorization") == STAND_IN


@pytest.mark.parametrize(
    "url",
    ["https://www.shop.example", "http://shop.example", "https://shop.example:8443", "https://sh0p.example"],
)
def test_a_grant_holds_at_its_exact_origin_only(url):
    credentials = {"shop": GRANTS[0][1]}

    assert grants_at(SHOP, {"shop": STAND_IN}, credentials) == GRANTS
    assert grants_at(parse_url(url).origin, {"shop": STAND_IN}, credentials) == ()


@pytest.mark.parametrize(
    "echo",
    [
        REAL,
        html.escape(REAL),
        html.escape(REAL).encode("ascii", "xmlcharrefreplace").decode(),
        json.dumps(REAL)[1:-1],
        json.dumps(REAL, ensure_ascii=False)[1:-1].replace("/", "\\/").replace("<", "\\u003C"),
        quote(REAL, safe=""),
        quote_plus(REAL),
    ],
)
def test_an_echo_is_replaced_wherever_the_chunks_are_cut(echo):
    page = f"{'x' * 700}[{echo}] and [{echo}]\nend".encode()
    expected = f"{'x' * 700}[{STAND_IN}] and [{STAND_IN}]\nend".encode()

    for size in (1, 7, 705, len(page)):
        echoes = Echoes(GRANTS)
        released = [echoes.feed(page[at : at + size], last=False) for at in range(0, len(page), size)]
        assert b"".join(released) + echoes.feed(b"", last=True) == expected


@pytest.mark.parametrize("user", ["al", "ali", "alic"])
def test_an_echoed_basic_login_is_replaced(user):
    echo = Echoes(GRANTS).replace(b64encode(f"{user}:{REAL}".encode()))

    assert b"abcdefghijkl" in b64decode(echo[:28] + b"==")
    assert b64encode(f"{user}:{REAL}".encode())[8:24] not in echo


def test_a_finished_line_is_released_at_once():
    assert Echoes(GRANTS).feed(b"data: 1\n\n", last=False) == b"data: 1\n\n"
