"""Real clients accept the proxy's leaves. The task may go nowhere, so a readable refusal is the proof."""

import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.proxy.test_ca import LONG, CompanyCa, key_pem
from tests.support import clean_environment, free_port, needs, reason

NODE = """const [, port, login, target, host] = process.argv, headers = {"Proxy-Authorization": login};
require("http").request({host: "127.0.0.1", port, method: "CONNECT", path: target, headers})
  .on("connect", (_, socket) => require("tls").connect({socket, host}, () => process.exit(0))).end()"""


@pytest.fixture(scope="module", params=["own CA", "company's RSA intermediate"])
def signer(request, serve, tmp_path_factory):
    if request.param == "own CA":
        return request.getfixturevalue("proxy")
    folder, root = tmp_path_factory.mktemp("company"), CompanyCa("Root")
    middle = CompanyCa("Middle", root, rsa.generate_private_key(65537, 2048))
    (folder / "chain.pem").write_bytes(middle.pem + root.pem)
    (folder / "key.pem").write_bytes(key_pem(middle.key))
    proxy = serve({}, "--ca-cert", folder / "chain.pem", "--ca-key", folder / "key.pem")
    assert proxy.ca_path.read_bytes() == root.pem
    return proxy


def test_chromium_curl_node_and_python_accept_a_leaf_for_any_kind_of_host(signer, chromium):
    task, port = signer.task(), free_port()
    page = task.page(chromium(signer))
    env = clean_environment({"NODE_EXTRA_CA_CERTS": str(signer.ca_path)})
    for host in ("shop.example", "a_b.example", LONG, "127.0.0.1", "[::1]"):
        url = f"https://{host}:{port}/"
        assert reason(page.goto(url)) == "origin_not_allowed", host
        curl = [needs("curl"), "-gsS", "--cacert", signer.ca_path, "--proxy", task.proxy_url, url]
        assert "origin_not_allowed" in subprocess.check_output(curl, env=env, text=True), host
        # Not httpx, which leaves an IPv6 literal's brackets out of its CONNECT.
        assert (
            reason(task.tls(f"{host}:{port}").send("GET / HTTP/1.1\r\n\r\n").response())
            == "origin_not_allowed"
        ), host
        node = [
            needs("node"),
            "-e",
            NODE,
            str(signer.port),
            task.authorization,
            f"{host}:{port}",
            host.strip("[]"),
        ]
        subprocess.run(node, env=env, check=True, timeout=60)
