"""What a confined command sees of the machine's files.

The view is a table of mounts, in which the nearest one at or above a path decides. There are two ways to hide
a path. A cover is mounted over it, but Linux takes a cover off when the path is replaced from outside, and a
path that does not exist yet cannot have one. So wherever it can be, the folder around the path is rebuilt
from its other entries instead, and nothing that is put there later shows. Only a read-only folder can be:
what the command made in a rebuilt one would be lost.
"""

import os
import site
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import outgate
import outgate_addons
import outgate_policies
from outgate._base.errors import UsageError
from outgate._tools.run.paths import entries, identity, is_closed, is_link, links_to, nearest, real, within

_ROOT = Path("/")
_KERNEL = ("/dev", "/proc")
_PRIVATE = ("/tmp", "/var/tmp", "/run")
# Bubblewrap's time grows with the square of its mounts: this many take over half a second.
_MOST_ENTRIES = 600


class Mount(Enum):
    READ = auto()
    WRITE = auto()
    LINK = auto()
    """A copy of a link. Mounting what it leads to would give that a second path, with nothing hidden."""
    KERNEL = auto()
    PRIVATE = auto()
    HIDDEN = auto()
    REBUILT = auto()
    COPIED = auto()
    """A rebuilt folder that is writable, or a file in it. Changes end with the run."""


class CannotConfine(UsageError):
    def __init__(self, cause: str, what: str = "the command") -> None:
        super().__init__(
            f"cannot confine {what}, so it was not run: {cause}\n"
            "outgate: --no-confine runs it anyway, able to go round the proxy and to read all your files."
        )
        self.cause = cause


@dataclass(frozen=True, kw_only=True)
class Wishes:
    secrets: Collection[Path]
    """Hidden, with all that is in them."""
    credentials: Collection[Path]
    """Hidden, but for what is shown in them."""
    shown: Collection[Path]
    writable: Collection[Path]
    needed: Collection[Path]
    """Visible even in a private folder. Nothing runs if one is hidden."""
    arguments: Collection[Path]
    """Visible even in a private folder, unless they are hidden."""
    copied: Collection[Path]
    """Folders that a program can read only if it can also write to them."""


