"""A crash, and a resolver, disk or store that fails: the right reason, no hang, and service returns."""

import resource
import secrets
import sqlite3
from contextlib import closing, contextmanager

import httpx
import pytest

from tests.addons.raw import leaks, watched
from tests.support import eventually, reason, run_outgate


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("shop.example")


@pytest.fixture(scope="module")
def mail(lab):
    return lab.site("mail.example")


@pytest.fixture(scope="module")
def proxy(serve, shop, mail):
    return serve()


def private_page(site):
    text = " ".join(secrets.token_hex(4) for _ in range(20))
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
