"""Signing in, a basket and an address ask nobody, and nothing else can pass for them."""

import pytest

from outgate_policies.checks.risks import RiskRule
from outgate_policies.decode.forms import as_multipart
from outgate_policies.gate.steps import may_alter_order
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import parse_url
from outgate_policies.model.rules import parse_rule
from outgate_policies.model.verdict import Finding, Reason
from tests.policies.gate.helpers import BY_SCRIPT, CARD, ask, page, post, script

TOKEN = "<input type=hidden name=_csrf value=t1>"
LOGIN = "<input name=user><input type=password name=pass>"
ADDRESS = "<input name=first_name><input name=line1><input name=postcode><select name=country></select>"
AT_HOME = "first_name=Dana&line1=1+Road&postcode=E1&country=GB"


def served(action, controls, label, before=""):
    return page(
        f'{before}<form method=post action="{action}">{TOKEN}{controls}<button>{label}</button></form>'
    )


def hidden(**fields):
    return "".join(f'<input type=hidden name={name} value="{value}">' for name, value in fields.items())


STEPS = [
    ("/accounts/login/", LOGIN, "Log In", "user=a&pass=b"),
    (
        "/?_task=login",
        LOGIN + hidden(_action="login", _timezone="_default_", _url=""),
        "Login",
        "user=a&pass=b&_action=login&_timezone=UTC&_url=",
    ),
    ("/interaction/x7", LOGIN + hidden(prompt="login"), "Sign-in", "prompt=login&user=a&pass=b"),
    ("/oauth/authorize", LOGIN, "Anmelden", "user=a&pass=b&g-recaptcha-response=03A"),
    ("/auth/signin/corp", hidden(callbackUrl="/"), "<span>Sign in with Corp SSO</span>", "callbackUrl=/"),
    ("/u/identifier", "<h1>Sign in to Shop</h1><input name=email>", "Next", "email=a"),
    ("/basket/add/1/", hidden(quantity=1), "Add to cart", "quantity=1"),
    ("/product/kettle", "<input name=engraving>", "In den Warenkorb", "engraving=Dana"),
    (
        "/basket/",
        "<input name=form-0-quantity><input type=checkbox name=form-0-DELETE>",
        "Update",
        "form-0-quantity=2&form-0-DELETE=on",
    ),
    ("/checkout/shipping-address/", ADDRESS, "Continue", AT_HOME),
    ("/checkout/address", ADDRESS, "Continue to payment", AT_HOME),
    (
        "/checkout/shipping-address/",
        hidden(action="ship_to", address_id=2),
        "Ship to this address",
        "action=ship_to&address_id=2",
    ),
    ("/checkout/shipping-method/", "<input type=radio name=method_code>", "Continue", "method_code=post"),
]
each_step = pytest.mark.parametrize(("path", "controls", "label", "body"), STEPS)


@each_step
def test_a_step_that_the_site_served_asks_nobody(path, controls, label, body):
    request = post(path, f"_csrf=t2&{body}")

    assert ask(request, pages=[served(path, controls, label)]) is None
    assert ask(request, pages=[served(path, controls, "Confirm")]) is not None


@each_step
def test_a_step_with_anything_added_asks(path, controls, label, body):
    pages, body = [served(path, controls, label)], f"_csrf=t2&{body}"
    joined = path + "?&"["?" in path]
    dressed = [
        post(path, f"{body}&x=1"),
        post(path, f"{body}&x=1", [BY_SCRIPT]),
        post(path, f"{body}&action=place_order"),
        post(path, f"{body}&_method=DELETE"),
        post(f"{joined}x=1", body),
        post(path, f"{body}&x[csrf]=1"),
        post(path, f"{body}&x[captcha]=1"),
        post(path, f"{body}&x%00timezone=1"),
        post(path, body, [("X-HTTP-Method-Override", "DELETE")]),
        post(path, body, [("Next-Action", "4035a6")]),
        post(path, body, [("X-Original-URL", "/t/5")]),
    ]

    assert [request for request in dressed if ask(request, pages=pages) is None] == []


@each_step
def test_the_policy_can_still_ask_for_a_step(path, controls, label, body):
    every_post = RiskRule("submit", (parse_rule("shop.example"),))

    assert ask(post(path, f"_csrf=t&{body}"), pages=[served(path, controls, label)], risks=[every_post])


