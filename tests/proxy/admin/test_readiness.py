"""The admin API of a service in this process, whose parts can be made to fail."""

import errno

import httpx
import pytest

from outgate._events.audit.log import AuditLog
from outgate._server.service import Settings, serve

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def service(tmp_path):
    async with serve(Settings(state_dir=tmp_path, admin_listen="127.0.0.1:0")) as service:
        yield service


@pytest.fixture
async def admin(service):
    headers = {"Authorization": f"Bearer {service.state.admin_token}"}
    async with httpx.AsyncClient(
        base_url=service.admin_url, headers=headers, trust_env=False, timeout=30
    ) as admin:
        yield admin


async def test_an_action_that_cannot_be_logged_is_not_done(admin, monkeypatch):
    def full(log, line):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = (await admin.post("/v1/tasks", json={})).headers["location"]
    before = (await admin.get("/v1/tasks")).json()
    with monkeypatch.context() as patch:
        patch.setattr(AuditLog, "append", full)
        for method, url in [("POST", "/v1/tasks"), ("PATCH", path)]:
            assert (await admin.request(method, url, json={"enforce": False})).status_code == 503
        assert "audit log" in (await admin.get("/readyz")).json()["detail"]
        assert (await admin.get("/v1/tasks")).json() == before
    events = (await admin.get("/v1/events")).json()["events"]
    assert [event["decision"] for event in events] == ["allow", *["allow", "error"] * 2]
    assert (await admin.delete(path)).status_code == 204
    assert (await admin.get("/readyz")).status_code == 200


async def test_a_draining_service_is_alive_but_not_ready(service, admin):
    service.draining = True
    assert (await admin.get("/readyz")).status_code == 503
    assert (await admin.get("/healthz")).status_code == 200
