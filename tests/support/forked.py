"""`outgate` in a process forked from one that has done its imports, which are most of its start-up time."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        __name__,
        "outgate._cli.serve",
        "outgate._cli.run",
        "outgate._tools.run.runner",
        "outgate._base.process",
        "outgate._server.service",
        "outgate._web.app",
    ]
)


def _main(arguments, files, cwd, env):
    from outgate._cli import main

    for descriptor, path in enumerate(files):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT), descriptor)
    os.set_inheritable(0, True)
    sys.stdin = open(0)  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = [str(Path(sys.executable).with_name("outgate")), *arguments]
    main()


class Forked:
    """As much of `subprocess.Popen` as the tests use. `files` are the paths of its three standard streams."""

    def __init__(self, arguments, files, cwd, env):
        changed = {name for name, _ in env.items() ^ os.environ.items()}
        assert not any(name.startswith("PYTHON") for name in changed), "a fork ignores PYTHON* variables"
        self._process = _context.Process(target=_main, args=(arguments, files, cwd, env), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("outgate", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(arguments, env, cwd=None, input="", timeout=90):
    """Like `subprocess.run`, with its output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = files = [Path(folder, name) for name in ("in", "out", "err")]
        stdin.write_text(input)
        process = Forked(arguments, files, cwd or Path.cwd(), env)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, status, stdout.read_text(), stderr.read_text())
