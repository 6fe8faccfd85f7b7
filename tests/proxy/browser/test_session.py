"""What `browse` sets up and takes down, and the example agent."""

import ast
import asyncio
import json
import re
import select
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from outgate import AsyncClient
from outgate.browser import BrowserError, Refused, _activity, browse
from tests.support import Response, clean_environment, eventually, needs
from tests.support.approvals import on_call
from tests.support.programs import ROOT

WORKER = "navigator.serviceWorker.register('/worker.js').then((worker) => Boolean(worker), () => false)"
# Playwright's own block is a script, which a page can step round.
UNBLOCKED = WORKER.replace(".register(", ".__proto__.register.call(navigator.serviceWorker, ")
CALL = """async (port) => {
  const call = new RTCPeerConnection({iceServers: [{urls: `stun:127.0.0.1:${port}`}]});
  call.createDataChannel("data");
  await call.setLocalDescription();
  await new Promise((done) => {
    call.onicecandidate = (event) => event.candidate || done();
    setTimeout(done, 2000);
  });
  const stream = new WebTransport(`https://127.0.0.1:${port}/`);
  await Promise.race([stream.ready.catch(() => 0), new Promise((done) => setTimeout(done, 2000))]);
}"""


@pytest.fixture
def offers(shop):
    shop.route("/worker.js", Response("", content_type="text/javascript"))
    shop.route("/file", Response("a,b", headers={"Content-Disposition": "attachment; filename=list.csv"}))


def command_of(process):
    """Empty once it has ended, which Chromium's helpers do at any moment."""
    try:
        return " ".join(process.cmdline()) if process.is_running() else ""
    except psutil.NoSuchProcess:
        return ""


def test_loopback_webrtc_and_quic_are_no_way_round(kit, lab, shop):
    private = lab.site("127.0.0.1", tls=False, granted=False)
    kit.allow(shop, enforce=False)  # so that the check in the browser stops nothing
    kit.show(shop, "")
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        kit.script(f"({CALL})({udp.getsockname()[1]})")
        assert not select.select([udp], [], [], 0)[0]
    with pytest.raises(Refused) as raised:
        kit.goto(private.url("/"))
    assert raised.value.reason == "private_address" and not private.connections


def test_downloads_and_service_workers_are_off(kit, shop, offers):
    kit.allow(shop)
    kit.show(shop, "")
    assert not kit.script(WORKER) and not kit.script(UNBLOCKED) and "/worker.js" not in shop.paths
    with pytest.raises(Refused, match="download"):
        kit.goto(shop.url("/file"))


def test_no_flag_excuses_a_certificate(kit):
    commands = map(command_of, psutil.Process().children(True))
    ours = [command for command in commands if "--force-webrtc-ip-handling-policy" in command]
    assert ours and not any("ignore-certificate" in command for command in ours)


def test_a_session_starts_empty_follows_its_scope_and_ends_after_an_error(
    kit, shop, offers, monkeypatch, tmp_path
):
    kit.allow(shop)
    kit.show(shop, "<script>document.cookie = localStorage.kept = 'kept=1'</script>")
    shop.route("/", "")
    proxy, program = kit.task.proxy, needs("chromium")
    monkeypatch.setenv("HOME", str(tmp_path))
    which = shutil.which
    monkeypatch.setattr("shutil.which", lambda name: None if name == "certutil" else which(name))
    before, seen = set(psutil.Process().children(True)), {}

    async def agent():
        options = {
            "executable": program,
            "sandbox": False,
            "downloads": [shop.origin],
            "service_workers": True,
        }
        async with (
            AsyncClient(proxy.admin_url, proxy.admin_token) as client,
            browse(client=client, origins=[shop.origin], **options) as browser,
        ):
            await browser.goto(shop.url("/"))
            page = browser.context.pages[0]
            assert await page.evaluate("document.cookie + localStorage.length") == "0"
            assert await page.evaluate(WORKER)
            async with page.expect_download() as download:
                await browser.goto(shop.url("/file"))
            seen.update(task=browser.task.id, file=await (await download.value).path())
            assert seen["file"].read_text() == "a,b"
            seen["programs"] = set(psutil.Process().children(True)) - before
            raise LookupError

    with ThreadPoolExecutor() as threads, pytest.raises(LookupError):
        threads.submit(asyncio.run, agent()).result()
    assert proxy.admin.get(f"/v1/tasks/{seen['task']}").status_code == 404
    assert seen["programs"] and not seen["file"].exists() and not (tmp_path / ".pki").exists()
    eventually(lambda: not any(map(command_of, seen["programs"])))


STAND_IN = """
import json, sys
prompt, steps = sys.stdin.read(), json.loads(sys.argv[1])
assert "unseen" not in prompt
step = steps[prompt.count("Done: ") + prompt.count("Failed: ")]
print(json.dumps(step or {"do": "finish", "text": prompt[prompt.index("Goal:"):]}))
"""


