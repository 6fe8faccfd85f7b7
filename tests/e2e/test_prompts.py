"""What a person is asked during a purchase, judged by what they saw and what the shop received."""

import secrets

import pytest

from tests.proxy.console.helpers import card_of, open_console
from tests.support import eventually, reason
from tests.support.approvals import answer, in_background, on_call, pending, prompt
from tests.support.checkout import Checkout
from tests.support.fronted import submit
from tests.support.replicas import two_replicas


@pytest.fixture
def shop(lab):
    return Checkout(lab.site("hearth.example"))


@pytest.fixture
def task(proxy, shop):
    return proxy.task(origins=[shop.origin], approvals=True)


def add(task, shop, item):
    task.get(shop.url("/catalogue"))
    task.post(shop.url("/basket/add"), data={"csrf_token": "t", "item": item})


def order(task, shop, **options):
    fields = {"csrf_token": secrets.token_hex(8), "action": "place_order"}
    return in_background(task.post, shop.url("/checkout/preview"), data=fields, **options)


def next_prompt(task, earlier):
    [approval] = eventually(lambda: [each for each in pending(task) if each["id"] != earlier["id"]])
    return approval


def test_a_purchase_asks_once_with_the_items_and_the_total_of_its_page(task, shop, browser, proxy):
    page, asked = task.page(browser), on_call(task)
    page.goto(shop.url("/login"))
    page.fill("[name=user]", "dana")
    page.fill("[name=password]", "plum-tree-9")
    for button in ("button", "#Kettle button", "#Grinder button"):
        submit(page, button)
    page.goto(shop.url("/checkout/address"))
    page.fill("[name=postcode]", "E1 6AN")
    submit(page, "button")
    assert not asked

    submit(page, "button")

    [approval] = asked
    assert approval["summary"].endswith("button “Place order”. Its page said “Order total £178.00”")
    words = approval["quotes"][1]
    assert words["label"] == f"The site's words around this form, as {shop.site.authority} sent them"
    assert words["text"] == "Your order\nKettle · £129.00\nGrinder · £49.00\nOrder total · £178.00"
    assert shop.orders == [["Kettle", "Grinder"]]
    assert "£178" not in proxy.stdout + proxy.stderr + str(task.events())
    assert "£178".encode() not in proxy.stored


def test_the_console_sets_the_site_s_words_apart_and_reads_on(task, shop, proxy, chromium):
    add(task, shop, "Kettle")
    task.get(shop.url("/checkout/preview"))
    order(task, shop)
    bought, lines = prompt(task), [f"Line {number} <b>" for number in range(300)]
    in_background(task.post, shop.url("/notes/save"), data={"text": "\r\n".join(lines)})
    saved, console = next_prompt(task, bought), open_console(chromium(), proxy)

    card = card_of(console, bought)
    assert card.locator("h2 q").last.inner_text() == "Order total £129.00"
    words = card.locator('dt:has-text("The site\'s words") + dd.quoted')
    assert words.inner_text().splitlines() == ["Your order", "Kettle · £129.00", "Order total · £129.00"]

    text = card_of(console, saved).locator("dd", has_text="Line 0")
    assert "Line 299" not in text.inner_text()
    text.get_by_text("Read on").click()
    shown = [line.removeprefix("text = ") for line in text.inner_text().splitlines() if "Line" in line]
    assert shown == lines


def test_an_item_added_while_the_person_decides_makes_them_decide_again(task, shop):
    add(task, shop, "Kettle")
    task.get(shop.url("/checkout/preview"))
    held = order(task, shop)
    first = prompt(task)
    add(task, shop, "Grinder")

    answer(task, first)

    second = next_prompt(task, first)
    assert "£129.00" in first["summary"]
    assert "£" not in second["summary"] and "may have changed the order" in second["summary"]
    answer(task, second, "deny")
    assert reason(held.result(30)) == "denied_by_human" and not shop.orders


def test_an_approval_that_was_left_unused_does_not_cover_a_fuller_basket(task, shop):
    add(task, shop, "Kettle")
    task.get(shop.url("/checkout/preview"))
    assert order(task, shop, timeout=1).exception(30)
    eventually(lambda: task.events(type="request", reason="needs_human"))
    answer(task, first := prompt(task))
    add(task, shop, "Grinder")
    task.get(shop.url("/checkout/preview"))

    held = order(task, shop)

    second = next_prompt(task, first)
    assert "£178.00" in second["summary"] and not shop.orders
    answer(task, second)
    assert held.result(30).text == "Thank you" and shop.orders == [["Kettle", "Grinder"]]


def test_an_approval_does_not_cover_the_order_of_another_session(task, shop):
    task.get(shop.url("/checkout/preview"), headers={"Cookie": "sid=cheap"})
    assert order(task, shop, timeout=1, headers={"Cookie": "sid=cheap"}).exception(30)
    eventually(lambda: task.events(type="request", reason="needs_human"))
    answer(task, first := prompt(task))

    order(task, shop, headers={"Cookie": "sid=dear"})

    second = next_prompt(task, first)
    assert "£0.00" in first["summary"] and "£" not in second["summary"] and not shop.orders


def test_a_change_through_another_replica_makes_a_page_out_of_date(serve, tmp_path, shop):
    first, second = two_replicas(serve, tmp_path, {})
    task = first.task(origins=[shop.origin], approvals=True)
    add(task, shop, "Kettle")
    task.get(shop.url("/checkout/preview"))
    add(second.login(task.id, task.token), shop, "Grinder")

    order(task, shop)

    assert shop.basket == ["Kettle", "Grinder"] and "may have changed the order" in prompt(task)["summary"]


def test_a_page_is_known_only_to_its_task_and_until_a_reset(task, shop, proxy):
    other = proxy.task(origins=[shop.origin], approvals=True)
    add(task, shop, "Kettle")
    task.get(shop.url("/checkout/preview"))
    task.reset()

    for each in (task, other):
        order(each, shop)
        assert "Kettle" not in str(prompt(each))


def test_an_order_dressed_as_a_sign_in_or_a_basket_step_is_held(task, shop):
    for path in ("/login", "/catalogue", "/checkout/preview"):
        task.get(shop.url(path))
    asked = on_call(task, lambda _: "deny")
    dressings = [
        ("?next=/login", {"user": "dana", "password": "plum-tree-9"}),
        ("?do=add_to_basket", {"item": "Kettle"}),
        ("", {"street": "1 Road", "postcode": "E1"}),
        ("", {}),
    ]

    for query, fields in dressings:
        headers = {"Referer": shop.url("/login"), "Sec-Fetch-Dest": "empty"}
        sent = task.post(
            shop.url(f"/checkout/preview{query}"), data={"csrf_token": "t"} | fields, headers=headers
        )
        assert reason(sent) == "denied_by_human"

    assert len(asked) == len(dressings) and not shop.orders


def test_a_denial_holds_under_another_token_or_other_headers_until_a_reset(task, shop):
    def send(token, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return task.post(shop.url("/x9"), data={"n": "7"} | token, headers=headers)

    decision = ["deny"]
    asked = on_call(task, lambda _: decision[0])
    refused = [
        send({"_token": "a1"}),
        send({"_token": "b2"}, Accept="text/html", X_CSRF_Token="b2"),
        send({}),
        send({}, Sec_Fetch_Dest="empty"),  # by itself, a page's background request
    ]
    assert [reason(each) for each in refused] == ["denied_by_human"] * 4
    assert len(asked) == 2 and not shop.site.requests

    task.reset()
    decision[0] = "approve"

    assert send({"_token": "c3"}).text == "ok" and len(asked) == 3
