import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import pytest

from tests.run.harness import Runner
from tests.support import defer, needs
from tests.support.programs import ROOT

NOBODY = 65534


@pytest.fixture
def run(lab, tmp_path):
    return Runner(lab, tmp_path)


@pytest.fixture(params=["root", "unprivileged"])
def anyone(request, lab):
    """A Runner for each kind of user, whichever kind runs the tests."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    defer(lambda: shutil.rmtree(folder))
    run = Runner(lab, folder)
    if request.param == "root" and os.geteuid():
        run.outgate[:0] = [needs("unshare"), "--map-root-user"]
    elif request.param == "unprivileged" and not os.geteuid():
        run.outgate[:0] = _as_nobody(folder)
    return run


def _as_nobody(folder):
    """In a mount namespace that shows Python and the checkout, even if they are in root's home."""
    view = []
    for path in {Path(sys.base_prefix).resolve(), ROOT}:
        if closed := [each for each in path.parents if not each.stat().st_mode & stat.S_IXOTH]:
            view[:0] = ["--tmpfs", closed[-1]]
            view += ["--dir", path, "--ro-bind", path, path]
    become = f'chown -R {NOBODY} "$0" && exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups "$@"'
    needs("setpriv")
    return [needs("bwrap"), "--dev-bind", "/", "/", *view, "--cap-add", "ALL", "sh", "-c", become, folder]
