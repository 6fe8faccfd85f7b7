"""Puts a view of the files (see view.py) into arguments for bubblewrap, and watches that it holds."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from outgate._tools.run.paths import identity, is_stored, nearest
from outgate._tools.run.view import CannotConfine, Mount, View

_SCRATCH = Path("/run/tmp")
_NAMESPACES = ("user", "net", "pid", "ipc", "uts", "cgroup-try")

ISOLATION = (*(f"--unshare-{name}" for name in _NAMESPACES), "--cap-drop", "ALL", "--die-with-parent")
"""Bubblewrap's arguments for every sandbox of Outgate's."""

VARIABLES = {
    "OUTGATE_CONFINED": "1",
    "TMPDIR": str(_SCRATCH),
    "XDG_RUNTIME_DIR": str(_SCRATCH),
    # Chromium does not start unless it can write here, and the home folder is read-only.
    "CHROME_CONFIG_HOME": str(_SCRATCH),
}
# Nor do browser-use and Playwright MCP. But a caller who names these folders means them to be used.
UNLESS_SET = {
    "BROWSER_USE_CONFIG_DIR": str(_SCRATCH / "browseruse"),
    "PWTEST_SERVER_REGISTRY": str(_SCRATCH / "playwright"),
}


def find_bwrap() -> Path:
    if sys.platform != "linux" or os.uname().machine not in ("x86_64", "aarch64"):
        raise CannotConfine("that needs Linux on x86-64 or ARM64. Elsewhere, use the files in deploy/.")
    # The system's first, as PATH often begins with a project's own folders.
    if path := shutil.which("bwrap", path=os.pathsep.join(["/usr/bin", *os.get_exec_path()])):
        return Path(path)
    raise CannotConfine("bwrap is missing. Install the package bubblewrap.")


class Sandbox:
    def __init__(self, bwrap: Path, view: View) -> None:
        if view.at(_SCRATCH.parent) is not Mount.PRIVATE:
            raise CannotConfine("it needs a /run of its own. Work in, show or write to a folder below it.")
        self._bwrap, self._view = bwrap, view
        # Bubblewrap copies a file from a descriptor, not from a path.
        files = filter(Path.is_file, self._mounted(Mount.COPIED))
        self._copies = {path: os.open(path, os.O_RDONLY | os.O_NOFOLLOW) for path in files}
        # `uncovered` compares with these, to notice a hidden path that is replaced from outside.
        self._anchors = dict(self._find_anchors())
        self._identities_at_start = {anchor: _hold(anchor) for anchor in set(self._anchors.values())}

    @property
    def descriptors(self) -> list[int]:
        """For bubblewrap, which reads and closes them."""
        return list(self._copies.values())

    def wrap(self, keeper: Sequence[str]) -> list[str]:
        arguments: list[object] = [*ISOLATION, "--as-pid-1"]
        # Root owns the kernel's settings even without capabilities.
        sealed = [Path("/proc")] if os.geteuid() == 0 else []
        for path, how in sorted(self._view.mounts.items()):
            if option := self._option(path, how):
                arguments += [*option, path]
            if option == ["--tmpfs"] and how in (Mount.HIDDEN, Mount.REBUILT):
                sealed.append(path)
        arguments += [word for path in sealed for word in ("--remount-ro", path)]
        arguments += ["--perms", "0700", "--dir", _SCRATCH, "--chdir", self._view.folder]
        private = self._mounted(Mount.PRIVATE)
        sockets = [path for path in self._view.shown if path.is_socket()]
        return [*map(str, [self._bwrap, *arguments, "--", *keeper, "/dev", *private, *sockets])]

    def uncovered(self) -> Path | None:
        """A hidden path that the command could now see, after a change from outside."""
        changed = {anchor for anchor, was in self._identities_at_start.items() if identity(anchor) != was}
        exposed = (path for path, anchor in self._anchors.items() if anchor in changed)
        return next(filter(is_stored, exposed), None)

    def _mounted(self, wanted: Mount) -> list[Path]:
        return [path for path, how in self._view.mounts.items() if how is wanted]

    def _option(self, path: Path, how: Mount) -> list[object]:
        listed = self._view.is_rebuilt(path.parent)
        match how:
            case Mount.READ:  # an entry may be gone since its folder was listed
                return ["--ro-bind-try" if listed else "--ro-bind", path]
            case Mount.WRITE:
                return ["--bind", path]
            case Mount.LINK:
                return ["--symlink", path.readlink()]
            case Mount.KERNEL:
                return [f"--{path.name}"]
            case Mount.PRIVATE | Mount.REBUILT:
                return ["--tmpfs"]
            case Mount.COPIED:
                return ["--file", self._copies[path]] if path in self._copies else ["--tmpfs"]
            case Mount.HIDDEN:
                # A socket needs no cover: see connections.py.
                if listed or not is_stored(path):
                    return []
                return ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]

    def _find_anchors(self) -> Iterator[tuple[Path, Path]]:
        """Each hidden path, and the path on the host that must stay in place to keep it hidden."""
        for path in self._mounted(Mount.HIDDEN):
            anchor, folder = path, nearest(path.parent)
            # What turns up here may be the command's own work.
            if self._view.at(folder) is Mount.WRITE and not identity(path):
                continue
            while self._view.is_rebuilt(folder):
                anchor, folder = folder, folder.parent
            yield path, anchor


def _hold(path: Path) -> tuple[int, int] | None:
    """The file's identity. It stays open to the end, or a new file could be given its number."""
    if identity(path):
        os.open(path, os.O_PATH)
    return identity(path)
