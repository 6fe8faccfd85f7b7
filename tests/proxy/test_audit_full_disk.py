"""The kernel really refuses the writes, in a process of its own."""

import asyncio
import io
import json
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from outgate._base.state import read_key
from outgate._events.audit.verify import verify
from outgate_addons.ports import Unavailable
from tests.proxy.sink import allowed, leak, sink, until, value
from tests.support import clean_environment, needs
from tests.support.programs import ROOT


def fill(folder):
    with suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
        for _ in range(1024):
            filler.write(bytes(4096))
    return (folder / "filler").unlink


def cap_file_size(_folder):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def outage(folder, cause):
    out, passed = io.BytesIO(), 0
    async with sink(folder, out=out) as made:
        mend = cause(folder)
        with pytest.raises(Unavailable):
            for _ in range(100):
                await made.emit(allowed())
                passed += 1
        assert not made.events.healthy()
        with pytest.raises(Unavailable):
            await made.emit(leak())
        assert value(made.metrics, "outgate_canary_leaks_total") == 1
        assert not verify(folder, read_key(folder, "audit")).problems
        mend()
        await until(made.events.healthy)
        await made.emit(allowed())
    report = verify(folder, read_key(folder, "audit"))
    assert not report.problems and not report.notes
    logged = [json.loads(line) for line in next((folder / "audit").iterdir()).read_bytes().splitlines()]
    printed = [json.loads(line) for line in out.getvalue().splitlines()]
    assert sum(event.get("missed", 0) for event in logged) == 1
    assert sum(event["reason"] == "canary" for event in logged) == 1
    for events in (logged, printed):
        assert sum(event["decision"] == "allow" for event in events) == passed + 1


def run(*command):
    done = subprocess.run(
        command, cwd=ROOT, env=clean_environment(), capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    assert "cannot write the audit log" in done.stderr and "can be written again" in done.stderr


def test_a_file_size_limit_refuses_events_until_it_is_lifted(tmp_path):
    run(sys.executable, "-m", "tests.proxy.test_audit_full_disk", tmp_path, "cap_file_size")


def test_a_full_disk_refuses_events_until_there_is_room(tmp_path):
    namespace = [needs("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow user namespaces")
    script = 'mount -t tmpfs -o size=1m tmpfs "$1" && exec "$0" -m tests.proxy.test_audit_full_disk "$1" fill'
    run(*namespace, "sh", "-c", script, sys.executable, tmp_path)


if __name__ == "__main__":
    asyncio.run(outage(Path(sys.argv[1]), globals()[sys.argv[2]]))
