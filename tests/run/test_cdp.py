"""`outgate browser` as its user meets it. test_cdp_confinement.py has the ways out."""

import json
import signal
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from websockets import InvalidStatus
from websockets.sync.client import connect

from outgate._base.errors import UsageError
from outgate._tools.cdp.chromium import find_chromium
from outgate._tools.cdp.storage_state import load_storage_state
from outgate_policies.model.scope import parse_scope
from outgate_policies.policy import Policy
from tests.recipes.harness import install_node_packages, node, python, visit
from tests.run.harness import Runner, Served, have_ended
from tests.support import clean_environment, eventually, needs, run_outgate

CANARY = "vq7Hn2Xk9Lp4Zt8Rw3BcJm5TfY6d"
PASSWORD = "correct horse battery"


def cookie(domain, **more):
    return {"name": "session", "value": f"of-{domain}", "domain": domain, "path": "/", "secure": True, **more}


@pytest.fixture(scope="module")
def world(lab, playwright, tmp_path_factory):
    run, shop, mail = (
        Runner(lab, tmp_path_factory.mktemp("cdp")),
        lab.site("shop.example"),
        lab.site("mail.example"),
    )
    shop.route("/", "<h1>Red shoes</h1>")
    state = {
        "cookies": [
            cookie("shop.example", httpOnly=True, sameSite="Lax", expires=-1),
            cookie("mail.example"),
        ],
        "origins": [
            {"origin": shop.origin, "localStorage": [{"name": "cart", "value": '"</script>\u2028é'}]}
        ],
    }
    (run.work / "state.json").write_text(json.dumps(state))
    policy = {
        "credentials": {"shop": {"origin": shop.origin, "value": PASSWORD}},
        "profiles": {"shop": {"origins": [shop.origin], "credentials": ["shop"], "on_leak": "block"}},
    }
    served = Served(
        run, "--profile", "shop", "--canary", CANARY, "--storage-state", "state.json", policy=policy
    )
    assert not shop.connections  # restoring local storage sends nothing
    browser = served.connect(playwright)
    return SimpleNamespace(
        shop=shop, mail=mail, served=served, browser=browser, page=browser.contexts[0].new_page()
    )


def test_every_context_reaches_only_what_is_allowed(world, lab):
    for page in (world.page, world.browser.new_page()):
        assert page.goto(world.shop.url("/")).status == 200 and page.inner_text("h1") == "Red shoes"
        assert page.goto(world.mail.url("/")).headers["outgate-reason"] == "origin_not_allowed"
    assert not world.mail.connections and not lab.dns.saw("mail.example")


def test_it_starts_signed_in_but_only_within_the_scope(world):
    world.page.goto(world.shop.url("/"))
    assert world.shop.requests[0].headers["cookie"] == "session=of-shop.example"
    assert world.page.evaluate("[localStorage.cart, document.cookie]") == ['"</script>\u2028é', ""]
    assert [each["domain"] for each in world.browser.contexts[0].cookies()] == ["shop.example"]
    assert "left out, as outside the scope: 1" in world.served.stderr


def test_a_placeholder_signs_in_and_a_websocket_works(world):
    world.page.goto(world.shop.url("/"))
    post = (
        "password => fetch('/login', {method: 'POST', body: new URLSearchParams({password})}).then(r => r.ok)"
    )
    assert world.page.evaluate(post, world.served.placeholders["shop"])
    assert [request.form for request in world.shop.requests if request.body] == [{"password": PASSWORD}]
    echo = """url => new Promise(done => {
        const socket = new WebSocket(url);
        socket.onopen = () => socket.send("hello");
        socket.onmessage = socket.onerror = event => done(event.data);
    })"""
    assert world.page.evaluate(echo, world.shop.ws_url("/talk")) == "hello"


def test_a_large_message_passes_both_ways(world):
    assert world.page.evaluate("text => text", text := "x" * (5 << 20)) == text


def test_the_endpoint_wants_the_secret_and_no_origin(world):
    url = world.served.cdp_url

    def status(url, **options):
        try:
            with connect(url, proxy=None, **options) as client:
                client.send(json.dumps({"id": 1, "method": "Browser.getVersion"}))
                assert "Chrome" in client.recv()
                return 101
        except InvalidStatus as refused:
            return refused.response.status_code

    root = f"ws://{urlsplit(url).netloc}"
    wrong = [url[:-1], url + "0", f"{root}/", f"{root}/json/version", f"{root}/devtools/browser/é"]
    assert [status(each) for each in (url, *wrong)] == [101] + [404] * len(wrong)
    assert [status(url, origin=origin) for origin in (world.shop.origin, "null", root)] == [403] * 3
    assert url.rpartition("/")[2] not in world.served.stderr


def test_a_page_in_another_browser_cannot_connect_even_with_the_secret(world, lab, chromium):
    site, page = lab.site("127.0.0.1", tls=False, granted=False), chromium().new_page()
    page.goto(site.url("/"))
    opens = """url => new Promise(done => {
        const socket = new WebSocket(url);
        socket.onopen = socket.onerror = event => done(event.type);
    })"""
    assert [page.evaluate(opens, url) for url in (site.ws_url(), world.served.cdp_url)] == ["open", "error"]


