import os
import pty
import select
import shlex
import signal

import psutil
import pytest

from tests.run.harness import python
from tests.support import defer, eventually, start

REPORTER = """
import os, signal, sys, threading
caught = (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1)
signal.pthread_sigmask(signal.SIG_BLOCK, caught)
def report():
    while True:
        os.write(1, b"got %d\\n" % signal.sigwait(caught))
threading.Thread(target=report, daemon=True).start()
print("ready", os.isatty(0), flush=True)
for line in sys.stdin:
    print("read", line.strip().upper(), flush=True)
sys.exit(7)
"""


@pytest.fixture(params=["plain", "confined"])
def flags(request):
    return [] if request.param == "confined" else ["--no-confine"]


def command_of(outgate_pid):
    return psutil.Process(outgate_pid).children(recursive=True)[-1]


def test_each_signal_arrives_once_whether_sent_to_outgate_or_its_group(run, flags):
    process = run.start(*flags, "--", *python(REPORTER))
    assert process.stdout.readline() == "ready False\n"
    # In this order, or a second signal could merge with one that Outgate has not yet taken.
    for send in (os.kill, os.killpg):
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
            send(process.pid, number)
            assert process.stdout.readline() == f"got {number}\n"
    process.terminate()
    assert process.stdout.read() == ""
    assert process.wait(60) == 128 + signal.SIGTERM
    assert "no request came" in process.stderr.read()


def test_ctrl_c_ends_outgate_by_the_signal_so_that_a_shell_leaves_its_loop(run, flags):
    process = run.start(*flags, "--", "sh", "-c", "echo ready; exec sleep 60")
    assert process.stdout.readline() == "ready\n"
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT
    assert "no request came" in process.stderr.read()


def test_the_command_does_not_outlive_a_killed_outgate(run, flags):
    process = run.start(*flags, "--", *python(REPORTER))
    assert process.stdout.readline() == "ready False\n"
    process.kill()
    assert process.stdout.read() == ""
    assert run("true").returncode == 0


class Shell:
    """An interactive bash on a terminal of its own."""

    def __init__(self, options):
        self._terminal, theirs = pty.openpty()
        defer(lambda: os.close(self._terminal))
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        self.process = start(
            ["bash", "--norc", "-i"], preexec_fn=lambda: os.login_tty(theirs), **streams, **options
        )
        os.close(theirs)
        self.seen = self._unread = ""

    def type(self, text, *, then):
        os.write(self._terminal, text.encode())
        eventually(lambda: then in self._read(), 60, lambda: self.seen)
        self._unread = self._unread.partition(then)[2]

    def _read(self):
        if select.select([self._terminal], [], [], 0)[0]:
            text = os.read(self._terminal, 65536).decode()
            self.seen, self._unread = self.seen + text, self._unread + text
        return self._unread


def test_job_control_works_in_a_real_shell(run, flags):
    (run.work / "reporter.py").write_text(REPORTER)
    line = shlex.join(run.command(*flags, "--", python("")[0], "reporter.py"))
    shell = Shell(run.options(start_new_session=False))
    shell.type(f"set -b; {line}\n", then="ready True")
    shell.type("\x03", then="got 2")
    for word in ("one", "two"):
        shell.type("\x1a", then="Stopped")
        assert command_of(shell.process.pid).status() == psutil.STATUS_STOPPED
        shell.type("bg\n", then="Stopped")  # it reads the terminal
        shell.type("fg\n", then="reporter.py")
        shell.type(f"{word}\n", then=f"read {word.upper()}")
    shell.type("\x04", then="no request came")
    shell.type("echo status $?; exit\n", then="status 7")
    assert shell.seen.count("got 2") == 1


def test_a_confined_command_cannot_type_into_the_terminal(run):
    (run.work / "typist.py").write_text("import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'#')")
    shell = Shell(run.options(start_new_session=False))
    shell.type(shlex.join(run.command(python("")[0], "typist.py")) + "\n", then="PermissionError")
    shell.type("", then="no request came")
    shell.type("echo status $?; exit\n", then="status 1")
