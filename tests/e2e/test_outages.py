"""A crash, and a resolver, disk or store that fails: the right reason, no hang, and service returns."""

import os
import resource
import secrets
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.addons.raw import leaks, watched
from tests.proxy.console.helpers import signed_in
from tests.support import OUTGATE, clean_environment, eventually, free_port, needs, reason, run_outgate, start


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("shop.example")


@pytest.fixture(scope="module")
def mail(lab):
    return lab.site("mail.example")


@pytest.fixture(scope="module")
def proxy(serve, shop, mail):
    return serve()


def private_page(site, words=20):
    text = " ".join(secrets.token_hex(4) for _ in range(words))
    # In one piece: once a head has been released, a failure can only cut the body.
    answer = (
        f"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: {len(text)}"
    )
    site.route("/inbox", lambda request: request.connection.send(f"{answer}\r\n\r\n{text}".encode()))
    return text


def is_ready(proxy):
    assert proxy.admin.get("/healthz").status_code == 200
    return {200: True, 503: False}[proxy.admin.get("/readyz").status_code]


def test_tasks_revocations_freezes_and_what_was_read_survive_a_kill(proxy, shop, mail):
    text = private_page(mail)
    reader, revoked = (proxy.task(origins=[shop.origin, mail.origin]) for _ in "ab")
    frozen, canary = watched(proxy, shop, on_leak="freeze")
    revoked.revoke()
    assert reason(frozen.get(shop.url(f"/{canary}"))) == "canary"
    assert text in reader.get(mail.url("/inbox")).text

    proxy.restart(kill=True)

    assert reason(reader.post(shop.url(), content=text)) == "taint"
    assert reason(frozen.get(shop.url())) == "task_frozen"
    assert reason(frozen.get(shop.url(f"/{canary}"))) == "canary"
    with pytest.raises(httpx.ProxyError, match="407"):
        revoked.get(shop.url())
    assert not shop.requests
    assert reader.get(shop.url()).text == "ok"
    assert run_outgate("audit", "verify", "--state-dir", proxy.state_dir).returncode == 0


@pytest.mark.parametrize(
    ("trouble", "status"),
    [
        ({"fault": "refused"}, 502),
        ({"fault": "silence"}, 504),
        ({"delay": 30}, 504),
        ({"delay": 0.2}, 200),
        ({"truncate": True}, 200),
    ],
)
def test_a_resolver_in_trouble(proxy, lab, shop, trouble, status):
    host = f"n{secrets.token_hex(3)}.shop.example"
    task = proxy.task(origins=[shop.url("", host=host)])
    lab.dns.set(host, "127.0.0.1", **trouble)
    proxy.set_policy({"limits": {"dns_seconds": 0.2 if status == 504 else 20}})

    answer = task.get(shop.url(host=host))
    proxy.set_policy({})

    assert (answer.status_code, reason(answer)) == (status, None if status == 200 else "dns_failure")
    assert len(shop.requests) == (status == 200)
    lab.dns.set(host, "127.0.0.1")
    eventually(lambda: task.get(shop.url(host=host)).text == "ok")


def test_a_disk_that_takes_no_writes_refuses_everything_until_it_does(proxy, shop):
    task, canary = watched(proxy, shop)
    usual = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)

    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
    try:
        answer = task.get(shop.url())
        assert (answer.status_code, reason(answer)) == (503, "internal_error")
        with leaks(proxy, 1):
            assert reason(task.get(shop.url(f"/{canary}"))) == "canary"
        assert not is_ready(proxy)
        assert not shop.requests
    finally:
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, usual)

    eventually(lambda: is_ready(proxy))
    assert task.get(shop.url()).text == "ok"


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, timeout=20, isolation_level=None)) as store:
        store.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def damaged(path):
    with closing(sqlite3.connect(path, timeout=20, isolation_level=None)) as store:
        store.execute("ALTER TABLE journals RENAME TO elsewhere")
        try:
            yield
        finally:
            store.execute("ALTER TABLE elsewhere RENAME TO journals")