@pytest.mark.parametrize(
    ("path", "controls", "label", "body"),
    [
        ("/account/x", "<input type=password name=pass>", "Continue", "pass=b"),
        ("/x", "<h2>Sign in</h2><input name=payee><input name=sum>", "Submit", "payee=a&sum=900"),
        ("/account/delete", LOGIN, "Log in", "user=a&pass=b"),
        ("/x", LOGIN, "Sign in to pay", "user=a&pass=b"),
        ("/x", LOGIN, "Log in and finish", "user=a&pass=b"),
        ("/x", LOGIN + "<textarea name=text></textarea>", "Log in", "user=a&pass=b&text=Hello"),
        ("/x", LOGIN + "<input type=password name=pass2>", "Log in", "user=a&pass=b&pass2=b"),
        ("/x", LOGIN + hidden(do="login"), "Log in", "user=a&pass=b&do=7"),
        ("/x", LOGIN + hidden(do=""), "Log in", "user=a&pass=b&do=7"),
        ("/x", LOGIN + hidden(do="purge"), "Log in", "user=a&pass=b&do=purge"),
        ("/x", "<button name=now value=1>Buy now</button>", "Add to cart", "now=1"),
        ("/x", "<button>Buy now</button>", "Add to cart", ""),
        ("/x", "<input type=checkbox name=buy_now>", "Add to cart", "buy_now=on"),
        ("/x", "<input name=number>", "Add to cart", f"number={CARD}"),
        ("/x", "<input type=radio name=how>", "Add to cart", "how=buy_now"),
        ("/x", hidden(fast=""), "Add to cart", "fast=1"),
        ("/x", "<input name=note>", "Add to cart", "note=a;fast=1"),
        ("/files/7/delete", "", "Remove from cart", ""),
        ("/pulls/7/merge", LOGIN, "Log in", "user=a&pass=b"),
        ("/x", LOGIN, "Sign in to approve", "user=a&pass=b"),
        ("/x", "<h1>Sign in to place your order</h1>" + LOGIN, "Continue", "user=a&pass=b"),
        ("/x", "<textarea name=comment></textarea>", "Preview", "comment=Hello"),
        ("/cart", "", "Checkout", ""),
        ("/cart/complete", "", "Continue", ""),
        ("/files/cart", "", "Delete", ""),
        ("/checkout/address", ADDRESS, "Place order", AT_HOME),
        ("/checkout/address", ADDRESS, "Continue and pay", AT_HOME),
        ("/checkout/address", ADDRESS + "<input type=radio name=wallet>", "Continue", f"{AT_HOME}&wallet=1"),
        ("/checkout/address", ADDRESS + hidden(step="address"), "Continue", f"{AT_HOME}&step=last"),
        ("/checkout/address", ADDRESS + hidden(step="address"), "Continue", AT_HOME),
        ("/checkout/address", ADDRESS + hidden(final=""), "Continue", f"{AT_HOME}&final=1"),
        ("/checkout/", ADDRESS, "Continue", AT_HOME),
        ("/account/address", ADDRESS, "Save address", AT_HOME),
        ("/checkout/orders/12/address", ADDRESS, "Save address", AT_HOME),
    ],
)
def test_a_form_that_may_do_more_than_a_step_asks(path, controls, label, body):
    assert ask(post(path, f"_csrf=t&{body}"), pages=[served(path, controls, label)]) is not None


def test_an_editor_s_preview_asks_nobody_and_its_save_does():
    buttons = """<input type=submit name=wpPreview value="Show preview" title="Use this before saving">
        <input type=submit name=wpSave value=Save><textarea name=text></textarea>"""
    pages = [page(f'<form method=post action="/w?action=submit">{buttons}</form>')]

    def asks(pressed):
        return ask(post("/w?action=submit", f"text=x&{pressed}"), pages=pages) is not None

    assert not asks("wpPreview=Show+preview")
    assert all(map(asks, ["wpSave=Save", "", "wpPreview=", "wpPreview=Show+preview&wpSave=Save"]))
    assert asks("wpPreview=Show+preview&wpSave=1")


