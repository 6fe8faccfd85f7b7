"""Makes sockets in the sandbox's network, for Outgate to listen and connect with: `door.py PID CHANNEL`.

A socket stays in the network where it was made, whoever holds it. So the sandbox needs no relay inside, and
none of Outgate's files. This is a process of its own because only one with a single thread can change its
user namespace. It runs without site-packages: import only the standard library.
"""

import ctypes
import fcntl
import os
import socket
import sys

_NS_GET_USERNS = 0xB701


def main(pid: str, descriptor: str) -> None:
    try:
        network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
            if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):  # not every Python has os.setns
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    except OSError as error:
        sys.exit(f"outgate: cannot enter the sandbox's network: {error.strerror}")
    channel = socket.socket(fileno=int(descriptor))
    while channel.recv(1):
        with socket.socket() as made:
            socket.send_fds(channel, [b"!"], [made.fileno()])


if __name__ == "__main__":
    main(*sys.argv[1:])
