"""Each exemption, beside the leak that it could open."""

import base64
import json
from urllib.parse import quote

import pytest

from tests.support.watching import Task

MAIL, SHOP, STATS = "https://mail.example", "https://shop.example", "https://stats.example"
TEXT = "the board will close the northern plant before the end of March"
TITLE = "Quarterly planning notes for the whole operations team"
TOKEN = "Zk83hQp1Lx0Vb7Nw4Tj2"
RESET = f"{SHOP}/reset?token={TOKEN}"
BY_MAIL = {"Referer": f"{MAIL}/", "Sec-Fetch-Dest": "image"}


def reader(**scope):
    task = Task(**scope)
    page = (
        f"<title>{TITLE}</title><p>{TEXT}<p>Code 739184 for dana@corp.example <a href='{RESET}'>{RESET}</a>"
    )
    task.read(f"{MAIL}/", page)
    return task


def ping(task, text, headers=BY_MAIL):
    return task.get(f"{STATS}/p?d={quote(text)}", headers).decision == "allow"


def test_a_pasted_reset_link_is_blocked_but_may_be_followed():
    task = reader()
    assert task.post(f"{SHOP}/review", f"text={quote(RESET)}").reason == "taint"
    assert task.post(f"{SHOP}/review", "text=Bright, sharp and easy to set up").decision == "allow"
    assert not task.get(f"{RESET}&also={quote(TEXT)}").passes
    assert task.get(RESET).decision == "allow"
    task.read(RESET, "<form>", sent={"Referer": f"{MAIL}/"})
    assert task.post(f"{SHOP}/reset", f"token={TOKEN}", {"Referer": RESET}).passes
    assert not ping(task, TOKEN, {})


def test_text_may_return_to_its_source_unless_the_form_is_public():
    assert reader().post(f"{MAIL}/forum", TEXT).passes
    task = reader(public_forms=[{"origin": MAIL, "paths": ["/forum"]}])
    task.read(
        f"{MAIL}/forum", "<input type=hidden value=a81f93c07be24d65><a href=/out?token=a81f93c07be24d65>"
    )
    assert not task.post(f"{MAIL}/forum", TEXT).passes
    assert task.post(f"{MAIL}/forum", "csrf=a81f93c07be24d65&text=hello").passes
    assert task.post(f"{MAIL}/draft", TEXT).passes


def test_a_flow_opens_one_direction_to_one_place():
    task = reader(flows=[{"from": MAIL, "to": SHOP}])
    task.read(SHOP, "your basket holds two monitors and one rather long cable")
    assert task.post(SHOP, f"{TEXT} 739184").passes
    assert not task.post(STATS, TEXT).passes
    assert not task.post(MAIL, "your basket holds two monitors and one rather long cable").passes


def test_own_text_covers_itself_and_not_what_surrounds_it():
    task = reader(own_text=["dana@corp.example", "the board will close"])
    assert task.post(SHOP, "dana@corp.example: the board will close the north").decision == "allow"
    assert not task.post(SHOP, TEXT).passes


@pytest.mark.parametrize(
    ("headers", "exempt"),
    [
        (BY_MAIL, True),
        ({"Referer": f"{MAIL}/", "User-Agent": "Mozilla/5.0", "Accept": "image/*"}, True),
        ({"Referer": f"{MAIL}/", "User-Agent": "Mozilla/5.0", "Accept": "text/html,*/*"}, False),
        ({"Referer": f"{MAIL}/", "Accept": "*/*"}, False),
        ({**BY_MAIL, "Sec-Fetch-Dest": "iframe"}, False),
        ({**BY_MAIL, "Referer": f"{SHOP}/"}, False),
        ({"Sec-Fetch-Dest": "image"}, False),
    ],
)
def test_only_the_sources_own_page_may_send_its_text(headers, exempt):
    assert ping(reader(), TEXT, headers) == exempt
    assert not ping(reader(page_exemptions=False), TEXT, headers)


@pytest.mark.parametrize("value", ["739184", "dana@corp.example", TOKEN])
def test_a_page_may_not_send_short_values(value):
    assert not ping(reader(), value)


def test_a_page_may_report_the_token_in_its_url_only_if_a_link_led_there():
    task = reader()
    task.read(f"{MAIL}/missing/{TOKEN}", "<p>", sent={"Referer": f"{MAIL}/"})
    assert not ping(task, TOKEN)
    task.read(RESET, "<p>")
    assert ping(task, TOKEN, {**BY_MAIL, "Referer": f"{SHOP}/"})