@pytest.mark.parametrize("name", ["cdp_playwright.py", "cdp_playwright.mjs", "cdp_puppeteer.mjs"])
def test_a_recipe_reads_a_page_signed_in(world, tmp_path, name):
    if name.endswith(".mjs"):
        install_node_packages("--omit=optional")
    command = python(name) if name.endswith(".py") else node(name)
    env = clean_environment({"HOME": str(tmp_path), "CDP_URL": world.served.cdp_url})
    done = visit(command, world.shop.url("/"), env)
    assert done.stdout.strip() == "Red shoes", done.stderr
    assert world.shop.requests[0].headers["cookie"] == "session=of-shop.example"


def test_a_revocation_closes_the_browser_and_a_canary_sets_the_exit_status(world):
    """Last of those that share this browser."""
    served, processes = world.served, world.served.processes()
    assert world.page.goto(world.shop.url(f"/?q={CANARY}")).headers["outgate-reason"] == "canary"
    revoked = run_outgate(
        "task", "revoke", served.task, "--admin-url", served.admin_url, "--state-dir", served.state_dir
    )
    assert revoked.returncode == 0, revoked.stderr
    assert served.process.wait(60) == 3 and not world.shop.saw(CANARY)
    eventually(lambda: have_ended(processes))
    assert "the task has ended" in served.stderr and "Traceback" not in served.stderr


def test_it_ends_with_the_tasks_time(run):
    served = Served(run, "--profile", "brief", policy={"profiles": {"brief": {"ttl_seconds": 1}}})
    assert served.expires_at and served.process.wait(60) == 0
    assert "the task has ended" in served.stderr


def test_any_user_can_start_it_and_no_browser_outlives_outgate(anyone, lab, playwright):
    shop = lab.site("shop.example", tls=False)
    served = Served(anyone, "--allow", shop.origin)
    assert served.connect(playwright).new_page().goto(shop.url("/")).text() == "ok"
    processes = served.processes()
    served.process.send_signal(signal.SIGKILL)
    [each.kill() for each in processes if each.name() == "outgate"]
    eventually(lambda: have_ended(processes))


def test_a_client_may_close_the_browser(run):
    served = Served(run)
    with connect(served.cdp_url, proxy=None) as client:
        client.send(json.dumps({"id": 1, "method": "Browser.close"}))
        assert served.process.wait(60) == 0
    assert "the browser has closed" in served.stderr


def test_a_browser_that_does_not_start_is_quoted(run):
    run.subcommand, broken = "browser", run.work / "broken"
    broken.write_text("#!/bin/sh\necho libnss3.so is missing >&2\n")
    broken.chmod(0o755)
    done = run("--chromium", broken)
    assert (done.returncode, done.stdout) == (2, "")
    assert "libnss3.so is missing" in done.stderr and "--chromium FILE" in done.stderr


def test_without_user_namespaces_no_browser_starts(run):
    run.subcommand = "browser"
    run.outgate[:0] = [needs("bwrap"), "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
    done = run()
    assert (done.returncode, done.stdout) == (2, "") and "cannot confine the browser" in done.stderr


def test_a_snap_is_passed_over_for_playwrights_download(tmp_path, monkeypatch):
    snap, downloaded = tmp_path / "chromium-browser", tmp_path / "chromium-1200/chrome-linux64/chrome"
    downloaded.parent.mkdir(parents=True)
    for path, text in ((snap, 'exec /snap/bin/chromium "$@"'), (downloaded, "")):
        path.write_text(text)
        path.chmod(0o755)
    for name in ("PATH", "HOME", "PLAYWRIGHT_BROWSERS_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    assert find_chromium(None) == downloaded
    downloaded.unlink()
    with pytest.raises(UsageError, match="no Chromium was found"):
        find_chromium(None)


def loaded(path, content, rule="shop.example", **keys):
    path.write_bytes(content)
    return load_storage_state(path, Policy().compile(parse_scope({"origins": [rule], **keys})))


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ("shop.example", [".shop.example", "shop.example", "www.shop.example"]),
        ("https://shop.example", [".shop.example", "shop.example"]),
        ("*.shop.example", [".shop.example", "www.shop.example"]),
        ("https://www.shop.example", [".shop.example", "www.shop.example"]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_cookies_that_the_scope_could_send_are_loaded(tmp_path, rule, kept, encoding):
    domains = [".shop.example", "shop.example", "www.shop.example", "myshop.example", ".example"]
    content = json.dumps({"cookies": list(map(cookie, domains))}).encode(encoding)
    assert [each.domain for each in loaded(tmp_path / "state", content, rule).cookies] == kept


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is not JSON"),
        (b"# Netscape HTTP Cookie File\nhunter2", "is not JSON"),
        (b'[{"name": "a", "value": "hunter2"}]', "not a storage state"),
        (b'{"token": "hunter2"}', "neither `cookies` nor `origins`"),
        (b'{"cookies": [{"name": "a", "value": "hunter2"}]}', "cookies.0.domain"),
    ],
)
def test_a_wrong_storage_state_is_named_but_not_quoted(tmp_path, content, said):
    with pytest.raises(UsageError, match=said) as raised:
        loaded(tmp_path / "state", content)
    assert "hunter2" not in str(raised.value)


def test_a_mode_that_drops_cookies_takes_no_storage_state(tmp_path):
    with pytest.raises(UsageError, match="Use read-signed-in"):
        loaded(tmp_path / "state", b'{"cookies": []}', mode="read-anonymous")
