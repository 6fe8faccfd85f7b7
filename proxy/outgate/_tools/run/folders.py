"""Where a run keeps its state.

Runs share the state folder's CA with `serve`, so that one `outgate trust` lasts. All else is in runs/N, the
first that no other run holds: audit logs outlive their run, and there are only as many as ever ran at once.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from outgate._base.errors import UsageError
from outgate._certs.ca import BORROWED, CertificateAuthority


@contextmanager
def claim_folder(state_dir: Path) -> Iterator[Path]:
    try:
        folder, claim = _claim(state_dir)
    except OSError as error:
        raise UsageError(
            f"cannot write to the state folder {state_dir}: {error.strerror}. "
            "Choose a folder that you can write to with --state-dir."
        ) from None
    try:
        yield folder
    finally:
        os.close(claim)


def shared_ca(state_dir: Path) -> Path:
    """The file that holds the CA's certificate and key. Call it once a folder is claimed."""
    lock = os.open(state_dir / "runs", os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # or two first runs would each make a CA
        # The clients of a `serve --ca-cert` would lose its ca.pem to a new CA.
        borrowed = (state_dir / BORROWED).exists() and not (state_dir / "ca-key.pem").exists()
        home = state_dir / "runs" if borrowed else state_dir
        if not (home / "ca-key.pem").exists():
            CertificateAuthority.load(home)
        return home / "ca-key.pem"
    finally:
        os.close(lock)


def _claim(state_dir: Path) -> tuple[Path, int]:
    numbers = count(1)
    while True:
        folder = state_dir / "runs" / str(next(numbers))
        for each in (state_dir, folder.parent, folder):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        claim = os.open(folder, os.O_RDONLY)
        with suppress(BlockingIOError):
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return folder, claim
        os.close(claim)
