import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import requests

from outgate import AsyncClient, Client, OutgateError
from outgate._client.task import ScopeKeys
from outgate_policies.model.scope import ScopeSpec
from tests.support import free_port, reason


@pytest.fixture
def client(proxy):
    with Client(proxy.admin_url, proxy.admin_token) as client:
        yield client


def test_importing_the_package_loads_no_library():
    code = "import sys, outgate; print({'httpx', 'pydantic', 'mitmproxy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_typed_keys_are_the_scopes():
    assert set(ScopeKeys.__annotations__) == set(ScopeSpec.model_fields)


def test_a_task_serves_httpx_requests_and_playwright_until_its_block_ends(client, lab, browser):
    shop, mail = lab.site("shop.example"), lab.site("mail.example")
    with pytest.raises(ZeroDivisionError), client.task(origins=[shop.origin]) as task:
        with httpx.Client(**task.httpx_options, timeout=30) as http:
            assert http.get(shop.url("/httpx")).text == "ok"
            assert reason(http.get(mail.url("/"))) == "origin_not_allowed"
        assert requests.get(shop.url("/requests"), **task.requests_options).text == "ok"
        with browser.new_context(proxy=task.playwright_proxy) as context:
            assert context.new_page().goto(shop.url("/playwright")).text() == "ok"
        assert task.token not in repr(task)
        raise ZeroDivisionError
    assert not mail.connections
    assert task.id not in [each["id"] for each in client.list_tasks()]
    assert {"/httpx", "/requests", "/playwright"} <= {event["path"] for event in client.events(task.id)}


def test_the_async_client_does_the_same(proxy):
    async def story():
        async with AsyncClient(proxy.admin_url, proxy.admin_token) as client:
            async with client.task(origins=("shop.example",)) as task:
                await client.update_task(task.id, taint="alert")
                await client.reset_task(task.id)
                assert (await client.get_task(task.id))["scope"]["taint"] == "alert"
                assert task.id in [each["id"] for each in await client.list_tasks()]
            return [event["action"] for event in await client.events(task.id)]

    # In a thread, because Playwright keeps a loop running in this one.
    with ThreadPoolExecutor() as thread:
        actions = thread.submit(asyncio.run, story()).result()
    assert actions == ["create_task", "update_task", "reset_task", "revoke_task"]


def test_a_task_that_has_already_ended_leaves_its_block_quietly(client):
    with client.task() as task:
        client.revoke_task(task.id)
    with pytest.raises(OutgateError) as refused:
        client.get_task(task.id)
    assert refused.value.status == 404


def test_a_refusal_has_its_status_and_field(client):
    with pytest.raises(OutgateError, match="origins") as refused:
        client.create_task(origins=["*.github.io"])
    assert (refused.value.status, refused.value.field) == (422, "origins[0]")


@pytest.mark.parametrize("task_id", ["", ".", "..", "../events", "a?b"])
def test_an_id_cannot_name_another_route(client, task_id):
    with pytest.raises(OutgateError) as refused:
        client.get_task(task_id)
    assert refused.value.status == 404


def test_a_wrong_address_is_explained(proxy):
    for url, message in [
        (f"127.0.0.1:{free_port()}", "Start `outgate serve`"),
        (proxy.url, "not the proxy's"),
    ]:
        with pytest.raises(OutgateError, match=message), Client(url, "token") as client:
            client.list_tasks()


def test_the_state_folders_token_is_not_offered_to_another_machine(monkeypatch):
    for name in ("OUTGATE_ADMIN_TOKEN", "OUTGATE_LAUNCHER_TOKEN", "OUTGATE_STATE_DIR"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(OutgateError, match="set OUTGATE_ADMIN_TOKEN"):
        Client("http://outgate.invalid")
