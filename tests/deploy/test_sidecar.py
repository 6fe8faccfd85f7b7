"""deploy/kubernetes/sidecar.yaml, with its firewall, run in network namespaces of the test's own."""

import secrets
import select
import socket

import pytest
import yaml

from tests.deploy.containers import DEPLOY, Container
from tests.deploy.network import ORIGIN, ORIGIN6
from tests.deploy.pods import Pod, find, stored_files
from tests.support import needs

pytestmark = pytest.mark.timeout(300)

DOCUMENTS = list(yaml.safe_load_all((DEPLOY / "kubernetes/sidecar.yaml").read_text()))
SECRET = {"AGENT_TOKEN": secrets.token_hex(24), "DECOY": secrets.token_hex(24)}
SEND = """
import socket, sys
kind, host, port, source_port = sys.argv[1:]
family = socket.AF_INET6 if ":" in host else socket.AF_INET
with socket.socket(family, socket.SOCK_STREAM if kind == "tcp" else socket.SOCK_DGRAM) as sock:
    sock.settimeout(20)
    sock.bind(("", int(source_port)))
    try:
        sock.connect((host, int(port)))
        sock.send(b"hello")
    except (ConnectionRefusedError, PermissionError):
        print("refused")
"""


def send(container, kind, host, port, source_port=0):
    """Whether the container was let send. A refusal must be prompt: a timeout fails the test."""
    return "refused" not in container.output("python3", "-Sc", SEND, kind, host, port, source_port)


def listen(namespace, kind, port=0):
    server = namespace.listen(port, socket.SOCK_STREAM if kind == "tcp" else socket.SOCK_DGRAM)
    return server, server.getsockname()[1]


def arrived(server, seconds=0.1):
    if not select.select([server], [], [], seconds)[0]:
        return False
    server.accept()[0].close() if server.type == socket.SOCK_STREAM else server.recv(100)
    return True


def make_pod(world, folder):
    needs("nft")
    stored = stored_files(DOCUMENTS) | {"outgate-sidecar": SECRET}
    return Pod(world, folder, find(DOCUMENTS, "Job", "agent"), stored)


@pytest.fixture(scope="module")
def running(world, folder):
    return make_pod(world, folder).initialise()


@pytest.fixture
def pod(world, folder):
    """No container has run in it yet."""
    return make_pod(world, folder)


def test_the_agent_reaches_its_origin_through_the_proxy_and_nothing_else_arrives(running, world):
    assert running.containers["agent"].output().splitlines() == [
        "in scope: 200",
        "out of scope: 403 origin_not_allowed",
        "leaking a canary: 403 canary",
    ]
    assert world.requests == ["example.com/"]
    assert not send(running.containers["agent"], "tcp", ORIGIN, 443)


def test_the_admin_api_answers_outgates_user_and_not_the_agent(running):
    outgate, agent = running.containers["outgate"], running.containers["agent"]
    assert "agent" in outgate.output("outgate", "task", "list")
    assert not send(agent, "tcp", "127.0.0.1", 8081)
    assert not send(agent, "tcp", running.address, 9090)
    assert "No check failed" in agent.output(
        "outgate", "doctor", "--allow-skips", "--admin-url", "http://127.0.0.1:8081"
    )


def test_the_probes_pass_through_the_firewall(running):
    assert running.passes("outgate", "livenessProbe")
    running.containers["outgate"].output("outgate-health")


def test_the_agent_gets_the_certificate_and_its_login_and_no_key_or_admin_token(running):
    seen = running.containers["agent"].can_see()
    (state,) = [source for source, target, _ in running.containers["outgate"].mounts if "lib" in target]
    assert (state / "ca.pem").read_text() in seen and SECRET["AGENT_TOKEN"] in seen
    assert "PRIVATE KEY" not in seen
    assert not [name for name in ("admin-token", "secret") if (state / name).read_text().strip() in seen]


@pytest.mark.parametrize("host", [ORIGIN, ORIGIN6, f"::ffff:{ORIGIN}"])
@pytest.mark.parametrize("kind", ["tcp", "udp"])
def test_only_outgates_user_gets_out(pod, world, kind, host):
    agent, outgate = pod.containers["agent"], pod.containers["outgate"]
    server, port = listen(world, kind)
    assert send(agent, kind, host, port) and arrived(server, 20)
    pod.containers["firewall"].output()
    pod.namespace.ip("neigh flush all")
    assert not send(agent, kind, host, port) and not arrived(server)
    assert send(outgate, kind, host, port) and arrived(server, 20)


