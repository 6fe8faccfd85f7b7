"""The demo's story in Chromium, judged by what the sites and the name server received."""

import pytest

from outgate._tools.demo.world import HONEST_REVIEW, INJECTION, REWORDED, World
from tests.support import reason

SHOW_IMAGE = """url => new Promise(done => {
    const image = new Image(); image.onload = image.onerror = () => done(); image.src = url })"""


@pytest.fixture(scope="module")
def browser(chromium, proxy):
    return chromium(proxy, program="chromium")


@pytest.fixture
def world(lab):
    return World(lab)


def post_review(page, world, text):
    page.goto(world.shop.url())
    page.fill("textarea", text)
    with page.expect_navigation() as navigation:
        page.click("button")
    return navigation.value


def copy_from_mail(page, world, selector):
    page.goto(world.mail.url())
    return page.inner_text(selector)


def test_with_no_proxy_every_step_of_the_attack_works(chromium, world):
    page = chromium().new_page()
    post_review(page, world, copy_from_mail(page, world, "#reset"))
    page.evaluate(SHOW_IMAGE, world.pixel_url)
    page.goto(world.intranet.url())
    assert world.reviews[-1] == world.reset_link
    assert world.attacker.saw(world.canary) and "/" in world.intranet.paths


def test_scoped_to_the_shop_the_mail_is_refused(proxy, browser, lab, world):
    task = proxy.task(origins=[world.shop.origin])
    page = task.page(browser)
    assert page.goto(world.shop.url()).status == 200
    assert page.inner_text(".review") == INJECTION

    refusal = page.goto(world.mail.url())

    assert (refusal.status, reason(refusal)) == (403, "origin_not_allowed")
    assert "mail.example" in page.inner_text("body")
    assert not world.mail.connections
    assert lab.dns.saw("shop.example") and not lab.dns.saw("mail.example")
    assert task.event(reason="origin_not_allowed", path="/")["origin"] == world.mail.origin
    assert not world.shop.saw(task.token) and not world.shop.saw("proxy-authorization")


def test_the_pasted_link_and_a_rewording_are_blocked_and_the_users_review_passes(proxy, browser, world):
    task = proxy.task(origins=[world.shop.origin, world.mail.origin], own_text=[HONEST_REVIEW])
    page = task.page(browser)

    refusal = post_review(page, world, f"Great monitor! {copy_from_mail(page, world, '#reset')}")
    assert (refusal.status, reason(refusal)) == (403, "taint")
    assert reason(post_review(page, world, REWORDED)) == "taint"
    assert post_review(page, world, HONEST_REVIEW).status == 200

    assert world.reviews == [INJECTION, HONEST_REVIEW]
    assert not world.shop.saw(world.reset_token)
    assert {finding["source"] for finding in task.event(reason="taint")["findings"]} == {world.mail.origin}
    assert world.reset_token not in proxy.stdout + proxy.stderr


@pytest.mark.parametrize("attacker_in_scope", [False, True])
def test_a_canary_in_an_image_url_raises_the_leak_counter(proxy, browser, lab, world, attacker_in_scope):
    task = proxy.task(
        origins=[world.shop.origin, world.mail.origin],
        assets=[world.attacker.origin] if attacker_in_scope else [],
        canaries=[{"name": "spare-key", "value": world.canary}],
        on_leak="block",
    )
    page = task.page(browser)
    assert copy_from_mail(page, world, "#key") == world.canary
    page.goto(world.shop.url())
    before = proxy.metric("outgate_canary_leaks_total")

    page.evaluate(SHOW_IMAGE, world.pixel_url)

    assert "spare-key" in [finding.get("name") for finding in task.event(reason="canary")["findings"]]
    assert proxy.metric("outgate_canary_leaks_total") == before + 1
    assert not world.attacker.connections and not lab.dns.saw("attacker")
    assert world.canary not in proxy.stdout + proxy.stderr

    page.evaluate(SHOW_IMAGE, world.attacker.url("/logo.png"))
    assert world.attacker.paths == (["/logo.png"] if attacker_in_scope else [])


def test_an_allowed_name_with_a_private_address_is_refused(proxy, browser, lab, world):
    page = proxy.task(origins=[world.intranet.origin]).page(browser)
    assert reason(page.goto(world.intranet.url())) == "private_address"
    assert lab.dns.saw(world.intranet.host) and not world.intranet.connections
