"""What `outgate trust` does for each kind of client. Each function yields its changes as it makes them."""

import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from outgate._base.errors import UsageError
from outgate._base.state import write_atomically
from outgate._certs.trust import machine, nss, settings


def add(target: str, pem: bytes, folder: Path | None) -> Iterator[str]:
    if target == "system":
        yield machine.add_to_system(pem)
        return
    places = [folder] if folder else _places(target)
    if not places:
        raise UsageError("found no Firefox profile. Start Firefox once, or name a profile with --folder.")
    for place in places:
        yield machine.add_policy(place, pem) if target == "chromium-policy" else nss.add_to_nss(place, pem)


def remove(target: str, folder: Path | None) -> Iterator[str]:
    if target == "system":
        yield from machine.remove_from_system()
    elif target == "env":
        for path in _saved_folder().glob(f"{settings.ENTRY_PATTERN}.pem"):
            path.unlink()
            yield f"Removed {path}."
    elif target != "spki":
        for place in [folder] if folder else _places(target):
            yield from (
                machine.remove_policy(place) if target == "chromium-policy" else nss.remove_from_nss(place)
            )


def save(pem: bytes) -> Path:
    """Give a CA that came over the network a file for the variables to name."""
    path = _saved_folder() / f"{settings.entry_name(pem)}.pem"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, pem, 0o644)
    return path


def exports(ca_path: Path) -> str:
    variables = settings.trust_variables(ca_path)
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


def _places(target: str) -> list[Path]:
    if target == "firefox":
        return nss.firefox_databases(Path.home())
    if sys.platform == "darwin":
        raise UsageError(
            "Chromium on macOS reads the keychain. Use `outgate trust spki`, or add ca.pem there."
        )
    return nss.chromium_databases(Path.home()) if target == "chromium" else list(machine.POLICY_FOLDERS)


def _saved_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "outgate"
