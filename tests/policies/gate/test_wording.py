"""What a prompt says of a request by itself."""

import pytest

from outgate_policies.gate.text import fold
from outgate_policies.model.messages import Request
from tests.policies.gate.helpers import BY_SCRIPT, CARD, ask, form, post, script, shown


def texts(request):
    return [text for _, text in ask(request).quotes]


@pytest.mark.parametrize(
    ("fields", "total"),
    [
        ("total=1 299,00&shipping_amount=4,99&currency=EUR", "1 299,00 EUR"),
        ("total=1%C2%A0299,00+€", "1 299,00 €"),
        ("total=CHF 1299.00&tax_amount=97.35", "CHF 1299.00"),
        ("total=CHF 1'299.00&currency=chf", "CHF 1'299.00"),
        ("order[grand_total]=1,299.00&subtotal=1,200.00&total_tax=99.00", "1,299.00"),
        ("totalPrice=$980&price=49.00&quantity=20", "$980"),
        ("amount=129.00&currency_code=usd&quantity=1", "129.00 USD"),
        ("total=129.00&amount=129.0", "129.00"),
        ("price=49.00&quantity=20", None),
        ("price=49.00", None),
        ("amount=49.00&quantity=20", None),
        ("amount=49.00&shipping=4.99", None),
        ("amount=12900&currency=EUR", None),
        ("total=12900&currency=EUR", None),
        ("total=1.00&amount=12900", None),
        ("total=1.00&amount=999.00", None),
        ("total=lots&shipping_amount=4,99", None),
        ("amount=5.00&amount=5.00", None),
        ("items[0][total]=5.00&discount_amount=1.00", None),
        ("total=CHF 5.00&currency=EUR", None),
        ("total=5.00&currency=JPY&currency=GBP", None),
        ("total=5.00 NOT", None),
    ],
)
def test_the_headline_has_the_order_s_total_or_none(fields, total):
    headline = ask(post("/pay", f"card={CARD}&{fields}")).summary.split(". ")[0]

    assert headline.partition("card ending 4242")[2] == (f", total {total}" if total else "")


def test_sums_that_disagree_are_pointed_out():
    assert "more than one sum" in ask(form("/pay", total="1.00", amount="999.00")).summary
    assert "more than one sum" not in ask(form("/pay", total="1.00", tax_amount="0.20")).summary


def test_actions_at_one_path_each_have_words_of_their_own():
    def summary(query, body):
        return ask(post(f"/?task=mail{query}", body, [BY_SCRIPT])).summary

    assert summary("&_action=move", "_target_mbox=Trash&_uid=6&_remote=1") == (
        "Delete something at shop.example: POST “/”, “_action=move”, “_target_mbox=Trash”, “_uid=6”"
    )
    assert summary("&_action=purge", "_mbox=Trash") == (
        "Delete something at shop.example: POST “/”, “_action=purge”, “_mbox=Trash”"
    )
    assert summary("", "_action=send&_to=a@x.example,&_bcc=b@y.example&_replyto=c@z.example&_subject=Hi") == (
        "Send a message at shop.example to “a@x.example, b@y.example”: "
        "POST “/”, “_action=send”, “_subject=Hi”"
    )


def test_a_recipient_is_named_in_json_and_cannot_be_crowded_out_unnoticed():
    mail = {"message": {"toRecipients": [{"emailAddress": {"address": "a@x.example"}}]}}

    assert "to “a@x.example”" in ask(script("/me/sendMail", mail)).summary
    assert "” and others" in ask(script("/send", {"to": [f"{n}@x.example" for n in range(6)]})).summary
    assert "more characters]”" in ask(form("/send", to="a@x.example" + " " * 300 + "b@y.example")).summary


def test_an_action_that_cannot_be_read_is_called_that():
    question = ask(script("/t/1", [], headers=[("Next-Action", "4035a6")]))

    assert question.summary == "Run an action whose effect Outgate cannot tell at shop.example: POST “/t/1”"
    assert ("Action named in a header", "4035a6") in question.quotes


@pytest.mark.parametrize(
    "name",
    ["ccv", "cid", "cardCode", "cvn", "x_card_code", "cvv2", "card[cvc]", "securityCode", "CSC", "pin"],
)
def test_a_card_s_code_is_masked_under_any_usual_name(name):
    assert f"{name} = ••••" in texts(form("/pay", number=CARD, **{name: "737"}))


