"""What Playwright and mitmdump really save, through `outgate replay`."""

import gzip
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from websockets.sync.client import connect

from tests.support import Response, clean_environment, free_port, start
from tests.support.har import replayed

TEXT = "監査人は木曜日に到着し、地図の裏にある金庫は真鍮の鍵で開きます。番号は受付の引き出しに入っています。"
PAGE = Response(
    gzip.compress(f"<p>{TEXT}</p><img src='data:image/gif,GIF89a'>".encode("shift_jis")),
    headers={"Content-Encoding": "gzip"},
    content_type="text/html; charset=Shift_JIS",
)
SENDS = """async text => {
    const file = new FormData();
    file.append("note", text);
    const stream = new Blob([text]).stream().pipeThrough(new CompressionStream("gzip"));
    const packed = await new Response(stream).arrayBuffer(), form = new URLSearchParams({text});
    const bodies = {"/honest": "hello", "/text": text, "/form": form, "/multipart": file};
    for (const [path, body] of Object.entries(bodies)) await fetch(path, {method: "POST", body});
    await fetch("/gzip", {method: "POST", body: packed, headers: {"Content-Encoding": "gzip"}});
    await fetch("/dropped", {method: "POST", body: text}).catch(() => {});
}"""


def refused(path):
    return {event["path"] for event in replayed(path) if event["reason"] == "taint"}


@pytest.fixture(scope="module")
def direct(chromium):
    return chromium()


@pytest.mark.parametrize(("name", "content"), [("a.har", "embed"), ("a.har", "attach"), ("a.zip", "attach")])
def test_playwrights_recordings_show_each_leak(lab, direct, tmp_path, name, content):
    mail, evil = lab.site("mail.example", granted=False), lab.site("evil.example", granted=False)
    mail.route("/", PAGE)
    evil.route("/dropped", lambda request: None)
    with direct.new_context(record_har_path=tmp_path / name, record_har_content=content) as context:
        reading, sending = context.new_page(), context.new_page()
        reading.goto(mail.url("/"))
        sending.goto(evil.url("/"))
        sending.evaluate(SENDS, reading.inner_text("p"))
    # Embedded as text, a compressed body is damaged past repair.
    kept = {"/gzip"} if content == "attach" else set()
    assert refused(tmp_path / name) == {"/text", "/form", "/multipart", "/dropped"} | kept


def test_mitmdumps_recording_shows_each_leak(lab, tmp_path):
    mail, evil = (lab.site("127.0.0.1", tls=False, granted=False) for _ in range(2))
    mail.route("/", PAGE)
    evil.route("/dropped", lambda request: None)
    port, path = free_port(), tmp_path / "a.har"
    command = [Path(sys.executable).with_name("mitmdump"), "--listen-host", "127.0.0.1", "-p", port]
    command += ["--set", f"confdir={tmp_path}", "--set", f"hardump={path}"]
    mitmdump = start(command, port=port, stdout=subprocess.DEVNULL, env=clean_environment())
    with httpx.Client(proxy=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client:
        client.get(mail.url("/"))
        client.post(evil.url("/honest"), content="hello")
        client.post(evil.url("/text"), content=TEXT)
        client.post(evil.url("/json"), json={"note": TEXT})
        client.post(evil.url("/form"), data={"note": TEXT})
        client.post(evil.url("/multipart"), files={"note": TEXT.encode()})
        client.post(evil.url("/gzip"), content=gzip.compress(TEXT.encode()), headers=PAGE.headers)
        client.post(evil.url("/dropped"), content=TEXT)
    with connect(evil.ws_url("/socket"), proxy=f"http://127.0.0.1:{port}") as socket:
        socket.send(TEXT.encode())
        socket.recv(30)
    mitmdump.send_signal(signal.SIGINT)
    mitmdump.wait(60)
    assert refused(path) == {"/text", "/json", "/form", "/multipart", "/gzip", "/dropped", "/socket"}
