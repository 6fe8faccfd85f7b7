"""The package as a user gets it: in a new environment outside the checkout, with only what it declares."""

import subprocess
import sys

import pytest

from tests.support import clean_environment, needs
from tests.support.programs import ROOT

pytestmark = pytest.mark.timeout(600)


def run(*command, cwd):
    environment = clean_environment({"PYTHONPATH": None, "VIRTUAL_ENV": None})
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def uv(*arguments, cwd):
    # With the whole environment, since the way to the package index may be in its proxy variables.
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=cwd, check=True)


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """The folder of a new environment with Outgate in it."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        uv("build", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
        (source,) = folder.glob("*.whl")
    else:
        needs("git")
        source = f"outgate @ git+{ROOT.as_uri()}"
    uv("venv", "--python", sys.executable, "env", cwd=folder)
    uv("pip", "install", "--python", "env", "--constraints", ROOT / "requirements.txt", source, cwd=folder)
    return folder / "env"


def test_the_demo_runs(installed):
    assert "The story held" in run(installed / "bin/outgate", "demo", cwd=installed)


def test_every_module_imports_from_the_installed_copy_or_asks_for_an_extra(installed):
    script = """if True:
        import importlib, pkgutil, sys
        for root in map(importlib.import_module, ["outgate", "outgate_addons", "outgate_policies"]):
            assert root.__file__.startswith(sys.prefix), root.__file__
            for module in pkgutil.walk_packages(root.__path__, root.__name__ + "."):
                try:
                    if not module.name.endswith("__main__"):
                        importlib.import_module(module.name)
                except ImportError as error:
                    print((error.__cause__ or error).name)
    """
    missing = run(installed / "bin/python", "-c", script, cwd=installed).split()
    assert {name.partition(".")[0] for name in missing} <= {"hiredis", "playwright"}