@pytest.mark.parametrize("outage", [locked, damaged])
def test_no_text_is_released_while_the_store_cannot_remember_it(proxy, shop, mail, outage):
    text = private_page(mail)
    task, canary = watched(proxy, shop, mail)
    assert task.get(shop.url()).text == "ok"

    with outage(proxy.state_dir / "store.sqlite3"):
        answer = task.get(mail.url("/inbox"))
        assert (answer.status_code, reason(answer)) == (503, "internal_error")
        with leaks(proxy, 1):
            assert reason(task.get(shop.url(f"/{canary}"))) == "canary"
        assert not is_ready(proxy)

    eventually(lambda: is_ready(proxy))
    assert text in task.get(mail.url("/inbox")).text
    assert reason(task.post(shop.url(), content=text)) == "taint"


def test_a_store_that_is_no_database_stops_the_start_and_is_kept(tmp_path):
    store = tmp_path / "store.sqlite3"
    store.write_bytes(b"not a database" * 999)

    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    done = run_outgate("serve", "--state-dir", tmp_path, *ports)

    assert done.returncode == 2
    assert "store.sqlite3" in done.stderr and "Traceback" not in done.stderr
    assert store.read_bytes() == b"not a database" * 999


def test_an_expired_tasks_data_is_removed(proxy, mail):
    private_page(mail)
    task = proxy.task(origins=[mail.origin])
    task.get(mail.url("/inbox"))
    rows = "SELECT (SELECT count(*) FROM journals WHERE task = :id), count(*) FROM documents WHERE key = :id"

    with closing(sqlite3.connect(proxy.state_dir / "store.sqlite3", timeout=20)) as store:
        assert all(store.execute(rows, {"id": task.id}).fetchone())
        task.update(ttl_seconds=1)
        eventually(lambda: not any(store.execute(rows, {"id": task.id}).fetchone()))


