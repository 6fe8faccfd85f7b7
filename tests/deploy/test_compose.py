"""deploy/compose: checked by Compose itself, and then run from the model that Compose makes of it."""

import json
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import httpx
import pytest
import yaml

from tests.deploy.containers import (
    CMD,
    DEPLOY,
    ENTRYPOINT,
    HEALTHCHECK,
    IMAGE_USER,
    Container,
    policy_files,
    volume,
)
from tests.deploy.network import ORIGIN, Namespace
from tests.support import clean_environment, eventually, needs

pytestmark = pytest.mark.timeout(300)

SINGLE = ["-f", "compose.yaml"]
REPLICAS = [*SINGLE, "-f", "compose.replicas.yaml"]
STORY = ["in scope: 200", "out of scope: 403 origin_not_allowed", "leaking a canary: 403 canary"]


def copy_of_deploy(folder):
    shutil.copytree(DEPLOY, folder / "deploy", ignore=shutil.ignore_patterns(".env"))
    return folder / "deploy/compose"


def make_env(project):
    subprocess.run([project / "make-env"], check=True, capture_output=True)
    return dict(line.split("=") for line in (project / ".env").read_text().splitlines())


def compose_config(project, flags):
    command = [needs("docker-compose"), *flags, "--profile", "monitoring", "config", "--format", "json"]
    return subprocess.run(command, cwd=project, env=clean_environment(), capture_output=True, text=True)


@pytest.fixture(scope="module")
def project(folder):
    make_env(project := copy_of_deploy(folder))
    return project


def model(project, flags):
    result = compose_config(project, flags)
    assert result.returncode == 0 and not result.stderr, result.stderr
    return json.loads(result.stdout)


class Stack:
    """Each container in a namespace of its own, on a bridge for each of its networks."""

    def __init__(self, world, folder, config):
        self.world, self.folder, self.services = world, folder, config["services"]
        self._volumes = defaultdict(lambda: volume(folder, owner=IMAGE_USER))
        self.namespaces, self._names = defaultdict(list), defaultdict(lambda: defaultdict(list))
        for name, service in self.services.items():
            for _ in range(service.get("deploy", {}).get("replicas", 1)):
                self.namespaces[name].append(namespace := Namespace())
                for network, settings in service.get("networks", {}).items():
                    world.join(
                        namespace, network, internal=config["networks"][network].get("internal", False)
                    )
                    for alias in [name, *(settings or {}).get("aliases", [])]:
                        self._names[network][alias].append(namespace.addresses[network])
        world.names |= self._names["outside"]

    def _mount(self, mount):
        if mount["type"] == "volume":
            source = self._volumes[mount.get("source", object())]
        elif (policy := Path(mount["source"]) / "policy.yaml").exists():
            source = volume(self.folder, policy_files(policy.read_text(), self.world))
        else:
            source = mount["source"]
        return source, mount["target"], mount.get("read_only", False)

    def containers(self, name, command=None):
        service = self.services[name]
        command = command or service["entrypoint"] or service["command"] or ENTRYPOINT + CMD
        user = service.get("user", "").partition(":")[0]
        hosts = {k: v[0] for network in service.get("networks", {}) for k, v in self._names[network].items()}
        return [
            Container(
                namespace,
                self.folder,
                command,
                env=service.get("environment", {}),
                user=int(user) if user.isdigit() else IMAGE_USER,
                mounts=map(self._mount, service.get("volumes", [])),
                hosts=hosts,
                ours="build" in service,
            )
            for namespace in self.namespaces[name]
        ]

    def start_outgate(self):
        self.containers("ca")[0].output()
        replicas = [each.start() for each in self.containers("outgate")]
        for each in replicas:
            each.wait_for(lambda each=each: "admin API listening" in each.log)
            each.output(*HEALTHCHECK)
        return replicas

    def get(self, name, port, path, **options):
        """From the host, as through a published port."""
        url = f"http://{self.namespaces[name][0].addresses['outside']}:{port}{path}"
        return self.world.call(httpx.get, url, trust_env=False, timeout=30, **options)

    def check_confinement(self, agent, front):
        (inside,), (door,) = self.namespaces["agent"], self.namespaces[front]
        assert inside.reaches(door.addresses["agents"], 8080)
        assert self.world.reaches(door.addresses["outside"], 8081) and door.reaches(ORIGIN, 443)
        assert not inside.reaches(ORIGIN, 443)
        for namespace in {door, *self.namespaces["outgate"]}:
            for address in namespace.addresses.values():
                assert not inside.reaches(address, 8081) and not inside.reaches(address, 9090)
        seen, settings = agent.can_see(), self.services["outgate"]["environment"]
        assert "BEGIN CERTIFICATE" in seen and "PRIVATE KEY" not in seen
        assert settings["OUTGATE_ADMIN_TOKEN"] not in seen and settings["OUTGATE_SECRET"] not in seen


def test_there_is_no_default_secret(tmp_path):
    project = copy_of_deploy(tmp_path)
    lines = [f"{name}={value}" for name, value in make_env(project).items()]
    for line in lines:
        (project / ".env").write_text("\n".join(each for each in lines if each != line))
        result = compose_config(project, REPLICAS)
        assert result.returncode != 0 and line.partition("=")[0] in result.stderr
        assert "make-env" in result.stderr


