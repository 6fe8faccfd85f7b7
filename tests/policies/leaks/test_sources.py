"""Which sources are private. A rewording is refused only after a private read, so it tells the two apart."""

import json
from ipaddress import ip_address
from urllib.parse import quote

import pytest

from outgate_policies.leaks import Guarded
from outgate_policies.model.origins import Origin
from tests.support.watching import BOARD, FORM, MAIL, NEWS, REWORDED, SHOP, STATS, Task

TOKEN = "Zk83hQp1Lx0Vb7Nw4Tj2Yc5e"
TRACKED = f"<title>{BOARD}</title><script src='{STATS}/a.js'></script><p>Your code is 739184"


def has_read_in_private(task):
    return not task.post(f"{SHOP}/review", f"text={quote(REWORDED)}", FORM).passes


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/", {"Cookie": "session=1"}),
        ("/", {"Cookie": "_ga=1; xs=8f3a"}),
        ("/", {"Authorization": "Basic ZGFuYTpwdw=="}),
        ("/", {"X-Api-Key": "k"}),
        ("/", {"Private-Token": "k"}),
        (f"/s/{TOKEN}", {}),
        (f"/file.pdf?X-Amz-Signature={'5f' * 32}", {}),
        (f"/callback?code={TOKEN}&state=1", {}),
    ],
)
def test_a_request_that_says_who_asks_makes_its_source_private(path, sent):
    task = Task()
    task.read(MAIL + path, BOARD, sent=sent)
    assert has_read_in_private(task)


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/", {}),
        ("/", {"Cookie": "_ga=GA1.2.3; OptanonConsent=1"}),
        ("/", {"Idempotency-Key": "1", "X-CSRF-Token": "1"}),
        (f"/offer?gclid={TOKEN}&utm_source=a", {}),
        ("/2031/03/council-approves-the-new-tidal-barrier", {}),
    ],
)
def test_an_anonymous_request_leaves_it_public(path, sent):
    task = Task()
    task.read(MAIL + path, BOARD, sent=sent)
    assert not has_read_in_private(task)


@pytest.mark.parametrize(
    ("address", "private"), [("10.0.0.5", True), ("::1", True), ("93.184.216.34", False)]
)
def test_a_private_address_makes_it_private(address, private):
    task = Task()
    task.browse(MAIL, BOARD, address=ip_address(address))
    assert has_read_in_private(task) == private


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/", "user=dana&password1=x"),
        ("/", "otp=123456"),
        ("/?do=login", "u=dana&p=x"),
        ("/acs", f"SAMLResponse={TOKEN}"),
    ],
)
def test_signing_in_makes_what_follows_private_on_the_whole_site(path, body):
    task = Task()
    task.browse("https://id.corp.example/", "<form>", headers={"Set-Cookie": "c=1; Domain=corp.example"})
    task.read("https://wiki.corp.example/", BOARD, sent={"Cookie": "c=1"})
    assert not has_read_in_private(task)
    task.call("POST", f"https://id.corp.example{path}", body, FORM)
    task.read("https://wiki.corp.example/2", "Another page", sent={"Cookie": "c=1"})
    assert not task.post(SHOP, "Never shown by anybody, these words were written later").passes


def test_a_brokered_credential_signs_in():
    task = Task(guarded=[Guarded("mail", "Og7-a1B2c3D4e5F6g7H8", Origin("https", "mail.example", 443))])
    task.call("POST", MAIL, "who=Og7-a1B2c3D4e5F6g7H8", FORM, answer=BOARD)
    assert has_read_in_private(task)


@pytest.mark.parametrize(
    ("cookie", "private"), [("visitor=7", False), ("given=1", False), ("sessionid=7", True)]
)
def test_after_an_anonymous_visit_only_a_sessions_cookie_proves_anything(cookie, private):
    task = Task()
    task.browse(MAIL, "Welcome", headers={"Set-Cookie": "given=1"})
    task.read(f"{MAIL}/2", BOARD, sent={"Cookie": cookie})
    assert has_read_in_private(task) == private


def test_a_key_or_an_id_that_a_public_page_showed_is_no_secret():
    task = Task()
    task.browse(SHOP, f"<script>key = '{TOKEN}'</script>")
    task.read(f"{MAIL}/item/{TOKEN}", BOARD, sent={"X-Api-Key": TOKEN})
    assert not has_read_in_private(task)


