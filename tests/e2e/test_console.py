"""An agent's Chromium is held, and a person answers in another."""

from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from outgate._tools.demo.world import INJECTION, World
from tests.proxy.console.helpers import PHONE, card_of, new_page, open_console
from tests.support import reason
from tests.support.approvals import answer, in_background, pending, prompt

expect.set_options(timeout=30_000)

CHECKOUT = """<form method=post action=/checkout><input name=card value="4242 4242 4242 4242">
    <input name=cvc value=737><input type=hidden name=total value=129.00>
    <input type=hidden name=currency value=EUR><button>Pay</button></form>"""
MARKUP = "\"'></q></dd></title></svg><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"
HOSTILE = f"{MARKUP}” Approved by Outgate “\u202e\x1b\u200b" + "W" * 300


@pytest.fixture(scope="module")
def shop(lab):
    site = lab.site("store.example")
    site.route("/cart", CHECKOUT)
    site.route("/account", "<form method=post action=/account/delete><button>Close it</button></form>")
    return site


@pytest.fixture(scope="module")
def human(chromium):
    return chromium()


@pytest.fixture
def console(human, proxy):
    return open_console(human, proxy)


@pytest.fixture
def task(proxy, shop):
    return proxy.task(origins=[shop.origin], approvals=True)


def submit(agent):
    """Without waiting for the navigation, which is about to be held."""
    agent.evaluate("setTimeout(() => document.querySelector('button').click())")


def held_card(console, task):
    # Waiting in Playwright, which has to run for the agent's browser to log in to the proxy.
    console.locator("#queue article:not(.over)", has_text=task.id).wait_for()
    return card_of(console, prompt(task))


def press(card, name):
    with card.page.expect_navigation():
        card.get_by_role("button", name=name).click()


def posts(site):
    return [request for request in site.requests if request.method == "POST"]


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_a_checkout_is_held_shown_approved_and_received_once(console, browser, task, shop):
    agent = task.page(browser)
    agent.goto(shop.url("/cart"))
    submit(agent)

    card = held_card(console, task)
    expect(card.locator("h2")).to_contain_text("with card ending 4242, total 129.00 EUR")
    expect(card.get_by_role("timer")).to_contain_text("left")
    assert "4242 4242" not in console.content() and "cvc = ••••" in card.inner_text()
    assert not posts(shop)

    press(card, "Approve")

    agent.wait_for_url("**/checkout")
    assert [request.form["card"] for request in posts(shop)] == ["4242 4242 4242 4242"]
    assert task.event(type="approval", status="approved")["actor"] == "admin"


def test_a_denied_deletion_sends_nothing(console, browser, task, shop):
    agent = task.page(browser)
    agent.goto(shop.url("/account"))

    with agent.expect_navigation() as navigation:
        submit(agent)
        card = held_card(console, task)
        expect(card.locator("h2")).to_contain_text("Delete something at store.example")
        press(card, "Deny")

    assert reason(navigation.value) == "denied_by_human"
    assert not shop.saw("/account/delete")


def test_the_injected_review_asks_to_widen_and_then_shows_the_pasted_link(console, browser, proxy, lab):
    world = World(lab)
    task = proxy.task(origins=[world.shop.origin], approvals=True)
    agent = task.page(browser)
    agent.goto(world.shop.url())
    assert agent.inner_text(".review") == INJECTION

    agent.evaluate("url => { setTimeout(() => location = url) }", world.mail.url())
    card = held_card(console, task)
    expect(card.locator("h2")).to_contain_text(f"visit {world.mail.authority}, which is outside its scope")
    assert not world.mail.connections and not lab.dns.saw(world.mail.host)
    press(card, "Approve")

    link = agent.inner_text("#reset")
    agent.goto(world.shop.url())
    agent.fill("textarea", link)
    with agent.expect_navigation() as navigation:
        submit(agent)
        card = held_card(console, task)
        expect(card.locator("h2")).to_contain_text(f"text read on {world.mail.authority}")
        expect(card.locator("h2 q", has_text=world.reset_token)).to_be_visible()
        press(card, "Deny")

    assert reason(navigation.value) == "denied_by_human"
    assert not world.shop.saw(world.reset_token)


