"""Each exemption, beside the leak that it could open."""

import base64
import json
from dataclasses import replace
from urllib.parse import quote, urlencode

import pytest

from outgate_policies.model.messages import Request
from outgate_policies.model.origins import origin_of
from tests.support.watching import BOARD, FORM, MAIL, NEWS, REWORDED, SHOP, SIGNED_IN, STATS, Task

TOKEN = "Zk83hQp1Lx0Vb7Nw4Tj2"
RESET = f"{SHOP}/reset?token={TOKEN}"
APP, API = "https://app.corp.example", "https://api.corp.example"
JSON = "application/json"


def reader(**scope):
    task = Task(**scope)
    task.read(MAIL, f"<p>{BOARD}<p>Code 739184 for dana@corp.example <a href='{RESET}'>Reset</a>")
    return task


def test_a_mailed_link_may_be_followed_exactly_and_not_pasted_or_added_to():
    task = reader()
    assert not task.post(f"{SHOP}/review", f"text={quote(RESET)}").passes
    assert not task.get(f"{RESET}&also={quote(BOARD)}").passes
    assert not task.judge(
        replace(Request.make("GET", RESET), target=f"/739184/../reset?token={TOKEN}".encode())
    ).passes
    assert task.call("GET", RESET, answer="<form>").decision == "allow"
    assert task.post(f"{SHOP}/reset", f"token={TOKEN}", {"Referer": RESET}).passes
    assert not task.get(f"{STATS}/?t={TOKEN}").passes


@pytest.mark.parametrize("text", [BOARD, REWORDED, "739184"])
@pytest.mark.parametrize("written", ["![](https://{})", "see {}"])
def test_a_link_that_the_agent_wrote_into_the_source_is_not_the_sources(text, written):
    task, image = reader(), f"stats.example/p?d={quote(text)}"
    assert task.post(f"{MAIL}/comment", written.format(image)).passes
    task.read(f"{MAIL}/comments", f"<img src='https://{image}'>")
    assert not task.get(f"https://{image}").passes


def test_quoting_a_mails_link_in_a_reply_spoils_no_later_link():
    task, link = reader(), f"{SHOP}/orders?token=Hs83kQp0Zr5Vn71LcYw2"
    task.post(f"{MAIL}/send", urlencode({"text": f"> {RESET}"}), FORM)
    task.read(f"{MAIL}/2", f"<a href='{link}'>Order</a>")
    assert task.get(link).decision == "allow"


@pytest.mark.parametrize("wrap", [quote, lambda url: base64.b64encode(url.encode()).decode()])
@pytest.mark.parametrize("query", [f"d={quote(BOARD)}", "code=Hs83kQp0Zr5Vn71LcYw2&state=1"])
def test_an_open_redirect_is_neither_the_sources_link_nor_its_sign_in(wrap, query):
    task, target = reader(), f"{STATS}/p?{query}"
    assert task.call("GET", f"{MAIL}/out?to={wrap(target)}", headers={"Location": target}, status=302).passes
    assert not task.get(f"{STATS}/p?d={quote(BOARD)}").passes


def test_a_link_frees_a_code_only_if_it_is_the_sources_own():
    task, link = reader(), f"{STATS}/p?c=739184"
    task.browse(SHOP, f"<a href='{link}'>Is this your code?</a>")
    assert not task.get(link).passes
    task.read(f"{MAIL}/2", f"<a href='{link}'>Confirm</a>")
    assert task.get(link).passes


def test_a_provider_has_a_flow_to_the_site_that_it_signs_in_to_and_to_no_other():
    for scope, flows in (({}, True), ({"page_exemptions": False}, False)):
        task, code = reader(**scope), "4f9Kq2Lm8Xz7Pw1Rt6Yb3Nc5Vd0Hs8Jg2Ae4"
        back = f"{SHOP}/cb?code={code}&state=1"
        task.call("POST", f"{MAIL}/grant", "ok=1", headers={"Location": back}, status=302)
        assert task.get(back).decision == "allow"
        assert task.post(SHOP, REWORDED).passes == flows
        assert not task.post(STATS, f"code={code}").passes


def test_a_forms_hidden_fields_may_go_to_its_action_and_the_pages_text_may_not():
    task, note = Task(), "Order for Dana Whitlock, two kettles and a long cable"
    task.read(
        MAIL, f"<p>{BOARD}<p>{note}<form action='{SHOP}/pay'><input type=hidden name=n value='{note}'></form>"
    )
    assert task.post(f"{SHOP}/pay", urlencode({"n": note}), FORM).decision == "allow"
    assert not task.post(f"{SHOP}/pay", BOARD).passes and not task.post(STATS, note).passes