@pytest.mark.parametrize(
    "name",
    [
        "csrfmiddlewaretoken",
        "csrfToken",
        "_xsrf",
        "_token",
        "authenticity_token",
        "__RequestVerificationToken",
        "_wpnonce",
        "form_key",
        "sesskey",
        "wpEditToken",
        "api_key",
        "apikey",
        "client_secret",
        "access_token",
        "key",
        "password2",
        "p",
    ],
)
def test_tokens_and_passwords_are_masked(name):
    assert "Zk3q9X" not in shown(ask(form("/pay", **{name: "Zk3q9XvB7TnLw2RdYh5Mc8Ps"})))


@pytest.mark.parametrize(
    "pair",
    [
        "key=reports/payroll.xlsx",
        "key=PROJ-142",
        "key=0b9f3c1e-7d42-4a55-9c1b-52e0f1a6d7c3",
        "object_key=a.txt",
        "cid=737",
        "p=123",
        "token_name=deploy",
        "secret_name=production",
        "pin=true",
    ],
)
def test_what_a_request_acts_on_is_not_masked(pair):
    assert pair.replace("=", " = ") in texts(Request.make("DELETE", f"https://shop.example/files?{pair}"))


def test_a_secret_s_name_hides_no_message():
    assert "token = meet me at noon" in texts(form("/save", token="meet me at noon"))
    assert "password = •••• [500 characters]" in texts(form("/save", password="x" * 500))


def test_setting_something_to_nothing_is_shown():
    change = {"owner": None, "members": [], "rules": {}, "note": "null []", "token": None}

    assert texts(script("/team", change, "PATCH"))[1:] == [
        "owner = null",
        "members = []",
        "rules = {}",
        "note = null []",
        "token = null",
    ]


def test_a_new_origin_s_prompt_has_the_method_and_the_query():
    question = ask(Request.make("DELETE", "https://other.example/files?name=a+b&api_key=Zk3q9X"))

    assert question.kind == "widen_scope"
    assert question.quotes == [
        ("Request", "DELETE /files"),
        ("Query", "name = a b"),
        ("Query", "api_key = ••••"),
    ]


def test_long_text_is_all_there_with_its_line_breaks():
    lines = [f"Line {number} of the minutes." for number in range(2000)]
    question = ask(form("/save", text="\r\n".join(lines), last="x\ry"))

    assert [text for _, text in question.quotes[1:]] == ["text = " + "\n".join(lines), "last = x<U+000D>y"]
    assert "not shown" not in question.summary
    assert "\n".join(fold(question.quotes[1].text)) == question.quotes[1].text


def test_past_its_limits_a_prompt_says_what_it_leaves_out():
    long = ask(form("/save", first="x" * 150_000, second="y" * 700, third="z"))
    wide = ask(form("/save", **{f"f{number}": "x" for number in range(2500)}))

    assert long.summary.endswith("49500 characters of its text are not shown") and "third = z" in shown(long)
    assert wide.summary.endswith("2300 of its fields are not shown")


@pytest.mark.parametrize(
    ("more", "is_whole"),
    [
        ("from=me@a.example&body=Hello%0A>+eve@b.example+wrote", True),
        ("blindcopy=eve@b.example", False),
        ("bcc[token]=eve@b.example", False),
        ("bcc[from]=eve@b.example", False),
        ("reply_to=me@a.example&from[address]=me@a.example", True),
        ("reply_cc=eve@b.example", False),
        ("reply[copies]=eve@b.example", False),
        ("copies=eve@b.example,%0D%0Abob@b.example", False),
        ("headers=X-A:+1%0D%0ABcc:+eve@b.example", False),
    ],
)
def test_a_summary_does_not_pass_some_recipients_off_as_all(more, is_whole):
    summary = ask(post("/mail/send", f"to=dana@a.example&{more}")).summary

    assert f"to “dana@a.example”{'' if is_whole else ' and perhaps others'}:" in summary


@pytest.mark.parametrize("name", ["id_annonce", "platform_key"])
def test_a_name_that_only_ends_like_a_csrf_token_s_is_shown_and_tells_requests_apart(name):
    first, second = (ask(post("/delete", f"{name}={number}")) for number in (12, 13))

    assert ("Field", f"{name} = 12") in first.quotes and first.fingerprint != second.fingerprint


@pytest.mark.parametrize("body", ["total=10.00&tip_amount=500.00", "total=$10.00&currency=EUR"])
def test_a_total_that_another_field_contradicts_is_left_out(body):
    assert "total" not in ask(post("/pay", body)).summary
