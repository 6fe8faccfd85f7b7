"""The state folder: its lock, the secrets generated into it, and the keys derived from them."""

import fcntl
import hmac
import os
import re
import secrets
import tempfile
from pathlib import Path
from typing import Self

from outgate._base.errors import UsageError

_SHORTEST = 16
_SECRET = ("OUTGATE_SECRET", "secret")
_ADMIN_TOKEN = ("OUTGATE_ADMIN_TOKEN", "admin-token")
_REMEDY = "Choose a folder that you can write to with --state-dir."


class StateDir:
    """A state folder that this process alone is using."""

    def __init__(self, path: Path, secret: bytes, admin_token: str, lock: int) -> None:
        self.path = path
        self.secret = secret
        self.admin_token = admin_token
        self._lock: int | None = lock

    @classmethod
    def open(cls, path: Path) -> Self:
        path = path.expanduser().absolute()
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _make_private(path)
                secret = _read_or_generate(path, *_SECRET)
                token = _check_token(_read_or_generate(path, *_ADMIN_TOKEN))
            except BaseException:
                os.close(lock)
                raise
        except BlockingIOError:
            raise UsageError(
                f"another Outgate is using the state folder {path}. "
                "Stop it, or give this one its own with --state-dir."
            ) from None
        except FileExistsError:
            raise UsageError(f"the state folder {path} is a file. {_REMEDY}") from None
        except OSError as error:
            raise UsageError(
                f"cannot write to the state folder {path}: {error.strerror}. {_REMEDY}"
            ) from None
        return cls(path, secret, token, lock)

    def key(self, purpose: str) -> bytes:
        """32 bytes for one purpose, the same wherever the secret is the same."""
        return _derive(self.secret, purpose)

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "outgate"


def read_admin_token(path: Path) -> str:
    """The admin token of the Outgate that uses this folder, which may be running."""
    return _check_token(_require(path, *_ADMIN_TOKEN))


def read_key(path: Path, purpose: str) -> bytes:
    """What `StateDir.key` gives the Outgate that uses this folder, which may be running."""
    return _derive(_require(path, *_SECRET), purpose)


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """After a crash the file holds the old content or the new, and it never has a wider mode."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(temporary).replace(path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
    sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_private(path: Path) -> None:
    # A mounted volume belongs to someone else, and a sticky folder such as /tmp is everyone's.
    # Neither is ours to close; there the files' own modes protect them.
    status = path.stat()
    if status.st_uid == os.geteuid() and status.st_mode & 0o077 and not status.st_mode & 0o1000:
        path.chmod(status.st_mode & 0o700)


def _derive(secret: bytes, purpose: str) -> bytes:
    return hmac.digest(secret, b"outgate key v1: " + purpose.encode(), "sha256")


def _read(path: Path, variable: str, name: str) -> bytes | None:
    if variable in os.environ:
        value, where, undo = os.fsencode(os.environ[variable]), variable, "unset it"
    else:
        try:
            value, where, undo = (path / name).read_bytes(), str(path / name), "delete it"
        except FileNotFoundError:
            return None
    # A value from `echo` or a Kubernetes Secret often ends in a line break that its other copies lack.
    value = value.strip()
    if len(value) < _SHORTEST:
        raise UsageError(
            f"{where} is {'too short' if value else 'empty'}. Give it at least {_SHORTEST} random characters "
            f"(`openssl rand -hex 32`), or {undo} to have one generated."
        )
    return value


def _read_or_generate(path: Path, variable: str, name: str) -> bytes:
    value = _read(path, variable, name)
    if value is None:
        value = secrets.token_hex(32).encode()
        write_atomically(path / name, value + b"\n")
    return value


def _require(path: Path, variable: str, name: str) -> bytes:
    path = path.expanduser()
    try:
        if value := _read(path, variable, name):
            return value
        cause = "it does not exist"
    except OSError as error:
        cause = str(error.strerror)
    raise UsageError(
        f"cannot read {path / name}: {cause}. Set {variable}, or name the proxy's folder with --state-dir."
    )


def _check_token(token: bytes) -> str:
    if not re.fullmatch(rb"[!-~]+", token):
        raise UsageError("OUTGATE_ADMIN_TOKEN travels in a header: use printable ASCII with no spaces.")
    return token.decode()
