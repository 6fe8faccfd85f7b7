"""The gate and the broker on real applications, in Chromium."""

import secrets

import pytest

from tests.support.approvals import on_call
from tests.support.fronted import submit

pytest_plugins = ["tests.support.apps"]
pytestmark = pytest.mark.timeout(300)


def prompts_of(seen, step, *arguments):
    before = len(seen)
    step(*arguments)
    return [approval["risk"] for approval in seen[before:]]


def test_dokuwiki_asks_once_for_each_change_and_never_for_reading(dokuwiki, proxy, browser):
    task = proxy.task(origins=[dokuwiki.origin], approvals=True)
    page, seen, name = task.page(browser), on_call(task), f"gate{secrets.token_hex(3)}"

    assert prompts_of(seen, dokuwiki.log_in, page) == []
    assert prompts_of(seen, dokuwiki.show, page, "handbook") == []
    assert prompts_of(seen, dokuwiki.search, page, "delete broken laptop") == []
    assert prompts_of(seen, dokuwiki.edit, page, name, "Paint the bay.") == ["submit"]
    assert prompts_of(seen, dokuwiki.comment, page, name, "In April.") == ["submit"]
    assert prompts_of(seen, dokuwiki.upload, page, f"{name}.txt", "Grey paint.") == ["upload"]
    for view in ("revisions", "diff", "recent", "index", "profile"):
        assert prompts_of(seen, page.goto, dokuwiki.url(f"/doku.php?id={name}&do={view}")) == []

    assert "In April." in dokuwiki.stored(name)
    assert f"“id={name}”" in seen[1]["summary"] and seen[1]["summary"].endswith("button “Save”")
    texts = [quote["text"] for quote in seen[1]["quotes"]]
    assert "wikitext = Paint the bay.\n\n> In April." in texts and "sectok = ••••" in texts
    assert dokuwiki.password not in str(seen)


def test_gitea_asks_once_for_each_change_and_never_for_reading(gitea, proxy, browser):
    task = proxy.task(origins=[gitea.origin], approvals=True)
    page, seen, name = task.page(browser), on_call(task), f"gate{secrets.token_hex(3)}"

    assert prompts_of(seen, gitea.log_in, page) == []
    assert prompts_of(seen, gitea.search, page, "label printer") == []
    for path in ("", "/issues/1", "/commits/branch/main", "/settings"):
        assert prompts_of(seen, page.goto, gitea.url(gitea.repository + path)) == []
    assert prompts_of(seen, gitea.open_issue, page, name, "It loses the network.") == ["submit"]
    assert prompts_of(seen, gitea.comment, page, 1, f"Worn wheel ({name}).") == ["send"]
    assert prompts_of(seen, gitea.edit, page, f"{name}.md", "Ring road.") == ["submit"]
    # Gitea takes the file first and commits it with a second request.
    assert prompts_of(seen, gitea.upload, page, f"{name}.txt", "Gate three.") == ["upload", "upload"]

    assert gitea.stored(f"{name}.txt") == "Gate three."
    assert f"“title={name}”" in seen[0]["summary"] and seen[0]["summary"].endswith("button “Create Issue”")
    assert len({approval["summary"] for approval in seen}) == len(seen)
    assert gitea.password not in str(seen)


def test_the_agent_logs_in_to_both_with_placeholders(dokuwiki, gitea, serve, chromium):
    credentials = {
        "wiki": {"origin": dokuwiki.origin, "value": dokuwiki.password, "fields": ["p"]},
        "git": {"origin": gitea.origin, "value": gitea.password},
    }
    proxy = serve({"credentials": credentials})
    task = proxy.task(origins=[dokuwiki.origin, gitea.origin], credentials=list(credentials))
    page, seen = task.page(chromium(proxy)), []
    placeholders = task.created["placeholders"]

    # A failed login first: Gitea sends the password back in the form.
    page.goto(gitea.url("/user/login"))
    failed = task.post(
        gitea.url("/user/login"), data={"user_name": "nobody", "password": placeholders["git"]}
    )
    seen.append(failed.text)
    for app, name in ((dokuwiki, "wiki"), (gitea, "git")):
        response = app.log_in(page, placeholders[name])
        assert app.is_logged_in(page)
        seen += [page.content(), str(response.all_headers()), str(page.context.cookies())]

    seen += [proxy.stdout, proxy.stderr]
    for password in (dokuwiki.password, gitea.password):
        assert password not in "".join(seen)
        assert password.encode() not in proxy.stored


def test_a_save_cannot_ride_on_dokuwiki_s_preview(dokuwiki, proxy, browser):
    task = proxy.task(origins=[dokuwiki.origin], approvals=True)
    page, seen, name = task.page(browser), on_call(task, lambda _: "deny"), f"gate{secrets.token_hex(3)}"
    dokuwiki.log_in(page)
    # PHP takes the first key of `do`, whatever follows it.
    add_field = "(form, name) => form.prepend(Object.assign(document.createElement('input'), {name}))"

    for added, prompts in (("", 0), ("do[save][csrf]", 1), ("do[save][captcha]", 2)):
        page.goto(dokuwiki.url(f"/doku.php?id={name}&do=edit"))
        page.fill("#wiki__text", "Paint the bay.")
        page.eval_on_selector("#dw__editform", add_field, added)
        submit(page, "[name='do[preview]']")
        page.goto(dokuwiki.url(f"/doku.php?id={name}"))

        assert "Paint the bay." not in page.inner_text("body")
        assert len(seen) == prompts
