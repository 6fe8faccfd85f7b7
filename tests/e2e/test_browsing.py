"""Ordinary pages in Chromium."""

import secrets
from collections import Counter

import pytest

from tests.support import Response, redirect

TALK = """url => new Promise(done => {
    const socket = new WebSocket(url)
    socket.onopen = () => socket.send('hello')
    socket.onmessage = event => done(event.data)
    socket.onerror = () => done('refused') })"""


def test_interleaved_requests_from_two_contexts_are_each_judged_under_their_own_task(proxy, browser, lab):
    sites = {name: lab.site(f"{name}.example") for name in ("red", "blue")}
    tasks = {name: proxy.task(origins=[site.origin]) for name, site in sites.items()}
    pages = {name: task.page(browser) for name, task in tasks.items()}
    for name, page in pages.items():
        page.goto(sites[name].url())
        page.evaluate("window.sent = []")
    plan = [(("red", "blue")[n % 2], ("red", "blue")[n // 2 % 2], n) for n in range(50)]

    for sender, target, n in plan:
        url = sites[target].url(f"/from/{sender}/{n}")
        pages[sender].evaluate("url => { sent.push(fetch(url, {mode: 'no-cors'})) }", url)
    for page in pages.values():
        page.evaluate("Promise.allSettled(sent).then(() => {})")

    for name, task in tasks.items():
        own = [(target, f"/from/{name}/{n}") for sender, target, n in plan if sender == name]
        arrived = [path for path in sites[name].paths if path.startswith("/from/")]
        assert Counter(arrived) == Counter(path for target, path in own if target == name)
        events = [event for event in task.events() if (event["path"] or "").startswith("/from/")]
        assert Counter((event["path"], event["decision"]) for event in events) == Counter(
            (path, "allow" if target == name else "block") for target, path in own
        )


@pytest.mark.parametrize("allowed", [False, True])
@pytest.mark.parametrize("way", ["script", "meta refresh", "302"])
def test_a_page_can_leave_only_for_an_allowed_origin(proxy, browser, lab, way, allowed):
    shop, other = lab.site("shop.example"), lab.site("other.example")
    target = other.url("/landing")
    ways = {
        "script": f"<script>location = '{target}'</script>",
        "meta refresh": f"<meta http-equiv=refresh content='0; url={target}'>",
        "302": redirect(target),
    }
    shop.route("/", ways[way])
    page = proxy.task(origins=[shop.origin, *[other.origin] * allowed]).page(browser)

    with page.expect_response(target) as answer:
        page.goto(shop.url(), wait_until="commit")

    assert answer.value.status == (200 if allowed else 403)
    assert bool(other.connections) == lab.dns.saw("other.example") == allowed


def test_fifteen_asset_hosts_serve_scripts_and_refuse_navigation_and_posts(proxy, browser, lab):
    hosts = [f"cdn{n}.example" for n in range(15)]
    shop, cdn = lab.site("shop.example"), lab.site(hosts[0], aliases=hosts[1:])
    cdn.route("/lib.js", Response("window.loaded = (window.loaded || 0) + 1", content_type="text/javascript"))
    shop.route("/", "".join(f"<script src='{cdn.url('/lib.js', host=host)}'></script>" for host in hosts))
    task = proxy.task(origins=[shop.origin], assets=[cdn.url("", host=host) for host in hosts])
    page = task.page(browser)

    page.goto(shop.url())
    assert page.evaluate("loaded") == 15
    page.evaluate("url => fetch(url, {method: 'POST', body: 'hi', mode: 'no-cors'})", cdn.url("/collect"))
    assert page.goto(cdn.url("/page")).status == 403

    assert cdn.paths == ["/lib.js"] * 15
    assert {"/collect", "/page"} <= {event["path"] for event in task.events(reason="asset_only")}


def test_a_signed_link_to_another_allowed_origin_loads_with_no_alert(proxy, browser, lab):
    shop, files = lab.site("shop.example"), lab.site("files.example")
    signature = secrets.token_hex(32)
    link = files.url(f"/invoices/march?Expires=1900000000&amp;Signature={signature}")
    shop.route("/", f"<a href='{link}'>Your invoice</a>")
    task = proxy.task(origins=[shop.origin, files.origin])
    page = task.page(browser)
    page.goto(shop.url())

    with page.expect_navigation():
        page.click("a")

    assert files.requests[0].query["Signature"] == signature
    assert {event["decision"] for event in task.events()} == {"allow"}


@pytest.mark.parametrize("tls", [True, False])
def test_a_page_talks_over_a_websocket_to_allowed_origins_only(proxy, browser, lab, tls):
    shop, other = lab.site("shop.example", tls=tls), lab.site("other.example", tls=tls)
    page = proxy.task(origins=[shop.origin]).page(browser)
    page.goto(shop.url())
    assert page.evaluate(TALK, shop.ws_url()) == "hello"
    assert page.evaluate(TALK, other.ws_url()) == "refused"
    assert shop.messages == ["hello"] and not other.connections


def test_a_site_that_speaks_http2_loads_and_takes_a_form(proxy, browser, http2_site):
    shop = http2_site("shop.example")
    shop.route("/", "<form method=post action=/cart><button name=item value=monitor>Buy</button></form>")
    shop.route("/cart", lambda request: f"One {request.form['item']}")
    page = proxy.task(origins=[shop.origin]).page(browser)
    page.goto(shop.url())
    with page.expect_navigation():
        page.click("button")
    assert page.inner_text("body") == "One monitor"


def test_the_browser_carries_on_after_a_restart(serve, chromium, lab):
    shop, proxy = lab.site("shop.example"), serve()
    page = proxy.task(origins=[shop.origin]).page(chromium(proxy))
    page.goto(shop.url("/before"))
    authority = proxy.ca_path.read_bytes()

    proxy.restart()

    assert page.goto(shop.url("/after")).text() == "ok"
    assert proxy.ca_path.read_bytes() == authority
