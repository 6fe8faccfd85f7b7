"""Starts a Chromium that trusts the CA and has no way out but the proxy."""

import asyncio
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from playwright.async_api import Browser, BrowserType, Error

from outgate._base.chromium_flags import CHROMIUM_FLAGS
from outgate._certs.trust.nss import add_to_nss
from outgate._certs.trust.settings import spki_hash
from outgate.browser._errors import BrowserError

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
# The agent's environment holds its keys, and the browser runs strangers' code.
_INHERITED = (
    "PATH",
    "LANG",
    "LC_",
    "TZ",
    "TMPDIR",
    "DISPLAY",
    "WAYLAND_",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
    "LD_",
)


def find_chromium(kind: BrowserType, given: str | os.PathLike[str] | None) -> str | None:
    """The one given, or else Playwright's, or else the one on PATH."""
    names = [kind.executable_path, *_PROGRAMS] if given is None else [os.fspath(given)]
    return next(filter(None, map(shutil.which, names)), None)


async def launch(
    kind: BrowserType,
    program: str,
    proxy_host: str,
    ca_pem: bytes,
    home: Path,
    *,
    headless: bool,
    sandbox: bool,
    flags: Sequence[str] = (),
) -> Browser:
    # The proxy resolves every name, so a look-up in the browser could only be a way round it.
    no_names = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {proxy_host}"
    environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    try:
        return await kind.launch(
            executable_path=program,
            headless=headless,
            chromium_sandbox=sandbox,
            args=[*CHROMIUM_FLAGS, *flags, no_names, *await asyncio.to_thread(_trust, home, ca_pem)],
            env={**environment, "HOME": str(home)},
        )
    except Error as error:
        remedy = "Where it cannot make its sandbox, as in many containers, pass sandbox=False."
        raise BrowserError(f"Chromium did not start. {remedy}") from error


def _trust(home: Path, pem: bytes) -> list[str]:
    """Trust the CA in this browser alone. Returns the flags that it needs for that."""
    if sys.platform == "linux" and shutil.which("certutil"):
        add_to_nss(home / ".pki/nssdb", pem)
        return []
    return [f"--ignore-certificate-errors-spki-list={spki_hash(pem)}"]
