"""The proxy's memory and file descriptors while tasks come and go.

    python -m bench.soak [MINUTES]

Ten minutes by default. Each task reads a new page, uses HTTP/1, HTTP/2 and a WebSocket, is refused in three
ways, abandons a stream and a tunnel, and then is revoked or left to expire. Needs Linux.
"""

import os
import secrets
import sys
import time
from contextlib import ExitStack

from bench.memory import megabytes, running
from outgate._tools.lab import Response
from tests.addons.raw import TEXT, Http2, frame, new_canary, open_websocket, read_frame
from tests.support import reason
from tests.support.lifetime import owned_by


def one_task(proxy, shop, mail, expires):
    canary = new_canary()
    scope = {"origins": [shop.origin, mail.origin], "canaries": [{"name": "decoy", "value": canary}]}
    created = proxy.admin.post("/v1/tasks", json=scope).raise_for_status().json()
    task = proxy.login(created["id"], created["token"])

    page = task.get(mail.url("/inbox")).text
    assert reason(task.post(shop.url(), content=page[3:200])) == "taint"
    assert reason(task.get(f"https://h{secrets.token_hex(4)}.example/")) == "origin_not_allowed"
    client = Http2(task, shop)
    assert {client.response(stream).text for stream in [client.queue() for _ in range(10)]} == {"ok"}
    client.next_event(client.queue(path="/film"))
    assert read_frame(open_websocket(task, shop).send(frame(TEXT, "hello"))) == (TEXT, b"hello")
    task.connect(shop)
    assert reason(task.get(shop.url(f"/{canary}"))) == "canary"  # last, since it freezes the task
    task.update(ttl_seconds=1) if expires else task.revoke()


def main(minutes):
    with running("shop.example", "mail.example") as (proxy, shop, mail):
        mail.route("/inbox", lambda _: "<p>" + " ".join(secrets.token_hex(3) for _ in range(3000)))
        shop.route("/film", lambda _: Response([bytes(100_000)] * 20, content_type="video/mp4"))
        print("| Minute | Tasks so far | Resident MB | Descriptors |\n|---|---|---|---|")
        started, tasks = time.monotonic(), 0
        for minute in range(minutes + 1):
            while time.monotonic() < started + 60 * minute:
                with ExitStack() as stack, owned_by(stack.callback):
                    one_task(proxy, shop, mail, expires=tasks % 2)
                tasks += 1
                shop.clear()
                mail.clear()
                proxy.lab.dns.queries.clear()
            time.sleep(3)  # for the last tasks to expire
            descriptors = len(os.listdir(f"/proc/{proxy.process.pid}/fd"))  # noqa: PTH208
            print(f"| {minute} | {tasks} | {megabytes(proxy, 'VmRSS')} | {descriptors} |", flush=True)
        assert "internal error" not in proxy.stderr, proxy.stderr


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
