"""Questions about paths. A path that is missing, closed or a loop of links raises nothing."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

_MOST_LINKS = 40  # as in Linux


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def identity(path: Path) -> tuple[int, int] | None:
    """None if the path leads nowhere."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def is_stored(path: Path) -> bool:
    """A file or folder, unlike a pipe, a socket or /dev/null."""
    return bool(identity(path)) and (path.is_file() or path.is_dir())


def within(path: Path, folders: Collection[Path]) -> bool:
    return any(step in folders for step in (path, *path.parents))


def nearest(path: Path) -> Path:
    """The path, or else the folder in which it could be made."""
    return next(step for step in (path, *path.absolute().parents) if identity(step))


def entries(folder: Path) -> list[Path] | None:
    try:
        return list(folder.iterdir())
    except OSError:
        return None


def is_link(path: Path) -> bool:
    return os.path.islink(path)  # noqa: PTH114 (never raises)


def links_to(paths: Iterable[Path]) -> set[Path]:
    """Where each link lies that is followed on the way to one of the paths."""
    found: set[Path] = set()
    for _ in range(_MOST_LINKS):
        links = {real(link.parent) / link.name for path in paths for link in _links_in(path)} - found
        found |= links
        paths = [link.parent / link.readlink() for link in links]
    return found


def _links_in(path: Path) -> Iterator[Path]:
    return filter(is_link, (path.absolute(), *path.absolute().parents))


def is_closed(path: Path) -> bool:
    """Whether another user's folder bars the way. In a sandbox, that stops root too."""
    groups = {os.getegid(), *os.getgroups()}
    return os.geteuid() == 0 and any(
        status.st_uid and not status.st_mode & (stat.S_IXGRP if status.st_gid in groups else stat.S_IXOTH)
        for status in (folder.stat() for folder in path.parents if identity(folder))
    )
