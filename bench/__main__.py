"""Outgate beside stock mitmdump, Squid with interception, and no proxy: `make bench`.

All peers run at once and take turns, in an order that rotates each round, so that a change in the machine
hits them alike. Each cell is a median with its range. Ratios are the median of the rounds' own ratios.
"""

import argparse
import itertools
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from playwright.sync_api import sync_playwright

from bench import peers as proxies
from bench.origin import HOST, Origin
from bench.peers import Http2, Outgate, Peer, get
from tests.support.browser import trusting_home
from tests.support.lab import ScriptedLab
from tests.support.lifetime import owned_by
from tests.support.programs import clean_environment, needs
from tests.support.servers import start_redis

CLIENTS = 8
TASKS = 10_000
_numbers = itertools.count()


def path(kind):
    return "/1m.bin" if kind == "binary" else f"/{kind}/item/{next(_numbers)}?ref=list&page=2"


def cpu_per_request(peer, origin, kind, count, *, fresh=False, logins=(None,)):
    """Microseconds of the proxy's CPU, its helper processes included."""

    def work(connections):
        for _, connection in zip(range(count // CLIENTS), itertools.cycle(connections), strict=False):
            get(connection, path(kind))
            if fresh:
                connection.close()

    connections = [
        peer.connect(origin.port, login) for login in logins for _ in range(CLIENTS // len(logins) or 1)
    ]
    for connection in [] if fresh else connections:
        get(connection, path(kind))
    with ThreadPoolExecutor(CLIENTS) as threads:
        before = peer.cpu_seconds()
        list(threads.map(work, [connections[n::CLIENTS] for n in range(CLIENTS)]))
        spent = peer.cpu_seconds() - before
    for connection in connections:
        connection.close()
    return spent / (count // CLIENTS * CLIENTS) * 1e6


def cpu_over_http2(peer, origin, kind, count):
    with closing(Http2(peer, origin.port)) as connection:
        connection.get_all([path(kind)])
        before = peer.cpu_seconds()
        for _ in range(count // CLIENTS):
            connection.get_all([path(kind) for _ in range(CLIENTS)])
        return (peer.cpu_seconds() - before) / (count // CLIENTS * CLIENTS) * 1e6


def latencies(peer, origin, keep_going, kind="seen"):
    """Milliseconds for each request of one client: the median and the 99th percentile."""
    times = []
    with closing(peer.connect(origin.port)) as connection:
        get(connection, path("seen"))
        while keep_going(len(times)):
            started = time.perf_counter()
            get(connection, path(kind))
            times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times), statistics.quantiles(times, n=100, method="inclusive")[98]


def in_turns(peers, rounds, measure):
    results = {peer.name: [] for peer in peers}
    for number in range(1 + rounds):  # the first only warms up
        for peer in peers[number % len(peers) :] + peers[: number % len(peers)]:
            results[peer.name].append(measure(peer))
    return {name: values[1:] for name, values in results.items()}


def spread(values):
    digits = 0 if statistics.median(values) >= 20 else 2
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def report(title, results, baseline="Outgate"):
    print(f"\n{title}")
    for name, values in results.items():
        line = f"  {name:24}{spread(values):28}"
        if name != baseline and baseline in results:
            ratios = [value / base for value, base in zip(values, results[baseline], strict=True)]
            line += f"{spread(ratios)} × {baseline}"
        print(line.rstrip(), flush=True)


def cpu(bench):
    for title, kind, count, fresh in [
        ("1 KB HTML seen before, kept alive", "seen", 1600, False),
        ("1 KB HTML never seen, kept alive", "new", 1600, False),
        ("1 KB HTML seen before, new connection", "seen", 160, True),
        ("1 MB binary, kept alive", "binary", 160, False),
        ("1 MB binary, new connection", "binary", 80, True),
    ]:

        def measure(peer, kind=kind, count=count, fresh=fresh):
            return cpu_per_request(peer, bench.origin, kind, count, fresh=fresh)

        report(f"CPU µs per request: {title}", in_turns(bench.proxies, bench.rounds, measure))
    for page, kind in [("seen before", "seen"), ("never seen", "new")]:
        measure = partial(cpu_over_http2, origin=bench.origin, kind=kind, count=1600)
        # Squid speaks no HTTP/2.
        report(
            f"CPU µs per request: 1 KB HTML {page}, HTTP/2",
            in_turns(bench.proxies[:-1], bench.rounds, measure),
        )
    report("Resident MB after those runs", {peer.name: [peer.megabytes()] for peer in bench.proxies}, None)


def latency(bench):
    for page, kind in [("seen before", "seen"), ("never seen", "new")]:

        def measure(peer, kind=kind):
            return latencies(peer, bench.origin, lambda done: done < 500, kind)

        results = in_turns([bench.direct, *bench.proxies], bench.rounds, measure)
        direct = results.pop(bench.direct.name)
        for index, title in enumerate(["median", "99th percentile"]):
            added = {
                name: [own[index] - base[index] for own, base in zip(values, direct, strict=True)]
                for name, values in results.items()
            }
            report(f"Added latency in ms, one client, 1 KB HTML {page}, {title}", added, None)


def pages(bench):
    peers = [bench.direct, *(peer for peer in bench.proxies if peer is not bench.shared)]
    listener = Peer("Outgate, listener", bench.outgate.ca_file)
    listener.browser_proxy = lambda: bench.outgate.browser_proxy(listener=True)
    # Given any login, Playwright pauses every request in the browser. This shows what that alone costs.
    squid = bench.proxies[-1]
    control = Peer("Squid, unused login", squid.ca_file)
    control.browser_proxy = lambda: squid.browser_proxy() | {"username": "unused", "password": "unused"}
    home = trusting_home(bench.folder / "home", *(peer.ca_file for peer in peers))
    rules = f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=needs("chromium"),
            env=clean_environment({"HOME": str(home)}),
            args=[rules, "--disable-quic", "--disable-gpu"],
        )

        def load(peer):
            with browser.new_context(proxy=peer.browser_proxy()) as context:
                page = context.new_page()
                time.sleep(0.5)  # for the new renderer to settle
                page.goto(f"https://{HOST}:{bench.origin.far_ports[0]}/page.html")
                if page.evaluate("[...document.images].filter(image => image.naturalWidth).length") != 70:
                    raise RuntimeError(f"{peer.name} lost some of the page")
                return page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")

        results = in_turns([*peers, listener, control], bench.rounds + 2, load)
        browser.close()
    report("Cold load in ms: 100 resources on 4 origins, 40 ms away", results, bench.direct.name)


def neighbour(bench):
    for readers in (1, 4):

        def measure(peer, readers=readers):
            with ThreadPoolExecutor(readers) as threads:
                reads = [threads.submit(peer.new_task, "/5m.html") for _ in range(4)]
                slow = latencies(peer, bench.origin, lambda done: not reads[-1].done() or done < 2)[1]
            for read in reads:
                read.result()
            return slow

        results = in_turns([bench.outgate], bench.rounds, measure)
        report(
            f"99th percentile in ms of a small request, while 5 MB pages are read {readers} at a time",
            results,
        )


def tasks(bench):
    one = Outgate("1 task", bench.lab, bench.folder / "one", bench.origin)
    many = Outgate(f"{TASKS:,} tasks", bench.lab, bench.folder / "many", bench.origin)
    one.logins = [one.new_task("/100k.html")[0]] * 100  # as many connections as the other
    many.logins = [many.new_task("/100k.html")[0] for _ in range(TASKS - 1)]  # it has one
    report("Resident MB with 100 KB of text in each task", {many.name: [many.megabytes()]})
    many.logins = many.logins[:: TASKS // 100]

    def measure(peer):
        return cpu_per_request(peer, bench.origin, "seen", 2400, logins=peer.logins)

    report(
        "CPU µs per request, with 100 of the tasks active",
        in_turns([one, many], bench.rounds, measure),
        one.name,
    )


def startup(bench):
    def measure(peer):
        peer.proxy.stop()
        started = time.perf_counter()
        peer.proxy.start()
        return time.perf_counter() - started

    fresh = Outgate("Outgate", bench.lab, bench.folder / "restarted", bench.origin)
    report("Resident MB when idle", {fresh.name: [fresh.idle_megabytes]})
    report("Seconds to start", in_turns([fresh], bench.rounds, measure))


PARTS = {part.__name__: part for part in (cpu, latency, pages, neighbour, tasks, startup)}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--rounds", type=int, default=5)
    bench = parser.parse_args()
    if unknown := set(bench.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the peers are stopped too
    with ExitStack() as stack, owned_by(stack.callback):
        folder = bench.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        lab = bench.lab = stack.enter_context(ScriptedLab(folder))
        origin = bench.origin = Origin(lab, folder / "nginx")
        bench.direct = Peer("no proxy", lab.ca.path)
        bench.outgate = Outgate("Outgate", lab, folder / "outgate", origin)
        bench.shared = Outgate("Outgate, Redis", lab, folder / "shared", origin, start_redis(folder)[0])
        others = [proxies.mitmdump(lab, folder / "mitmdump"), proxies.squid(lab, folder / "squid")]
        bench.proxies = [bench.outgate, bench.shared, *others]
        squid = subprocess.run([needs("squid"), "-v"], capture_output=True, text=True).stdout.split("\n")[0]
        print(f"Python {sys.version.split()[0]}; {squid}; {bench.rounds} rounds")
        for name in bench.parts or PARTS:
            PARTS[name](bench)


if __name__ == "__main__":
    main()
