"""What a prompt takes from the page that held the form."""

import gzip
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outgate_policies.gate.pages import LARGEST_PAGE, is_page, read_page, with_page
from outgate_policies.gate.totals import total_in_page
from outgate_policies.model.messages import Headers
from outgate_policies.model.origins import parse_url
from tests.policies.gate.helpers import BY_SCRIPT, CARD, ask, page, post, shown

PLACE = """<form method=post action=/checkout/preview/><input type=hidden name=csrf_token value=t1>
    <input type=hidden name=action value=place_order><button>Place order</button></form>"""
ORDER = post("/checkout/preview/", "csrf_token=t2&action=place_order")


def preview(total, *items, more=""):
    rows = "".join(f"<tr><td><a href=/x>{name}</a><td>1<td>{price}" for name, price in items)
    return page(
        f"""<title>Shop</title><header>Free delivery over £500.00</header><nav>Home</nav><h1>Your order</h1>
        <table>{rows}<tr><th><h3>Order total</h3></th><td><h3> {total} </h3></td></tr></table>{more}{PLACE}
        <script>let total = "£1.00"</script><p hidden>Total £2.00<p style="display: none">x</p>"""
    )


ONE = preview("£129.00", ("Kettle", "£129.00"))
TWO = preview("£178.00", ("Kettle", "£129.00"), ("Grinder", "£49.00"))


def words_in(question):
    return next((text for label, text in question.quotes if label.startswith("The site's words")), None)


def test_an_order_s_prompt_has_the_items_and_the_total_of_the_newest_page():
    question = ask(ORDER, pages=[TWO, ONE])

    assert question.summary == (
        "Submit the form at shop.example: POST “/checkout/preview/”, “action=place_order”, "
        "button “Place order”. Its page said “Order total £178.00”"
    )
    assert question.quotes[1] == (
        "The site's words around this form, as shop.example sent them",
        "Your order\nKettle · 1 · £129.00\nGrinder · 1 · £49.00\nOrder total · £178.00",
    )
    assert question.mark == ""


def test_a_page_from_before_a_change_gives_no_total_and_says_so():
    question = ask(ORDER, pages=[ONE], mark="added a grinder")

    assert "£" not in question.summary and "may have changed the order" in question.summary
    assert question.quotes[1].label.endswith("may have changed things since")
    assert question.mark is None


def test_a_request_that_is_not_the_page_s_form_gets_no_total_from_it():
    hidden = page(
        """<p>Kettle<p>Total: £129.00<form method=post action=/buy><input type=hidden name=sku value=7>
        <input name=quantity value=1><button>Buy now</button></form>"""
    )

    assert "“Total: £129.00”" in ask(post("/buy", "sku=7&quantity=1"), pages=[hidden]).summary
    for body in (
        "sku=7&quantity=20",
        "sku=7&quantity=1&extra=9",
        "sku=8&quantity=1",
        "sku=7&sku=8&quantity=1",
    ):
        assert "£" not in ask(post("/buy", body), pages=[hidden]).summary
    other_item = ask(post("/buy", "sku=8&quantity=1"), pages=[hidden])
    assert "Kettle" not in shown(other_item) and "not as the site served them" in other_item.summary
    assert ("Fields that the site's form did not have", "extra") in ask(
        post("/buy", "sku=7&quantity=1&extra=9"), pages=[hidden]
    ).quotes


@pytest.mark.parametrize(
    ("text", "total"),
    [
        ("Subtotal · £120.00\nShipping · £9.00\nTotal · £129.00", "Total £129.00"),
        ("Total: $20.00\nTotal: $5.00\nGrand total: $25.00", "Grand total: $25.00"),
        ("Gesamtsumme (inkl. MwSt.) · 1.299,00 €", "Gesamtsumme (inkl. MwSt.) 1.299,00 €"),
        ("Item · Total\nKettle · 2 · CHF 9.00\nTo pay · CHF 1'299.50 incl. VAT", "To pay CHF 1'299.50"),
        ("Subtotal · £120.00", None),
        ("Total · 3", None),
        ("Total · £5.00 a month", None),
        ("Total · £20.00\nTotal · £5.00", None),
        ("Note · Order total £1.00\nOrder total · £129.00", None),
        ("Note · Order total £1.00\nYhteensä · 129,00 €", None),
        ("Note · Order total £1.00\nTotal · 129 900 ₭₭", None),
        ("Note · Order total £1.00\nFizetendő · 129 900 Ft", None),
        ("Note · Order total ¥1,300\nTotal · $1,299.00", None),
        ("Total · £10.00\nTotal to pay · 1299", None),
        ("Kettle · $9.00\nTotal · USD 9.00", "Total USD 9.00"),
    ],
)
def test_a_page_s_total_is_one_that_nothing_on_it_contradicts(text, total):
    assert total_in_page(text) == total


def test_pence_in_an_element_of_their_own_do_not_become_pounds():
    question = ask(ORDER, pages=[page(f"<p>Total £19<sup>99</sup></p>{PLACE}")])

    assert "£" not in question.summary and words_in(question) == "Total £19 99"


