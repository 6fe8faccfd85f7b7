"""The files and variables that a policy draws on, and a record of which were read."""

import os
import re
import stat
from pathlib import Path

from outgate_policies.model.limits import MIB
from outgate_policies.model.scope_errors import KeyPath, ScopeError
from outgate_policies.model.scope_spec import Spec

MAX_FILE_BYTES = 64 * MIB
# A name that is not found may be the secret itself, under the wrong key. Words seldom mix in digits so.
_LIKE_A_SECRET = re.compile(r"[^./]*?(?:\d[A-Za-z]{1,8}\d|[a-z]\d{0,8}[A-Z]|\d{6})[^.]{0,4096}")

type Stamp = tuple[int, int, int, int] | None


def stamp(path: Path) -> Stamp:
    """Changes whenever the file does, or a link on the way to it. None if it is missing or empty."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Sources:
    def __init__(self, policy: Path) -> None:
        # Links stay unresolved: Kubernetes updates a ConfigMap by pointing one elsewhere.
        self.policy = policy.absolute()
        self.files: dict[Path, Stamp] = {}
        self.variables: dict[str, None] = {}

    def read(self, path: Path, errors: str = "strict") -> str:
        """Raises ValueError with the cause."""
        # Stamped first, so that a write during the read counts as a change.
        self.files.setdefault(path, stamp(path))
        try:
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ValueError(error.strerror) from None
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES // MIB} MiB")
        try:
            return content.decode("utf-8-sig", errors)
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise ValueError(f"line {line} is not UTF-8 text. Save the file as UTF-8") from None

    def read_named(self, name: str, where: KeyPath, errors: str = "strict") -> tuple[Path, str]:
        path = self.policy.parent / os.path.expanduser(name.replace("\0", " "))  # noqa: PTH111 (never raises)
        try:
            return path, self.read(path, errors)
        except ValueError as error:
            shown = "the file that it names" if _LIKE_A_SECRET.fullmatch(name) else repr(str(path))
            raise ScopeError(where, f"cannot read {shown}: {error}") from None

    def optional(self, entry: Spec, key: str, where: KeyPath) -> str | None:
        """The value of `key`, `key_env` or `key_file`, whichever the entry has."""
        given = [name for name in (key, f"{key}_env", f"{key}_file") if name in entry.model_fields_set]
        if not given:
            return None
        where = (*where, given[-1])
        if len(given) > 1:
            raise ScopeError(where, f"`{given[0]}` is given too: keep one of them")
        value: str | None = getattr(entry, given[0])
        if value and given[0] == f"{key}_env":
            value = self.variable(value, where)
        elif value and given[0] == f"{key}_file":
            value = self.read_named(value, where)[1]
        elif value and re.fullmatch(r"\$\{\w+\}", value):
            raise ScopeError(where, f"variables are not expanded: write `{key}_env: NAME`")
        if not value or not value.strip():
            raise ScopeError(where, "the value is empty: fill it in, or take the key out")
        # Editors and `echo` end a file with a line break, and Kubernetes carries it into variables.
        return value.rstrip("\r\n")

    def required(self, entry: Spec, key: str, where: KeyPath) -> str:
        value = self.optional(entry, key, where)
        if value is None:
            raise ScopeError(where, f"give one of `{key}`, `{key}_env` and `{key}_file`")
        return value

    def variable(self, name: str, where: KeyPath) -> str:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ScopeError(where, "expected the name of an environment variable, with no `$`")
        self.variables[name] = None
        if name not in os.environ:
            shown = "that it names" if _LIKE_A_SECRET.fullmatch(name) else name
            raise ScopeError(where, f"the environment variable {shown} is not set: export it")
        if re.search("[\ud800-\udfff]", os.environ[name]):
            raise ScopeError(where, f"the environment variable {name} is not UTF-8 text")
        return os.environ[name]
