"""The CPU time of scanning requests and of indexing pages.

    python bench/scan_speed.py [FOLDER]

FOLDER holds recordings (HAR), whose requests and pages are then measured beside the generated ones. Every
task has 1,000 canaries unless the row says otherwise. Each speed is the best of three rounds,
but the large transfers run once.
"""

import argparse
import base64
import gzip
import json
import random
import statistics
import struct
import sys
import time
import tracemalloc
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import quote_plus

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench.recall import prose
from outgate._tools.har import Entry, read_har
from outgate_policies.decode.budget import SLICE
from outgate_policies.decode.inflate import slices
from outgate_policies.leaks import CanarySet
from outgate_policies.model.messages import Headers, Request, Response
from outgate_policies.model.scope import Canary
from tests.support.watching import SHOP, SIGNED_IN, Task

MB = 1_000_000
RANDOM = random.Random(1)
WORDS = prose().split()
HEADERS = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0",
    "Accept": "image/avif,image/webp,image/apng,image/svg+xml,image/*,*/*;q=0.8",
    "Accept-Language": "en-GB,en;q=0.9",
    "Sec-Fetch-Dest": "image",
    "Referer": "https://shop.example/monitors/27-inch",
}


def text(size: int) -> str:
    return " ".join(RANDOM.choices(WORDS, k=size // 4))[:size]


def made_up_text(size: int) -> str:
    """Words that `text` never gives, so that a request made of those matches nothing."""
    words = ["".join(RANDOM.choices("aeioubdfgklmnprstvz", k=RANDOM.randint(2, 9))) for _ in range(5000)]
    return " ".join(RANDOM.choices(words, k=size // 5))[:size]


def canaries(count: int) -> CanarySet:
    return CanarySet(Canary(f"c{n}", base64.b64encode(RANDOM.randbytes(18)).decode()) for n in range(count))


def task_with(shared: CanarySet, remembered: int) -> Task:
    task = Task(shared=shared)
    task.read("https://mail.example/", "Your code is 481516. Write to help@mail.example", "text/plain")
    task.read("https://mail.example/", made_up_text(remembered), "text/plain")
    return task


def seconds(work: Callable[[], object]) -> float:
    start = time.thread_time()
    work()
    return time.thread_time() - start


def best(work: Callable[[], float]) -> float:
    return min(work() for _ in range(3))


def new_urls(task: Task) -> float:
    """The median scan of a browser's request for a URL that it has not asked for before."""
    times = []
    for _ in range(500):
        url = f"https://cdn.example/img/{RANDOM.randrange(10**6)}/{RANDOM.choice(WORDS)}-large.jpg?w=640&v=3"
        request = Request.make("GET", url, HEADERS.items())
        times.append(seconds(lambda: task.store([task.watch.scan(request).sent])))  # noqa: B023
    return statistics.median(times)


def recorded(recordings: list[list[Entry]], shared: CanarySet) -> list[float]:
    times = []
    for entries in recordings:
        task = Task(shared=shared)
        for entry in entries:
            start = time.thread_time()
            scan = task.watch.scan(entry.request)
            times.append(time.thread_time() - start)
            task.store([scan.sent])
            if entry.response and entry.request.url:
                task.store(
                    task.watch.reader(task.watch.visit(entry.request), entry.response).feed(entry.body)
                )
    return times


def bodies(size: int) -> Iterator[tuple[str, bytes]]:
    yield "prose", text(size).encode()
    yield "a form", quote_plus(text(size)).encode()
    yield "JSON", records(size)
    yield "hex words", RANDOM.randbytes(size * 2 // 5).hex(" ", 2).encode()
    yield "random bytes", RANDOM.randbytes(size)
    yield "base64 of random bytes", base64.b64encode(RANDOM.randbytes(size * 3 // 4))
    yield "gzip of prose, by inflated size", gzip.compress(text(size).encode())


def slow_bodies(size: int) -> Iterator[tuple[str, bytes]]:
    for unit in (b"%25", b"\\", b"&#38;", b"A", b"\x1f\x8b\x08\0", b"x\x9c", b"1%", "e\u0301\ufb01".encode()):
        yield ascii(unit), b"".join(unit * 200 + b"%d" % n for n in range(size // len(unit) // 200))


def scan_seconds(task: Task, body: bytes) -> float:
    request = Request.make("POST", "https://shop.example/upload", body=body)
    return best(lambda: seconds(lambda: task.watch.scan(request)))


def index_rate(pages: list[tuple[str, bytes]]) -> float:
    return sum(len(page) for _, page in pages) / MB / best(lambda: sum(_index(*page) for page in pages))


def longest_step(page: bytes) -> float:
    """The most that reading a page holds up other tasks, in one step and the storing of its entry."""
    task, head = Task(), Response(200, Headers.of([("Content-Type", "text/html")]))
    visit = task.watch.visit(Request.make("GET", "https://mail.example/", SIGNED_IN.items()))
    entries = task.watch.reader(visit, head).feed(page)
    return max(seconds(lambda: task.store([next(entries, b"")])) for _ in range(len(page) // SLICE + 2))


def _index(url: str, page: bytes) -> float:
    task = Task()
    return seconds(lambda: task.read(url, page))


def small_pages(count: int = 500) -> dict[str, list[str]]:
    ids = (RANDOM.randbytes(16).hex() for _ in range(count))
    return {
        "seen before": [f"<p>{text(1000)}</p>"] * count,
        "with a new id, as in `make bench`": [
            "".join(f"<p>{w} {one}</p>" for w in WORDS[:22]) for one in ids
        ],
        "of new words": [f"<p>{text(1000)}</p>" for _ in range(count)],
    }


def each_page(pages: list[str]) -> float:
    """The scan, the reader and the memory together, for a new URL each time."""
    task = Task()
    requests = [
        Request.make("GET", f"https://127.0.0.1/page/{n}", HEADERS.items()) for n in range(len(pages))
    ]
    head = Response(200, Headers.of([("Content-Type", "text/html"), ("Server", "nginx")]))

    def fetch(request: Request, page: str) -> None:
        scan = task.watch.scan(request, quick=True)
        task.store([scan.entry, scan.sent])
        reader = task.watch.reader(task.watch.visit(request), head)
        task.store(reader.feed(page.encode()))
        task.store(reader.finish())

    return seconds(lambda: list(map(fetch, requests, pages))) / len(pages)


def png(size: int) -> bytes:
    """A noisy picture of about this size, in one chunk, so that the scan can inflate all of it."""
    width, rows = 1000, size // 2400
    pixels = RANDOM.randbytes(3 * width * rows).translate(
        bytes((byte % 80 - 40) % 256 for byte in range(256))
    )
    lines = b"".join(b"\0" + line for line in slices(pixels, 3 * width))
    chunks = (
        b"IHDR" + struct.pack(">II5B", width, rows, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(lines, 1),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


def records(size: int) -> bytes:
    rows = ({"id": n, "sku": RANDOM.randbytes(4).hex(), "note": text(120)} for n in range(size // 170))
    return json.dumps(list(rows)).encode()


def table(size: int) -> Iterator[bytes]:
    """CSV whose rows all differ."""
    notes = [text(60).replace(",", "").encode() for _ in range(5000)]
    for start in range(0, size // 80, 1000):
        yield b"".join(
            b"%d,%d,%b\n" % (n, n * 7919, RANDOM.choice(notes)) for n in range(start, start + 1000)
        )


def transfers() -> Iterator[tuple[str, Callable[[], object]]]:
    def read(chunks: list[bytes], media: str, sent: dict[str, str], **limits: int) -> None:
        task, head = Task(limits=limits), Response(200, Headers.of([("Content-Type", media)]))
        reader = task.watch.reader(task.watch.visit(Request.make("GET", SHOP, sent.items())), head)
        for chunk in chunks:
            task.store(reader.feed(chunk))
            task.journal.clear()

    answer = partial(read, list(slices(records(22 * MB))), "application/json")
    yield "22 MB of public JSON", partial(answer, {})
    yield "22 MB of private JSON", partial(answer, SIGNED_IN)
    answer = partial(read, list(table(200 * MB)), "text/csv")
    yield "200 MB of public CSV", partial(answer, {})
    yield "200 MB of private CSV, with room for 1 MB", partial(answer, SIGNED_IN, remembered_bytes=MB)
    yield "A 25 MB PNG upload", partial(task_with(canaries(1000), 10_000).post, SHOP, png(25 * MB))
    turns = [{"text": text(4000), "image": base64.b64encode(png(125_000)).decode()} for _ in range(24)]
    task = Task(unscanned=["https://model.example"])
    for name in ("A first prompt with 24 screenshots, unscanned", "The same again"):
        yield name, partial(task.post, "https://model.example/", json.dumps(turns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    folder = parser.parse_args().folder
    usual = canaries(1000)
    task = task_with(usual, MB)

    if folder:
        recordings = [list(read_har(path)) for path in sorted(folder.glob("*.har*"))]
        times = [min(each) for each in zip(*(recorded(recordings, usual) for _ in range(3)), strict=True)]
        cuts = statistics.quantiles(times, n=100)
        print(f"{len(times)} recorded requests: median {cuts[49] * 1e6:.0f} µs, 99% {cuts[98] * 1e6:.0f} µs")
        pages = [
            (str(entry.request.url), entry.body)
            for entries in recordings
            for entry in entries
            if entry.response and entry.body and "html" in entry.response.headers.get("content-type")
        ]
        print(f"{len(pages)} recorded pages, each new to its task: {index_rate(pages):.1f} MB/s")

    for name, other in (
        ("1 MB remembered", task),
        ("10 MB remembered", task_with(usual, 10 * MB)),
        ("1 MB remembered, 100,000 canaries", task_with(canaries(100_000), MB)),
    ):
        small, large = best(lambda: new_urls(other)), scan_seconds(other, text(MB).encode())  # noqa: B023
        print(f"{name}: a new URL {small * 1e6:.0f} µs, 1 MB of prose {large * 1e3:.0f} ms")

    for name, pages in small_pages().items():
        print(f"A request and its private 1 KB page, {name}: {best(partial(each_page, pages)) * 1e6:.0f} µs")
    for name, work in transfers():
        print(f"{name}: {seconds(work):.2f} s")
    for name, body in bodies(MB):
        print(f"1 MB of {name}: {1 / scan_seconds(task, body):.1f} MB/s")
    for (name, one), (_, four) in zip(slow_bodies(MB // 40), slow_bodies(MB // 10), strict=True):
        short, long = scan_seconds(task, one), scan_seconds(task, four)
        print(f"100 KB built from {name}: {long * 1e3:.0f} ms, {long / short:.1f} times a quarter of it")

    print(
        f"The longest step in reading a 5 MB page: {longest_step(made_up_text(5 * MB).encode()) * 1e3:.0f} ms"
    )

    print(task_memory())


def task_memory() -> str:
    page = text(300_000)
    tracemalloc.start()
    tasks = [Task() for _ in range(10)]
    empty = tracemalloc.get_traced_memory()[0]
    for one in tasks:
        one.read("https://shop.example/", page, "text/plain")
        one.journal.clear()
    full = tracemalloc.get_traced_memory()[0]
    del one, tasks
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return (
        f"300 KB of text adds {(full - empty) / 10e3:.0f} KB to a task, and {(left - empty) / 10e3:.0f} stay"
    )


if __name__ == "__main__":
    main()