def test_a_total_that_the_agent_wrote_is_not_the_order_s():
    stated = PLACE.replace("<button>", "<input type=hidden name=total value=178.00><button>")
    blank = PLACE.replace("<button>", "<input type=hidden name=total><button>")
    typed = PLACE.replace("<button>", "<input name=amount><button>")

    def summary(html, more, **options):
        return ask(
            post("/checkout/preview/", f"action=place_order&{more}"), pages=[page(html)], **options
        ).summary

    assert "with total 178.00" in summary(stated, "total=178.00")
    assert "with total 50.00" in summary(typed, "amount=50.00", mark="changed")
    for html, more in [
        (PLACE, "total=1.00"),
        (blank, "total=1.00"),
        (stated, "total=1.00"),
        (stated, "total=178.00&currency=JPY"),
    ]:
        assert "total" not in summary(html, more)
    assert "total" not in summary(stated, "total=178.00", mark="changed")


@pytest.mark.parametrize(
    ("control", "as_served", "dearer"),
    [
        (
            "<input type=radio name=plan value=s checked><input type=radio name=plan value=l>",
            "plan=s",
            "plan=l",
        ),
        ("<select name=post><option value=1>Slow<option value=2 selected>Fast</select>", "post=2", "post=1"),
        ("<select name=size><option> Small <option>Large</select>", "size=Small", "size=Large"),
        ("<input type=checkbox name=insure>", "", "insure=on"),
        ("<input type=checkbox name=points checked>", "points=on", ""),
        (
            "<input type=hidden name=wrap value=0><input type=checkbox name=wrap value=1>",
            "wrap=0",
            "wrap=0&wrap=1",
        ),
        ("<input type=number name=nights value=1>", "nights=1", "nights=14"),
        ("<input name=tip><input name=shipping_city>", "tip=&shipping_city=Leeds", "tip=500&shipping_city="),
        ("<input type=checkbox name=accept_terms>", "accept_terms=on", "accept_terms=on&quantity[csrf]=9"),
    ],
)
def test_another_choice_than_the_page_s_gets_no_total(control, as_served, dearer):
    pages = [page("<p>Total £10.00</p>" + PLACE.replace("<button>", f"{control}<button>"))]

    same, other = (
        ask(post("/checkout/preview/", f"action=place_order&{each}"), pages=pages)
        for each in (as_served, dearer)
    )

    assert "£10.00" in same.summary and "£" not in other.summary


@pytest.mark.parametrize(
    ("cookies", "is_same"),
    [
        ("sid=a; cart=2; _ga=1", True),
        ("cart=2;sid=a; _ga_X1=GS1.2.3", True),
        ("sid=a; cart=2; _gat_UA-1-1=1; __cf_bm=x; _hjSession_1=x; _pk_id.1.a=x; AWSALBCORS=x", True),
        ("sid=a; cart=2; _garden_session=b", False),
        ("sid=a; cart=2; _ga_session=b", False),
        ("sid=a; cart=2; _hjelp_session=b", False),
        ("sid=b; cart=2", False),
        ("sid=a; cart=1", False),
        ("sid=a", False),
        ("sid=b; sid=a; cart=2", False),
        ("sid=a; cart=2; _ga=1, sid=b", False),
    ],
)
def test_a_page_gives_no_total_for_another_session_s_order(cookies, is_same):
    sets = ["cart=2; Path=/", 'flash=""; Max-Age=0']
    pages = [page(f"<p>Total £5.00{PLACE}", asked_with=[("Cookie", "sid=a; cart=1; flash=x")], sets=sets)]

    question = ask(post("/checkout/preview/", "action=place_order", [("Cookie", cookies)]), pages=pages)

    assert ("£5.00" in question.summary, "other cookies" in question.summary) == (is_same, not is_same)


def test_a_page_is_charged_for_each_value_that_it_keeps():
    values = "".join(f"<input type=hidden name=n value={n}>" for n in range(5000))

    assert page(PLACE.replace("<button>", f"{values}<button>")) is None


def test_in_a_list_a_form_s_words_are_those_of_its_own_row():
    rows = "".join(
        f"<li>{name}<form method=post action=/x><input type=hidden name=n value={n}>"
        "<button>Delete</button></form>"
        for n, name in enumerate(["Holiday photos", "Tax return", "Recipes"])
    )
    question = ask(post("/x", "n=1"), pages=[page(f"<h1>Files</h1><ul>{rows}</ul>")])

    assert (question.risk, words_in(question)) == ("delete", "Tax return")


def test_a_long_page_gives_what_is_nearest_to_the_form():
    filler = "<p>Far away, and of no interest to anybody.</p>" * 2000
    words = words_in(ask(ORDER, pages=[page(f"{filler}<p>Just before</p>{PLACE}<p>Just after</p>{filler}")]))

    assert "Just before\nJust after" in words and len(words) < 4100
    assert words.startswith("… ") and words.endswith(" …")


