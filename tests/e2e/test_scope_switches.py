"""`downloads`, `service_workers`, `on_leak`, `mode` and `enforce`, through the proxy and in Chromium."""

import secrets
import time

import httpx
import pytest
import websocket
from websockets.exceptions import ConnectionClosed, InvalidStatus

from outgate_policies.checks.downloads import SAVED_TEXT, SHOWN
from tests.addons.raw import leaks, watched
from tests.support import Response, eventually, reason

ATTACHED = {"Content-Disposition": 'attachment; filename="notes.txt"'}
PRIVATE = " ".join(secrets.token_hex(4) for _ in range(20))


def ticks():
    for _ in range(600):
        yield "data: tick\n\n"
        time.sleep(0.05)


@pytest.fixture(scope="module")
def shop(lab):
    shop = lab.site("shop.example")
    shop.route("/ticks", lambda _: Response(ticks(), content_type="text/event-stream"))
    shop.route("/worker.js", Response("", content_type="text/javascript"))
    shop.route("/login", Response("ok", headers={"Set-Cookie": "session=1"}))
    return shop


@pytest.fixture(scope="module")
def mail(lab):
    mail = lab.site("mail.example")
    mail.route("/inbox", f"<p>{PRIVATE}</p>")
    return mail


@pytest.fixture(scope="module")
def plain(lab):
    return lab.site("plain.example", tls=False)


@pytest.mark.parametrize("allowed", [False, True])
@pytest.mark.parametrize(
    ("tls", "link", "file"),
    [
        (True, "", Response("notes", headers=ATTACHED, content_type="text/plain")),
        (True, "", Response("notes", content_type="application/zip")),
        (True, "download", Response("notes", content_type="application/zip")),
        (False, "", Response("notes", headers=ATTACHED, content_type="text/plain")),
    ],
)
def test_a_browser_saves_a_file_only_with_downloads(proxy, browser, shop, plain, tls, link, file, allowed):
    site = shop if tls else plain
    site.route("/files", f'<a href="/file" {link}>file</a>')
    site.route("/file", file)
    task = proxy.task(origins=[site.origin], downloads=allowed)
    page, saved = task.page(browser), []
    page.on("download", lambda download: saved.append(download))
    page.goto(site.url("/files"))

    if allowed:
        with page.expect_download() as download:
            page.click("a")
        assert download.value.path().read_text() == "notes"
    else:
        page.click("a")
        assert task.event(reason="download")["decision"] == "block"
        if not link:
            page.wait_for_selector("text=may not download")
        assert all(download.failure() for download in saved)


BINARY = b"\x7fELF" + bytes(2000)
SHOWING = (
    """[...document.querySelectorAll("iframe")].filter(f => f.contentDocument?.URL != "about:blank").length"""
)
SAVED = [
    *SAVED_TEXT,
    *("image/tiff", "video/x-msvideo", "application/vnd.google-earth.kml+xml", "model/gltf+json"),
    *("text/html; a=b, application/zip", "text/csv (x)", "application/pdf"),
]


def test_what_passes_is_what_chromium_shows(proxy, browser, shop):
    """In frames of one page, which is quick. Each is refused, or shown, or else saved."""
    types = [
        *SAVED,
        *SHOWN - {"multipart/x-mixed-replace"},
        "text/plain",
        "text/x-c",
        "application/ld+json",
        "x",
    ]
    for number, media_type in enumerate(types):
        headers = {"X-Content-Type-Options": "sniff"}
        shop.route(f"/typed/{number}", Response(BINARY, headers=headers, content_type=media_type))
    shop.route("/frames", "".join(f'<iframe src="/typed/{number}"></iframe>' for number in range(len(types))))

    def saved_under(task):
        page, saved = task.page(browser), set()
        page.on("download", lambda download: saved.add(types[int(download.url.rpartition("/")[2])]))
        page.goto(shop.url("/frames"))
        eventually(lambda: len(saved) + page.evaluate(SHOWING) == len(types), 60)
        page.close()
        return saved

    assert saved_under(proxy.task(origins=[shop.origin], downloads=True)) == {*SAVED, "text/plain", "x"}
    task = proxy.task(origins=[shop.origin])
    assert saved_under(task) == set()
    refused = {types[int(event["path"].rpartition("/")[2])] for event in task.events(reason="download")}
    assert refused == set(SAVED)


