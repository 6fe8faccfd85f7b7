"""Wherever the sandbox cannot be made, nothing runs, and the error gives the cause and the way on."""

import os
import shutil
import sys

import pytest

from tests.support import needs


def with_bwrap_as(path):
    """Starts Outgate in a mount namespace of its own, where this file stands for bubblewrap."""
    return [needs("bwrap"), "--dev-bind", "/", "/", "--ro-bind", path, needs("bwrap")]


def with_program(run, text):
    (path := run.folder / "stand-in").write_text(text)
    path.chmod(0o755)
    return with_bwrap_as(path)


def with_none_of(kind):
    withheld = f'echo 0 > /proc/sys/user/max_{kind}_namespaces && exec "$@"'  # in this new namespace alone
    return [needs("unshare"), "--map-root-user", "sh", "-c", withheld, "sh"]


def with_a_failing_mount(run):
    copy = shutil.copy(needs("bwrap"), run.folder)
    return with_program(run, f'#!/bin/sh\nexec {copy} --ro-bind {run.folder}/gone /mnt "$@"')


def on_macos(run):
    code = "import sys, outgate._tools.run.runner, outgate._cli as cli; sys.platform = 'darwin'; "
    return [sys.executable, "-c", code + "del sys.argv[0]; cli.main()"]


CAUSES = {
    "another system": (on_macos, "needs Linux"),
    "another processor": (lambda run: [needs("setarch"), "linux32"], "x86-64 or ARM64"),
    "no bubblewrap": (lambda run: with_bwrap_as(os.devnull), "Install the package bubblewrap"),
    "broken bubblewrap": (lambda run: with_program(run, "not a program"), "Exec format error"),
    "killed bubblewrap": (lambda run: with_program(run, "#!/bin/sh\nkill -9 $$"), "signal 9"),
    "no user namespaces": (lambda run: with_none_of("user"), "bwrap: Creating new namespace failed"),
    "no network namespaces": (lambda run: with_none_of("net"), "bwrap: Creating new namespace failed"),
    "failing mount": (with_a_failing_mount, "gone: No such file"),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_nothing_runs_until_no_confine_is_given(run, lab, cause):
    site, (before, said) = lab.site("shop.example"), CAUSES[cause]
    run.outgate[:0] = before(run)
    command = [
        "--allow",
        site.origin,
        "--",
        "sh",
        "-c",
        'touch ran; "$0" -s "$1"',
        needs("curl"),
        site.url("/"),
    ]
    done = run(*command)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert said in done.stderr and "was not run" in done.stderr and "--no-confine" in done.stderr
    assert not site.connections and not (run.work / "ran").exists()
    assert run("--no-confine", *command).returncode == 0
    assert site.paths == ["/"]


def test_nothing_runs_in_a_hidden_folder_until_it_is_shown(run):
    (folder := run.home / ".aws").mkdir()
    done = run("touch", "ran", cwd=folder)
    assert done.returncode == 2 and f"--show {folder}" in done.stderr and "--no-confine" in done.stderr
    assert not (folder / "ran").exists()
    assert run("--show", ".", "touch", "ran", cwd=folder).returncode == 0
    assert (folder / "ran").exists()
