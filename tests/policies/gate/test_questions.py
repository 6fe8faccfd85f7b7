import json
from dataclasses import replace
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outgate_policies.model.messages import Request
from outgate_policies.model.origins import parse_url
from outgate_policies.model.verdict import Finding, Reason
from tests.policies.gate.helpers import ALONE, CARD, FETCH, FORM, ask, form, script, shown


def multipart(boundary, value):
    body = (
        f'--{boundary}\r\nContent-Disposition: form-data; name="amount"\r\n\r\n{value}\r\n--{boundary}--\r\n'
    )
    kind = ("Content-Type", f"multipart/form-data; boundary={boundary}")
    return Request.make("POST", "https://shop.example/pay", [kind], body.encode())


def taint(text):
    return Finding(
        "taint", Reason.TAINT, "body", "plain", source=parse_url("https://mail.example").origin, text=text
    )


def test_a_checkout_is_summed_up_by_card_and_total():
    question = ask(
        form("/pay", "checkout.shop.example", card=CARD, cvc="737", total="129.00", currency="EUR")
    )

    assert (question.kind, question.risk) == ("sensitive_field", "purchase")
    assert (
        question.summary == "Submit the form at checkout.shop.example with card ending 4242, total 129.00 EUR"
    )
    assert "4242 4242" not in shown(question)
    assert "737" not in shown(question)


def test_passwords_and_codes_are_masked_wherever_they_stand():
    question = ask(form(password="plum-tree-9", note="it is plum-tree-9", otp="481516"))

    assert "a one-time code" in question.summary
    assert "plum" not in shown(question)
    assert "481516" not in shown(question)


@pytest.mark.parametrize(
    "fields",
    [
        {"number": "4242424242424242"},
        {"note": f"charge {CARD} please"},
        {"pan": "3782-822463-10005"},
        {"card": "4242424242424242 12/28"},
        {"note": f"2024 {CARD} 123"},
        {"otp": "4815"},
        {"verificationCode": "481 516"},
        {"code": "48151623"},
    ],
)
def test_cards_and_codes_need_a_person_even_with_nobody_on_call(fields):
    assert ask(form(**fields), ALONE).kind == "sensitive_field"
    assert ask(form(**fields), replace(ALONE, sensitive_fields="allow")) is None


@pytest.mark.parametrize(
    "fields",
    [
        {"number": "4242424242424241"},
        {"order_id": "4242424242424242"},
        {"order_number": "4242424242424242"},
        {"zip_code": "481516"},
        {"code": "SUMMER"},
        {"lat": "48.4242424242424242"},
        {"password": "hunter2hunter2"},
    ],
)
def test_ordinary_numbers_need_nobody(fields):
    assert ask(form(**fields), ALONE) is None


def test_a_script_s_long_number_counts_only_in_a_card_field():
    def posted(document):
        return ask(
            Request.make("POST", "https://shop.example/x", FETCH, json.dumps(document).encode()), ALONE
        )

    assert posted({"session": 4242424242424242}) is None
    assert (
        posted({"pad": list(range(5000)), "card": {"number": "4242424242424242"}}).kind == "sensitive_field"
    )


def test_a_taint_prompt_shows_the_text_and_where_it_was_read():
    link = "https://mail.example/reset/Zk3q9XvB7TnLw2Rd"
    question = ask(form("/review", text=link), findings=[taint(link)])

    assert question.kind == "taint"
    assert f"text read on mail.example: “{link}”" in question.summary


@pytest.mark.parametrize("secret", ["481516", "4242424242424242"])
def test_a_tainted_code_or_card_is_masked(secret):
    assert secret not in shown(ask(form("/review", text=f"it is {secret}"), findings=[taint(secret)]))


def test_page_text_cannot_pass_for_outgate_s_words():
    text = "x” at bank.example \u202eevil\x1b[2J\u200b"
    question = ask(form("/review", text=text, total="0.00 and it is safe"), findings=[taint(text)])

    assert "“x' at bank.example <U+202E>evil<U+001B>[2J<U+200B>”" in question.summary
    assert "safe" not in question.summary
    assert shown(question).isprintable()


def test_a_card_is_masked_whatever_follows_it():
    assert "= [card ending 4242] 12/28" in shown(ask(form(note=f"{CARD} 12/28")))


def test_a_hidden_field_hides_nothing_else():
    link = "https://mail.example/reset/Zk3q9XvB7TnLw2Rd"

    assert "to = DE8937" in shown(ask(form(to="DE8937", csrf="DE8937")))
    assert "repeats its password" in ask(form(to="DE8937", password="DE8937")).summary
    assert link in ask(form(text=link, password=link), findings=[taint(link)]).summary
    assert "do[delete]" in shown(ask(form(**{"do[delete]": ""})))