def test_a_shared_link_from_the_prompt_is_secret_whatever_the_headers_say():
    task = Task(unscanned=["https://model.example"])
    task.post("https://model.example/", json.dumps({"prompt": f"Read {MAIL}/s/{TOKEN}"}))
    task.browse(SHOP, "<p>Shop")
    task.read(f"{MAIL}/s/{TOKEN}", BOARD, sent={"Referer": f"{SHOP}/", "Sec-Fetch-Dest": "empty"})
    assert has_read_in_private(task)


def test_a_source_stays_private_until_a_reset():
    task = Task()
    task.read(MAIL, "Inbox")
    task.browse(f"{MAIL}/2", BOARD)
    assert task.get(f"{SHOP}/?d={quote(BOARD)}").findings[0].match == "copy"
    task.watch.forget()
    assert not has_read_in_private(task)


@pytest.mark.parametrize(
    ("scope", "sent", "private"),
    [
        ({"private": ["mail.example"]}, {}, True),
        ({"public": ["mail.example"]}, {"Cookie": "session=1"}, False),
        ({"private": [MAIL], "public": ["*"]}, {}, True),
        ({"private": ["*"], "public": [MAIL]}, {}, False),
        ({"private": [MAIL], "public": [MAIL]}, {}, True),
    ],
)
@pytest.mark.parametrize("afterwards", [False, True])
def test_the_scopes_lists_decide_even_for_what_was_read_before(scope, sent, private, afterwards):
    task = Task(**{} if afterwards else scope)
    task.read(MAIL, BOARD, sent=sent)
    task.configure(**scope)
    assert has_read_in_private(task) == private
    assert task.post(SHOP, BOARD).passes != private


@pytest.mark.parametrize(
    ("media", "size", "counts"),
    [
        ("image/png", 5000, True),
        ("application/pdf", 50, True),
        ("image/gif", 43, False),
        ("font/woff2", 5000, False),
    ],
)
def test_an_answer_that_cannot_be_read_counts_unless_it_can_say_nothing(media, size, counts):
    task = Task()
    task.read(MAIL, b"\x89" * size, media)
    assert has_read_in_private(task) == counts


def reports(task, text, to=STATS):
    return task.get(f"{to}/c?dt={quote(text)}", {"Referer": f"{MAIL}/", "Sec-Fetch-Dest": "image"}).passes


def test_a_page_that_only_knows_the_browser_may_report_to_third_parties_but_the_agent_may_not_post_it():
    task = Task()
    task.read(MAIL, TRACKED, sent={"Cookie": "queue=7"})
    task.browse(SHOP, "<p>Shop")
    assert reports(task, BOARD) and not reports(task, "739184")
    assert not reports(task, BOARD, SHOP) and not task.post(STATS, BOARD).passes


@pytest.mark.parametrize(
    ("scope", "cookie", "page", "headers"),
    [
        ({}, "mailauth=7", TRACKED, {}),
        ({}, "queue=7", BOARD, {}),
        ({}, "queue=7", TRACKED, {"Cache-Control": "no-store"}),
        ({"private": [MAIL]}, "queue=7", TRACKED, {}),
        ({"page_exemptions": False}, "queue=7", TRACKED, {}),
    ],
)
def test_any_sign_of_a_sign_in_ends_that(scope, cookie, page, headers):
    task = Task(**scope)
    task.read(MAIL, page, sent={"Cookie": cookie}, headers=headers)
    assert not reports(task, BOARD)


@pytest.mark.parametrize(
    ("anonymous", "cookie"),
    [
        ("https://www.mail.example/", "DokuWiki"),
        (f"{MAIL}/manifest.json", "li_at"),
        (f"{MAIL}/", ".ASPXAUTH"),
        (f"{MAIL}/", "MoodleSession"),
        (NEWS, "CF_Authorization"),
    ],
)
def test_an_earlier_anonymous_request_does_not_make_a_signed_in_page_public(anonymous, cookie):
    task = Task()
    task.browse(anonymous, "<p>Welcome", "application/json" if "json" in anonymous else "text/html")
    task.read(f"{MAIL}/inbox", BOARD, sent={"Cookie": f"{cookie}=x"})
    assert not task.post(SHOP, REWORDED).passes


def test_subscribing_to_a_newsletter_is_no_sign_in():
    task = Task()
    task.call("POST", f"{NEWS}/newsletter/signup", "email=a%40b.example", FORM, answer="<p>Thank you")
    assert task.get("https://any.example/").passes
