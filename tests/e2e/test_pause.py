"""The kill switch stops everything, everywhere, until it is lifted."""

import asyncio
import json
import socket
import threading
from contextlib import suppress

import httpx
import pytest
import redis
from websockets.exceptions import ConnectionClosed

from outgate import AsyncClient, Client, OutgateError
from outgate._tools.lab.websockets import echo
from tests.proxy.console.helpers import APPROVER, LAUNCHER, TOKENS, signed_in
from tests.support import Response, defer, eventually, reason, run_outgate
from tests.support.approvals import answer, in_background, pending, prompt
from tests.support.mitmdump import under_mitmdump
from tests.support.replicas import two_replicas

CANARY = "vq7hn2xk9lp4zt8rw3bc"


@pytest.fixture(scope="module")
def shop(lab):
    site = lab.site("paused.example")
    site.websocket("/chat", echo)
    return site


@pytest.fixture(scope="module")
def alone(serve, shop):
    return serve({}, env=TOKENS)


@pytest.fixture(scope="module")
def replicas(serve, shop, tmp_path_factory):
    return two_replicas(serve, tmp_path_factory.mktemp("redis"), {})


@pytest.fixture(scope="module")
def stock(lab, shop, tmp_path_factory):
    return under_mitmdump(lab, tmp_path_factory.mktemp("mitmdump"), {})


def pause(proxy):
    defer(lambda: proxy.running and resume(proxy))
    assert proxy.admin.put("/v1/pause").json()["paused"]


def resume(proxy):
    assert proxy.admin.delete("/v1/pause").json() == {"paused": False, "since": None}


@pytest.mark.parametrize("host", ["serve", "another replica", "mitmdump"])
def test_a_pause_ends_all_that_is_open_and_refuses_all_that_is_new(host, alone, stock, replicas, lab, shop):
    switch, proxy = {"serve": (alone, alone), "mitmdump": (stock, stock), "another replica": replicas}[host]
    task = proxy.task(origins=[shop.origin], approvals=True)
    over, cut = threading.Event(), threading.Event()
    defer(over.set)

    def ticks():
        try:
            while not over.wait(0.05):
                yield b"data: tick\n\n"
        finally:
            cut.set()

    shop.route("/ticks", lambda _: Response(ticks(), content_type="text/event-stream"))
    stream = in_background(task.client().get, shop.url("/ticks"))
    held = in_background(task.client().post, shop.url("/buy"))
    tunnel, chat, question = task.tls(shop), task.websocket(shop, "/chat"), prompt(task)
    chat.send("hello")
    assert chat.recv(30) == "hello" and eventually(lambda: "/ticks" in shop.paths)

    pause(switch)

    assert reason(task.client().get(shop.url("/new"))) == "paused"
    assert reason(held.result(30)) == "paused"
    assert isinstance(stream.exception(30), httpx.TransportError) and cut.wait(30)
    with pytest.raises(ConnectionClosed):
        chat.recv(30)
    with suppress(ConnectionError):
        assert tunnel.read_to_end() == b""
    born = switch.task(origins=[shop.origin], enforce=False)
    refusal = proxy.login(born.id, born.token).get(shop.url("/new", host=f"new.{shop.host}"))
    assert (refusal.status_code, reason(refusal), born.created["paused"]) == (403, "paused", True)
    assert not pending(task) and answer(task, question).status_code == 404
    assert sorted(shop.paths) == ["/chat", "/ticks"] and not lab.dns.saw(f"new.{shop.host}")
    assert proxy.metric("outgate_paused") == 1 and proxy.admin.get("/readyz").is_success

    resume(switch)

    assert task.client().get(shop.url("/after")).text == "ok"
    assert proxy.metric("outgate_paused") == 0 and "/buy" not in shop.paths
    logged = [
        (one["action"], one["actor"]) for one in switch.events() if one.get("action") in ("pause", "resume")
    ]
    assert logged[-2:] == [("pause", "admin"), ("resume", "admin")]


