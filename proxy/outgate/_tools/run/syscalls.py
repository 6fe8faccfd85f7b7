"""The system calls that a confined command may not make, as a seccomp filter."""

import ctypes
import errno
import os
import signal
import socket
import struct
import termios
from collections.abc import Sequence

# The kernel's name for each architecture, and the calls whose numbers differ between them.
_NAMES = "socket socketpair connect ioctl kill seccomp mount umount2 pivot_root add_key request_key keyctl"
MACHINES = {
    "x86_64": (0xC000003E, (41, 53, 42, 16, 62, 317, 165, 166, 155, 248, 249, 250)),
    "aarch64": (0xC00000B7, (198, 199, 203, 29, 129, 277, 40, 39, 41, 217, 218, 219)),
}
_IO_URING_SETUP = 425
_NEW_MOUNT_CALLS = (428, 429, 430, 431, 432, 433, 442, 467)
_X32_CALLS = 0x40000000
_TIOCLINUX = 0x541C

_ALLOW, _ASK, _FAIL, _KILL = 0x7FFF0000, 0x7FC00000, 0x50000, 0x80000000
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST, _SECOND = 0, 4, 16, 24  # an argument's low half, which is all that these use
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLY = 1, 1 << 3, 1 << 5

type Code = list[tuple[int, int, int, int]]

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes) -> int:
    """Call the C library, and raise OSError as `os` would."""
    passed = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, function)(*passed)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def install_filter() -> int:
    """Filter this thread and what it starts. Each connect() then waits on the returned descriptor."""
    architecture, number = _machine()
    code = _filter(architecture, number, on_connect=_ASK)
    instructions = ctypes.create_string_buffer(_assembled(code))
    program = struct.pack("HP", len(code), ctypes.addressof(instructions))
    try:
        return call("syscall", number["seccomp"], _SET_FILTER, _NEW_LISTENER | _WAIT_KILLABLY, program)
    except OSError:  # before Linux 5.19, a signal can interrupt the wait
        return call("syscall", number["seccomp"], _SET_FILTER, _NEW_LISTENER, program)


def plain_filter() -> bytes:
    """For bubblewrap to install, in a sandbox that shows none of the host's sockets. connect() is free."""
    return _assembled(_filter(*_machine(), on_connect=_ALLOW))


def _machine() -> tuple[int, dict[str, int]]:
    architecture, numbers = MACHINES[os.uname().machine]
    return architecture, dict(zip(_NAMES.split(), numbers, strict=True))


def _assembled(code: Code) -> bytes:
    return b"".join(struct.pack("HBBI", *each) for each in code)


def _filter(architecture: int, number: dict[str, int], *, on_connect: int) -> Code:
    allow, refuse = _return(_ALLOW), _return(_FAIL | errno.EPERM)
    # A datagram names its destination as it is sent, with no connect() to check.
    kinds = [socket.SOCK_STREAM, socket.SOCK_SEQPACKET]
    unix = [*_load(_SECOND), (_AND, 0, 0, 0xF), *_when(kinds, allow), *refuse]
    # Other families, such as a virtual machine's AF_VSOCK, ignore the network namespace.
    families = [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK]
    sockets = [*_load(_FIRST), *_when([socket.AF_UNIX], unix), *_when(families, allow), *refuse]
    # These two type into the terminal, for the caller's shell to run afterwards.
    ioctl = [*_load(_SECOND), *_when([termios.TIOCSTI, _TIOCLINUX], refuse), *allow]
    # Process 0 is the whole group, Outgate included. An editor suspends itself so.
    own_group = [*_load(_SECOND), *_when([signal.SIGTSTP], allow), *refuse]
    kill = [*_load(_FIRST), *_when([0], own_group), *allow]
    # A user namespace of its own would let it mount the cgroups. The key rings are the user's.
    barred = [number[name] for name in ("mount", "umount2", "pivot_root", "add_key", "request_key", "keyctl")]
    return [
        *_load(_ARCHITECTURE),
        (_IF_EQUAL, 1, 0, architecture),
        *_return(_KILL),
        *_load(_NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        *refuse,
        *_when([number["connect"]], _return(on_connect)),
        *_when([number["socket"], number["socketpair"]], sockets),
        *_when([number["ioctl"]], ioctl),
        *_when([number["kill"]], kill),
        *_when([*barred, *_NEW_MOUNT_CALLS], refuse),
        # What goes through a ring meets no filter.
        *_when([_IO_URING_SETUP], _return(_FAIL | errno.ENOSYS)),
        *allow,
    ]


def _load(offset: int) -> Code:
    return [(_LOAD, 0, 0, offset)]


def _return(action: int) -> Code:
    return [(_RETURN, 0, 0, action)]


def _when(values: Sequence[int], then: Code) -> Code:
    """Run `then`, which must return, if what was loaded is one of the values."""
    last = len(values) - 1
    tests = [(_IF_EQUAL, last - at, len(then) * (at == last), value) for at, value in enumerate(values)]
    return tests + then