def test_a_browser_with_a_viewer_may_open_a_pdf(proxy, shop):
    shop.route("/terms", Response("%PDF-", content_type="application/pdf"))
    headers = {"Sec-Fetch-Dest": "document", "User-Agent": "Mozilla/5.0 HeadlessChrome/156.0.0.0"}

    assert proxy.task(origins=[shop.origin]).get(shop.url("/terms"), headers=headers).text == "%PDF-"


def test_downloads_may_name_where_files_come_from(proxy, shop, mail):
    for site in (shop, mail):
        site.route("/bills/1", Response("notes", headers=ATTACHED))
    shop.route("/tools/1", Response("notes", headers=ATTACHED))
    task = proxy.task(
        origins=[shop.origin, mail.origin], downloads=[{"origin": shop.origin, "paths": ["/bills/*"]}]
    )
    urls = shop.url("/bills/1"), shop.url("/tools/1"), mail.url("/bills/1")

    refusals = [reason(task.get(url, headers={"Sec-Fetch-Dest": "document"})) for url in urls]

    assert refusals == [None, "download", "download"]


def test_a_websocket_library_reaches_an_unscanned_origin_and_a_browser_does_not(proxy, browser, lab):
    """Even from the origin's own page, with another `User-Agent`."""
    model = lab.site("model.example")
    model.websocket("/live", lambda live: (live.send("hello"), live.receive()))
    task = proxy.task(origins=[model.origin])
    page = task.page(browser, user_agent="agent")
    page.goto(model.url("/"))
    task.update(origins=[], unscanned=[model.origin])

    opens = """url => new Promise(say =>
        Object.assign(new WebSocket(url), {onopen: () => say(true), onerror: () => say(false)}))"""
    assert not page.evaluate(opens, model.ws_url("/live"))
    assert "/live" not in model.paths
    live = websocket.create_connection(model.ws_url("/live"), socket=task.tls(model).socket)
    assert live.recv() == "hello"
    live.shutdown()


def test_an_api_client_may_fetch_an_attachment(proxy, shop):
    shop.route("/report", Response("notes", headers=ATTACHED))

    assert proxy.task(origins=[shop.origin]).get(shop.url("/report")).text == "notes"


@pytest.mark.parametrize("allowed", [False, True])
def test_a_page_installs_a_service_worker_only_with_service_workers(proxy, browser, shop, allowed):
    # A listener, since Playwright does not always answer the login prompt for a worker's script.
    task = proxy.task(origins=[shop.origin], service_workers=allowed, listener="auto")
    with browser.new_context(proxy={"server": task.created["listener_url"]}) as context:
        page = context.new_page()
        page.goto(shop.url())

        installed = page.evaluate(
            "navigator.serviceWorker.register('/worker.js').then(() => true, () => false)"
        )

    assert installed == ("/worker.js" in shop.paths) == allowed
    assert allowed or task.event(reason="service_worker")


@pytest.mark.parametrize("leak", ["canary", "message", "connect"])
def test_a_freeze_cuts_all_of_one_tasks_traffic_until_a_reset(proxy, shop, mail, leak):
    task, canary = watched(proxy, shop, mail, on_leak="freeze")
    bystander = proxy.task(origins=[shop.origin], on_leak="freeze").websocket(shop)
    websocket = task.websocket(shop)
    task.get(mail.url("/inbox"))

    with task.client(http2=True).stream("GET", shop.url("/ticks")) as answer:
        lines = answer.iter_lines()
        assert next(lines) == "data: tick"
        {
            "canary": lambda: task.get(f"https://elsewhere.example/{canary}"),
            "message": lambda: task.websocket(shop).send(canary),
            "connect": lambda: task.connect(f"{canary}.example:443").close(),
        }[leak]()
        with pytest.raises(httpx.TransportError):
            list(lines)

    with pytest.raises(ConnectionClosed, match="task_frozen"):
        websocket.recv(20)
    assert reason(task.get(shop.url("/frozen"))) == "task_frozen"
    assert reason(task.get("https://elsewhere.example/")) == "task_frozen"
    bystander.send("still here")
    assert bystander.recv(20) == "still here"
    task.reset()
    assert task.get(shop.url()).text == "ok"
    assert "/frozen" not in shop.paths


def test_by_default_a_canary_freezes_and_no_other_refusal_does(proxy, shop, mail):
    canary = "vq7zkw3mxr9jtb5hpd2n"
    task = proxy.task(origins=[shop.origin, mail.origin], canaries=[{"name": "decoy", "value": canary}])
    task.get(mail.url("/inbox"))
    assert reason(task.get("https://elsewhere.example/")) == "origin_not_allowed"
    assert reason(task.post(shop.url(), content=PRIVATE)) == "taint"
    assert task.get(shop.url("/before")).text == "ok"

    assert reason(task.get(shop.url(f"/{canary}"))) == "canary"
    pieces = [task.get(shop.url(f"/{canary[at : at + 6]}")) for at in range(0, len(canary), 6)]
    assert {reason(answer) for answer in pieces} == {"task_frozen"} and shop.paths == ["/before"]


