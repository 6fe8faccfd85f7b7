"""Chromium under Playwright, with certificate checks on."""

import subprocess

from tests.support.lifetime import defer
from tests.support.programs import clean_environment, needs

HEADLESS = "chromium-headless-shell"
"""The build that Playwright itself runs headless. A context costs a third of what it does in `chromium`."""


def trusting_home(folder, *ca_files):
    """Make `folder` a HOME whose NSS database trusts these CAs."""
    database = folder / ".pki/nssdb"
    database.mkdir(parents=True)
    certutil = [needs("certutil"), "-d", f"sql:{database}"]
    subprocess.run([*certutil, "-N", "--empty-password"], check=True)
    for number, ca_file in enumerate(ca_files):
        subprocess.run([*certutil, "-A", "-t", "C,,", "-n", f"ca-{number}", "-i", ca_file], check=True)
    return folder


def launch(playwright, home, ca_file, *, direct=False, args=(), program=HEADLESS):
    """No name reaches the system's resolver: it fails, or with `direct` an .example name is loopback."""
    rules = ["MAP *.example 127.0.0.1"] if direct else []
    rules += ["MAP * ~NOTFOUND", "EXCLUDE 127.0.0.1"]
    browser = playwright.chromium.launch(
        executable_path=needs(program),
        env=clean_environment({"HOME": str(trusting_home(home, ca_file))}),
        args=[f"--host-resolver-rules={', '.join(rules)}", "--disable-quic", "--disable-gpu", *args],
    )
    defer(browser.close)
    return browser
