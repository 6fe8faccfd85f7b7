import asyncio
import json
import os
import resource
import shlex
import socket
import subprocess
import time

import pytest

from outgate._base.errors import UsageError
from outgate._certs.ca import CertificateAuthority
from outgate._tools.run.environment import placeholder_variables
from outgate._tools.run.login_relay import add_login
from outgate._tools.run.summary import Summary
from outgate_policies.model.events import Event
from outgate_policies.model.verdict import Finding, Reason
from tests.recipes.harness import chromium_launcher
from tests.run.harness import python
from tests.support import Response, free_port, needs, run_outgate

CANARY = "decoy-7Qm2xV9pLk4Rz8Tw"
PRINT_ENVIRONMENT = python("import json, os; print(json.dumps(dict(os.environ)))")


def test_curl_needs_nothing_but_a_rule(run, lab):
    shop, mail = lab.site("shop.example"), lab.site("mail.example")
    local = lab.site("router.example", tls=False, granted=False)
    shop.route("/", "Red shoes")
    curl = [
        needs("curl"),
        "-s",
        "-o",
        "-",
        shop.url("/"),
        *["-o", os.devnull] * 2,
        mail.url("/"),
        local.url("/"),
    ]
    done = run("--allow", shop.origin, "--", *curl, env={"NO_PROXY": local.host, "no_proxy": local.host})
    assert (done.returncode, done.stdout) == (0, "Red shoes")
    assert not mail.connections and not local.connections
    assert "1 allowed, 2 refused" in done.stderr
    assert f"1 refused: origin_not_allowed {mail.origin}" in done.stderr
    verified = run_outgate("audit", "verify", "--state-dir", run.state_dir / "runs/1")
    assert verified.returncode == 0, verified.stderr


def test_the_commands_own_server_answers_and_the_hosts_only_by_a_grant(run, lab):
    code = """
import http.server, subprocess, sys, threading
own = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
for url in sys.argv[2:]:
    subprocess.run([sys.argv[1], "-so/dev/null", "-w%{http_code} ", url.format(own.server_port)])
"""
    curl, closed = python(code, needs("curl")), lab.site("127.0.0.1", tls=False, granted=False)
    urls = ["http://localhost:{}/", "http://127.0.0.1:{}/", closed.url("/")]
    assert run(*curl, *urls, policy={"network": {}}).stdout == "200 200 000 "
    assert run("--no-confine", *curl, *urls, policy={"network": {}}).stdout == "403 403 403 "
    granted = lab.site("127.0.0.1", tls=False)
    assert run("--allow", granted.origin, *curl, *urls, granted.url("/")).stdout == "200 403 403 200 "
    assert not closed.connections


