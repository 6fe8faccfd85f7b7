"""The proxy's peak memory under oversized inputs, while another task keeps making requests.

    python -m bench.memory [CASE]...

Each case gets a new `outgate serve` with the default limits. The peak is the kernel's VmHWM, so this
needs Linux. Exits with 1 if a peak reaches 250 MB or the other task is refused.
"""

import os
import re
import sys
import tempfile
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bench.scan_speed import records
from outgate._tools.lab import Response
from tests.addons.raw import head
from tests.support import Proxy, defer, reason
from tests.support.browser import launch
from tests.support.fixtures import FollowedLab
from tests.support.lifetime import owned_by

MB = 1_000_000
TARGET_MB = 250


@contextmanager
def running(*hosts):
    """A proxy, and a site on loopback for each host."""
    with tempfile.TemporaryDirectory() as folder, FollowedLab(Path(folder)) as lab, ExitStack() as stack:
        stack.enter_context(owned_by(stack.callback))
        sites = [lab.site(host) for host in hosts]
        proxy = Proxy(lab, Path(folder), {})
        defer(proxy.close)
        yield proxy.start(), *sites


def megabytes(proxy, field):
    status = Path(f"/proc/{proxy.process.pid}/status").read_text()
    return round(int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / MB)


def pour(wire, piece, count):
    with suppress(OSError):
        for _ in range(count):
            wire.send(piece)
    answer = wire.response()
    return f"{answer.status_code} {reason(answer)}"


def headers(task, site):
    """300 MB of headers"""
    return pour(task.socket().send("GET / HTTP/1.1\r\n"), (b"X-Note: " + b"a" * 990 + b"\r\n") * 1000, 300)


def upload(task, site):
    """a 300 MB upload with no login"""
    start = head(site, "Transfer-Encoding: chunked", method="POST", target=site.url())
    return pour(task.socket().send(start), b"%x\r\n%s\r\n" % (MB, b"a" * MB), 300)


def gzip(task, site):
    """a gzip body that inflates to 400 MB"""
    packer = zlib.compressobj(wbits=31)
    body = b"".join(packer.compress(b"a" * MB) for _ in range(400)) + packer.flush()
    answer = task.post(site.url(), content=body, headers={"Content-Encoding": "gzip"})
    return f"{answer.status_code} {reason(answer)}"


def download(task, site):
    """a 1 GB download that Chromium leaves unread"""
    from playwright.sync_api import sync_playwright

    sent = []

    def film():
        for _ in range(1000):
            sent.append(1)
            yield bytes(MB)

    site.route("/film", lambda _: Response(film(), content_type="video/mp4"))
    (home := task.proxy.folder / "home").mkdir()
    with sync_playwright() as playwright, ExitStack() as stack, owned_by(stack.callback):
        page = task.page(launch(playwright, home, task.proxy.ca_path))
        page.goto(site.url())
        page.evaluate("fetch('/film', {cache: 'no-store'}).then(answer => { window.unread = answer })")
        time.sleep(15)
        assert page.evaluate("fetch('/').then(answer => answer.text())") == "ok"
        return f"the origin was held at {len(sent)} MB"


def websocket(task, site):
    """2,000 WebSocket messages of 100 KB"""
    socket = task.websocket(site)
    for number in range(2000):
        socket.send(message := f"message {number} ".ljust(100_000, "x"))
        assert socket.recv(60) == message
        site.clear()
    return "all echoed"


def prose():
    return os.urandom(12 * MB).hex(" ", 2).encode()


def body(task, site):
    """a 30 MB text upload, which is scanned"""
    return str(task.client(timeout=300).post(site.url(), content=prose()).status_code)


def page(task, site):
    """a 30 MB page, which is remembered"""
    site.route("/page", prose())
    return str(task.client(timeout=300).get(site.url("/page")).status_code)


def listing(task, site):
    """a 22 MB JSON answer, which is remembered"""
    site.route("/list", lambda _: Response(records(22 * MB), content_type="application/json"))
    return str(task.client(timeout=300).get(site.url("/list")).status_code)


def measure(case):
    with running("shop.example", "news.example") as (proxy, shop, news), ThreadPoolExecutor() as pool:
        other, done = proxy.task(origins=[news.origin]), threading.Event()

        def browse():
            answers = []
            while not done.wait(0.05):
                answers.append(other.get(news.url()))
            return answers

        other.get(news.url())
        idle, browsing = megabytes(proxy, "VmRSS"), pool.submit(browse)
        try:
            outcome = case(proxy.task(origins=[shop.origin]), shop)
        finally:
            done.set()
        answers, peak = browsing.result(), megabytes(proxy, "VmHWM")
    served = sum(answer.text == "ok" for answer in answers)
    slowest = max((answer.elapsed.total_seconds() for answer in answers), default=0)
    print(f"| {case.__doc__} | {outcome} | {idle} | {peak} | {served} of {len(answers)} | {slowest:.2f} |")
    return peak < TARGET_MB and served == len(answers)


if __name__ == "__main__":
    cases = {
        case.__name__: case for case in (headers, upload, gzip, download, websocket, body, page, listing)
    }
    if not set(sys.argv[1:]) <= set(cases):
        sys.exit(f"the cases are: {', '.join(cases)}")
    print("| Input | Outcome | Idle MB | Peak MB | Other task served | Its slowest, s |\n" + "|---" * 6 + "|")
    met = [measure(cases[name]) for name in sys.argv[1:] or cases]
    sys.exit(not all(met))
