"""`mode: read-signed-in` in Chromium, on DokuWiki and on Gitea with a second factor."""

import re
import time

import httpx
import pytest

from outgate.browser import Refused
from outgate_policies.checks.codes import parse_seed
from tests.proxy.browser.conftest import Kit
from tests.support import reason
from tests.support.fronted import submit

pytest_plugins = ["tests.support.apps"]

SECRET = "The second warehouse closes at the end of the quarter."


@pytest.fixture(scope="module")
def seed(gitea):
    """Of a second user, who has a private repository and a second factor."""
    account = {"username": "bert", "email": "bert@team.example", "password": gitea.password}
    gitea.api.post("/admin/users", json=account | {"must_change_password": False}).raise_for_status()
    gitea.api.post("/admin/users/bert/repos", json={"name": "plans", "private": True}).raise_for_status()
    gitea.api.post("/repos/bert/plans/issues", json={"title": "Closing", "body": SECRET}).raise_for_status()
    with httpx.Client(base_url=f"http://127.0.0.1:{gitea.port}", trust_env=False) as web:

        def call(path, **form):
            # Its cookies are for HTTPS only, so httpx would not send them here.
            cookies = {"Cookie": "; ".join(f"{name}={value}" for name, value in web.cookies.items())}
            form |= {"_csrf": web.cookies.get("_csrf", "")} if form else {}
            return web.request("POST" if form else "GET", path, data=form, headers=cookies)

        call("/user/login", user_name="bert", password=gitea.password)
        enrol = "/user/settings/security/two_factor/enroll"
        [seed] = set(re.findall(r"\b[A-Z2-7]{32,64}\b", re.sub(r"data:image[^\"]*", "", call(enrol).text)))
        assert call(enrol, passcode=parse_seed(seed).code_at(time.time())).is_redirect
    return seed


@pytest.fixture(scope="module")
def broker(serve, dokuwiki, gitea, seed):
    credentials = {
        "wiki": {"origin": dokuwiki.origin, "value": dokuwiki.password, "fields": ["p"]},
        "git": {"origin": gitea.origin, "value": gitea.password},
        "code": {"origin": gitea.origin, "value": seed, "type": "totp"},
    }
    return serve({"credentials": credentials})


@pytest.fixture(scope="module")
def browser(chromium, broker):
    return chromium(broker)


def test_gitea_is_read_after_a_sign_in_with_two_factors_and_nothing_changes(broker, browser, gitea):
    task = broker.task(origins=[gitea.origin], mode="read-signed-in", credentials=["git", "code"])
    page, stand_ins = task.page(browser), task.created["placeholders"]
    page.goto(gitea.url("/user/login"))
    page.fill("#user_name", "bert")
    page.fill("#password", stand_ins["git"])
    submit(page, "form[action$='/user/login'] button.primary")
    page.fill("#passcode", stand_ins["code"])
    submit(page, "form[action$='/user/two_factor'] button.primary")

    page.goto(gitea.url("/bert/plans/issues/1"))
    assert SECRET in page.inner_text(".render-content")
    assert not task.events(reason="read_only")

    page.fill("#comment-form textarea[name=content]", "Noted")
    with page.expect_response(lambda response: response.url.endswith("/comments")) as posted:
        page.click("#comment-button")
    assert reason(posted.value) == "read_only"
    page.goto(gitea.url("/user/settings/account"))
    assert "outgate" not in page.title().lower()
    script = (
        "([path, body]) => fetch(path, {method: 'POST', body: new URLSearchParams(body)}).then(r => r.status)"
    )
    for path in ("/user/settings/account/delete", "/bert/plans/issues/1/comments?do=login"):
        assert page.evaluate(script, [path, {"password": stand_ins["git"], "content": "Noted"}]) == 403
    posts = [request.path for request in gitea.site.requests if request.method == "POST"]
    assert posts == ["/user/login", "/user/two_factor"]


def test_dokuwiki_is_read_and_searched_but_not_changed(broker, browser, dokuwiki):
    reads = [{"origin": dokuwiki.origin, "paths": ["/lib/exe/ajax.php"], "fields": ["call=qsearch"]}]
    task = broker.task(origins=[dokuwiki.origin], mode="read-signed-in", credentials=["wiki"], reads=reads)
    page, picture = task.page(browser), dokuwiki.data / "media/kept.txt"
    picture.write_text("kept")
    dokuwiki.log_in(page, task.created["placeholders"]["wiki"])
    assert dokuwiki.is_logged_in(page) and dokuwiki.search(page, "laptop").ok
    page.locator("#qsearch__in").fill("")
    with page.expect_response(lambda response: "ajax.php" in response.url) as suggested:
        page.locator("#qsearch__in").press_sequentially("handb")
    assert suggested.value.ok and suggested.value.request.method == "POST"
    assert not task.events(reason="read_only")

    # DokuWiki deletes a file on a GET that has the session's token.
    token = re.search(r"sectok=(\w+)", page.content())[1]
    assert (
        reason(page.goto(dokuwiki.url(f"/lib/exe/mediamanager.php?delete=kept.txt&sectok={token}")))
        == "read_only"
    )
    assert reason(dokuwiki.edit(page, "unwritten", "Some text")) == "read_only"
    dokuwiki.show(page)
    # PHP ends a field's name at a NUL, and a type at a comma. Each of these deletes, saves or locks there.
    form, stand_in = "application/x-www-form-urlencoded", task.created["placeholders"]["wiki"]
    text = f"id=unwritten&wikitext=hi&sectok={token}"
    script = "([path, init]) => fetch(path, init).then(answer => answer.status)"
    assert (
        page.evaluate(script, [f"/lib/exe/mediamanager.php?delete%00=kept.txt&sectok%00x={token}", {}]) == 403
    )
    for path, kind, body in (
        ("/login", form, f"p={stand_in}&do%00x=save"),
        ("/lib/exe/ajax.php", form, "call=qsearch&call%00x=lock"),
        ("/lib/exe/ajax.php?call=qsearch", f"{form},x", "call=lock"),
    ):
        init = {"method": "POST", "headers": {"Content-Type": kind}, "body": f"{body}&{text}"}
        assert page.evaluate(script, [path, init]) == 403
    assert picture.exists() and dokuwiki.stored("unwritten") is None

    task.update(mode="read-only")
    dokuwiki.show(page)
    assert not dokuwiki.is_logged_in(page)
    assert reason(dokuwiki.log_in(page, task.created["placeholders"]["wiki"])) == "read_only"
    assert "mode: read-signed-in" in page.inner_text("body")


def test_the_kit_signs_in_and_is_refused_a_change(broker, dokuwiki):
    kit = Kit(broker, origins=[dokuwiki.origin], mode="read-signed-in", credentials=["wiki"])
    kit.goto(dokuwiki.url("/doku.php?id=start&do=login"))
    kit.type("#dw__login [name=u]", dokuwiki.user)
    kit.fill_credential("#dw__login [name=p]", dokuwiki.origin, lambda: kit.browser.task.placeholders["wiki"])
    kit.click("#dw__login [type=submit]")
    assert "Logged in as" in str(kit.read())

    kit.goto(dokuwiki.url("/doku.php?id=unwritten&do=edit"))
    kit.type("#wiki__text", "Some text")
    with pytest.raises(Refused) as refused:
        kit.click("#edbtn__save")
    assert refused.value.reason == "read_only" and dokuwiki.stored("unwritten") is None