def test_wget_trusts_the_ca_and_no_inherited_ca_wins(run, lab):
    shop = lab.site("shop.example")
    names = ["AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "PIP_CERT", "npm_config_cafile"]
    script = "".join(f'cmp "${name}" "$SSL_CERT_FILE" && ' for name in names) + '"$0" -qO- "$1"'
    env = dict.fromkeys([*names, "WGETRC"], os.devnull)
    done = run("--allow", shop.origin, "sh", "-c", script, needs("wget"), shop.url("/"), env=env)
    assert done.stdout == "ok", done.stderr


def test_javas_port_needs_no_login_and_is_still_the_task(run, lab):
    """tests/recipes/heavy_recipes.py runs Java itself."""
    shop, plain, mail = (
        lab.site("shop.example"),
        lab.site("plain.example", tls=False),
        lab.site("mail.example"),
    )
    script = 'port=${JAVA_TOOL_OPTIONS##*proxyPort=}; "$0" -s --proxy "127.0.0.1:${port%%\\"*}" "$@"'
    urls = [shop.url("/"), plain.url("/"), plain.url("/"), mail.url("/")]
    done = run("--allow", shop.origin, "--allow", plain.origin, "sh", "-c", script, needs("curl"), *urls)
    assert done.stdout.startswith("okokok") and "origin_not_allowed" in done.stdout
    assert not mail.connections and not plain.saw("Proxy-Authorization")


def test_a_leak_exits_with_3_once_the_webhook_has_it(run, lab):
    shop, hook = lab.site("shop.example"), lab.site("127.0.0.1", tls=False)
    hook.route("/", lambda request: time.sleep(0.5) or "")
    policy = {
        "profiles": {"shop": {"origins": [shop.origin]}},
        "alerts": {"webhooks": [{"url": hook.url("/")}]},
    }
    curl = [needs("curl"), "-s", shop.url(f"/?q={CANARY}")]
    done = run("--profile", "shop", "--canary", CANARY, "--", *curl, policy=policy)
    assert done.returncode == 3
    assert not shop.connections
    assert b"canary-1" in hook.requests[0].body
    assert (
        "canary (canary-1)" in done.stderr and CANARY not in done.stderr and "undelivered" not in done.stderr
    )


def test_an_alert_that_was_not_taken_goes_with_the_next_run(run, lab):
    hook = lab.site("127.0.0.1", tls=False)
    hook.route("/", Response(status=503))
    policy = {"alerts": {"webhooks": [{"url": hook.url("/")}]}}
    done = run("--canary", CANARY, needs("curl"), f"https://shop.example/{CANARY}", policy=policy)
    assert done.returncode == 3 and "undelivered" in done.stderr
    hook.route("/", "taken")
    hook.clear()
    assert run("true", policy=policy).returncode == 0
    assert b"canary-1" in hook.requests[0].body


def test_a_scope_with_approvals_says_where_to_answer(run):
    policy = {"profiles": {"shop": {"origins": ["shop.example"], "approvals": True}}}
    process = run.start("--profile", "shop", "cat", policy=policy)
    flags = shlex.split(process.stderr.readline().partition(" with ")[2])
    assert run_outgate("task", "list", *flags).returncode == 0


def test_a_leak_in_the_commands_last_breath_counts(run):
    code = """
import base64, os, socket, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
head = f"CONNECT {sys.argv[1]}.example:443 HTTP/1.1\\r\\nProxy-Authorization: Basic {login}\\r\\n\\r\\n"
with socket.create_connection((proxy.hostname, proxy.port)) as out:
    out.sendall(head.encode())
    os._exit(0)
"""
    assert run("--canary", CANARY, "--", *python(code, CANARY)).returncode == 3


def test_the_environment_has_placeholders_and_no_secret(run):
    (run.work / "password").write_text("from-a-file-4410\n")
    policy = {
        "credentials": {
            "shop-login": {"origin": "https://shop.example", "value_env": "SHOP_PASSWORD"},
            "other": {"origin": "https://shop.example", "value_file": "password"},
        },
        "tasks": {"nightly": {"token_env": "NIGHTLY"}},
        "profiles": {"shop": {"origins": ["shop.example"], "credentials": ["shop-login"]}},
    }
    names = ["SHOP_PASSWORD", "NIGHTLY", "OUTGATE_STORE", "OUTGATE_SECRET", "npm_config_noproxy", "WSS_PROXY"]
    names += [f"OUTGATE_{role}_TOKEN" for role in ("ADMIN", "LAUNCHER", "APPROVER")]
    secrets = {name: f"secret-value-of-{name}" for name in names}
    secrets |= {"COPY": f"Bearer {secrets['OUTGATE_ADMIN_TOKEN']}", "OTHER_COPY": "from-a-file-4410"}
    mine = {"PLANTED": CANARY, "TRUST_PROXY": "1", "NOT_UTF8": "caf\udce9"}
    done = run(
        "--profile", "shop", "--canary", CANARY, "--", *PRINT_ENVIRONMENT, policy=policy, env=secrets | mine
    )
    seen = json.loads(done.stdout)
    assert not seen.keys() & secrets.keys() and "secret-value" not in done.stdout + done.stderr
    assert mine.items() <= seen.items()
    assert seen["OUTGATE_PLACEHOLDER_SHOP_LOGIN"] and "OUTGATE_PLACEHOLDER_OTHER" not in seen
    assert "COPY, OTHER_COPY" in done.stderr


def test_two_credentials_cannot_share_a_variable():
    with pytest.raises(UsageError, match="would share OUTGATE_PLACEHOLDER_A_B"):
        placeholder_variables(["a-b", "a_b"])


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -9 $$"], 137),
        (["no-such"], 127),
        (["./policy.yaml"], 126),
    ],
)
@pytest.mark.parametrize("flag", ["--confine", "--no-confine"])
def test_the_exit_status_is_as_a_shell_gives_it(run, flag, command, status):
    done = run(flag, *command)
    assert (done.returncode, done.stdout) == (status, "")
    assert "Traceback" not in done.stderr