def test_make_env_makes_private_distinct_secrets_and_keeps_what_is_there(tmp_path):
    project = copy_of_deploy(tmp_path)
    first = make_env(project)
    assert len(set(first.values())) == len(first) and {len(each) for each in first.values()} == {48}
    assert (project / ".env").stat().st_mode & 0o077 == 0
    assert make_env(project) == first
    (project / ".env").write_bytes(b"\xef\xbb\xbfOUTGATE_SECRET=mine\r\nDECOY=\r\nAGENT_TOKEN=my-own-token")
    make_env(project)
    settings = model(project, SINGLE)["services"]["outgate"]["environment"]
    assert (settings["OUTGATE_SECRET"], settings["AGENT_TOKEN"]) == ("mine", "my-own-token")
    assert len(settings["DECOY"]) == 48


@pytest.mark.parametrize("flags", [SINGLE, REPLICAS], ids=["single", "replicas"])
def test_every_service_is_locked_down_and_publishes_on_loopback_alone(project, flags):
    for service in model(project, flags)["services"].values():
        assert service["read_only"] and service["cap_drop"] == ["ALL"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        binds = [each for each in service["volumes"] if each["type"] == "bind"]
        assert all(each["read_only"] and Path(each["source"]).exists() for each in binds)


def test_the_agent_goes_through_outgate_alone_and_prometheus_raises_the_alert(world, folder, project):
    stack = Stack(world, folder, model(project, SINGLE))
    world.requests.clear()
    (outgate,), (agent,) = stack.start_outgate(), stack.containers("agent")
    # The command of Prometheus's image
    command = [
        needs("prometheus"),
        "--config.file=/etc/prometheus/prometheus.yml",
        "--storage.tsdb.path=/prometheus",
    ]
    prometheus = stack.containers("prometheus", command)[0].start()

    assert agent.output().splitlines() == STORY
    assert world.requests == ["example.com/"]
    stack.check_confinement(agent, "outgate")
    assert "@proxy:8080" in outgate.output("outgate", "task", "create", "--profile", "example")

    certificate = stack.get("outgate", 8081, "/ca.pem").text
    stack.containers("ca")[0].output()
    assert certificate in agent.can_see()

    prometheus.wait_for(lambda: "ready to receive" in prometheus.log)
    prometheus.wait_for(lambda: "OutgateCanaryLeak" in stack.get("prometheus", 9090, "/api/v1/alerts").text)


def test_replicas_share_tasks_behind_the_balancer_and_outlive_one_another(world, folder, project):
    stack = Stack(world, folder, model(project, REPLICAS))
    store = stack.containers("store")[0].start()
    store.wait_for(
        lambda: store.run("sh", "-c", stack.services["store"]["healthcheck"]["test"][1]).returncode == 0
    )
    assert "NOAUTH" in store.run("env", "-u", "REDISCLI_AUTH", "valkey-cli", "ping").stdout
    first, second = stack.start_outgate()
    needs("haproxy")
    balancer = stack.containers("balancer")[0].start()
    balancer.wait_for(lambda: "proxy/replica2" in balancer.log and "admin/replica2" in balancer.log)
    balancer.output(*stack.services["balancer"]["healthcheck"]["test"][1:])
    (agent,) = stack.containers("agent")

    assert agent.output().splitlines() == STORY
    stack.check_confinement(agent, "balancer")
    task = json.loads(first.output("outgate", "task", "create", "--profile", "example", "--json"))

    first.process.kill()
    eventually(lambda: not world.reaches(first.namespace.addresses["outside"], 8080))
    login = {"Authorization": f"Bearer {second.env['OUTGATE_ADMIN_TOKEN']}"}
    assert stack.get("balancer", 8081, f"/v1/tasks/{task['id']}", headers=login).status_code == 200
    agent.env["https_proxy"] = task["proxy_url"]
    assert agent.output().splitlines() == STORY

    assert str(2**30) in store.output("valkey-cli", "config", "get", "maxmemory")
    store.process.kill()
    balancer.wait_for(lambda: all(f"'{name}' has no server" in balancer.log for name in ("proxy", "admin")))
    assert stack.get("balancer", 8081, "/readyz").status_code == 503
    assert "in scope: 503" in agent.run().stdout


def test_grafana_is_given_the_dashboard_and_the_stacks_prometheus(project):
    services = model(project, SINGLE)["services"]
    mounts = {each["target"]: Path(each["source"]) for each in services["grafana"]["volumes"]}
    dashboards, sources = (
        yaml.safe_load(mounts[f"/etc/grafana/provisioning/{kind}/outgate.yaml"].read_text())
        for kind in ("dashboards", "datasources")
    )
    assert (mounts[dashboards["providers"][0]["options"]["path"]] / "outgate.json").exists()
    assert (
        sources["datasources"][0]["url"]
        == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    )
    assert services["grafana"]["networks"].keys() == services["prometheus"]["networks"].keys()