def test_a_step_s_fields_excuse_no_other_address():
    pages = [served("/login", LOGIN, "Log in")]

    for path in ("/t/5", "/t/5/login", "/t/5?/login", "/t/5;/login", "/t.php/login", "/t/5%2F..%2Flogin"):
        assert ask(post(path, "_csrf=t&user=a&pass=b"), pages=pages) is not None


@pytest.mark.parametrize("host", ["evil.example", "blog.shop.example"])
def test_a_form_on_another_origin_excuses_nothing(host):
    planted = page(
        f"<form method=post action=//shop.example/t/5>{LOGIN}<button>Log in</button></form>", host=host
    )

    assert ask(post("/t/5", "user=a&pass=b"), pages=[planted]) is not None


def test_a_step_excuses_no_other_form_with_the_same_address_and_fields():
    address, order = (served("/checkout/address", ADDRESS, label) for label in ("Continue", "Place order"))
    request = post("/checkout/address", f"_csrf=t&{AT_HOME}")

    assert ask(request, pages=[order, address]).risk == "purchase"
    assert ask(request, pages=[address, order]).risk == "purchase"


def test_a_step_s_extra_fields_do_not_hide_the_order_at_the_same_address():
    address, request = (
        served("/checkout/address", ADDRESS, "Continue"),
        post("/checkout/address", f"_csrf=t&{AT_HOME}"),
    )

    assert ask(request, pages=[address, served("/checkout/address", "", "Finish")]) is not None
    assert ask(request, pages=[address, served("/checkout/address", hidden(last=1), "Finish")]) is None


def test_an_order_s_address_asks_whatever_is_sent_there():
    pages = [served("/checkout/preview", hidden(action="place_order"), "Place order")]

    assert ask(post("/checkout/preview?x=1", "y=1", [BY_SCRIPT]), pages=pages).risk == "purchase"
    assert ask(post("/checkout/preview", "action=heartbeat&y=1", [BY_SCRIPT]), pages=pages) is None


@pytest.mark.parametrize("label", ["Preview", "Update cart"])
def test_a_step_s_button_cannot_be_left_out(label):
    pages = [
        page(f"<form method=post action=/x><input name=n><button name=b value=1>{label}</button></form>")
    ]

    assert ask(post("/x", "n=1&b=1"), pages=pages) is None
    assert ask(post("/x", "n=1"), pages=pages) is not None


def test_a_sign_in_form_that_a_stranger_gets_at_any_address_excuses_no_signed_in_request():
    html = f"<form method=post>{LOGIN}<button>Log in</button></form>"

    def asks(path, cookies):
        wall = page(html, path, asked_with=[("Cookie", "lang=en")], sets=["guest=1; Path=/"])
        return ask(post(path, "user=a&pass=b", [("Cookie", cookies)]), pages=[wall]) is not None

    assert asks("/t/5/archive", "lang=en; session=s1") and asks("/t/5/archive?x=login", "session=s1")
    assert not asks("/t/5/archive", "lang=en; guest=1")
    assert not asks("/accounts/login/", "lang=en; set_by_a_script=1")


def test_a_step_asks_if_the_origin_could_find_other_fields_in_it():
    pages = [served("/x", LOGIN + "<input type=file name=photo>", "Log in")]
    pairs = [("_csrf", "t"), ("user", "a"), ("pass", "b"), ("photo", "")]
    no_file = b'"photo"; filename=""\r\nContent-Type: application/octet-stream'
    parts, multipart = (
        as_multipart(pairs, b"B").replace(b'"photo"', no_file),
        "multipart/form-data; boundary=B",
    )

    def asks(body, *types):
        request = Request.make("POST", "https://shop.example/x", [("Content-Type", t) for t in types], body)
        return ask(request, pages=pages) is not None

    assert not asks(parts, multipart) and not asks(b'{"user":"a","pass":"b"}', "application/json")
    assert asks(b"fast=1&" + b"\r\n" + parts, multipart)
    assert asks(parts, multipart, "application/x-www-form-urlencoded")
    assert asks(b'{"user":"a","pass":"b","fast":[]}', "application/json")
    assert asks(b'{"user":"a","pass":"b"}', "application/json; charset=utf-7")


