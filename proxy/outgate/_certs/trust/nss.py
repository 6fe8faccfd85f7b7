"""The NSS databases in which Firefox, and Chromium on Linux, keep the CAs that a user added."""

import os
import shutil
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

from cryptography import x509

from outgate._base.errors import UsageError
from outgate._certs.trust.settings import ENTRY_PATTERN, entry_name

_FIREFOX_ROOTS = (
    ".mozilla/firefox",
    ".config/mozilla/firefox",
    "snap/firefox/common/.mozilla/firefox",
    ".var/app/org.mozilla.firefox/.mozilla/firefox",
    "Library/Application Support/Firefox/Profiles",
)


def chromium_databases(home: Path) -> list[Path]:
    """Those that exist, or else the one that every version reads."""
    data = Path(os.environ.get("XDG_DATA_HOME") or home / ".local/share")
    snap = home / "snap/chromium/current"
    known = [home / ".pki/nssdb", data / "pki/nssdb", snap / ".pki/nssdb", snap / ".local/share/pki/nssdb"]
    found = [path for path in known if path.is_dir()]
    # Making the first beside an existing second would hide the user's own certificates from Chromium.
    return found if set(found) & set(known[:2]) else [known[0], *found]


def firefox_databases(home: Path) -> list[Path]:
    return sorted(path.parent for root in _FIREFOX_ROOTS for path in (home / root).glob("*/cert9.db"))


def add_to_nss(database: Path, pem: bytes) -> str:
    """Trust the CA for websites, and make the database if there is none."""
    if not (database / "cert9.db").exists():
        _program()
        database.mkdir(mode=0o700, parents=True, exist_ok=True)
        _certutil(database, "-N", "--empty-password")
    wanted = x509.load_pem_x509_certificate(pem)
    # A company's root may be there under its own name, and must not become ours to remove.
    for name, trust in _entries(database):
        if wanted not in x509.load_pem_x509_certificates(_certutil(database, "-L", "-a", "-n", name)):
            continue
        if "C" in trust.partition(",")[0]:
            return f"Already trusted in {database}, as {name!r}."
        if name != entry_name(pem):  # certutil would keep that name, where --undo could not find it
            raise UsageError(
                f"{database} holds this CA as {name!r}, not trusted for websites. "
                "Trust or remove that entry in the browser's certificate settings."
            )
    _certutil(database, "-A", "-a", "-t", "C,,", "-n", entry_name(pem), stdin=pem)
    return f"Added {entry_name(pem)} to {database}."


def remove_from_nss(database: Path) -> list[str]:
    if not (database / "cert9.db").exists():
        return []
    names = [name for name, _ in _entries(database) if fnmatchcase(name, ENTRY_PATTERN)]
    for name in names:
        _certutil(database, "-D", "-n", name)
    return [f"Removed {name} from {database}." for name in names]


def _entries(database: Path) -> list[tuple[str, str]]:
    """Each certificate's nickname and trust flags."""
    rows = (line.rsplit(maxsplit=1) for line in os.fsdecode(_certutil(database, "-L")).splitlines())
    return [(row[0], row[1]) for row in rows if len(row) == 2 and row[1].count(",") == 2]


def _program() -> str:
    if path := shutil.which("certutil"):
        return path
    raise UsageError(
        "certutil is missing. Install libnss3-tools (Debian, Ubuntu), nss-tools (Fedora) or nss (Homebrew), "
        "or use `outgate trust spki`, which needs no program."
    )


def _certutil(database: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    # An empty password file makes a locked database fail at once, where it would wait at a prompt.
    command = [_program(), "-d", f"sql:{database}", "-f", os.devnull, *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(
            f"cannot change {database} ({said}). If it has a password, import ca.pem in the browser."
        )
    return done.stdout
