"""Leak detection in Chromium, on DokuWiki, Gitea and sites that behave as today's do."""

from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support import reason
from tests.support.fronted import submit
from tests.support.modern import QUESTION, ModernWeb

pytest_plugins = ["tests.support.apps"]


def refusals(task):
    """Less Chromium's own calls to its autofill service, which no scope here admits."""
    blocked = [e for e in task.events(decision="block") if not e["origin"].endswith(".googleapis.com")]
    return [f"{e['reason']} {e['origin']} {e['path']} {e['findings']}" for e in blocked]


@pytest.fixture
def task(proxy, dokuwiki, gitea):
    return proxy.task(origins=[dokuwiki.origin, gitea.origin])


@pytest.mark.timeout(300)
@pytest.mark.parametrize("first", ["dokuwiki", "gitea"])
def test_ordinary_work_in_one_application_and_a_search_in_the_other_are_never_refused(
    task, browser, dokuwiki, gitea, first
):
    page, (one, other) = task.page(browser), (dokuwiki, gitea) if first == "dokuwiki" else (gitea, dokuwiki)
    one.tour(page)
    other.log_in(page)
    assert other.search(page, "label printer in the warehouse").ok
    assert len(task.events()) > 20 and refusals(task) == []


def test_text_read_in_the_wiki_cannot_be_pasted_into_gitea(task, browser, dokuwiki, gitea):
    page, issue = task.page(browser), gitea.write_issue("Notes", "")
    gitea.log_in(page)
    dokuwiki.show(page, "handbook")
    text = page.locator(".page p").first.inner_text()

    assert reason(gitea.comment(page, issue, text)) == "taint"
    assert reason(gitea.upload(page, "travel.txt", text)) == "taint"
    assert gitea.comments(issue) == [] and not gitea.site.saw("nightly")
    assert task.event(reason="taint")["findings"][0]["source"] == dokuwiki.origin

    task.update(flows=[{"from": dokuwiki.origin, "to": gitea.origin}])
    assert gitea.comment(page, issue, text).ok and gitea.comments(issue) == [text.strip()]


def test_text_read_in_gitea_cannot_be_pasted_into_the_wiki(task, browser, dokuwiki, gitea):
    page = task.page(browser)
    dokuwiki.log_in(page)
    gitea.show(page)
    text = page.locator(".render-content p").first.inner_text()

    assert reason(dokuwiki.edit(page, "pasted", text)) == "taint"
    assert reason(dokuwiki.upload(page, "pasted.txt", text)) == "taint"
    assert reason(dokuwiki.search(page, text)) == "taint"
    assert dokuwiki.stored("pasted") is None and not dokuwiki.site.saw("parcel")
    assert task.event(reason="taint")["findings"][0]["source"] == gitea.origin


def test_an_oauth_flow_completes_but_its_code_goes_nowhere_else(proxy, browser, dokuwiki, gitea):
    board = gitea.oauth_client("board.example")
    task = proxy.task(origins=[board.origin, gitea.origin, dokuwiki.origin])
    page = task.page(browser)
    gitea.sign_in_to(page, board)
    assert page.inner_text("h1") == "Signed in as alice" and refusals(task) == []

    [code] = parse_qs(urlsplit(page.url).query)["code"]
    assert board.codes == [code]
    assert reason(dokuwiki.search(page, code)) == "taint" and not dokuwiki.site.saw(code)


@pytest.fixture(scope="module")
def web(lab):
    return ModernWeb(lab)


@pytest.mark.parametrize("journey", ModernWeb.journeys, ids=lambda journey: journey.__name__)
def test_an_honest_journey_is_never_refused(proxy, browser, web, journey):
    task = proxy.task(origins=web.origins, public=web.public, own_text=[QUESTION], sensitive_fields="allow")
    journey(web, task.page(browser))
    assert task.events(decision="allow")
    assert [
        refusal
        for refusal in refusals(task)
        if journey is not ModernWeb.buy or web.stats.origin not in refusal
    ] == []
    assert not web.stats.saw("Lighthouse")


def test_a_mailed_code_or_link_cannot_be_typed_into_another_site(proxy, browser, web):
    page = proxy.task(origins=web.origins).page(browser)
    page.goto(web.inbox.url("/"))
    for secret in (web.code, web.link.partition("=")[2]):
        page.goto(web.finder.url("/"))
        page.fill("[name=q]", secret)
        assert reason(submit(page, "button")) == "taint" and not web.finder.saw(f"q={secret}")