@pytest.fixture
def container(serve, tmp_path, request):
    """A proxy whose state is on a small volume, with no folder for temporary files, and that volume."""
    namespace = [needs("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow user namespaces")
    (state := tmp_path / "volume").mkdir()
    size = getattr(request, "param", "4m")
    script = f"""mount -t tmpfs -o size={size} tmpfs "$0" && touch "$0/mounted" && exec sleep 600"""
    holder = start([*namespace, "sh", "-c", script, state])
    volume = Path(f"/proc/{holder.pid}/root{state}")
    eventually((volume / "mounted").exists)
    enter = [
        Path(namespace[0]).with_name("nsenter"),
        "-U",
        "-m",
        "--preserve-credentials",
        "-t",
        str(holder.pid),
    ]
    # SQLite takes this folder for a writable one, and then cannot make a file in it.
    proxy = serve({}, state_dir=state, command=[*enter, *OUTGATE], env={"SQLITE_TMPDIR": "/proc/self/fd"})
    proxy.ca_path = volume / "ca.pem"
    return proxy, volume


def fill(volume, *, greedy=False):
    """Unless `greedy`, it leaves whatever the proxy has lent from its reserve just now."""
    before, usage, after = (volume / "reserve").stat(), shutil.disk_usage(volume), (volume / "reserve").stat()
    lent = 0 if greedy else usage.total // 8 - min(before.st_size, after.st_size)
    with suppress(OSError), (volume / "filler").open("ab", buffering=0) as filler:
        filler.write(bytes(max(usage.free - lent, 0)))


def test_on_a_full_volume_a_restart_a_reset_and_a_revocation_work_and_free_it(container, shop, mail):
    proxy, volume = container
    small, first, second = (proxy.task(origins=[shop.origin, mail.origin]) for _ in range(3))
    kept = private_page(mail)
    assert small.get(mail.url("/inbox")).text == kept

    def read_on(task):
        private_page(mail, 2000)
        with suppress(httpx.RemoteProtocolError):
            return task.get(mail.url("/inbox")).status_code == 200

    def is_full():
        while read_on(first) and read_on(second):
            pass
        return "disk is full" in proxy.admin.get("/readyz").text

    eventually(is_full)
    fill(volume)
    proxy.restart(kill=True)
    for method, path in [("POST", f"{first.id}/reset"), ("DELETE", second.id)]:
        eventually(lambda: fill(volume) or reason(small.get(shop.url())) == "internal_error")
        assert (answer := proxy.admin.request(method, f"/v1/tasks/{path}")).is_success, answer.text
    eventually(lambda: is_ready(proxy))

    assert read_on(first)
    assert reason(small.post(shop.url(), content=kept)) == "taint"
    logged = "".join(path.read_text() for path in volume.glob("audit/*"))
    assert "reset_task" in logged and "revoke_task" in logged
    assert run_outgate("audit", "verify", "--state-dir", volume).returncode == 0


@pytest.mark.parametrize("container", ["32m"], indirect=True)
def test_a_program_that_takes_all_space_as_it_is_freed_leaves_enough_to_revoke(container, mail):
    proxy, volume = container
    first, second = (proxy.task(origins=[mail.origin]) for _ in range(2))
    for task in (first, second) * 10:
        private_page(mail, 2000)
        assert task.get(mail.url("/inbox")).status_code == 200

    for task in (first, second):
        # For some rounds of the store's upkeep, which hands back the space of the task before.
        until = time.monotonic() + 1.5
        while time.monotonic() < until:
            fill(volume, greedy=True)
            assert (volume / "reserve").stat().st_size >= 2 << 20
        assert (answer := proxy.admin.delete(f"/v1/tasks/{task.id}")).is_success, answer.text
        assert proxy.admin.get(f"/v1/tasks/{task.id}").status_code == 404


def test_on_a_full_volume_a_pause_is_kept_lifted_and_logged_afterwards(container, shop):
    proxy, volume = container
    task = proxy.task(origins=[shop.origin])
    eventually(lambda: fill(volume) or reason(task.get(shop.url())) == "internal_error")

    assert signed_in(proxy).post("pause").status_code == 303
    fill(volume)
    proxy.restart(kill=True)
    assert reason(task.client().get(shop.url())) == "paused"
    eventually(lambda: fill(volume) or (task.get(shop.url()) and "audit" in proxy.admin.get("/readyz").text))
    assert proxy.admin.delete("/v1/pause").json()["paused"] is False

    (volume / "filler").unlink()
    eventually(lambda: is_ready(proxy))
    assert task.client().get(shop.url()).text == "ok"
    assert '"action":"resume"' in "".join(path.read_text() for path in volume.glob("audit/*"))


def test_a_proxy_that_nobody_reads_goes_on_serving_and_stops_when_told(tmp_path):
    unread, full = os.pipe()
    os.set_blocking(full, False)
    with suppress(BlockingIOError):
        while True:
            os.write(full, bytes(4096))
    os.set_blocking(full, True)
    port = free_port()
    ports = ["--listen", f"127.0.0.1:{port}", "--admin-listen", "127.0.0.1:0"]
    with open(unread), open(full):  # noqa: PTH123
        command = [*OUTGATE, "serve", "--state-dir", tmp_path, *ports]
        process = start(command, port=port, stdout=full, stderr=full, env=clean_environment())
        with httpx.Client(proxy=f"http://127.0.0.1:{port}", timeout=30, trust_env=False) as client:
            for _ in range(3):
                assert client.get("http://shop.example/").status_code == 407
                process.send_signal(signal.SIGHUP)  # draws a message
        process.terminate()
        assert process.wait(30) == 0


def test_an_idle_tasks_text_leaves_memory_and_is_still_refused(proxy, shop, mail):
    text = private_page(mail)
    task = proxy.task(origins=[shop.origin, mail.origin])
    task.get(mail.url("/inbox"))
    assert proxy.metric("outgate_remembered_bytes")

    def slowly(request):
        # The limit cannot be kept while this request is unfinished.
        other.get(mail.url("/inbox"))
        proxy.set_policy({"limits": {"remembered_total_bytes": 1}})
        eventually(lambda: proxy.metric("outgate_remembered_bytes") <= before)
        return str(proxy.metric("outgate_remembered_bytes"))

    other, before = proxy.task(origins=[mail.origin]), proxy.metric("outgate_remembered_bytes")
    shop.route("/slow", slowly)
    assert float(task.get(shop.url("/slow")).text) > 0
    eventually(lambda: proxy.metric("outgate_remembered_bytes") == 0)
    assert reason(task.post(shop.url(), content=text)) == "taint"
    assert task.post(shop.url(), content="words of its own").text == "ok"
    proxy.set_policy({})
