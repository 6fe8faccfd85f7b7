"""Every target is the test's own server, socket or file. The same attempts unconfined are the control."""

import secrets
import select
import socket
import sys
from pathlib import Path

import pytest

import outgate
from tests.run.harness import SCRIPT, attempt
from tests.support import defer, needs


def listen(family, kind, address):
    server = socket.socket(getattr(socket, family), getattr(socket, kind))
    defer(server.close)
    server.bind(address)
    if kind != "SOCK_DGRAM":
        server.listen()
    return server, ["reach", family, kind, address if family == "AF_UNIX" else server.getsockname()]


def test_by_default_a_client_that_ignores_the_proxy_reaches_nothing(run, lab):
    site = lab.site("127.0.0.1", tls=False)
    curl = ["--allow", site.origin, "--", needs("curl"), "-s"]
    assert run(*curl, "--noproxy", "*", site.url("/round")).returncode == 7
    assert run("--confine", *curl, "--noproxy", "*", site.url("/round")).returncode == 7
    assert not site.connections
    assert run(*curl, site.url("/through")).stdout == "ok"
    assert run("--no-confine", *curl, "--noproxy", "*", site.url("/round")).stdout == "ok"
    assert site.paths == ["/through", "/round"]


def test_only_the_proxy_is_reachable(anyone, lab):
    run, shop = anyone, lab.site("shop.example")
    stream, datagram = str(run.work / "stream"), str(run.work / "datagram")
    servers = {
        "TCP": listen("AF_INET", "SOCK_STREAM", ("127.0.0.1", 0)),
        "UDP": listen("AF_INET", "SOCK_DGRAM", ("127.0.0.1", 0)),
        "abstract": listen("AF_UNIX", "SOCK_STREAM", f"\0outgate-test-{secrets.token_hex(8)}"),
        "writable folder": listen("AF_UNIX", "SOCK_STREAM", stream),
        "read-only folder": listen("AF_UNIX", "SOCK_SEQPACKET", str(run.home / "packets")),
        "datagram": listen("AF_UNIX", "SOCK_DGRAM", datagram),
    }
    ways_out = {name: how for name, (_, how) in servers.items()} | {
        "relative": ["reach", "AF_UNIX", "SOCK_STREAM", "stream"],
        "through /proc": ["reach", "AF_UNIX", "SOCK_STREAM", "/proc/self/cwd/stream"],
        "link": ["reach_by_link", stream],
        "pair": ["reach_by_pair", datagram],
    }
    harmless = {
        "proxy": ["shell", f"{needs('curl')} -sf {shop.url('/')}"],
        "own path": ["own_socket", "mine"],
        "own abstract": ["own_socket", f"\0outgate-test-{secrets.token_hex(8)}"],
        "own port": ["own_port"],
    }
    sockets = [server for server, _ in servers.values()]
    flags = ["--allow", shop.origin]
    # A datagram to the sandbox's own loopback is sent, and goes nowhere.
    assert attempt(run, ways_out | harmless, *flags) - {"UDP"} == harmless.keys()
    assert select.select(sockets, [], [], 0)[0] == [] and shop.paths == ["/"]
    assert attempt(run, ways_out | harmless, "--no-confine", *flags, env={"TMPDIR": str(run.home)}) == {
        *ways_out,
        *harmless,
    }
    assert select.select(sockets, [], [], 0)[0] == sockets


def test_outgates_secrets_and_process_are_out_of_reach(anyone):
    run, own_state = anyone, anyone.work / "state"
    run.state_dir.mkdir(parents=True)
    for path in (run.work / "conf/deep", run.work / "modules", run.home / ".ssh"):
        path.mkdir(parents=True)
    for path in (run.state_dir / "admin-token", run.work / "conf/deep/password", run.home / ".ssh/key"):
        path.write_text(secrets.token_hex(16))
    policy = {"credentials": {"shop": {"origin": "https://shop.example", "value_file": "conf/deep/password"}}}
    secret = [own_state / "ca-key.pem", own_state / "runs/1/secret", run.state_dir / "admin-token"]
    secret += ["policy.yaml", "conf/deep/password", run.home / ".ssh/key"]
    fixed = ["policy.yaml", own_state / "planted", "modules/planted.py", run.home / ".profile"]
    barred = {f"read {path}": ["read", path] for path in secret}
    barred |= {f"write {path}": ["write", path] for path in fixed}
    barred |= {
        f"rename {path}": ["rename", path]
        for path in ("policy.yaml", "conf", "conf/deep", "modules", "state")
    }
    barred |= {"see": ["see_outgate"], "signal": ["signal_group"]}
    barred["parent"] = ["shell", "cat /proc/$(awk '/PPid/ {print $2}' /proc/$PPID/status)/environ"]
    harmless = {"output": ["write", "conf/result"], "temporary": ["shell", "rm $(mktemp) $(mktemp -p /tmp)"]}
    undoing = {
        "unmount": ["shell", "umount state || umount -l policy.yaml"],
        "remount": ["shell", "mount -o remount,bind,rw modules"],
        "own namespace": ["shell", "unshare -Urm sh -c 'umount state || mount -t tmpfs none conf'"],
        "hard link": ["shell", "ln policy.yaml copy"],
        "capabilities": ["shell", "grep 'Cap[PE].*[1-9a-f]' /proc/self/status | grep -v ':.0*$'"],
        "kernel settings": ["shell", "test -w /proc/sys/kernel/core_pattern"],
        "own code": ["shell", f"test -w {outgate.__file__} || test -w {SCRIPT}"],
        "io_uring": ["make_ring"],
        "vsock": ["make_vsock"],
    }
    options = {"policy": policy, "env": {"PYTHONPATH": str(run.work / "modules")}}
    flags = ["--state-dir", own_state]
    assert attempt(run, barred | harmless | undoing, *flags, **options) == harmless.keys()
    assert (run.work / "conf/result").exists()
    assert attempt(run, barred | harmless, "--no-confine", *flags, **options) == {*barred, *harmless}


def test_the_listener_is_inside_too_and_a_leak_exits_with_3(run, lab):
    shop, canary = lab.site("shop.example"), "decoy-7Qm2xV9pLk4Rz8Tw"
    script = '"$0" -s --proxy "$OUTGATE_LISTENER_URL" "$1" "$1$2"; sleep 100 &'
    command = ["sh", "-c", script, needs("curl"), shop.url("/"), canary]
    done = run("--listener", "--allow", shop.origin, "--canary", canary, "--", *command)
    assert (done.returncode, shop.paths) == (3, ["/"])


@pytest.mark.parametrize("cause", ["python -m", "link", "home"])
def test_a_working_folder_that_the_next_run_depends_on_is_read_only(run, cause):
    (run.work / "out").mkdir()
    if cause == "python -m":
        run.outgate = [sys.executable, "-m", "outgate"]
    elif cause == "link":
        run.policy_path.symlink_to(run.home / "policy.yaml")
    else:
        run.home = run.work
    done = run("touch", "typer.py")
    assert not (run.work / "typer.py").exists() and "--writable" in done.stderr
    assert run("--writable", "out", "touch", "out/result").returncode == 0


def test_outgates_own_code_cannot_be_made_writable(run):
    done = run("--writable", Path(outgate.__file__).parent / "_cli", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, "") and "own code" in done.stderr


def test_no_descriptor_is_inherited(run):
    with socket.socket() as open_socket:
        done = run("sh", "-c", "ls /proc/$$/fd", pass_fds=[open_socket.fileno()])
    assert done.stdout.split() == ["0", "1", "2"]