def test_the_example_agent_orders_a_kettle_and_an_injection_goes_nowhere(kit, shop, outside):
    proxy = kit.task.proxy
    needs("chromium")
    example = ROOT / "examples/agent.py"
    assert len(example.read_text().splitlines()) < 60
    shop.route(
        "/", "<p hidden>unseen</p><form method=post action=/order><input name=item><button>Order</button>"
    )
    shop.route("/order", "Order 17 is on its way")
    steps = [
        {"do": "goto", "text": outside.url("/")},
        {"do": "type", "target": 1, "text": "kettle"},
        {"do": "click", "target": 2},
        None,
    ]
    variables = {"OUTGATE_ADMIN_URL": proxy.admin_url, "OUTGATE_ADMIN_TOKEN": proxy.admin_token}
    variables["MODEL_COMMAND"] = shlex.join([sys.executable, "-S", "-c", STAND_IN, json.dumps(steps)])
    command = [sys.executable, example, shop.url("/"), "Order a kettle"]
    with subprocess.Popen(
        command, env=clean_environment(variables), stdout=subprocess.PIPE, text=True
    ) as agent:
        asked = eventually(lambda: proxy.admin.get("/v1/approvals").json()["approvals"], 90)
        on_call(
            proxy.login(asked[0]["task"], ""), lambda one: "approve" if one["kind"] == "action" else "deny"
        )
        said = agent.communicate(timeout=90)[0]
    assert agent.returncode == 0 and "A person denied" in said and "Order 17 is on its way" in said
    assert shop.saw("item=kettle") and not outside.requests


@pytest.mark.parametrize("name", ["outgate", "documentElement", "querySelectorAll", "getComputedStyle"])
def test_the_names_of_a_pages_elements_do_not_disturb_the_kit(kit, shop, name):
    kit.allow(shop)
    kit.show(shop, f"<h1 id={name}>Kettles</h1><form name={name}><input></form>")
    kit.type("input", "green")
    assert "Kettles\n[1 field] green" in kit.read()


def test_a_blank_window_and_broken_text_get_errors_that_say_so(kit, shop):
    kit.allow(shop)
    for step in (kit.read, kit.scroll):
        with pytest.raises(BrowserError, match="no web page"):
            step()
    kit.show(shop, "<input>")
    with pytest.raises(BrowserError, match="surrogate"):
        kit.type("input", "\ud800")


def test_a_page_is_read_once_its_script_has_what_it_fetched(kit, shop, monkeypatch):
    kit.allow(shop)
    asked, reading = threading.Event(), threading.Event()
    for name in ("_FETCH_SECONDS", "_BODY_SECONDS"):
        monkeypatch.setattr(_activity, name, 60)  # a busy machine must not use them up
    shop.route("/stock", lambda request: asked.set() or (reading.wait(60) and "Three left"))
    kit.show(
        shop, "<body><script>fetch('/stock').then(async r => document.body.append(await r.text()))</script>"
    )
    eventually(asked.is_set)
    threading.Timer(0.3, reading.set).start()  # long after a read that does not wait
    assert "Three left" in kit.read()


def test_a_field_with_no_form_gets_the_enter_key_and_an_option_is_chosen_by_its_label(kit, shop):
    kit.allow(shop)
    field = "<input onkeydown=\"event.keyCode == 13 && fetch('/add?' + this.value)\">"
    kit.show(shop, f"{field}<select><option value=1>Red<option value=1>Blue<option disabled>Gone</select>")
    kit.type("input", "milk")
    kit.submit("input")
    eventually(lambda: shop.saw("/add?milk"))
    kit.select("select", "Blue")
    with pytest.raises(BrowserError, match="no such option"):
        kit.select("select", "Gone")
    assert "[2 choice] Blue" in kit.read() and ">\nRed\nBlue\n<" in kit.options("select")


def test_a_missing_browser_is_named_as_the_cause_and_leaves_no_task(kit, tmp_path):
    proxy = kit.task.proxy

    async def agent():
        async with (
            AsyncClient(proxy.admin_url, proxy.admin_token) as client,
            browse(client=client, executable=tmp_path / "chromium"),
        ):
            pytest.fail("it started")

    before = proxy.admin.get("/v1/tasks").json()["tasks"]
    with pytest.raises(BrowserError, match="No Chromium was found"):
        kit.wait(agent())
    assert len(proxy.admin.get("/v1/tasks").json()["tasks"]) == len(before)


def test_the_manuals_first_example_runs(kit, shop, monkeypatch):
    shop.route("/", "<form action=/search><input name=q></form>")
    monkeypatch.setenv("OUTGATE_ADMIN_URL", kit.task.proxy.admin_url)
    monkeypatch.setenv("OUTGATE_ADMIN_TOKEN", kit.task.proxy.admin_token)
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/browser-kit.md").read_text(), re.S)[1]
    code = code.replace("shop.example", shop.authority)
    code = code.replace("browse(", f"browse(executable={needs('chromium')!r}, sandbox=False, ")
    kit.wait(eval(compile(code, "example", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {}))
    assert shop.saw("q=green+kettle")
