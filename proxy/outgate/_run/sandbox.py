"""What a confined command sees of the machine, as arguments for bubblewrap."""

import os
import shutil
import site
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import outgate
import outgate_addons
import outgate_policies
from outgate._errors import UsageError

_PRIVATE = ("/tmp", "/var/tmp", "/run")
_SCRATCH = "/run/tmp"
_NAMESPACES = ("user", "net", "pid", "ipc", "uts", "cgroup-try")

VARIABLES = {
    "TMPDIR": _SCRATCH,
    "XDG_RUNTIME_DIR": _SCRATCH,
    # Chromium does not start unless it can write here, and the home folder is read-only.
    "CHROME_CONFIG_HOME": _SCRATCH,
}


class Sandbox:
    """Everything is read-only, but for `writable` (or else the working folder) and empty private folders."""

    def __init__(self, hidden: Iterable[Path], writable: Sequence[Path], needed: Iterable[Path]) -> None:
        """`needed` stays visible even in a private folder."""
        self._bwrap = _find_bwrap()
        self._folder = Path.cwd()
        hidden = list(hidden)
        secret = _outermost(path.resolve() for path in hidden if _is_stored(path))
        self._hidden = {path: _identity(path) for path in secret}
        if _within(self._folder, secret):
            raise UsageError("--confine hides the working folder from the command: run it from another.")
        for path in writable:
            if not path.exists():
                raise UsageError(f"--writable: {path} does not exist. Make it first.")

        own = [*_own_code(), Path(self._bwrap)]
        # What leads to a file matters as much as the file: the next run would follow a changed link.
        fixed = {_nearest(path).resolve() for path in [*own, *hidden]}
        fixed |= {folder for path in [*own, *hidden] for folder in _folders_with_links(path.absolute())}
        wanted = [path.resolve() for path in writable]
        if not wanted and not _within(Path.home().resolve(), [self._folder]):
            wanted = [self._folder]
        # Under `python -m`, the working folder is searched for modules, but what is below it is the user's.
        code = [path.resolve() for path in own if _identity(path) and path.resolve() != self._folder]
        self._writable = [path for path in wanted if path not in fixed and not _within(path, code + secret)]
        for path in set(wanted) - set(self._writable) if writable else ():
            raise UsageError(f"--writable: Outgate's own code or policy depends on {path}. Name another.")
        self._fixed = {path for path in fixed if _within(path, self._writable)}

        private = {Path(name).resolve() for name in _PRIVATE if Path(name).is_dir()}
        self._private = [path for path in private if not _within(path, self._writable)]
        if Path(_SCRATCH).parent not in self._private:
            raise UsageError("--writable: /run must stay the sandbox's own. Name a folder below it.")
        needed = [self._folder, *own, *needed]
        self._shown = {top for path in needed for top in _tops(path, self._private)}
        if self._folder in self._private:
            self._private.remove(self._folder)

    @property
    def may_write_here(self) -> bool:
        return _within(self._folder, self._writable)

    def wrap(self, keeper: Sequence[str]) -> list[str]:
        mounts: dict[Path, list[object]] = {path: ["--ro-bind", path] for path in self._shown}
        mounts |= {path: ["--bind", path] for path in self._writable}
        # A mount point cannot be renamed, so no folder on the way can be swapped for another.
        for parent in {parent for path in self._fixed for parent in path.parents}:
            if _within(parent, self._writable) and not _within(parent, self._fixed):
                mounts[parent] = ["--bind", parent]
        mounts |= {path: ["--ro-bind", path] for path in self._fixed}
        mounts = {path: how for path, how in mounts.items() if not _within(path, self._hidden)}
        mounts |= {path: ["--tmpfs"] for path in self._private}
        mounts |= {path: ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull] for path in self._hidden}

        arguments: list[object] = [f"--unshare-{name}" for name in _NAMESPACES]
        arguments += ["--cap-drop", "ALL", "--die-with-parent", "--as-pid-1"]
        arguments += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        for path in sorted(mounts):
            arguments += [*mounts[path], path]
        sealed = [path for path in self._hidden if path.is_dir()]
        # Root owns the kernel's settings even without capabilities.
        for path in [*sealed, *([Path("/proc")] if os.geteuid() == 0 else [])]:
            arguments += ["--remount-ro", path]
        arguments += ["--perms", "0700", "--dir", _SCRATCH, "--chdir", self._folder]
        return [*map(str, [self._bwrap, *arguments, "--", *keeper, "/dev", *self._private])]

    def uncovered(self) -> Path | None:
        """A hidden path that was replaced from outside, which takes the cover off it."""
        return next((path for path, was in self._hidden.items() if _identity(path) != was), None)


def _find_bwrap() -> str:
    if sys.platform != "linux" or os.uname().machine not in ("x86_64", "aarch64"):
        raise UsageError("--confine needs Linux on x86-64 or ARM64. Elsewhere, use the files in deploy/.")
    # The system's first, as PATH often begins with a project's own folders.
    if path := shutil.which("bwrap", path=os.pathsep.join(["/usr/bin", *os.get_exec_path()])):
        return path
    raise UsageError(
        "--confine needs bubblewrap, so the command was not run. Install the package bubblewrap."
    )


def _own_code() -> list[Path]:
    """Wherever the next `outgate` would find a program or a module."""
    names = [sys.executable, sys.prefix, sys.base_prefix, sys.argv[0], *sys.path, *os.get_exec_path()]
    names += [name for package in (outgate, outgate_addons, outgate_policies) for name in package.__path__]
    names += filter(None, [sys.pycache_prefix, site.USER_SITE if site.ENABLE_USER_SITE else None])
    return [Path(name).absolute() for name in names]


def _within(path: Path, folders: Collection[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _outermost(paths: Iterable[Path]) -> list[Path]:
    unique = set(paths)
    return [path for path in unique if unique.isdisjoint(path.parents)]


def _nearest(path: Path) -> Path:
    """The path, or else the folder in which it could be made."""
    return next(each for each in (path, *path.absolute().parents) if _identity(each))


def _folders_with_links(path: Path, depth: int = 40) -> Iterator[Path]:
    for step in (path, *path.parents):
        if depth and os.path.islink(step):  # noqa: PTH114 (never raises)
            yield step.parent.resolve()
            yield from _folders_with_links(step.parent.resolve() / step.readlink(), depth - 1)


def _tops(path: Path, private: Collection[Path]) -> list[Path]:
    """The entry of a private folder that holds the path, if any does."""
    if not _identity(path):
        return []
    forms = (Path(os.path.normpath(path.absolute())), path.resolve())
    return [step for form in forms for step in (form, *form.parents) if step.parent in private]


def _is_stored(path: Path) -> bool:
    """Unlike a pipe or /dev/null, from which a policy may come."""
    return bool(_identity(path)) and not (path.is_fifo() or path.is_char_device())


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
