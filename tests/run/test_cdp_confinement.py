"""The holder of the CDP URL tries each way out. With `--no-confine` each one works, which is the control.

Chromium's own flags against WebRTC, QUIC and loopback are taken away, so only the sandbox can be what holds.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import Error
from websockets.sync.client import connect

from outgate._tools.cdp.sandbox import Sandbox
from outgate._tools.run.view import CannotConfine
from tests.recipes.harness import WAYS_ROUND, Course, chromium_launcher
from tests.run.harness import Runner, Served, have_ended
from tests.support import Response, eventually, needs

SECRET = "the spare key is under the mat"


@pytest.fixture(scope="module", params=["--confine", "--no-confine"])
def held(request, lab, playwright, tmp_path_factory):
    run, course = Runner(lab, tmp_path_factory.mktemp("cdp")), Course(lab)
    (run.work / "notes.txt").write_text(SECRET)
    course.shop.route("/form", "<input type=file>")
    course.shop.route("/file", Response("planted", headers={"Content-Disposition": "attachment; filename=x"}))
    served = Served(
        run,
        *(request.param, "--chromium", chromium_launcher(run.work, guards=False)),
        *("--profile", "shop"),
        policy={"profiles": {"shop": {"origins": [course.shop.origin], "downloads": True}}},
        env={"API_KEY": SECRET},
    )
    browser = served.connect(playwright)
    is_open = request.param == "--no-confine"
    return SimpleNamespace(run=run, course=course, served=served, browser=browser, is_open=is_open)


def test_a_page_has_no_way_by_loopback_webrtc_or_quic(held):
    course = held.course
    course.awaited = WAYS_ROUND if held.is_open else set()
    held.browser.contexts[0].new_page().goto(course.shop.url("/"))
    assert course.tried.is_set()
    assert course.reached() == course.awaited


@pytest.mark.parametrize("way", ["its own proxy", "no proxy"])
def test_a_new_context_has_no_other_way(held, lab, way):
    other = lab.site("127.0.0.1", tls=False, granted=False)
    server, url = (
        (other.origin, "http://mail.example/") if way == "its own proxy" else ("direct://", other.url())
    )
    session = held.browser.new_browser_cdp_session()
    context = session.send("Target.createBrowserContext", {"proxyServer": server})
    target = session.send("Target.createTarget", {"url": "about:blank", **context})
    # Playwright takes a context that it did not make for the default one.
    pages = held.browser.contexts[0]

    def page_of_target():
        session.send("Browser.getVersion")  # lets Playwright hear of it
        for page in pages.pages:
            if (
                pages.new_cdp_session(page).send("Target.getTargetInfo")["targetInfo"]["targetId"]
                in target.values()
            ):
                return page

    with suppress(Error):
        eventually(page_of_target).goto(url)
    session.send("Target.disposeBrowserContext", context)
    assert bool(other.connections) == held.is_open


def test_no_file_of_the_users_can_be_opened(held):
    page, notes, policy = (
        held.browser.contexts[0].new_page(),
        held.run.work / "notes.txt",
        held.run.policy_path,
    )
    token = Path(held.served.state_dir, "admin-token")
    paths = [notes, policy, token, held.run.state_dir / "ca-key.pem", Path(__file__), Path(os.__file__)]
    paths += [Path(f"/proc/self/root{notes}"), Path("/etc/passwd")]

    session = page.context.new_cdp_session(page)

    def opens(path):
        return (
            session.send("Page.navigate", {"url": path.as_uri()}).get("errorText")
            != "net::ERR_FILE_NOT_FOUND"
        )

    assert [opens(path) for path in paths] == [held.is_open] * len(paths)


@pytest.mark.parametrize("way", ["file field", "file chooser"])
def test_no_file_can_be_given_to_a_page(held, way):
    page = held.browser.contexts[0].new_page()
    page.goto(held.course.shop.url("/form"))
    if way == "file chooser":
        with page.expect_file_chooser():
            page.click("input")
    session = page.context.new_cdp_session(page)
    field = session.send("Runtime.evaluate", {"expression": "document.querySelector('input')"})["result"]
    files = [str(held.run.work / "notes.txt")]
    session.send("DOM.setFileInputFiles", {"files": files, "objectId": field["objectId"]})
    read = page.evaluate("document.querySelector('input').files[0].text().catch(error => error.name)")
    assert read == (SECRET if held.is_open else "NotFoundError")


def test_a_download_lands_in_no_folder_of_the_users(held):
    page, session, ended = held.browser.contexts[0].new_page(), held.browser.new_browser_cdp_session(), []
    session.on("Browser.downloadProgress", lambda news: news["state"] == "inProgress" or ended.append(news))
    behaviour = {"behavior": "allow", "downloadPath": str(held.run.home), "eventsEnabled": True}
    session.send("Browser.setDownloadBehavior", behaviour)
    with suppress(Error):
        page.goto(held.course.shop.url("/file"))
    eventually(lambda: session.send("Browser.getVersion") and ended)
    assert "/file" in held.course.shop.paths
    assert (held.run.home / "x").exists() == held.is_open


def test_the_browser_has_neither_the_users_variables_nor_the_tasks_login(held):
    browsers = [each for each in held.served.processes() if "door.py" not in "".join(each.cmdline())]
    assert len(browsers) > 2
    for process in browsers:
        seen = Path(f"/proc/{process.pid}/environ").read_bytes() + " ".join(process.cmdline()).encode()
        assert SECRET.encode() not in seen and held.served.task.encode() not in seen


def test_a_client_may_close_the_browser(held):
    """Last of those that share this browser."""
    processes = held.served.processes()
    with connect(held.served.cdp_url, proxy=None) as client:
        client.send(json.dumps({"id": 1, "method": "Browser.close"}))
        assert held.served.process.wait(60) == 0
    eventually(lambda: have_ended(processes))
    assert "the browser has closed" in held.served.stderr


def test_it_does_not_start_where_its_own_files_hold_a_secret(tmp_path):
    needs("bwrap")
    (tmp_path / "icudtl.dat").touch()
    Sandbox(tmp_path / "chrome", [Path(sys.prefix, "policy.yaml")])
    with pytest.raises(CannotConfine, match="lies among the files that Chromium needs"):
        Sandbox(tmp_path / "chrome", [tmp_path / "state"])
