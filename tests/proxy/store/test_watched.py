"""Outgate's own secrets, as a task's watch sees them."""

import pytest

from outgate._tasks import TaskRegistry
from outgate_policies.model.messages import Request
from outgate_policies.model.scope import Credential
from outgate_policies.policy import ParentProxy, Policy, Webhook
from tests.proxy.store.test_registry import SHOP, scope

pytestmark = pytest.mark.anyio

ODD = "q7Lm2Xv9" + "Rt4Kz8Wb" + "3Nd6"


def hooked(secret, **keys):
    return Policy(webhooks=(Webhook("https://alerts.example/", secret),), **keys)


async def found(registry, value):
    task, _ = await registry.create(scope(origins=["shop.example"]))
    scan = task.watch.scan(Request.make("POST", "https://shop.example/", body=f"note={value}".encode()))
    return [finding.name for finding in scan.findings]


async def test_the_secret_is_guarded(processes):
    registry = TaskRegistry(await processes.store(), processes.state(secret=ODD.encode()), Policy(), {})
    assert await found(registry, ODD) == ["OUTGATE_SECRET"]


async def test_the_stores_password_is_guarded(processes, server):
    server.execute_command("ACL", "SETUSER", "gate", "on", f">{ODD}", "~outgate:*", "+@all")
    registry = await processes.registry(server.url.replace("://", f"://gate:{ODD}@"))
    assert await found(registry, ODD) == ["store password"]


@pytest.mark.parametrize(
    ("policy", "name"),
    [
        (hooked(ODD), "webhook secret"),
        (Policy(parent_proxy=ParentProxy("http", "localhost", 3128, f"gate:{ODD}")), "parent proxy password"),
    ],
)
async def test_a_policys_secrets_are_guarded_from_its_reload_on(processes, policy, name):
    registry = await processes.registry()
    assert not await found(registry, ODD)
    await registry.set_policy(policy)
    assert await found(registry, ODD) == [name]


@pytest.mark.parametrize("secret", ["hunter2", "summer-sale-2026", "northwind-traders-proxy", "12" * 10])
async def test_a_secret_that_honest_traffic_could_hold_is_not(processes, secret):
    assert not await found(await processes.registry(policy=hooked(secret)), secret)


async def test_a_secret_that_is_also_a_credential_still_reaches_its_origin(processes):
    policy = hooked(ODD, credentials={"login": Credential("login", SHOP, ODD)})
    assert not await found(await processes.registry(policy=policy), ODD)