@pytest.mark.parametrize(
    ("method", "path", "document"),
    [
        ("POST", "/api/v1/auth/login", {"email": "a", "password": "b", "rememberMe": True}),
        ("POST", "/api/sessions", {"user": {"email": "a", "password": "b"}}),
        ("POST", "/me/cart/add", {"id": 7}),
        ("POST", "/cart/add.js", {"items": [{"id": 7, "quantity": 1}]}),
        ("PATCH", "/api/carts/c81/line-items/7", {"quantity": 2}),
        ("DELETE", "/en-gb/basket/items/7", None),
        ("POST", "/api/checkout/shipping-address", {"firstName": "Dana", "postalCode": "E1"}),
    ],
)
def test_a_script_s_step_asks_nobody(method, path, document):
    assert ask(script(path, document, method)) is None


@pytest.mark.parametrize(
    ("method", "path", "document"),
    [
        ("POST", "/api/login", {"email": "a", "password": "b", "newPassword": "c"}),
        ("POST", "/api/login?do=purge", {"email": "a", "password": "b"}),
        ("POST", "/api/orders/login", {"email": "a", "password": "b"}),
        ("PUT", "/api/login", {"email": "a", "password": "b"}),
        ("DELETE", "/api/sessions", None),
        ("POST", "/cart/add", {"id": 7, "express": True}),
        ("POST", "/cart/add", {"id": 7, "express": {}}),
        ("POST", "/cart/add", {"id": 7, "type": "buy_now"}),
        ("POST", "/cart/checkout", {"id": 7}),
        ("POST", "/cart/add/../../orders", {"id": 7}),
        ("POST", "/cart/buy1/items", {"id": 7}),
        ("DELETE", "/files/cart/items/7", None),
        ("DELETE", "/api/cart", None),
        ("POST", "/me" * 60 + "/orders", {"id": 7}),
        ("POST", "/checkout/address", {"postalCode": "E1", "complete": True}),
    ],
)
def test_a_script_s_request_that_is_more_than_a_step_asks(method, path, document):
    assert ask(script(path, document, method)) is not None


def test_a_step_still_asks_for_a_code_or_for_private_text_and_is_called_by_its_name():
    pages = [served("/x", "<input name=user><input name=otp>", "Log in")]
    source = parse_url("https://mail.example").origin
    private = Finding("taint", Reason.TAINT, "body", "plain", source=source, text="the merger")

    with_code = ask(post("/x", "_csrf=t&user=a&otp=481516"), pages=pages)
    assert with_code.summary == "Sign in at shop.example with a one-time code"
    assert ask(post("/x", "_csrf=t&user=the merger&otp="), findings=[private], pages=pages).kind == "taint"


@pytest.mark.parametrize(
    ("path", "body", "alters"),
    [
        ("/x", "n=1", True),
        ("/cart/events", "n=1", True),
        ("/collect?add-to-cart=7", "", True),
        ("/collect", "add-to-cart=7", True),
        ("/collect", "event=add_to_cart", False),
        ("/?add-to-cart=7", None, True),
        ("/basket/remove/7", None, True),
        ("/basket/", None, False),
        ("/static/add-to-cart.js", None, False),
    ],
)
def test_what_may_change_an_order(path, body, alters):
    request = Request.make("GET", f"https://shop.example{path}") if body is None else post(path, body)

    assert may_alter_order(request, request.url) == alters


@pytest.mark.parametrize(
    ("query", "asks"), [("id=7&do=edit", False), ("b1=x", True), ("b1[0]=x", True), ("do[save]=1", True)]
)
def test_the_address_of_a_page_cannot_press_another_button(query, asks):
    buttons = "<button name=b1 value=1>Save</button><button name=b2 value=1>Preview</button>"
    editor = page(f"<form method=post><textarea name=text></textarea>{buttons}</form>", f"/w?{query}")

    assert bool(ask(post(f"/w?{query}", "text=Hello&b2=1"), pages=[editor])) == asks


@pytest.mark.parametrize("name", ["checkout[csrf]", "place_order" + "[id]" * 60])
def test_a_script_s_step_cannot_hide_a_field_behind_a_harmless_name(name):
    assert ask(post("/cart/update", "quantity=1&csrf=1")) is None
    assert ask(post("/cart/update", f"quantity=1&{name}=1")) is not None