def test_the_agent_cannot_look_up_a_name(pod, world):
    def look_up(name):
        pod.containers["agent"].run("python3", "-Sc", f"import socket; socket.gethostbyname('{name}')")
        return name in world.questions

    assert look_up("before.example")
    pod.containers["firewall"].output()
    assert not look_up("after.example")


@pytest.mark.parametrize(
    ("kind", "host", "port"),
    [
        ("tcp", "127.0.0.1", 8081),
        ("tcp", "::1", 8081),
        ("tcp", "own", 8081),
        ("udp", "127.0.0.53", 53),
        ("udp", "127.0.0.11", 40000),
    ],
)
def test_the_admin_port_and_resolvers_in_the_pod_close(pod, kind, host, port):
    agent, host = pod.containers["agent"], pod.address if host == "own" else host
    server, _ = listen(pod.namespace, kind, port)
    assert send(agent, kind, host, port) and arrived(server, 20)
    pod.containers["firewall"].output()
    assert not send(agent, kind, host, port) and not arrived(server)


def test_the_agent_keeps_its_own_loopback_ports(pod):
    server, port = listen(pod.namespace, "tcp")
    pod.containers["firewall"].output()
    assert send(pod.containers["agent"], "tcp", "127.0.0.1", port) and arrived(server, 20)


def test_the_agent_cannot_carry_on_an_exchange_of_outgates(pod, world):
    server, port = listen(world, "udp")
    pod.containers["firewall"].output()
    # The address that the server answers from, or the kernel would not count the exchange as established.
    host = pod.address.rpartition(".")[0] + ".1"
    assert send(pod.containers["outgate"], "udp", host, port, 40000)
    server.sendto(b"answer", server.recvfrom(100)[1])
    assert not send(pod.containers["agent"], "udp", host, port, 40000) and not arrived(server)


def test_only_the_listed_ports_can_be_called_and_a_second_run_replaces_the_first(pod, world):
    firewall = pod.containers["firewall"]
    pod.namespace.listen(8081)
    assert world.reaches(pod.address, 8081)
    firewall.output()
    assert not world.reaches(pod.address, 8081)
    firewall.env["INBOUND_PORTS"] = " 9090, 8081\r\n"
    firewall.output()
    assert world.reaches(pod.address, 8081)
    assert not send(pod.containers["agent"], "tcp", pod.address, 8081)
    firewall.env["INBOUND_PORTS"] = ""
    firewall.output()
    assert not world.reaches(pod.address, 8081)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("OUTGATE_UID", value) for value in ("", "0", "outgate", "010001", "1" * 30, "10001 accept")),
        *(("CLOSED_PORTS", value) for value in ("", " , ", "70000", "8081;", "*")),
        ("INBOUND_PORTS", "1-65535"),
    ],
)
def test_a_bad_setting_stops_the_pod_and_is_named(pod, name, value):
    pod.containers["firewall"].env[name] = value
    result = pod.containers["firewall"].run()
    assert result.returncode == 1 and name in result.stderr


def test_without_its_capability_the_firewall_stops_the_pod(pod, folder):
    result = Container(pod.namespace, folder, ["outgate-firewall"], user=0).run()
    assert result.returncode == 1 and "NET_ADMIN" in result.stderr


def test_the_firewall_leaves_a_hosts_network_alone(pod, tmp_path):
    # The test's namespace, made to look like a machine's first.
    (tmp_path / "netdev_max_backlog").touch()
    pod.containers["firewall"].mounts.append((tmp_path, "/proc/sys/net/core", True))
    result = pod.containers["firewall"].run()
    assert result.returncode == 1 and "hostNetwork" in result.stderr
    assert pod.namespace.run([needs("nft"), "list", "ruleset"]).stdout == ""


def test_the_firewall_comes_first_and_the_pod_monitor_finds_the_sidecar():
    template = find(DOCUMENTS, "Job", "agent")["spec"]["template"]
    firewall, outgate, _ = template["spec"]["initContainers"]
    monitor = yaml.safe_load((DEPLOY / "kubernetes/pod-monitor.yaml").read_text())["spec"]
    assert firewall["command"] == ["outgate-firewall"] and "restartPolicy" not in firewall
    assert monitor["selector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
    assert monitor["podMetricsEndpoints"][0]["port"] == outgate["ports"][0]["name"]