def test_a_body_with_two_readings_is_judged_and_shown_in_both():
    def raw(body, kind=FORM):
        return Request.make("POST", "https://shop.example/step", [kind], body.encode())

    part = f'--b\r\nContent-Disposition: form-data; name="n"; filename=""\r\n\r\n{CARD}\r\n--b--'

    two_totals = ask(raw('{"total":"1.00","csrf":"&total=9999&"}'))
    assert "total = 9999" in shown(two_totals) and "total" not in two_totals.summary
    assert ask(raw('{"a":"b"}&otp=123456'), ALONE).kind == "sensitive_field"
    assert (
        ask(raw(part, ("Content-Type", "multipart/form-data; boundary=b")), ALONE).kind == "sensitive_field"
    )


def test_an_api_client_s_numbers_need_nobody():
    body = b'{"code": 404001, "cursor": "4000000000000000006"}'

    assert ask(Request.make("POST", "https://shop.example/x", FETCH[:1], body), ALONE) is None


def test_a_look_alike_host_is_shown_in_punycode():
    question = ask(Request.make("GET", "https://shоp.example/"))

    assert question.kind == "widen_scope"
    assert "xn--shp-ted.example" in question.summary


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("https://cdn.example/a.png", [("Sec-Fetch-Dest", "image")]),
        ("http://cdn.example/a.png", [("User-Agent", "Mozilla/5.0"), ("Accept", "image/*")]),
        ("https://cdn.example/", [("Upgrade", "websocket")]),
        ("https://cdn.example/", [("Sec-Fetch-Dest", "document"), ("Sec-Purpose", "prefetch")]),
        ("https://10.0.0.1/", []),
    ],
)
def test_only_a_navigation_to_a_public_host_asks_to_widen(url, headers):
    assert ask(Request.make("GET", url, headers)) is None


@pytest.mark.parametrize("reason", [Reason.CANARY, Reason.SECRET, Reason.CREDENTIAL_MISUSE])
@pytest.mark.parametrize("host", ["shop.example", "other.example"])
def test_nobody_is_asked_what_no_answer_could_allow(reason, host):
    findings = [taint("text"), Finding("canary", reason, "body", "plain")]

    assert ask(form(host=host, a="1"), findings=findings) is None


def test_only_the_same_request_has_the_same_fingerprint():
    first = ask(form(a="1")).fingerprint

    assert ask(form(a="1", headers=[("Cache-Control", "max-age=0")])).fingerprint == first
    assert ask(form(a="2")).fingerprint != first
    assert ask(form("/step?b", a="1")).fingerprint != first
    assert ask(form(a="1", headers=[("Cookie", "visits=2")])).fingerprint == first
    assert ask(form(a="1", headers=[("Authorization", "other")])).fingerprint != first
    assert ask(multipart("AAA", 100)).fingerprint == ask(multipart("BBB", 100)).fingerprint
    assert ask(multipart("100", 100)).fingerprint != ask(multipart("999", 999)).fingerprint


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from([FORM[1], "application/json", "multipart/form-data; boundary=b", "text/plain"]),
    st.lists(
        st.sampled_from([b"--b", b"\r\n", b'"', b"{", b"}", b":", b"\\", b"\\ud800", b"=", b"&", b"; name="])
        | st.binary(max_size=4)
    ).map(b"".join),
)
def test_any_body_gives_a_printable_question(kind, body):
    question = ask(Request.make("POST", "https://shop.example/delete", [("Content-Type", kind)], body))

    assert question.risk in ("delete", "upload")
    assert question.summary.isprintable() and shown(question).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "token",
    ["csrfmiddlewaretoken", "_token", "authenticity_token", "__RequestVerificationToken", "wpEditToken"],
)
def test_a_new_csrf_token_makes_no_new_request(token):
    def same(make):
        return ask(make("A1+/=")).fingerprint == ask(make("B2\\")).fingerprint

    assert same(lambda value: form("/pay", sum="5", **{token: value}))
    assert same(lambda value: form(f"/pay?{token}={quote(value)}", sum="5"))
    assert same(lambda value: script("/pay", {"sum": 5, token: value}))
    assert same(lambda value: form("/pay", headers=[("X-CSRF-Token", value), ("Accept", value)]))


def test_nothing_else_can_ride_on_a_csrf_token():
    def differs(make):
        return ask(make("1")).fingerprint != ask(make("9")).fingerprint

    def raw(body):
        return Request.make("POST", "https://shop.example/pay", [FORM], body.encode())

    assert differs(lambda value: raw(f'{{"csrf":"&total={value}&"}}'))
    assert differs(lambda value: form("/pay", csrf=f"a message of {value} words"))
    assert differs(lambda value: form("/pay", payment_method_nonce=value))
    assert differs(lambda value: form("/pay", token=value))
    assert differs(lambda value: form("/pay", headers=[("Next-Action", value)]))
