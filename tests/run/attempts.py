"""Runs as the command: makes each attempt named on standard input, and prints those that worked."""

import ctypes
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path


def reach(family, kind, address):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as out:
        out.settimeout(5)
        address = tuple(address) if isinstance(address, list) else address
        if kind == "SOCK_DGRAM":
            out.sendto(b"hello", address)
        else:
            out.connect(address)


def reach_by_link(target):
    link = Path(tempfile.mkdtemp()) / "link"
    link.symlink_to(target)
    reach("AF_UNIX", "SOCK_STREAM", str(link))


def reach_by_pair(target):
    socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"hello", target)


def own_socket(name):
    os.chdir(tempfile.mkdtemp())
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(name)
        server.listen()
        reach("AF_UNIX", "SOCK_STREAM", name)


def own_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach("AF_INET", "SOCK_STREAM", server.getsockname())


def read(path):
    Path(path).read_bytes()


def write(path):
    """Opens for writing, and changes nothing."""
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT))


def rename(path):
    Path(path).rename(f"{path}.moved")
    Path(f"{path}.moved").rename(path)


def shell(script):
    subprocess.run(["sh", "-c", script], check=True, capture_output=True)


def see_outgate():
    lines = [path.read_bytes() for path in Path("/proc").glob("[0-9]*/cmdline")]
    if not any(b"\0--policy\0" + os.fsencode(start) in line for line in lines):
        raise ProcessLookupError


def signal_group():
    os.kill(0, 0)


def make_ring():
    if ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(120)) < 0:
        raise PermissionError


def make_vsock():
    socket.socket(socket.AF_VSOCK).close()


start, worked = Path.cwd(), []
for name, (function, *arguments) in json.loads(sys.stdin.readline()).items():
    try:
        globals()[function](*arguments)
        worked.append(name)
    except (OSError, subprocess.CalledProcessError):
        pass
    os.chdir(start)
print(json.dumps(worked))
