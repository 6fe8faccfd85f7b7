"""The command's parent: a small process that starts it, relays signals to it and reports its end.

Outgate, the keeper and the command stay in the caller's process group, so terminals and pipelines work as
without Outgate. Ctrl-C then reaches all three, while `kill PID` reaches Outgate alone. The keeper blocks
signals, so that one still pending here tells it that the command has had its own.

Unless --no-confine is given, the keeper is the sandbox's first process, and all in it ends with it.
It runs without site-packages: import only the standard library.
"""

import errno
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from outgate._tools.run.channel import send

# The kernel drops a pending stop for a later continue, and the reverse. Relaying it then would undo that one.
_CANCELLED_BY = {
    signal.SIGCONT: (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
    signal.SIGTSTP: (signal.SIGCONT,),
}


def main(descriptor: str, *reachable: str) -> None:
    """Only a sandbox has `reachable`: its private folders, and the sockets that are shown."""
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    messages = map(json.loads, channel.makefile("rb"))
    with suppress(ConnectionError):  # Outgate is gone
        if reachable:
            _seal(channel, reachable)
        for _, command, environment, blocked in messages:
            pid = _start(command, environment, blocked)
            threading.Thread(target=_relay, args=(messages, pid), daemon=True).start()
            os._exit(_wait(channel, pid))


def _seal(channel: socket.socket, reachable: Sequence[str]) -> None:
    """Close what namespaces leave open, and hand Outgate the only ports that there are."""
    from outgate._tools.run.connections import guard_connections

    try:
        listen = partial(socket.create_server, ("127.0.0.1", 0), backlog=2048)
        with listen() as port, listen() as java_port:
            guard_connections(reachable)
            socket.send_fds(channel, [b"!"], [port.fileno(), java_port.fileno()])
    except OSError as error:
        sys.exit(f"outgate: cannot filter the command's system calls: {error.strerror}")


def _start(command: list[str], environment: Mapping[str, str], blocked: Sequence[int]) -> int:
    # Python ignores these two for itself, and `yes | head` needs them back.
    restored = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        return os.posix_spawnp(command[0], command, environment, setsigmask=blocked, setsigdef=restored)
    except (OSError, ValueError) as error:
        code = error.errno if isinstance(error, OSError) and error.errno else errno.ENOENT
        cause = "command not found" if code == errno.ENOENT else os.strerror(code)
        print(f"outgate: cannot run {command[0]!r}: {cause}", file=sys.stderr)
        sys.exit(127 if code == errno.ENOENT else 126)


def _relay(messages: Iterator[Any], pid: int) -> None:
    with suppress(OSError):
        for _, number in messages:
            pending = signal.sigpending()
            if number in pending:
                signal.sigwait([number])
            elif pending.isdisjoint(_CANCELLED_BY.get(number, ())):
                os.kill(pid, number)
    # Outgate was killed, or gave up on the sandbox. The command must not go on unwatched.
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _wait(channel: socket.socket, pid: int) -> int:
    while True:
        ended, status = os.waitpid(-1, os.WUNTRACED)  # also reaps a sandbox's orphans
        if ended != pid:
            continue
        if not os.WIFSTOPPED(status):
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        send(channel, "stopped", os.WSTOPSIG(status))