def test_only_the_site_itself_speaks_for_its_forms():
    lie = "<p>Total £1.00" + PLACE.replace("action=/", "action=https://shop.example/")

    assert page(lie, host="evil.example") is None
    by_a_neighbour = shown(ask(ORDER, pages=[page(lie, host="www.shop.example")]))
    assert (
        "A page at www.shop.example said" in by_a_neighbour and "as www.shop.example sent" in by_a_neighbour
    )
    for header in [("Content-Disposition", "attachment"), ("Content-Security-Policy", "sandbox")]:
        assert not is_page(200, Headers.of([("Content-Type", "text/html"), header]))
    html = Headers.of([("Content-Type", "text/html")])
    assert [status for status in (200, 206, 401, 404, 405, 422, 500) if is_page(status, html)] == [
        200,
        401,
        422,
    ]


def test_a_page_s_words_are_masked_and_inert():
    question = ask(ORDER, pages=[page(f"<p>Paid with {CARD} \u202e<textarea>typed</textarea>{PLACE}")])

    assert words_in(question) == "Paid with [card ending 4242] <U+202E>"


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/t/5", "id=5", []),
        ("/t/5", "id=5", [BY_SCRIPT]),
        ("/t/5/", "id=6", [BY_SCRIPT]),
        ("/t/5?do=search", "id=5&q=x", [BY_SCRIPT]),
        ("/t/5", "id=5&action=heartbeat", [BY_SCRIPT]),
    ],
)
@pytest.mark.parametrize(
    ("label", "risk"), [("Delete ticket", "delete"), ("Pay", "purchase"), ("OK", "submit")]
)
def test_a_form_keeps_its_class_however_the_request_is_dressed(path, body, headers, label, risk):
    ticket = page(
        f"<form method=post><input type=hidden name=id value=5><button>{label}</button></form>", "/t/5"
    )

    assert ask(post(path, body, headers), pages=[ticket]).risk == risk


def test_a_form_s_harmless_buttons_ask_nobody():
    editor = page(
        """<form method=post action=/w><textarea name=text></textarea><button name=do[save]>Save</button>
        <button name=do[preview] value=1>Preview</button><button name=do[x] value=1>Delete</button></form>
        <form method=post action=/search><input name=words><button>Search orders</button></form>"""
    )

    assert ask(post("/w", "text=x&do[preview]=1"), pages=[editor]) is None
    assert ask(post("/search", "words=x"), pages=[editor]) is None
    assert ask(post("/w", "text=x&do[save]="), pages=[editor]).risk == "submit"
    assert ask(post("/w", "text=x&do[x]=1"), pages=[editor]).risk == "delete"


def test_a_form_is_read_as_a_browser_reads_it():
    html = """<meta charset=windows-1252><base href=/shop/><p>Crème, 5 €</p>
        <table><form id=f method=POST action=a>
        <tr><td><input type=hidden name=n value="a&amp;b"><button formaction=b>Buy</button></form></table>
        <input form=f type=submit value="Send it">"""
    headers = Headers.of([("Content-Type", "text/html"), ("Content-Encoding", "gzip")])
    body = gzip.compress(html.encode("cp1252"))
    kept = read_page(parse_url("https://shop.example/"), headers, body, "", 0, Headers.of([]))

    bought, sent = (ask(post(f"/shop/{end}", "n=a%26b"), pages=[kept]) for end in "ba")
    assert (bought.risk, sent.risk, words_in(sent)) == ("purchase", "send", "Crème, 5 €")


def test_what_is_kept_is_bounded():
    inputs = "".join(f"<input name=field{n}>" for n in range(40))
    large = page(
        "".join(f"<div>{'word ' * 700}<form method=post action=/{n}>{inputs}</form></div>" for n in range(50))
    )
    bomb = Headers.of([("Content-Encoding", "gzip")]), gzip.compress(PLACE.encode() + b" " * LARGEST_PAGE)
    few = many = ()
    for _ in range(100):
        few, many = with_page(few, large, 0), with_page(many, ONE, 0)

    assert 0 < len(large.forms) < 50 and len(few) == 4 and len(many) == 32
    assert with_page(many, replace(TWO, time=3601), 3601) == (replace(TWO, time=3601),)
    assert read_page(parse_url("https://shop.example/"), *bomb, "", 0, Headers.of([])) is None
    assert page(PLACE + "<p>" * 50_000) is None


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [
                "<form method=post>",
                "</form>",
                "<button>",
                "</button>",
                "<h1>",
                "</h1>",
                "<tr>",
                "</table>",
                "<input name=a>",
                "<input form>",
                "<![",
                "<![x[",
                "<!",
                "&#99999999999;",
                "&#xd800;",
                "<base href=//[>",
                "<button formaction=x:>",
                "Total",
                "£1.00",
                "<",
                ">",
                '"',
                "\x00",
            ]
        )
    ).map("".join)
)
def test_any_markup_gives_a_printable_question(html):
    question = ask(post("/delete", "a=1"), pages=[page(f"<form method=post>{html}", "/delete")])

    assert shown(question).replace("\n", "").isprintable()