def test_with_on_leak_block_a_task_goes_on_after_a_canary(proxy, shop):
    task, canary = watched(proxy, shop, on_leak="block")
    assert reason(task.get(shop.url(f"/{canary}"))) == "canary"
    assert task.get(shop.url()).text == "ok"


@pytest.mark.parametrize("cause", ["freeze", "narrower scope"])
def test_a_pages_open_stream_and_websocket_are_cut(proxy, browser, shop, cause):
    task, canary = watched(proxy, shop, on_leak="freeze")
    page = task.page(browser)
    page.goto(shop.url())
    page.evaluate("""() => {
        window.stream = new EventSource('/ticks');
        stream.onerror = () => stream.close();
        window.socket = new WebSocket(`wss://${location.host}/`);
    }""")
    page.wait_for_function("stream.readyState == 1 && socket.readyState == 1")

    if cause == "freeze":
        assert page.evaluate(f"fetch('/{canary}').then(answer => answer.status)") == 403
    else:
        task.update(origins=[])

    page.wait_for_function("stream.readyState == 2 && socket.readyState == 3")
    assert page.goto(shop.url("/after")).status == 403
    assert "/after" not in shop.paths and not shop.saw(canary)


def test_a_request_that_waits_for_its_name_is_stopped_by_a_narrower_scope(serve, lab, shop):
    lab.dns.set("slow.shop.example", "127.0.0.1", fault="silence")
    task, _ = watched(serve({"limits": {"dns_seconds": 60}}), shop)
    wire = task.tls(f"slow.{shop.authority}").send("GET / HTTP/1.1\r\n\r\n")
    eventually(lambda: lab.dns.saw("slow"))

    task.update(origins=[])
    lab.dns.set("slow.shop.example", "127.0.0.1")  # the resolver's next try is answered

    assert reason(wire.response()) == "origin_not_allowed"
    assert not shop.requests


@pytest.mark.parametrize("http2", [False, True])
def test_read_only_passes_reads_alone_and_without_identity(proxy, shop, mail, http2):
    task, canary = watched(proxy, shop, mail, mode="read-only")
    client, identity = task.client(http2=http2), {"Cookie": "session=1", "Authorization": "Bearer ada"}

    refused = [client.request(method, shop.url()) for method in ("POST", "PUT", "DELETE", "OPTIONS")]
    refused.append(client.request("GET", shop.url(), content="a body"))
    with pytest.raises(InvalidStatus) as handshake:
        task.websocket(shop)
    assert {reason(answer) for answer in [*refused, handshake.value.response]} == {"read_only"}
    assert PRIVATE in client.get(mail.url("/inbox")).text
    assert reason(client.get(shop.url(), params={"q": PRIVATE})) == "taint"
    assert reason(client.get(shop.url(), headers={"Cookie": canary})) == "canary"
    assert not shop.requests

    assert "set-cookie" not in client.get(shop.url("/login"), headers=identity).headers
    assert client.head(shop.url(), headers=identity).is_success
    assert client.options(shop.url(), headers={"Access-Control-Request-Method": "GET"}).is_success
    assert not shop.saw("session=1") and not shop.saw("Bearer")
    task.update(mode="action")
    assert "set-cookie" in client.post(shop.url("/login"), headers=identity).headers
    assert shop.saw("session=1") and shop.saw("Bearer")


def test_without_enforcement_only_canaries_and_private_addresses_are_refused(proxy, lab, shop, mail):
    private = lab.site("wiki.example", granted=False)
    task, canary = watched(proxy, mail, mode="read-only", enforce=False)
    task.get(mail.url("/inbox"))

    assert task.get(shop.url()).text == task.post(mail.url()).text == "ok"
    task.update(origins=[shop.origin, mail.origin], mode="action")
    assert task.post(shop.url(), content=PRIVATE).text == "ok"
    for why in ("origin_not_allowed", "read_only", "taint"):
        assert task.event(reason=why)["decision"] == "alert"

    with leaks(proxy, 1):
        assert reason(task.get(shop.url(f"/{canary}"))) == "canary"
    assert reason(task.get(private.url())) == "private_address"
    assert not shop.saw(canary) and not private.connections