class View:
    """Everything is read-only, but for what is writable (or else the working folder) and private folders."""

    def __init__(self, wishes: Wishes) -> None:
        self.folder = Path.cwd()
        self.mounts = {_ROOT: Mount.READ} | {Path(name): Mount.KERNEL for name in _KERNEL}
        self._secrets = set(map(real, wishes.secrets))
        self.shown = set(map(real, wishes.shown))
        self.hidden = self._secrets | set(map(real, wishes.credentials))
        self._check(wishes)

        own = [*_own_code(), *wishes.needed]
        self._open_for_writing(wishes, own)
        self._make_private([self.folder, *own, *wishes.arguments])
        self._hide_and_show()
        self.mounts |= {link: Mount.LINK for link in links_to(wishes.shown) if not self.is_visible(link)}
        self._copy_folders(map(real, wishes.copied))
        self._rebuild_folders()

    def at(self, path: Path) -> Mount:
        return next(self.mounts[step] for step in (path, *path.parents) if step in self.mounts)

    def is_visible(self, path: Path) -> bool:
        return self.at(path) in (Mount.READ, Mount.WRITE, Mount.REBUILT, Mount.COPIED)

    def is_rebuilt(self, folder: Path) -> bool:
        return self.mounts.get(folder) in (Mount.REBUILT, Mount.COPIED)

    def hiding(self, path: Path) -> Path | None:
        """The hidden path that keeps this real one from the command."""
        steps = (path, *path.parents)
        rules = self._secrets if within(path, self._secrets) else self.hidden | self.shown
        rule = next((step for step in steps if step in rules), None)
        return rule if rule in self.hidden else None

    def _check(self, wishes: Wishes) -> None:
        for path in wishes.shown:
            if self.at(real(path)) is Mount.KERNEL:
                raise UsageError(f"--show: the sandbox has its own /dev and /proc, so it cannot show {path}.")
            if within(real(path), self._secrets):
                raise UsageError(f"--show: {path} is Outgate's own or under --hide, and is never shown.")
        for path in map(real, [self.folder, Path(sys.executable), *wishes.needed, *wishes.writable]):
            if hidden := self.hiding(path):
                remedy = "Use another path" if hidden in self._secrets else f"Add --show {hidden}"
                where = "" if hidden == path else f" with {hidden}"
                raise CannotConfine(f"it needs {path}, which is hidden{where}. {remedy}.")

    def _open_for_writing(self, wishes: Wishes, own: Collection[Path]) -> None:
        wanted = set(map(real, wishes.writable))
        if not wanted and not real(Path.home()).is_relative_to(self.folder):
            wanted = {self.folder}
        # What leads to a file matters as much as the file: the next run would follow a changed link.
        fixed = {real(nearest(path)) for path in [*own, *wishes.secrets]}
        fixed |= {link.parent for link in links_to([*own, *wishes.secrets, *wishes.credentials])}
        # Under `python -m`, the working folder is searched for modules, but what is below it is the user's.
        code = {real(path) for path in own if identity(path)} - {self.folder}
        self._writable = {path for path in wanted if path not in fixed and not within(path, code)}
        for path in wanted - self._writable if wishes.writable else ():
            raise UsageError(
                f"--writable: Outgate's own code, or what it hides, depends on {path}. Name another."
            )

        self.mounts |= dict.fromkeys(self._writable, Mount.WRITE)
        self.mounts |= {path: Mount.READ for path in fixed if within(path, self._writable)}
        # A mount point cannot be renamed, so no folder on the way can be swapped for another.
        ways = {parent for path in fixed | set(filter(identity, self.hidden)) for parent in path.parents}
        self.mounts |= {path: Mount.WRITE for path in ways if self.at(path) is Mount.WRITE}

    def _make_private(self, kept: Collection[Path]) -> None:
        private = {real(Path(name)) for name in _PRIVATE if Path(name).is_dir()} - {self.folder}
        private = {path for path in private if not within(path, self._writable)}
        self.mounts |= dict.fromkeys(private, Mount.PRIVATE)
        kept = list(filter(identity, kept))
        for path in [*map(real, kept), *links_to(kept)]:
            for top in (step for step in (path, *path.parents) if step.parent in private):
                self.mounts.setdefault(top, _as_it_is(top))
        if not self.is_visible(self.folder):
            self.mounts[self.folder] = Mount.READ

    def _hide_and_show(self) -> None:
        before = {path: self.at(path) for path in self.shown}
        self.mounts = {path: how for path, how in self.mounts.items() if not self.hiding(path)}
        for path in sorted(self.hidden | self.shown):  # a folder before what is in it
            if path in self.shown and not self.is_visible(path):
                self.mounts[path] = Mount.WRITE if before[path] is Mount.WRITE else Mount.READ
            elif path not in self.shown and self.is_visible(path):
                self.mounts[path] = Mount.HIDDEN

    def _copy_folders(self, folders: Iterable[Path]) -> None:
        for folder in filter(self.is_visible, folders):
            if (found := entries(folder)) and folder not in self._writable and not is_closed(found[0]):
                self.mounts[folder] = Mount.COPIED
                for entry in _usable(found):
                    is_file = not is_link(entry) and entry.is_file() and os.access(entry, os.R_OK)
                    self.mounts.setdefault(entry, Mount.COPIED if is_file else _as_it_is(entry))

    def _rebuild_folders(self) -> None:
        around = {nearest(path.parent) for path, how in self.mounts.items() if how is Mount.HIDDEN}
        room = _MOST_ENTRIES
        for folder in sorted(path for path in around - {_ROOT} if self.at(path) is Mount.READ):
            if (found := entries(folder)) is not None and len(found) <= room:
                room -= len(found)
                self.mounts[folder] = Mount.REBUILT
                for entry in _usable(found):
                    self.mounts.setdefault(entry, _as_it_is(entry))


def _as_it_is(path: Path) -> Mount:
    return Mount.LINK if is_link(path) else Mount.READ


def _usable(found: Iterable[Path]) -> list[Path]:
    """Not a dead network mount, at which bubblewrap would give up."""
    return [entry for entry in found if is_link(entry) or identity(entry)]


def _own_code() -> list[Path]:
    """Wherever the next `outgate` would find a program or a module."""
    names = [sys.executable, sys.prefix, sys.base_prefix, sys.argv[0], *sys.path, *os.get_exec_path()]
    names += [name for package in (outgate, outgate_addons, outgate_policies) for name in package.__path__]
    names += filter(None, [sys.pycache_prefix, site.USER_SITE if site.ENABLE_USER_SITE else None])
    return [Path(name).absolute() for name in names]
