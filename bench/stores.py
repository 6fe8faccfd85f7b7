"""The proxy's CPU per request with Redis against SQLite: `python -m bench.stores`.

Both proxies run at once and take turns, on kept-alive HTTPS connections to a site on loopback.
"""

import random
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil

from outgate._lab import Lab
from tests.support.lifetime import owned_by
from tests.support.proxy import Proxy
from tests.support.servers import start_redis

ROUNDS, REQUESTS = 5, 320


def new_page(request):
    return "<p>" + " ".join(random.randbytes(3).hex() for _ in range(145)) + "</p>"


def microseconds(proxy, url, clients):
    """Of the proxy's CPU, for one request."""
    process = psutil.Process(proxy.process.pid)

    def fetch(client):
        for _ in range(REQUESTS // len(clients)):
            client.get(url).raise_for_status()

    before = sum(process.cpu_times()[:2])
    with ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(fetch, clients))
    return (sum(process.cpu_times()[:2]) - before) / REQUESTS * 1e6


def main():
    with ExitStack() as stack, owned_by(stack.callback):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        lab = stack.enter_context(Lab(folder))
        site = lab.site("shop.example")
        site.route("/new", new_page)
        site.route("/seen", new_page(None))
        proxies = []
        for name, store in (("sqlite", None), ("redis", start_redis(folder)[0])):
            (folder / name).mkdir()
            proxies.append(proxy := Proxy(lab, folder / name, {}, store=store))
            stack.callback(proxy.close)
            proxy.start()
        print("1 KB page  clients  SQLite µs  Redis µs  median ratio (range)")
        for count in (8, 1):
            for page in ("new", "seen"):
                tasks = [proxy.task(origins=[site.origin]) for proxy in proxies]
                clients = [[task.client() for _ in range(count)] for task in tasks]
                rounds = [
                    [microseconds(proxies[n], site.url(f"/{page}"), clients[n]) for n in (0, 1)]
                    for _ in range(1 + ROUNDS)
                ][1:]
                sqlite, redis = map(statistics.median, zip(*rounds, strict=True))
                ratios = [shared / own for own, shared in rounds]
                print(
                    f"{page:9}  {count:7}  {sqlite:9.0f}  {redis:8.0f}  "
                    f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