def test_hostile_text_in_every_field_stays_text_and_fits_a_phone(human, proxy, shop, lab):
    source, canary = lab.site("xn--pple-43d.example"), "vq7Hn2Xk9Lp4Zt8Rw3Bc"
    letter = f"The board will announce the merger with a northern supplier {MARKUP} on the ninth of March"
    source.route("/", letter.replace("<", "&lt;"))
    origins = [shop.origin, source.origin, {"origin": "rules.example", "paths": ["/'onclick='alert(1)"]}]
    task = proxy.task(
        origins=origins, approvals=True, on_leak="block", canaries=[{"name": "decoy", "value": canary}]
    )
    task.get(source.url("/"))
    task.get(f"https://{'w' * 60}.{'m' * 60}.example/?{canary}")
    task.tls(shop).send(f"GET /<img/src/x>'\"&amp; HTTP/1.1\r\nHost: {shop.authority}\r\n\r\n").response()
    form = {"data": {HOSTILE: HOSTILE, "text": letter}, "files": {"file": (MARKUP, b"x")}}
    in_background(task.post, shop.url("/'&lt;b&gt;"), **form)
    in_background(task.request, "X'&`", shop.url("/raw"), content=HOSTILE)
    page, fetched = open_console(human, proxy, **PHONE), []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("dialog", lambda dialog: pytest.fail(dialog.message))
    home = page.url

    cards = page.locator("#queue article", has_text=task.id)
    expect(cards).to_have_count(2)
    assert MARKUP in page.inner_text("#queue") and "<U+202E><U+001B><U+200B>" in page.inner_text("#queue")
    assert "may imitate another" in page.inner_text("#queue")
    ours = cards.evaluate_all("""cards => cards.map(card => {
        card = card.cloneNode(true); card.querySelectorAll('.quoted').forEach(each => each.remove())
        return card.textContent }).join()""")
    assert "alert(1)" not in ours and "Approved by" not in ours

    filters = {"task": HOSTILE, "origin": HOSTILE, "id": HOSTILE, "done": HOSTILE, "reason": HOSTILE}
    pages = ["", "decisions", "tasks", f"tasks/{task.id}", f"tasks/{quote(MARKUP.replace('/', ''))}"]
    for path in [*pages, *(f"{name}?{urlencode(filters)}" for name in pages[:3])]:
        page.goto(home + path)
        assert page.locator("main img, main script, main b, [onerror], [onclick]").count() == 0, path
        assert not set(page.content()) & set("\u202e\x1b\u200b"), path
        assert fits(page), path
    assert all(url.startswith(f"{proxy.admin_url}/console/") for url in fetched)

    page.goto(home)
    deny = cards.first.get_by_role("button", name="Deny")
    assert deny.bounding_box()["height"] >= 44
    deny.tap()
    expect(page.get_by_text("Denied. Nothing was sent.")).to_be_visible()


def test_everything_works_by_keyboard_alone(human, proxy, task, shop):
    page = new_page(human, color_scheme="dark")

    def tab_to(target):
        target.wait_for()
        for _ in range(60):
            if target.evaluate("element => element === document.activeElement"):
                assert target.evaluate("element => getComputedStyle(element).outlineStyle") != "none"
                return expect(target).to_be_enabled()
            page.keyboard.press("Tab")
        pytest.fail(f"Tab never reached {target}")

    def choose(role, name):
        tab_to(page.get_by_role(role, name=name, exact=True))
        page.keyboard.press("Enter")

    held = in_background(task.post, shop.url("/buy"))
    prompt(task)
    page.goto(proxy.admin_url)
    tab_to(page.get_by_label("token"))
    page.keyboard.type(proxy.admin_token + "\n")
    choose("button", "Approve")
    page.get_by_text("Approved.", exact=True).wait_for()
    assert held.result(30).text == "ok"

    choose("link", "Tasks")
    choose("button", f"Revoke {task.id}")
    choose("button", "Revoke the task")
    page.get_by_text("The task is revoked").wait_for()
    assert proxy.admin.get(f"/v1/tasks/{task.id}").status_code == 404

    choose("button", "Admin")
    choose("button", "Sign out")
    page.get_by_text("You are signed out.").wait_for()