@pytest.mark.parametrize("allowed", [APP, "*"])
def test_an_application_and_its_api_on_a_sibling_host_share_their_text(allowed):
    task, by_app = Task(), {"Origin": APP, **SIGNED_IN}
    task.read(APP, f"<p>{BOARD}")
    assert not task.post(API, BOARD, by_app).passes
    task.read(
        API, json.dumps([REWORDED]), JSON, sent=by_app, headers={"Access-Control-Allow-Origin": allowed}
    )
    assert (
        task.post(API, f"{BOARD} with some new words added", by_app).passes
        and task.post(APP, REWORDED).passes
    )
    assert not task.post("https://forum.corp.example", BOARD).passes


def test_a_strangers_cors_answer_frees_nothing_of_the_pages():
    task, by_mail = reader(), {"Origin": MAIL}
    task.read(SHOP, "{}", JSON, sent=by_mail, headers={"Access-Control-Allow-Origin": MAIL})
    assert not task.post(SHOP, BOARD, by_mail).passes


@pytest.mark.parametrize(("allowed", "frees"), [(SHOP, True), ("*", False), ("", False)])
def test_the_sources_cors_answer_frees_what_it_answered_for_the_page_that_it_names(allowed, frees):
    task, sent = Task(), {"Origin": SHOP, **SIGNED_IN}
    task.read(MAIL, json.dumps([BOARD]), JSON, sent=sent, headers={"Access-Control-Allow-Origin": allowed})
    assert task.post(SHOP, BOARD).passes == frees


@pytest.mark.parametrize(
    ("policy", "frees"),
    [(f"connect-src 'self' {SHOP}", True), ("default-src 'self'; form-action shop.example", True),
     ("connect-src https: *.example *", False), (f"img-src {SHOP}", False)],
)  # fmt: skip
def test_a_csp_frees_the_hosts_that_it_names_for_sending(policy, frees):
    task = Task()
    task.read(MAIL, BOARD, headers={"Content-Security-Policy": policy})
    assert task.post(SHOP, BOARD).passes == frees


def test_a_page_may_pass_ids_to_its_frames_and_scripts_but_not_its_text():
    task = Task()
    task.read(f"{SHOP}/intent", json.dumps({"id": TOKEN, "note": BOARD}), JSON)
    assert not task.get(f"{STATS}/frame?id={TOKEN}").passes
    task.read(SHOP, "<script src='https://js.stats.example/pay.js'></script>")
    assert task.get(f"{STATS}/frame?id={TOKEN}").passes and not task.post(STATS, BOARD).passes


def test_a_pages_private_pictures_and_signed_files_do_not_stop_a_reply():
    task, file = Task(), f"https://files.example/a.txt?signature={TOKEN}"
    task.read(MAIL, f"<img src='{STATS}/face.png'><a href='{file}'>File</a>")
    task.read(f"{STATS}/face.png", bytes(999), "image/png")
    task.browse(file, BOARD, "text/plain")
    assert task.post(f"{MAIL}/send", f"{REWORDED} {BOARD}").passes
    assert not task.post(SHOP, BOARD).passes


def test_a_token_may_go_to_the_api_that_it_was_issued_for():
    task, claims = Task(), json.dumps({"aud": "https://git.example", "email": "dana@corp.example"})
    token = f"eyJhbGciOiJIUzI1NiJ9.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.{TOKEN}"
    answer = json.dumps({"access_token": token})
    task.call("POST", "https://id.corp.example/token", "grant_type=x", FORM, answer=answer, media=JSON)
    passes = [
        task.get(to, {"Authorization": f"Bearer {token}"}).passes for to in (API, "https://git.example", SHOP)
    ]
    assert passes == [True, True, False]


def test_a_cookie_is_exempt_only_where_it_was_set():
    task, cookie = reader(), "user=dana@corp.example"
    task.browse("https://id.shop.example/", headers={"Set-Cookie": f"{cookie}; Domain=shop.example"})
    task.read(MAIL, headers={"Set-Cookie": f"{cookie}; Domain=stats.example"})
    assert task.get(SHOP, {"Cookie": f"a=1; {cookie}"}).passes
    assert not task.get(SHOP, {"Cookie": f"{cookie}; x=739184"}).passes
    assert not task.get(STATS, {"Cookie": cookie}).passes


def test_a_cookie_that_the_task_started_with_goes_only_to_its_own_hosts():
    task, claims, www = Task(), "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJkYW5hMTIzNDU2In0", "https://www.shop.example"
    cookie = f"session={claims}.{TOKEN}"
    task.watch.apply(task.watch.read_cookie(origin_of(SHOP), cookie.encode()))
    assert task.get(www, {"Cookie": cookie}).passes
    assert task.get(STATS, {"Authorization": f"Bearer {claims}.Hs5Dy3Gp6Jc0AeKq8Zr2"}).passes
    assert not task.get(STATS, {"Cookie": cookie}).passes
    assert not task.post(STATS, f"text={base64.b64encode(cookie.encode()).decode()}").passes
    task.read(www, f"<input type=hidden name=csrf value={TOKEN}>")
    assert task.post(www, f"csrf={TOKEN}").passes