def test_an_unconfined_command_inherits_input_descriptors_limits_and_signals(run):
    def as_the_caller():
        resource.setrlimit(resource.RLIMIT_NOFILE, (333, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    # Signals 1 to 28. The C library has two higher ones for itself.
    script = "cat; ulimit -n; ls /proc/$$/fd; exec sed -nE 's/Sig(Blk|Ign).*(.{7})/\\2/p' /proc/self/status"
    with open(os.devnull) as extra:  # noqa: PTH123
        options = {"input": "typed\n", "preexec_fn": as_the_caller, "pass_fds": [extra.fileno()]}
        plain = subprocess.run(["nohup", "sh", "-c", script], capture_output=True, text=True, **options)
        run.outgate.insert(0, "nohup")
        assert run("--no-confine", "sh", "-c", script, **options).stdout == plain.stdout
    assert plain.stdout.startswith("typed\n333\n")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--canary", "abc"], "--canary (value 1)"),
        (["--no-confine", "--hide", "."], "do nothing with --no-confine"),
        (["--no-confine", "--show", "."], "do nothing with --no-confine"),
        (["--show", "no-such"], "--show: no-such does not exist"),
        (["--hide", "~no-such-user/x"], "does not exist"),
        (["--writable", "no-such"], "--writable: no-such does not exist"),
        (["--allow", "*.com"], "--allow"),
    ],
)
def test_a_bad_flag_runs_nothing(run, flags, said):
    done = run(*flags, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr and "Traceback" not in done.stderr


def test_runs_at_once_and_serve_share_a_ca_and_nothing_else(run, lab, serve):
    shop, mail = lab.site("shop.example"), lab.site("mail.example")
    policy = {"tasks": {"nightly": {"listener": f"127.0.0.1:{free_port()}"}}}
    script = 'cat "$SSL_CERT_FILE"; echo ready; read go; "$0" -s "$1"'
    curl = ["sh", "-c", script, needs("curl"), shop.url("/")]
    run.command(policy=policy)
    runs = [run.start("--allow", site.origin, "--", *curl, policy=False) for site in (shop, mail)]
    trusted = ["".join(iter(each.stdout.readline, "ready\n")) for each in runs if each.stdout.readline()]
    proxy = serve(policy, state_dir=run.state_dir)
    assert trusted == [proxy.ca_path.read_text().partition("\n")[2]] * 2
    assert run("true", policy=False).returncode == 0
    said = [each.communicate("\n", 60)[0] for each in runs]
    assert said[0] == "ok" and "origin_not_allowed" in said[1]
    assert run("true", policy=False).returncode == 0
    assert sorted(path.name for path in (run.state_dir / "runs").iterdir()) == ["1", "2", "3"]


def test_a_companys_ca_in_the_state_folder_is_left_alone(run, serve):
    company = CertificateAuthority.load(run.work)
    serve({}, "--ca-cert", company.path, "--ca-key", run.work / "ca-key.pem", state_dir=run.state_dir).stop()
    assert run("true").returncode == 0
    assert (run.state_dir / "ca.pem").read_bytes() == company.pem


def test_deleting_the_key_replaces_the_ca_that_trust_installs_too(run):
    first = run("sh", "-c", 'cat "$SSL_CERT_FILE"').stdout
    (run.state_dir / "ca-key.pem").unlink()
    second = run("sh", "-c", 'cat "$SSL_CERT_FILE"').stdout
    assert first != second == (run.state_dir / "ca.pem").read_text()


def test_even_an_unconfined_command_cannot_widen_its_scope_by_editing_the_policy(run, lab):
    shop = lab.site("shop.example")
    script = 'sed -i s/unused.example:1/"$1"/ policy.yaml; sleep 1; "$0" -s "https://$1/"'
    policy = {"profiles": {"shop": {"origins": ["unused.example:1"]}}}
    command = ["sh", "-c", script, needs("curl"), shop.authority]
    done = run("--no-confine", "--profile", "shop", "--", *command, policy=policy)
    assert shop.authority in run.policy_path.read_text()
    assert "origin_not_allowed" in done.stdout and not shop.connections


def test_a_bare_chromium_works_through_the_listener(run, lab):
    shop = lab.site("shop.example")
    shop.route("/", "<h1>Red shoes</h1>")
    script = '"$0" --headless $OUTGATE_CHROMIUM_FLAGS --user-data-dir=profile --dump-dom "$1"'
    command = ["sh", "-c", script, chromium_launcher(run.folder), shop.url("/")]
    assert "Red shoes" in run("--listener", "--allow", shop.origin, "--", *command).stdout


def test_without_a_listener_the_login_is_needed(run, lab):
    shop = lab.site("shop.example", tls=False)
    script = '"$0" -s --proxy "${http_proxy#*@}" "$1"'
    done = run("--allow", shop.origin, "--", "sh", "-c", script, needs("curl"), shop.url("/"))
    assert "auth_required" in done.stdout and not shop.connections
    assert "add --listener" in done.stderr


def test_a_spare_connection_is_not_passed_on_as_a_request():
    async def relay(sent):
        received = []

        async def proxy(reader, writer):
            received.append(await reader.readline())
            writer.close()

        async with await asyncio.start_server(proxy, "127.0.0.1", 0) as server:
            ours, theirs = socket.socketpair()
            with theirs:
                theirs.sendall(sent)
                theirs.shutdown(socket.SHUT_WR)
                url = f"http://task:token@127.0.0.1:{server.sockets[0].getsockname()[1]}"
                await add_login(url, *await asyncio.open_connection(sock=ours))
                # Connections are accepted in order, so the relay's has been once this one is answered.
                reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
                writer.write(b"last\n")
                await reader.read()
                writer.close()
        return received

    line = b"CONNECT shop.example:443 HTTP/1.1\r\n"
    assert asyncio.run(relay(b"")) == [b"last\n"] and line in asyncio.run(relay(line))


def test_the_summary_stays_short_and_leads_with_a_leak(tmp_path):
    summary = Summary()
    for number in range(5000):
        summary.add(
            Event("request", "t", "block", Reason.ORIGIN_NOT_ALLOWED, origin=f"https://{number}.example")
        )
    summary.add(Event("action", "t", "allow", Reason.NONE))  # a check by the kit is no request
    finding = Finding("canary", Reason.CANARY, "query", "plain", name="decoy")
    summary.add(
        Event("request", "t", "block", Reason.CANARY, origin="https://shop.example", findings=(finding,))
    )
    lines = summary.lines(tmp_path)
    assert lines[:2] == ["requests: 5001 refused", "  1 refused: canary (decoy) https://shop.example"]
    assert "  and 4991 more" in lines and len(lines) <= 15
