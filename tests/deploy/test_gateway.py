"""The Helm chart's rendered pods and the example agent, run in network namespaces of the test's own."""

import json
import re
import secrets
import shutil
import subprocess

import pytest
import yaml

from tests.deploy.charts import REPLICAS, SHARED, render
from tests.deploy.containers import DEPLOY
from tests.deploy.pods import Pod, find, stored_files
from tests.support import needs
from tests.support.programs import ROOT

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def shared(folder):
    """The Secrets of docs/deploy.md, with the CA made by the command that it gives."""
    command = re.search(r"^openssl (req .*)\\\n(.*)", (ROOT / "docs/deploy.md").read_text(), re.M).groups()
    (made := folder / "deploy/helm").mkdir(parents=True)
    shutil.copy(DEPLOY / "helm/ca.cnf", made)
    subprocess.run(
        [needs("openssl"), *" ".join(command).split()], cwd=folder, check=True, capture_output=True
    )
    names = "OUTGATE_SECRET", "OUTGATE_ADMIN_TOKEN", "STORE_PASSWORD"
    return {
        "outgate": {name: secrets.token_hex(32) for name in names},
        "outgate-ca": {
            "tls.crt": (made / "ca.crt").read_text(),
            "tls.key": (made / "ca.key").read_text(),
        },
    }


def start_pod(world, folder, documents, name, stored=(), **options):
    workload = find(documents, "StatefulSet", name)
    pod = Pod(world, folder, workload, stored_files(documents) | dict(stored), **options)
    (container,) = pod.containers.values()
    container.start()
    return pod


def create_task(gateway):
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        gateway.wait_for("outgate", probe)
    command = "outgate", "task", "create", "--profile", "example", "--json"
    return json.loads(gateway.containers["outgate"].output(*command))


def check_agent(world, folder, gateway, task):
    job = yaml.safe_load((DEPLOY / "kubernetes/gateway-agent.yaml").read_text())
    stored = {"gateway-agent": {"login": f"{task['id']}:{task['token']}"}}
    pod = Pod(world, folder, job, stored, links={"OUTGATE_SERVICE_HOST": gateway.address}).initialise()
    world.requests.clear()
    assert pod.containers["agent"].output() == "in scope: 200\nout of scope: 403 origin_not_allowed\n"
    assert world.requests == ["example.com/"]
    assert "PRIVATE KEY" not in pod.containers["agent"].can_see()


def test_the_default_values_serve_the_example_agent(world, folder):
    gateway = start_pod(world, folder, render(), "outgate")
    task = create_task(gateway)
    assert task["proxy_url"].endswith("@outgate.gate.svc:8080")
    check_agent(world, folder, gateway, task)


def test_a_task_made_on_one_replica_works_on_another(world, folder, shared):
    documents = render(REPLICAS)
    store = start_pod(world, folder, documents, "outgate-store", shared)
    store.wait_for("valkey", "readinessProbe")
    assert str(2**30) in store.containers["valkey"].output("valkey-cli", "config", "get", "maxmemory")
    first = start_pod(world, folder, documents, "outgate", shared, hosts={"outgate-store": store.address})

    # The second takes the other value of each switch, and names the same store as its own.
    url = f"redis://:{shared['outgate']['STORE_PASSWORD']}@{store.address}:6379/0"
    documents = render(f"replicas=2,store.external=true,{SHARED},ipv6=true,persistence.enabled=false")
    stored = shared | {"outgate": shared["outgate"] | {"OUTGATE_STORE": url}}
    second = start_pod(world, folder, documents, "outgate", stored)

    task = create_task(first)
    second.wait_for("outgate", "readinessProbe")
    check_agent(world, folder, second, task)
    assert task["id"] in second.containers["outgate"].output("outgate", "task", "list")

    store.containers["valkey"].process.kill()
    first.containers["outgate"].wait_for(lambda: first.containers["outgate"].run("outgate-health").returncode)
    assert first.passes("outgate", "livenessProbe") and first.passes("outgate", "readinessProbe")
    health = first.containers["outgate"].run("outgate-health")
    assert health.returncode == 1 and "not ready" in health.stderr