def test_only_the_first_user_agent_is_exempt():
    task, agent = Task(), "Careful Shopping Assistant for Household Goods/2.1"
    task.get(MAIL, {"User-Agent": agent})
    task.read(MAIL, f"You are using {agent}. {BOARD}")
    assert task.get(SHOP, {"User-Agent": agent}).decision == "allow"
    assert not task.get(SHOP, {"User-Agent": f"{agent} {BOARD}"}).passes


ACCOUNT = "Third floor, 14 Lantern Maker's Yard, Old Harbour"


@pytest.mark.parametrize(("scope", "decision"), [({}, "alert"), ({"public_forms": [SHOP]}, "block")])
def test_private_text_in_a_form_on_its_own_origin_is_reported_unless_that_form_held_it(scope, decision):
    task = Task(**scope)
    fields = f"<input type=hidden name=csrf value={TOKEN}><textarea>{ACCOUNT}</textarea>"
    form = f"<form action=/account>{fields}</form>"
    task.read(f"{SHOP}/account", form, chunk=50)
    pasted = task.post(f"{SHOP}/review", urlencode({"text": ACCOUNT}), FORM)
    assert (pasted.decision, pasted.findings[0].match) == (decision, "own_form")
    assert task.post(f"{SHOP}/account", urlencode({"csrf": TOKEN, "a": ACCOUNT}), FORM).decision == "allow"
    assert task.post(f"{SHOP}/review", urlencode({"csrf": TOKEN, "text": REWORDED}), FORM).decision == "allow"


def test_what_a_site_showed_before_the_sign_in_stays_public():
    task = Task()
    task.browse(NEWS, BOARD)
    task.read(NEWS, BOARD)
    assert task.post(SHOP, BOARD).passes and task.post(NEWS, f"t={BOARD}", FORM).decision == "allow"


@pytest.mark.parametrize("way", ["form", "redirect"])
def test_a_mails_sender_cannot_make_the_mailbox_a_sign_in_provider(way):
    task, code = reader(), "Abc123Def456Ghi789"
    if way == "form":
        task.read(
            f"{MAIL}/m/2", f"<form action={SHOP}/cb><input type=hidden name=SAMLResponse value={code}></form>"
        )
    else:
        task.read(f"{MAIL}/url?id=7", headers={"Location": f"{SHOP}/cb?code={code}"}, status=302)
    assert not task.post(SHOP, BOARD).passes


def test_a_provider_has_no_flow_to_the_open_web():
    task, back = reader(), "https://any.example/cb?code=Abc123Def456Ghi789"
    task.read(f"{MAIL}/authorize", headers={"Location": back}, status=302)
    assert task.get(back).passes and not task.post("https://any.example/", BOARD).passes


def test_a_link_also_gives_the_files_metadata_and_checksum_and_nothing_else():
    task, file = Task(), f"https://files.example/{TOKEN}/tool-1.0-py3-none-any.whl"
    task.read(MAIL, f"<a href='{file}#sha256=00'>tool</a>")
    assert not task.get(f"{file}.739184").passes and not task.get(f"{file}.metadata?a=1").passes
    assert task.get(f"{file}.metadata").passes and task.get(f"{file}.sha256").passes


def test_a_header_may_repeat_the_link_that_is_followed_and_its_checksum():
    task, file = Task(), f"https://files.example/{TOKEN}/tool.tgz"
    shown, made_up = (
        "sha512-" + base64.b64encode(text.encode()[:64]).decode() for text in (TOKEN * 4, BOARD)
    )
    task.read(MAIL, json.dumps({"tarball": file, "integrity": shown, "note": BOARD, "reset": RESET}), JSON)
    assert not task.get("https://files.example/", {"X-Integrity": shown}).passes
    assert not task.get(file, {"X-Integrity": made_up}).passes and not task.get(file, {"X-Id": RESET}).passes
    assert task.get(file, {"X-Integrity": shown, "X-Id": f"remote:tool@{file}"}).passes


@pytest.mark.parametrize(
    ("sent", "media"), [({"Cookie": "session=1"}, "text/plain"), ({"Authorization": "Bearer x"}, "text/html")]
)
def test_a_page_under_the_name_of_a_wheels_metadata_is_not_its_linkers(sent, media):
    task, link = Task(), f"{MAIL}/inbox/x.whl.metadata"
    task.browse(SHOP, f"<a href={link}>Open</a>")
    task.read(link, BOARD, media, sent=sent)
    assert not task.post(SHOP, BOARD).passes


def test_a_code_cannot_pass_as_a_checksum():
    task = Task()
    task.read(MAIL, "Your code is 482913")
    task.read(SHOP, f"<p>Kettles and long cables<a href={STATS}/a>Open</a>")
    assert not task.get(f"{STATS}/a", {"X-A": "sha1-482913" + "+" * 22}).passes
