"""Outgate's end of the keeper (see keeper.py)."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from outgate._tools.run.channel import RELAYED, send
from outgate._tools.run.sandbox import Sandbox
from outgate._tools.run.view import CannotConfine

# -I and -S: nothing in the environment or the working folder runs before the sandbox is sealed.
_KEEPER = (
    "import sys; sys.path.append(sys.argv[1]); import outgate._tools.run.keeper as k; k.main(*sys.argv[2:])"
)
_NOT_FATAL = (signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT)


def why_not_started(status: int) -> str:
    if status < 0:
        return f"signal {-status} ended bwrap."
    # Bubblewrap and the keeper write to Outgate's standard error.
    return (
        "the sandbox did not start, for the reason above. It needs Linux 5.6 and the right to make user "
        "namespaces and mounts, which containers and AppArmor often withhold: see docs/run.md."
    )


class Child:
    """Made before Outgate changes its own limits and signals, so that the command has the caller's."""

    ports: Sequence[socket.socket] = ()
    """In a sandbox, the sockets on which the command reaches the proxy: the usual one, and Java's."""
    had_ctrl_c = False

    def __init__(self, environment: Mapping[str, str], sandbox: Sandbox | None) -> None:
        self._channel, theirs = socket.socketpair()
        self._started = self._suspending = False
        self._interrupted = 0
        command = [sys.executable, "-ISBc", _KEEPER, str(Path(__file__).parents[3]), str(theirs.fileno())]
        theirs.set_inheritable(True)
        # A caller that ignores SIGCHLD would have the exit status thrown away.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [*RELAYED, signal.SIGTTIN, signal.SIGTTOU])
        try:
            # An inherited descriptor would be a way out of a sandbox.
            self._process = subprocess.Popen(
                sandbox.wrap(command) if sandbox else command,
                env=environment,
                close_fds=bool(sandbox),
                pass_fds=[theirs.fileno(), *sandbox.descriptors] if sandbox else [],
            )
        except OSError as error:
            if not sandbox:
                raise
            raise CannotConfine(f"cannot start {error.filename or 'bwrap'}: {error.strerror}.") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)
            theirs.close()
        if sandbox:
            _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 2)
            if not descriptors:
                self.close()
                raise CannotConfine(why_not_started(self._process.returncode))
            self.ports = [socket.socket(fileno=descriptor) for descriptor in descriptors]

    def take_signals(self) -> None:
        """From here to the end, so that no signal cuts off an alert."""
        loop = asyncio.get_running_loop()

        def take(number: int, _frame: object) -> None:
            with suppress(RuntimeError):  # the loop has closed, after the command
                loop.call_soon_threadsafe(self._relay, number)

        # Not add_signal_handler: uvloop calls that twice for a signal that comes while it handles another.
        for number in RELAYED:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, take)
                signal.siginterrupt(number, False)

    async def run(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        """The exit status, as a shell gives it."""
        if self._interrupted:
            return 128 + self._interrupted
        self._started = True
        self._tell("start", command, environment, list(self._blocked))
        with suppress(ConnectionError), self._channel.makefile("rb") as reports:
            while line := await asyncio.to_thread(reports.readline):
                self._follow_stop(json.loads(line)[1])
        status = await asyncio.to_thread(self._process.wait)
        return status if status >= 0 else 128 - status

    def kill(self) -> None:
        self._tell("signal", signal.SIGKILL)

    def close(self) -> None:
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._channel.close()
        self._process.wait()

    def _tell(self, *message: object) -> None:
        with suppress(OSError):  # it has ended, and run() is about to say so
            send(self._channel, *message)

    def _relay(self, number: int) -> None:
        self._suspending = number == signal.SIGTSTP
        self.had_ctrl_c |= number == signal.SIGINT
        if self._started:
            self._tell("signal", number)
        elif number not in _NOT_FATAL:
            self._interrupted = number

    def _follow_stop(self, number: int) -> None:
        """The shell watches Outgate, so Outgate stops with the command: but not for a debugger's SIGSTOP."""
        # SIGTTIN and SIGTTOU come to the whole group, and have stopped Outgate already.
        if number == signal.SIGTSTP or (number == signal.SIGSTOP and self._suspending):
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)
