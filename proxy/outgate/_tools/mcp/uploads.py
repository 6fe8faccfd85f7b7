"""The files that `--upload` offers. The model picks one by name from this list, and never gives a path."""

import os
import stat
from collections.abc import Collection
from pathlib import Path

from outgate._base.errors import UsageError
from outgate._tools.mcp.advice import listed
from outgate._tools.run.credentials import usual_credentials
from outgate._tools.run.paths import entries, identity, is_link, is_stored, real, within
from outgate.browser import BrowserError

LARGEST = 16 << 20
"""In bytes. In base64, that fits the default of limits.request_body_bytes."""


class Uploads:
    def __init__(self, given: Collection[Path], secrets: Collection[Path]) -> None:
        """Raises UsageError."""
        self._secrets = set(map(real, [*secrets, *usual_credentials(())]))
        for path in given:
            if not is_stored(path):
                raise UsageError(f"--upload: {path} is not a file or a folder. Check its spelling.")
            if within(real(path), self._secrets):
                raise UsageError(f"--upload: {path} is Outgate's own or holds credentials. It is never sent.")
        self._folders = [real(path) for path in given if path.is_dir()]
        self._files: dict[str, Path] = {}
        for path in (path for path in given if not path.is_dir()):
            if self._files.setdefault(path.name, real(path)) != real(path):
                raise UsageError(f"--upload: two files are called {path.name}. Rename one.")

    def offered(self) -> dict[str, Path]:
        """By name. Of a folder, the files directly in it now, but no link and nothing that is hidden."""
        secret = set(map(identity, self._secrets))  # which a hard link shares
        inside = (entry for folder in reversed(self._folders) for entry in sorted(entries(folder) or ()))
        found = {entry.name: entry for entry in inside if not entry.name.startswith(".")} | self._files
        return {
            name: path
            for name, path in found.items()
            if name.isprintable() and not is_link(path) and identity(path) not in secret and path.is_file()
        }

    def read(self, name: str) -> bytes:
        offered = self.offered()
        if name not in offered:
            raise BrowserError(f"No such file is offered. {self.describe()}")
        try:
            # It may have been swapped for a link or a pipe since it was listed.
            with os.fdopen(os.open(offered[name], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise BrowserError("It is no longer a file.")
                content = file.read(LARGEST + 1)
        except OSError as error:
            raise BrowserError(f"The file cannot be read: {error.strerror}.") from None
        if len(content) > LARGEST:
            raise BrowserError(f"The file is larger than {LARGEST >> 20} MiB.")
        return content

    def describe(self) -> str:
        if names := self.offered():
            return f"You may upload: {listed(names)}."
        return "You may upload nothing. Only the user can offer a file, with --upload."