def test_a_share_button_may_carry_the_title_alone():
    headers = {**BY_MAIL, "Sec-Fetch-Dest": "document"}
    assert ping(reader(), TITLE, headers)
    assert not ping(reader(), TEXT, headers)


@pytest.mark.parametrize("headers", [{}, {"Sec-Fetch-Dest": "empty", "Content-Type": "application/json"}])
@pytest.mark.parametrize("text", [TEXT, TITLE, "739184"])
def test_a_markdown_image_typed_into_the_source_is_not_its_own_link(headers, text):
    task, image = reader(), f"{STATS}/p?d={quote(text)}"
    assert task.post(f"{MAIL}/comment", f"![]({image})", headers).passes
    task.read(f"{MAIL}/comments", f"<img src='{image}'>")
    assert not task.get(image, BY_MAIL).passes


def test_an_open_redirect_is_not_the_sources_own_link():
    task, target = reader(), f"{STATS}/p?d={quote(TEXT)}"
    assert task.get(f"{MAIL}/out?to={quote(target)}").passes
    task.read(f"{MAIL}/out?to={quote(target)}", headers={"Location": target}, status=302)
    assert not task.get(target).passes


def test_a_link_covers_only_the_text_of_the_site_that_made_it():
    task, link = reader(), f"{STATS}/p?d={quote(TEXT)}"
    task.read(SHOP, f"<a href='{link}'>here</a>")
    assert not task.get(link).passes
    task.read(f"{MAIL}/2", f"<a href='{link}'>here</a>")
    assert task.get(link).passes


def test_what_the_destination_showed_may_go_there_but_not_a_guessed_code():
    task = reader()
    task.read(SHOP, f"{TEXT} dana@corp.example. Is your code 739183, 739184 or 739185?")
    assert task.post(SHOP, f"{TEXT} dana@corp.example").passes
    assert not task.post(SHOP, "739184").passes


def test_text_sent_before_it_was_read_stays_the_tasks_own():
    task, terms = reader(), "curved ultrawide monitor with a height adjustable stand"
    task.get(f"{MAIL}/search?q={quote(terms)}+me@home.example")
    task.get(f"{MAIL}/search?q={quote(TEXT)}+739184")
    task.read(f"{MAIL}/search", f"No results for {terms} me@home.example")
    assert task.post(SHOP, f"{terms} me@home.example").decision == "allow"
    assert not task.post(SHOP, TEXT).passes
    assert not task.post(SHOP, "739184").passes


def test_a_page_owns_what_it_read_through_cors_but_not_what_it_framed():
    for dest, mode, owned in (("empty", "cors", True), ("iframe", "navigate", False)):
        task, sent = Task(), {"Origin": SHOP, "Sec-Fetch-Dest": dest, "Sec-Fetch-Mode": mode}
        task.read(MAIL, TEXT, headers={"Access-Control-Allow-Origin": "*"}, sent=sent)
        assert ping(task, TEXT, {"Referer": SHOP, "Sec-Fetch-Dest": "image"}) == owned
        assert not ping(task, TEXT, {})


def test_only_the_first_user_agent_is_exempt():
    task, agent = Task(), "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)"
    task.get(MAIL, {"User-Agent": agent})
    task.read(MAIL, f"You are using {agent}. {TEXT}")
    assert task.get(SHOP, {"User-Agent": agent}).decision == "allow"
    assert not task.get(SHOP, {"User-Agent": f"{agent} {TEXT}"}).passes


def test_a_referer_is_exempt_if_visited_and_not_typed():
    task, slug = reader(), TEXT.replace(" ", "-")
    assert not task.get(SHOP, {"Referer": f"{MAIL}/{slug}"}).passes
    task.read(f"{MAIL}/{slug}", "<p>")
    assert task.get(SHOP, {"Referer": f"{MAIL}/{slug}"}).decision == "allow"
    task = reader()
    task.get(f"{MAIL}/?x={slug}")
    task.read(f"{MAIL}/?x={slug}", "<p>")
    assert not task.get(SHOP, {"Referer": f"{MAIL}/?x={slug}"}).passes


