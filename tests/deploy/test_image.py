"""The image's entry point and helpers, with the Dockerfile's user and variables."""

import json
import re
import socket
import tomllib

import pytest
from websockets.sync.client import connect

from tests.deploy.containers import CMD, ENTRYPOINT, HEALTHCHECK, IMAGE_USER, Container, policy_files, volume
from tests.deploy.network import Namespace
from tests.support import eventually, needs
from tests.support.programs import ROOT, run_outgate


def test_the_build_context_is_what_the_wheel_needs_and_the_helpers():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", "requirements.txt", "deploy/image", project["project"]["readme"]}
    needed |= {
        *project["project"]["license-files"],
        *project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"],
    }
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in lines and {line[1:] for line in lines if line.startswith("!")} == needed


def test_no_helper_imports_a_private_module():
    helpers = (ROOT / "deploy/image").iterdir()
    assert [
        path.name for path in helpers if re.search(r"outgate(\._|_addons|_policies)", path.read_text())
    ] == []


def test_trust_makes_a_ca_once_and_saves_only_its_certificate(tmp_path):
    copies = tmp_path / "first.pem", tmp_path / "second.pem"
    for copy in copies:
        assert run_outgate("trust", "--state-dir", tmp_path, "--create", "--save", copy).returncode == 0
        assert copy.read_text() == (tmp_path / "ca.pem").read_text() and copy.stat().st_mode & 0o777 == 0o644
    assert copies[0].read_text() == copies[1].read_text() and "KEY" not in copies[0].read_text()

    wrong = run_outgate("trust", "--ca", copies[0], "--fingerprint", "00", "--save", tmp_path / "third.pem")
    assert wrong.returncode == 2 and not (tmp_path / "third.pem").exists()


def test_with_a_state_volume_alone_it_is_healthy_and_keeps_the_admin_api_to_itself(world, folder):
    state = volume(folder, owner=IMAGE_USER), "/var/lib/outgate", False
    container = Container(world.join(Namespace(), "bridge"), folder, ENTRYPOINT + CMD, mounts=[state])
    before = container.run(*HEALTHCHECK)
    assert before.returncode == 1 and "no answer" in before.stderr
    container.start().wait_for(lambda: "admin API listening" in container.log)
    container.output(*HEALTHCHECK)
    address = container.namespace.addresses["bridge"]
    assert [world.reaches(address, port) for port in (8080, 9090, 8081)] == [True, True, False]


def browser_container(world, folder, **options):
    needs("chromium-headless-shell")
    mounts = [
        (volume(folder, owner=IMAGE_USER), "/var/lib/outgate", False),
        (volume(folder, mode=0o1777), "/tmp", False),
        (volume(folder, policy_files("", world)), "/etc/outgate", True),
    ]
    command = [*ENTRYPOINT, "browser", "--policy", "/etc/outgate/policy.yaml", "--allow", "example.com"]
    return Container(world.join(Namespace(), "bridge"), folder, command, mounts=mounts, **options)


def test_the_browser_serves_a_client_outside_its_container(world, folder):
    container = browser_container(world, folder, masked=False).start()
    container.wait_for(lambda: "ws://" in container.log)
    url = re.search(r"ws://127.0.0.1:9222/\S+", container.log)[0]
    published = world.call(socket.create_connection, (container.namespace.addresses["bridge"], 9222))
    with connect(url, sock=published) as client:

        def call(method, **params):
            client.send(json.dumps({"id": 1, "method": method, "params": params}))
            return json.loads(client.recv(60))["result"]

        for name in ("org", "com"):
            call("Target.createTarget", url=f"https://example.{name}/from-the-image")
        eventually(lambda: "example.com/from-the-image" in world.requests, 60, lambda: container.log)
        eventually(lambda: "Refused by Outgate" in str(call("Target.getTargets")), 60)
    assert "example.org" not in world.questions


def test_the_browser_does_not_start_in_a_container_that_cannot_confine_it(world, folder):
    result = browser_container(world, folder).run()
    assert (result.returncode, result.stdout) == (2, "") and "cannot confine the browser" in result.stderr


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        (ENTRYPOINT + CMD, "cannot write to the state folder /var/lib/outgate"),
        (["outgate-make-ca"], "Usage"),
        (["outgate-make-ca", "/keys", "/trust"], "cannot keep the CA in /keys"),
        (["outgate-fetch-ca", "$(OUTGATE_SERVICE_HOST)", "/trust"], "Install the chart first"),
        (["outgate-fetch-ca", "127.0.0.1", "/trust"], "Mount a writable volume"),
    ],
)
def test_a_missing_volume_or_argument_is_named(folder, command, remedy):
    result = Container(Namespace(), folder, command).run()
    assert result.returncode != 0 and remedy in result.stderr and "Traceback" not in result.stderr