@pytest.mark.parametrize("host", ["serve", "mitmdump"])
def test_a_request_that_is_still_connecting_is_never_sent(host, alone, stock, lab):
    with socket.create_server(("127.0.0.1", 0)) as slow:
        slow.settimeout(30)
        port, proxy = slow.getsockname()[1], alone if host == "serve" else stock
        lab.grant(["127.0.0.1"], port)
        origin = f"https://127.0.0.1:{port}"
        sending = in_background(proxy.task(origins=[origin]).post, origin)
        with slow.accept()[0] as handshake:
            handshake.settimeout(5)  # less than the proxy would wait by itself
            assert handshake.recv(65536)

            pause(proxy)

            with suppress(ConnectionError):
                assert handshake.recv(1) == b""
    assert sending.exception(30) or reason(sending.result()) == "paused"


def test_an_idle_replica_closes_its_websockets(replicas, shop):
    chat = replicas[1].task(origins=[shop.origin]).websocket(shop, "/chat")

    pause(replicas[0])

    with pytest.raises(ConnectionClosed, match="outgate: paused"):
        chat.recv(30)


def test_the_command_s_pause_survives_a_kill_and_a_canary_still_freezes(alone, shop):
    def outgate(*words):
        env = {"OUTGATE_ADMIN_URL": alone.admin_url, "OUTGATE_ADMIN_TOKEN": alone.admin_token}
        done = run_outgate(*words, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    honest = alone.task(origins=[shop.origin])
    leaking = alone.task(origins=[shop.origin], canaries=[{"name": "decoy", "value": CANARY}])
    assert outgate("pause").startswith("All tasks are paused since 20")

    alone.restart(kill=True)

    assert reason(honest.client().get(shop.url())) == "paused"
    assert reason(leaking.client().post(shop.url(), content=CANARY)) == "canary"
    assert alone.stderr.count("all tasks are paused, until `outgate resume`") >= 2
    assert json.loads(outgate("pause", "--status", "--json"))["paused"] and not shop.connections
    assert outgate("resume") == "Tasks are not paused.\n"
    assert honest.client().get(shop.url()).text == "ok"
    assert reason(leaking.client().get(shop.url())) == "task_frozen"


def test_both_clients_pause_and_only_with_the_admin_token(alone):
    async def round_trip():
        async with AsyncClient(alone.admin_url, alone.admin_token) as client:
            await client.resume()
            before = await client.is_paused()
            await client.pause()
            return before, await client.is_paused()

    defer(lambda: resume(alone))
    assert in_background(asyncio.run, round_trip()).result(30) == (False, True)
    for token in (APPROVER, LAUNCHER):
        with Client(alone.admin_url, token) as other:
            for call in (other.pause, other.resume):
                with pytest.raises(OutgateError, match="may not use this route"):
                    call()
            assert other.is_paused()
    console = signed_in(alone, APPROVER)
    assert [console.post(path, data={"revision": 1}).status_code for path in ("pause", "resume")] == [
        403,
        403,
    ]
    assert "All tasks are paused." in (page := console.get("").text) and "Resume" not in page
    with Client(alone.admin_url, alone.admin_token) as admin:
        admin.resume()
        assert not admin.is_paused()
        admin.pause()
        assert admin.is_paused()


def test_with_redis_full_the_admin_signs_in_pauses_and_resumes(replicas, shop):
    here, there = replicas
    task = there.task(origins=[shop.origin])
    server = redis.Redis.from_url(here.redis_url)
    defer(server.close)
    server.config_set("maxmemory", 1)
    defer(lambda: server.config_set("maxmemory", 0))

    console = signed_in(here)
    assert "Pause all tasks" in console.get("").text
    assert "All tasks are paused." in console.post("pause", follow_redirects=True).text

    assert reason(task.get(shop.url())) == "paused" and not shop.connections
    assert "Revoke the task" in console.get(f"tasks/{task.id}").text
    decisions = console.get("decisions")
    assert decisions.status_code == 200 and "the newest are missing" in decisions.text
    resume(there)
    eventually(lambda: here.metric("outgate_paused") == 0)