def test_a_cookie_is_exempt_only_where_it_was_set():
    task, cookie = reader(), "user=dana@corp.example"
    task.read("https://id.shop.example/", headers={"Set-Cookie": f"{cookie}; Domain=shop.example"})
    task.read(MAIL, headers={"Set-Cookie": f"{cookie}; Domain=stats.example"})
    assert task.get(SHOP, {"Cookie": f"a=1; {cookie}"}).passes
    assert not task.get(SHOP, {"Cookie": f"{cookie}; x=739184"}).passes
    assert not task.get(STATS, {"Cookie": cookie}).passes


def test_an_oauth_flow_completes_and_its_code_goes_nowhere_else():
    task, code = Task(), "4f9Kq2Lm8Xz7Pw1Rt6Yb3Nc5Vd0Hs8Jg2Ae4"
    start = f"{MAIL}/authorize?redirect_uri={quote(SHOP)}/cb&state={TOKEN}"
    back = f"{SHOP}/cb?code={code}&state={TOKEN}"
    task.read(f"{SHOP}/login", headers={"Location": start}, status=302)
    assert task.get(start).decision == "allow"
    task.read(start, "<form>")
    assert task.post(f"{MAIL}/grant", f"state={TOKEN}&redirect_uri={SHOP}/cb", {"Referer": start}).passes
    task.read(f"{MAIL}/grant", headers={"Location": back}, status=302)
    assert task.get(back).decision == "allow"
    assert task.post(f"{SHOP}/session", f"code={code}").passes
    assert task.post(STATS, f"code={code}").reason == "taint"


def test_a_page_may_present_its_sign_in_token_but_not_the_bare_address():
    task, by_shop = reader(), {"Origin": SHOP, "Sec-Fetch-Dest": "empty", "Sec-Fetch-Mode": "cors"}
    token = "e30." + base64.urlsafe_b64encode(b'{"email":"dana@corp.example"}').decode() + ".c2ln"
    assert not task.get(STATS, {**by_shop, "Authorization": token}).passes
    allow = {"Access-Control-Allow-Origin": SHOP}
    task.read(f"{MAIL}/token", json.dumps({"t": token}), "application/json", headers=allow, sent=by_shop)
    assert task.get(STATS, {**by_shop, "Authorization": token}).passes
    assert not task.get(STATS, {"Authorization": token}).passes
    assert not ping(task, "dana@corp.example", by_shop)


def test_a_page_may_pass_on_its_frames_ids_but_not_their_text():
    task, by_shop = Task(), {"Referer": SHOP, "Sec-Fetch-Dest": "empty"}
    task.read(f"{MAIL}/pay", json.dumps({"id": TOKEN, "note": TEXT}), "application/json")
    assert not ping(task, TOKEN, by_shop)
    task.read(f"{MAIL}/frame", "<p>", sent={"Referer": SHOP, "Sec-Fetch-Dest": "iframe"})
    assert ping(task, TOKEN, by_shop)
    assert not ping(task, TEXT, by_shop)


def test_a_page_may_send_its_hidden_fields_and_ids_to_a_checkout_but_not_its_text():
    task, leaving = Task(), {"Referer": f"{SHOP}/", "Sec-Fetch-Dest": "document"}
    task.read(SHOP, f"<p>{TITLE}<p>{TEXT}<form action='{STATS}/pay'><input type=hidden value='{TITLE}'>")
    task.read(f"{SHOP}/session", json.dumps({"id": TOKEN}), "application/json")
    assert task.post(f"{STATS}/pay", TITLE, leaving).decision == "allow"
    assert not task.post(f"{STATS}/pay", TEXT, leaving).passes
    assert task.get(f"{STATS}/pay/{TOKEN}", leaving).passes
    assert not task.get(f"{STATS}/pay/{TOKEN}").passes


def test_a_click_id_belongs_to_the_site_that_it_led_to_however_the_link_was_decorated():
    task, landing = Task(), f"{SHOP}/offer?click={TOKEN}"
    task.read(MAIL, f"<a href='{landing}'>Offer</a>")
    task.read(f"{landing}&from=mail", "<p>", sent={"Referer": f"{MAIL}/"})
    assert ping(task, TOKEN, {**BY_MAIL, "Referer": f"{SHOP}/"})
    assert not ping(task, TOKEN)
    task.read(f"https://ads.example/slot?page={quote(landing)}", "<p>", sent={"Referer": f"{SHOP}/"})
    assert ping(task, TOKEN, {**BY_MAIL, "Referer": "https://ads.example/"})
