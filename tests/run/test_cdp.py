"""`outgate browser` as its user meets it. test_cdp_confinement.py has the ways out."""

import json
import os
import signal
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
from websockets import InvalidStatus
from websockets.sync.client import connect

from outgate._base.errors import UsageError
from outgate._tools.cdp.chromium import find_chromium
from outgate._tools.cdp.storage_state import load_storage_state
from outgate_policies.model.deny import Denials, parse_denied
from outgate_policies.model.scope import parse_scope
from outgate_policies.policy import Policy
from tests.recipes.harness import install_node_packages, node, python, visit
from tests.run.harness import Runner, Served, have_ended
from tests.support import clean_environment, eventually, needs, run_outgate

CANARY = "vq7Hn2Xk9Lp4Zt8Rw3BcJm5TfY6d"
SESSION = "Kq8Zr2Lm9Xw4Tb7Nv1Hs5Dy3"
KEY = {"topLevelSite": "https://a.example", "hasCrossSiteAncestor": True}
PUPPETEERS_KEY = {"sourceOrigin": "https://a.example", "hasCrossSiteAncestor": True}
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
    wiki = lab.site("wiki.example")
    shop.route("/", "<h1>Red shoes</h1>")
    state = {
        "cookies": [
            cookie("shop.example", value=SESSION, httpOnly=True, sameSite="Lax", expires=-1),
            cookie("shop.example", name="stale", expires=1000),
            cookie("shop.example", name="broken", value="hunter;2"),
            cookie("mail.example"),
        ],
        "origins": [
            {"origin": shop.origin, "localStorage": [{"name": "cart", "value": '"</script>\u2028é'}]}
        ],
    }
    (run.work / "state.json").write_text(json.dumps(state))
    policy = {
        "credentials": {"shop": {"origin": shop.origin, "value": PASSWORD}},
        "profiles": {
            "shop": {"origins": [shop.origin, wiki.origin], "credentials": ["shop"], "on_leak": "block"}
        },
    }
    served = Served(
        run, "--profile", "shop", "--canary", CANARY, "--storage-state", "state.json", policy=policy
    )
    assert not shop.connections  # restoring local storage sends nothing
    browser = served.connect(playwright)
    return SimpleNamespace(
        shop=shop, wiki=wiki, mail=mail, served=served, browser=browser, page=browser.contexts[0].new_page()
    )


def test_the_session_goes_to_no_other_site_even_before_a_page_is_read(world):
    [session] = world.browser.contexts[0].cookies()
    assert world.page.goto(world.wiki.url("/?q=red+shoes")).status == 200
    assert world.page.goto(world.wiki.url(f"/?q={session['value']}")).headers["outgate-reason"] == "taint"
    assert not world.wiki.saw(SESSION)


def test_every_context_reaches_only_what_is_allowed(world, lab):
    for page in (world.page, world.browser.new_page()):
        assert page.goto(world.shop.url("/")).status == 200 and page.inner_text("h1") == "Red shoes"
        assert page.goto(world.mail.url("/")).headers["outgate-reason"] == "origin_not_allowed"
    assert not world.mail.connections and not lab.dns.saw("mail.example")


def test_it_starts_signed_in_but_only_within_the_scope(world):
    world.page.goto(world.shop.url("/"))
    assert world.shop.requests[0].headers["cookie"] == f"session={SESSION}"
    assert world.page.evaluate("[localStorage.cart, document.cookie]") == ['"</script>\u2028é', ""]
    assert [each["domain"] for each in world.browser.contexts[0].cookies()] == ["shop.example"]
    for said in ("outside the scope: 1", "expired: stale of shop.example", "refuses: broken of shop.example"):
        assert said in world.served.stderr and "hunter" not in world.served.stderr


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
    assert world.page.evaluate("text => text", text := "x" * (2 << 20)) == text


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
    assert world.shop.requests[0].headers["cookie"] == f"session={SESSION}"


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
    run.subcommand = "browser"
    done = run("--json", "--profile", "brief", policy={"profiles": {"brief": {"ttl_seconds": 1}}})
    assert done.returncode == 0 and json.loads(done.stdout)["expires_at"]
    assert "the task has ended" in done.stderr


# The other tests run as the other kind of user.
@pytest.mark.parametrize("anyone", ["root" if os.geteuid() else "unprivileged"], indirect=True)
def test_any_user_can_start_it_and_no_browser_outlives_outgate(anyone, lab, playwright):
    shop = lab.site("shop.example", tls=False)
    served = Served(anyone, "--allow", shop.origin)
    assert served.connect(playwright).new_page().goto(shop.url("/")).text() == "ok"
    processes = served.processes()
    served.process.send_signal(signal.SIGKILL)
    for each in processes:
        with suppress(psutil.NoSuchProcess):  # they are ending already
            if each.name() == "outgate":
                each.kill()
    eventually(lambda: have_ended(processes))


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


def loaded(path, content, rule="shop.example", denied=(), **keys):
    path.write_bytes(content)
    return load_storage_state(
        path,
        Policy(deny=Denials(map(parse_denied, denied))).compile(parse_scope({"origins": [rule], **keys})),
    )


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
    "scope",
    [
        {"assets": ["bank.example"]},
        {"rule": "*", "denied": ["bank.example"]},
        {"enforce": False, "denied": ["bank.example"]},
    ],
)
def test_nothing_is_loaded_for_assets_a_denied_site_or_an_extension(tmp_path, scope):
    origins = ["https://shop.example", "https://bank.example", "chrome-extension://abc"]
    saved = {
        "cookies": [cookie("shop.example"), cookie(".bank.example")],
        "origins": [{"origin": origin} for origin in origins],
    }
    state = loaded(tmp_path / "state", json.dumps(saved).encode(), **scope)
    assert [each.domain for each in state.cookies] == ["shop.example"]
    assert [each.origin for each in state.origins] == ["https://shop.example"]


@pytest.mark.parametrize(
    "keys",
    [
        {"expires": 2e9, "sameSite": "None", "partitionKey": "https://a.example"},
        {"expires": 2e9, "sameSite": "None", "size": 9, "partitionKey": PUPPETEERS_KEY},
        {"expirationDate": 2e9, "sameSite": "no_restriction", "storeId": None, "partitionKey": KEY},
    ],
    ids=["Playwright", "Puppeteer", "extension"],
)
def test_a_list_of_cookies_is_read_as_each_tool_saves_it(tmp_path, keys):
    [read] = loaded(tmp_path / "state", json.dumps([cookie("shop.example", **keys)]).encode()).cookies
    assert read.for_cdp() == cookie(
        "shop.example", expires=2e9, httpOnly=False, sameSite="None", partitionKey=KEY
    )


def test_a_file_with_nothing_for_the_scope_is_pointed_out(tmp_path, capsys):
    loaded(tmp_path / "state", json.dumps([cookie("mail.example")]).encode())
    assert "the browser is signed out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is not JSON"),
        (b"# Netscape HTTP Cookie File\nhunter2", "is not JSON"),
        (b'"hunter2"', "cookies: Input should be a valid list"),
        (b'{"cookies": [{"value": "hunter2\xe9"}]}', "not in UTF-8"),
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
