"""Keeps a confined command from the host's Unix sockets.

A socket with a path belongs to no network namespace, and a read-only mount does not close it. Browsers need
sockets of their own, so the family cannot just be refused. Instead each connect() waits while the keeper
makes it on the command's behalf, to a path only if that lies in one of the sandbox's private folders, or
is a socket named with --show. The keeper uses its own copy of the address and the very file that it checked,
so nothing can be swapped.
"""

import errno
import fcntl
import os
import re
import socket
import stat
import struct
import threading
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue

from outgate._tools.run.syscalls import call, install_filter

_RECEIVE, _ANSWER, _STILL_WAITING = 0xC0502100, 0xC0182101, 0x80082102
_NOTICE = struct.Struct("QII16xi4xQi28x")  # id, thread, flags, and connect()'s three arguments
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_SET_DUMPABLE = 4
_LONGEST_ADDRESS = 128
_UNIX = struct.pack("H", socket.AF_UNIX)

type Allowed = Collection[tuple[int, int | None]]
"""A device and a socket's inode, or None for every socket on that device."""


def guard_connections(reachable: Iterable[str]) -> None:
    """Takes private folders and single sockets. Raises OSError where the kernel cannot do it."""
    # Held open to the end, or another socket could be given the same inode.
    statuses = [os.fstat(os.open(path, os.O_PATH)) for path in reachable]
    allowed = {(each.st_dev, None if stat.S_ISDIR(each.st_mode) else each.st_ino) for each in statuses}
    os.close(_borrow(os.getpid(), 2))
    # Otherwise the command, as the same user, could take over the threads that have no filter.
    call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)
    # Started first, because a thread inherits the filter.
    handover: SimpleQueue[int] = SimpleQueue()
    threading.Thread(target=lambda: _serve(handover.get(), allowed), daemon=True).start()
    handover.put(install_filter())


def _serve(listener: int, allowed: Allowed) -> None:
    while True:
        with suppress(FileNotFoundError, InterruptedError):  # the caller was killed meanwhile
            notice = bytearray(_NOTICE.size)
            fcntl.ioctl(listener, _RECEIVE, notice)
            # In a thread of its own, since connect() can block.
            threading.Thread(target=_answer, args=(listener, notice, allowed), daemon=True).start()


def _answer(listener: int, notice: bytearray, allowed: Allowed) -> None:
    failure = errno.EPERM
    try:
        _connect(listener, notice, allowed)
        failure = 0
    except (OSError, OverflowError) as error:
        failure = getattr(error, "errno", None) or errno.EFAULT
    finally:
        with suppress(OSError):
            fcntl.ioctl(listener, _ANSWER, struct.pack("8sqiI", notice[:8], 0, -failure, 0))


def _connect(listener: int, notice: bytearray, allowed: Allowed) -> None:
    _, thread, _, descriptor, pointer, length = _NOTICE.unpack(notice)
    if not 0 <= length <= _LONGEST_ADDRESS:
        raise OSError(errno.EINVAL, "bad address length")
    caller = Path(f"/proc/{thread}")
    with ExitStack() as opened:

        def own(descriptor: int) -> int:
            opened.callback(os.close, descriptor)
            return descriptor

        process = re.findall(rb"^Tgid:\s*(\d+)", (caller / "status").read_bytes(), re.M)[0]
        theirs = own(_borrow(int(process), descriptor))
        address = os.pread(own(os.open(caller / "mem", os.O_RDONLY)), length, pointer)
        fcntl.ioctl(listener, _STILL_WAITING, bytes(notice[:8]))  # or its id may be another thread's by now
        if address.startswith(_UNIX) and (name := address[2:].partition(b"\0")[0]):
            target = own(os.open(caller / "cwd" / os.fsdecode(name), os.O_PATH))
            found = os.fstat(target)
            if (found.st_dev, None) not in allowed and (found.st_dev, found.st_ino) not in allowed:
                raise OSError(errno.EACCES, "the host's socket")
            address = _UNIX + f"/proc/self/fd/{target}".encode()
        call("connect", theirs, address, len(address))


def _borrow(process: int, descriptor: int) -> int:
    """A copy of another process's descriptor."""
    handle = call("syscall", _PIDFD_OPEN, process, 0)
    try:
        return call("syscall", _PIDFD_GETFD, handle, descriptor, 0)
    finally:
        os.close(handle)
