"""Finding, starting and stopping the programs that tests use."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.forked import run_forked
from tests.support.lifetime import defer
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
OUTGATE = [sys.executable, "-m", "outgate"]
# Below the ports that the kernel picks for port 0 and for outgoing connections: from 32768 on Linux.
_FIRST_PORT, _LAST_PORT = 20_000, 32_699
_PORTS_PER_BLOCK = 100


def needs(program):
    """The program's path. Without it the test is skipped, or fails in CI. Call it in a test or fixture."""
    tools = ROOT / ".tools"
    folders = [os.environ["PATH"], "/usr/sbin", "/sbin", *map(str, sorted(tools.glob("*/bin")))]
    if program.startswith("/") and Path(program).exists():
        return program
    if path := shutil.which(program, path=os.pathsep.join(folders)):
        return path
    message = f"{program} is missing: {_how_to_get(program)}"
    (pytest.fail if os.environ.get("CI") else pytest.skip)(message)


def _how_to_get(program):
    for line in (ROOT / "tests/programs.txt").read_text().splitlines():
        match line.partition("#")[0].split():
            case [name, "debian", *packages] if name == program:
                return f"sudo apt-get install {' '.join(packages)}"
            case [name, source, *packages] if name == program:
                return f"run `make programs`, which gets {' '.join(packages)} from {source}"
    return "add it to tests/programs.txt"


def clean_environment(extra=None):
    """This process's environment, less the developer's own Outgate and proxy settings."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("OUTGATE_") and not name.lower().endswith("_proxy")
    }
    return {name: value for name, value in (kept | (extra or {})).items() if value is not None}


def run_outgate(*arguments, env=None, **options):
    """Run one `outgate` command to its end."""
    return run_forked(list(map(str, arguments)), clean_environment(env), **options)


def start(command, *, port=None, **options):
    """Start a program that is stopped with its owner. With `port`, wait until it listens there."""
    process = subprocess.Popen(
        list(map(str, command)), **{"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
    )
    defer(lambda: _stop_with_children(process))
    if port:
        eventually(lambda: process.poll() is not None or is_listening(port), 60, f"{command[0]} is silent")
        assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
    return process


def stop(process):
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(3)
    process.kill()
    process.wait()


def _stop_with_children(process):
    if process.poll() is None:
        stop(process)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def free_port():
    """A port that stays closed until the caller opens it. No other test process is given it meanwhile."""
    return next(_ports)


def _unused_ports():
    # A process owns a block while it holds the block's first port, so workers need no other agreement.
    held = []
    for first in range(_FIRST_PORT, _LAST_PORT, _PORTS_PER_BLOCK):
        if claim := _bound(first):
            held.append(claim)
            for port in range(first + 1, first + _PORTS_PER_BLOCK):
                if probe := _bound(port):
                    probe.close()
                    yield port
    raise RuntimeError(f"no port from {_FIRST_PORT} to {_LAST_PORT} is free")


def _bound(port):
    """A socket that has the port at every address and does not listen, or None if the port is in use."""
    sock = socket.socket()
    try:
        sock.bind(("", port))
    except OSError:
        sock.close()
        return None
    return sock


_ports = _unused_ports()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
