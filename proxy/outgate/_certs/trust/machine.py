"""Trust for every user of the machine: Chromium's policy file and the system's store."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from outgate._base.errors import UsageError
from outgate._base.state import write_atomically
from outgate._certs.trust.settings import ENTRY_PATTERN, entry_name

POLICY_FOLDERS = (Path("/etc/chromium/policies/managed"), Path("/etc/opt/chrome/policies/managed"))
_POLICY_FILE = "outgate.json"
_POLICY = "CACertificates"
# The folder of added CAs, the program that rebuilds the bundle from it, and its flags after a removal.
_SYSTEM_STORES: tuple[tuple[Path, str, list[str]], ...] = (
    (Path("/usr/local/share/ca-certificates"), "update-ca-certificates", ["--fresh"]),
    (Path("/etc/pki/ca-trust/source/anchors"), "update-ca-trust", []),
)


def add_policy(folder: Path, pem: bytes) -> str:
    path = folder / _POLICY_FILE
    encoded = base64.b64encode(x509.load_pem_x509_certificate(pem).public_bytes(Encoding.DER)).decode()
    for other in folder.glob("*"):
        # Chromium takes a policy from one file only, so one of the two lists would be dropped.
        if other != path and other.is_file() and f'"{_POLICY}"'.encode() in other.read_bytes():
            raise UsageError(f"{other} sets {_POLICY} already. Add this value to its list: {encoded}")
    listed = _listed(path)
    if encoded in listed:
        return f"Already trusted in {path}."
    for missing in [each for each in (*reversed(folder.parents), folder) if not each.exists()]:
        missing.mkdir()
        missing.chmod(0o755)  # whatever the umask, every user's browser must get in
    write_atomically(path, json.dumps({_POLICY: [*listed, encoded]}, indent=2).encode() + b"\n", 0o644)
    return f"Added the CA to {path}."


def remove_policy(folder: Path) -> list[str]:
    path = folder / _POLICY_FILE
    if not _listed(path):
        return []
    path.unlink()
    return [f"Removed {path}."]


def add_to_system(pem: bytes) -> str:
    folder, command = _system_store(removing=False)
    path = folder / f"{entry_name(pem)}.crt"
    write_atomically(path, pem, 0o644)
    _rebuild(command)
    return f"Added {path} and ran {' '.join(command)}."


def remove_from_system() -> list[str]:
    folder, command = _system_store(removing=True)
    paths = sorted(folder.glob(f"{ENTRY_PATTERN}.crt"))
    for path in paths:
        path.unlink()
    if paths:
        _rebuild(command)
    return [f"Removed {path} and ran {' '.join(command)}." for path in paths]


def _listed(path: Path) -> list[str]:
    """The CAs in our policy file. One that someone has added to is no longer ours to rewrite."""
    if not path.exists():
        return []
    try:
        policies = json.loads(path.read_bytes())
    except ValueError:
        policies = None
    match policies:
        case {"CACertificates": list(listed), **others} if not others:
            return listed
    raise UsageError(f"{path} is not as `outgate trust` writes it. Edit it yourself, or rename it.")


def _system_store(*, removing: bool) -> tuple[Path, list[str]]:
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
    for folder, name, flags in _SYSTEM_STORES:
        if folder.is_dir() and (program := shutil.which(name, path=search)):
            return folder, [program, *flags] if removing else [program]
    raise UsageError(
        "found neither update-ca-certificates nor update-ca-trust. "
        "Install the ca-certificates package, or add ca.pem with this system's own tool."
    )


def _rebuild(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise UsageError(f"the file was changed, but {command[0]} failed: {done.stderr.strip()}")