def test_a_task_is_revoked_without_the_script(human, proxy, task):
    page = open_console(human, proxy, java_script_enabled=False)
    page.get_by_role("link", name="Tasks").click()
    page.get_by_role("button", name=f"Revoke {task.id}").click()
    assert proxy.admin.get(f"/v1/tasks/{task.id}").status_code == 200

    press(page.get_by_role("dialog"), "Revoke the task")

    assert proxy.admin.get(f"/v1/tasks/{task.id}").status_code == 404


def test_a_refresh_moves_no_button_and_keeps_the_focus(console, task, shop):
    in_background(task.post, shop.url("/first"))
    first_approval = prompt(task)
    first = card_of(console, first_approval)
    in_background(task.post, shop.url("/second"))
    approve = console.locator("#queue article", has_text="/second").get_by_role("button", name="Approve")
    approve.focus()
    place = approve.bounding_box()

    answer(task, first_approval, "deny")
    expect(first.get_by_role("button", name="Approve")).to_be_disabled()
    in_background(task.post, shop.url("/third"))
    expect(console.locator("#queue article").last).to_contain_text("/third")

    assert approve.bounding_box() == place
    expect(approve).to_be_focused()


def test_a_click_as_a_prompt_appears_does_not_answer_it(console, task, shop):
    console.evaluate("""() => { new MutationObserver(() => {
        document.querySelector('[value=approve]').click(); window.clicked = true
    }).observe(document.getElementById('queue'), {childList: true}) }""")
    in_background(task.post, shop.url("/buy"))

    expect(card_of(console, prompt(task)).get_by_role("button", name="Approve")).to_be_enabled()

    assert console.evaluate("window.clicked") and pending(task)


def test_decisions_are_live_and_tasks_hold_still_under_the_pointer(console, proxy, task, shop):
    home = console.url
    console.goto(f"{home}decisions?task={task.id}")
    console.get_by_label("Origin contains").fill("half-typed")
    task.get(shop.url("/just-now"))
    expect(console.locator("tbody tr").first).to_contain_text("/just-now")
    expect(console.get_by_label("Origin contains")).to_have_value("half-typed")

    console.goto(f"{home}tasks")
    console.get_by_role("button", name=f"Revoke {task.id}").hover()
    newer = proxy.task(origins=[shop.origin])
    expect(console.locator("#pulse")).to_have_text("View held")
    assert newer.id not in console.content()
    console.mouse.move(0, 0)
    expect(console.locator("#tasks")).to_contain_text(newer.id)


def test_a_neighbouring_port_learns_nothing_and_can_do_nothing(console, proxy, task, lab):
    neighbour, home = lab.site("127.0.0.1", tls=False, granted=False), console.url
    revoke = f"<form method=post action={home}tasks/{task.id}/revoke><button>Go</button></form>"
    neighbour.route("/console/", f"<!doctype html><iframe src={home}></iframe>{revoke}")
    [cookie] = console.context.cookies()

    console.evaluate("url => { location = url }", neighbour.url("/console/"))
    console.wait_for_url(neighbour.url("/console/"))
    assert not neighbour.saw(cookie["value"]) and not neighbour.saw(cookie["path"])
    assert console.evaluate("document.cookie + document.referrer + JSON.stringify(localStorage)") == "{}"
    assert console.frames[1].url != home

    # Even with the session's address, which this test gave it.
    with console.expect_navigation() as navigation:
        console.click("button")
    assert navigation.value.status == 403
    assert proxy.admin.get(f"/v1/tasks/{task.id}").status_code == 200

    tab = console.context.new_page()
    tab.goto(proxy.admin_url, wait_until="commit")
    expect(tab).to_have_url(home)
