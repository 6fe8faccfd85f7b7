"""The time between Chromium's start and the first client, in `outgate browser` and `outgate mcp`."""

import json
import sys

import pytest

from tests.run.harness import Runner, python

STAND_IN = """
import json, os, socket, sys
from urllib.parse import urlsplit
from websockets.sync.server import serve

def hangs(client):
    pass

def dies(client):
    os._exit(1)

def crashes_a_tab(client):
    client.send(json.dumps({"method": "Inspector.targetCrashed"}))

def visits(client):
    proxy = urlsplit(next(each for each in sys.argv if each.startswith("--proxy-server=")).partition("=")[2])
    with socket.create_connection((proxy.hostname, proxy.port)) as connection:
        connection.sendall(f"GET {URL} HTTP/1.1\\r\\nHost: {urlsplit(URL).netloc}\\r\\n\\r\\n".encode())
        try:
            connection.recv(1)
        finally:
            open("visited", "w").close()
            os._exit(1)

with serve(lambda client: [globals()[DOES](client) for _ in client], "127.0.0.1", 0) as server:
    print(f"DevTools listening on ws://127.0.0.1:{server.socket.getsockname()[1]}/x", file=sys.stderr)
    if DOES != "never_accepts":
        server.serve_forever()
"""


@pytest.fixture(params=["browser", "mcp"])
def run(lab, tmp_path, request):
    return Runner(lab, tmp_path, request.param)


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("shop.example", tls=False)


def outgate_with(*, set_up_seconds):
    return python(f"""
from outgate._cli import main
from outgate._tools.cdp import session
session._SET_UP_SECONDS = {set_up_seconds}
main()
""")


def start(run, shop, does, *flags):
    program = run.work / "chromium"
    program.write_text(f"#!{sys.executable}\nDOES, URL = {does!r}, {shop.url('/')!r}{STAND_IN}")
    program.chmod(0o755)
    (run.work / "state.json").write_text(json.dumps([{"name": "a", "value": "b", "domain": "shop.example"}]))
    flags += ("--allow", shop.origin, "--storage-state", "state.json")
    return run("--no-confine", "--chromium", program, *flags)


def fails_to_start(run, shop, does):
    done = start(run, shop, does)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert "stopped answering before it was ready" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("does", ["dies", "never_accepts"])
def test_a_browser_that_ends_is_a_failed_start(run, shop, does):
    fails_to_start(run, shop, does)


def test_a_browser_that_hangs_is_a_failed_start(run, shop):
    run.outgate = outgate_with(set_up_seconds=3)
    fails_to_start(run, shop, "hangs")


@pytest.mark.parametrize("run", ["browser"], indirect=True)
def test_a_tab_that_crashes_is_not_waited_for(run, shop):
    run.outgate = outgate_with(set_up_seconds=None)
    fails_to_start(run, shop, "crashes_a_tab")


def test_a_task_that_ends_meanwhile_ends_the_command(run, shop):
    run.outgate = outgate_with(set_up_seconds=None)
    done = start(run, shop, "hangs", "--ttl", "1")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "the task has ended" in done.stderr and "Traceback" not in done.stderr


def test_the_browser_has_no_network_until_it_is_ready(run, shop):
    fails_to_start(run, shop, "visits")
    assert (run.work / "visited").exists() and not shop.connections


def test_more_local_storage_than_chromium_holds_is_named_but_not_quoted(run):
    stores = [
        {"origin": f"https://{host}", "localStorage": [{"name": "hunter2", "value": "x" * size}]}
        for host, size in [("wiki.example", 1), ("shop.example", 11 << 20)]
    ]
    (run.work / "state.json").write_text(json.dumps({"origins": stores}))
    done = run("--allow", "shop.example", "--allow", "wiki.example", "--storage-state", "state.json")
    assert (done.returncode, done.stdout) == (2, "") and "hunter2" not in done.stderr
    assert "the local storage of https://shop.example is more than Chromium holds" in done.stderr
