"""Starting and stopping `outgate serve`, with good flags and bad."""

import re
import shlex
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import OUTGATE, clean_environment, eventually, needs, reason, run_outgate
from tests.support.programs import is_listening
from tests.support.proxy import files_in


@pytest.fixture
def refusal(tmp_path):
    """Run `serve` with flags that must stop it, and return what it said."""

    def refusal(*flags, **options):
        usual = [
            "--listen",
            "127.0.0.1:0",
            "--admin-listen",
            "127.0.0.1:0",
            "--state-dir",
            tmp_path / "state",
        ]
        result = run_outgate("serve", *usual, *flags, timeout=60, **options)
        assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
        return result.stderr

    return refusal


def test_with_no_policy_it_refuses_everything_and_says_how_to_add_a_task(serve, lab):
    site, proxy = lab.site("127.0.0.1", tls=False), serve(None)
    answer = httpx.get(site.url(), proxy=proxy.url, trust_env=False, timeout=30)
    assert (answer.status_code, reason(answer)) == (407, "auth_required")
    assert "outgate task create" in answer.text
    eventually(lambda: "outgate task create" in proxy.stderr)
    assert not site.connections


def test_allow_prints_a_proxy_url_and_a_curl_line_that_work(serve, lab):
    needs("curl")
    shop, mail = lab.site("shop.example"), lab.site("mail.example")
    proxy = serve({}, "--allow", shop.origin)
    line = eventually(lambda: re.search(r"curl .*(?=\n)", proxy.stderr))[0]

    curl = subprocess.run(shlex.split(line), env=clean_environment(), capture_output=True, timeout=60)
    assert curl.returncode == 0 and shop.paths == ["/"], curl.stderr

    task = proxy.login(*re.search(r"http://([^:/\s]+):([^@\s]+)@", proxy.stderr).groups())
    assert task.get(shop.url()).text == "ok"
    assert reason(task.get(mail.url())) == "origin_not_allowed"
    assert not mail.connections


def test_a_standing_task_logs_in_with_the_token_from_the_environment(serve, lab):
    shop, token = lab.site("shop.example"), "k3Jv9" * 6
    policy = {"tasks": {"nightly": {"origins": [shop.origin], "token_env": "NIGHTLY_TOKEN"}}}
    proxy = serve(policy, env={"NIGHTLY_TOKEN": token})
    assert proxy.login("nightly", token).get(shop.url()).text == "ok"
    with pytest.raises(httpx.ProxyError, match="407"):
        proxy.login("nightly", token[:-1]).get(shop.url())
    assert len(shop.requests) == 1


def test_the_ca_is_served_on_both_ports_and_its_key_is_private(proxy):
    for base in (proxy.url, proxy.admin_url):
        assert httpx.get(f"{base}/ca.pem", trust_env=False, timeout=30).content == proxy.ca_path.read_bytes()
    keys = [file for file, content in files_in(proxy.state_dir).items() if b"PRIVATE KEY" in content]
    assert keys and proxy.ca_path not in keys
    assert all(file.stat().st_mode & 0o077 == 0 for file in keys)


def test_sigterm_lets_a_request_finish_and_takes_no_new_one(serve, lab):
    shop, finish = lab.site("shop.example"), threading.Event()
    shop.route("/slow", lambda _: finish.wait(60) and "done")
    proxy = serve({"limits": {"drain_seconds": 600}}, command=OUTGATE)
    task = proxy.task(origins=[shop.origin])
    task.tls(shop)  # an idle tunnel must not hold up the exit

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(task.get, shop.url("/slow"))
        eventually(lambda: shop.requests)
        proxy.process.terminate()
        eventually(lambda: not is_listening(proxy.port))
        finish.set()
        assert answer.result().text == "done"

    assert proxy.process.wait(20) == 0
    assert "Traceback" not in proxy.stderr
    assert "/slow" in [event["path"] for event in proxy.printed_events()]


def test_sigterm_does_not_wait_for_ever(serve, lab):
    shop = lab.site("shop.example")
    proxy = serve({"limits": {"drain_seconds": 0.2}}, command=OUTGATE)
    task = proxy.task(origins=[shop.origin])
    shop.route("/never", lambda request: request.connection.receive() or None)
    task.tls(shop).send(f"GET /never HTTP/1.1\r\nHost: {shop.authority}\r\n\r\n")
    eventually(lambda: shop.requests)
    assert proxy.stop() == 0
    assert "Traceback" not in proxy.stderr


@pytest.mark.parametrize("flag", ["--listen", "--admin-listen", "--metrics-listen"])
def test_a_busy_port_is_said_plainly(refusal, flag):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        said = refusal(flag, address)
    assert address in said and "in use" in said and flag in said


def test_an_unwritable_state_folder_is_said_plainly(refusal, tmp_path):
    (tmp_path / "file").touch()  # unlike a folder's mode, this stops root too
    said = refusal("--state-dir", tmp_path / "file/state")
    assert str(tmp_path / "file/state") in said and "--state-dir" in said


def test_a_state_folder_in_use_is_said_plainly(refusal, proxy):
    assert str(proxy.state_dir) in refusal("--state-dir", proxy.state_dir)


def test_an_invalid_policy_is_named_with_its_line_and_the_nearest_key(refusal, tmp_path):
    (tmp_path / "policy.yaml").write_text("version: 1\nprofils: {}\n")
    said = refusal("--policy", tmp_path / "policy.yaml")
    assert "policy.yaml:2" in said and "profiles" in said


@pytest.mark.parametrize(
    ("flag", "value", "named"),
    [
        ("--allow", "https://shop.example/cart", "paths"),
        ("--listen", "127.0.0.1:99999", "--listen"),
        ("--policy", "missing.yaml", "missing.yaml"),
        ("--store", "ftp://127.0.0.1", "--store"),
        ("--ca-cert", "missing.pem", "--ca-key"),
        ("--advertise-url", "not a url", "--advertise-url"),
    ],
)
def test_a_bad_flag_is_named(refusal, flag, value, named):
    assert named in refusal(flag, value)
