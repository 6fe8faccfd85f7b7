"""The browser's sandbox. Where `run` shows all files but the secrets, this shows only programs."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from outgate._tools.run.child import why_not_started
from outgate._tools.run.paths import identity, is_link, real, within
from outgate._tools.run.sandbox import ISOLATION, find_bwrap
from outgate._tools.run.syscalls import plain_filter
from outgate._tools.run.view import CannotConfine

HOME = Path("/tmp")
"""Empty at the start, in memory, and gone with the browser."""

# Not all of /usr: /usr/local and /usr/src hold people's own work. The shell is for Chromium's launcher.
_PROGRAMS = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
_DATA = (
    "/etc/chromium.d",
    "/etc/fonts",
    "/usr/share/fontconfig",
    "/usr/share/fonts",
    "/usr/share/zoneinfo",
    "/var/cache/fontconfig",
    "/etc/localtime",
)


class Sandbox:
    def __init__(self, program: Path, secrets: Collection[Path]) -> None:
        """`program` is a real path. Raises CannotConfine."""
        self._bwrap = find_bwrap()
        # A launcher script may lie among the user's own files, so its folder is not shown.
        own = program.parent if (program.parent / "icudtl.dat").exists() else program
        self._shown = [path for path in (*map(Path, _PROGRAMS + _DATA), own) if identity(path)]
        for path in map(real, secrets):
            if within(path, set(map(real, self._shown))):
                raise CannotConfine(f"{path} lies among the files that Chromium needs. Move one of them.")
        self._door: socket.socket | None = None

    def start(
        self, stack: ExitStack, command: Sequence[str], environment: Mapping[str, str], errors: int
    ) -> subprocess.Popen[bytes]:
        """`errors` is the descriptor for its standard error, the only one of the host's that it keeps."""
        (news, told), (held, hold) = os.pipe(), os.pipe()
        with os.fdopen(news, "rb") as information, os.fdopen(hold, "wb"), tempfile.TemporaryFile() as rules:
            os.pwrite(rules.fileno(), plain_filter(), 0)
            arguments = ["--new-session", "--seccomp", rules.fileno(), "--info-fd", told, "--block-fd", held]
            with os.fdopen(told, "wb"), os.fdopen(held, "rb"):
                process = subprocess.Popen(
                    [*map(str, [self._bwrap, *ISOLATION, *arguments, *self._files(), "--", *command])],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    pass_fds=[rules.fileno(), told, held],
                    start_new_session=True,
                )
            # Bubblewrap holds the command back until this block ends, so the process is there to be joined.
            if started := information.read():
                self._open_door(stack, json.loads(started)["child-pid"])
                with suppress(OSError):
                    self.new_socket().close()
        return process

    def new_socket(self) -> socket.socket:
        """A TCP socket in the sandbox's network. Raises OSError if there is none."""
        if self._door:
            self._door.sendall(b"?")
            for descriptor in socket.recv_fds(self._door, 1, 1)[1]:
                os.set_inheritable(descriptor, False)
                return socket.socket(fileno=descriptor)
        raise ConnectionError(why_not_started(1))

    def _open_door(self, stack: ExitStack, pid: int) -> None:
        self._door, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-ISB", Path(__file__).with_name("door.py"), pid, theirs.fileno()]
            door = subprocess.Popen(
                [*map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        stack.callback(door.wait)
        stack.callback(self._door.close)

    def _files(self) -> Iterator[object]:
        yield from ("--hostname", "outgate", "--proc", "/proc", "--dev", "/dev", "--tmpfs", HOME)
        for path in self._shown:
            if is_link(path) and within(real(path), self._shown):
                yield from ("--symlink", real(path), path)
            else:
                yield from ("--ro-bind", path, path)
        if os.geteuid() == 0:  # who owns the kernel's settings even without capabilities
            yield from ("--remount-ro", "/proc")
        yield from ("--remount-ro", "/", "--chdir", HOME)
