"""The package as a user gets it: in a new environment outside the checkout, with only what it declares."""

import subprocess
import sys
import tomllib

import httpx
import pytest
import yaml

from tests.run.harness import Runner, Served
from tests.support import clean_environment, free_port, needs, start
from tests.support.mcp_host import Host
from tests.support.programs import ROOT

pytestmark = pytest.mark.timeout(600)


OUTSIDE = dict.fromkeys(["PYTHONPATH", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE"])


def environment():
    return clean_environment(OUTSIDE)


def run(*command, cwd, status=0):
    """What it printed on standard output, or if it had to fail, on standard error."""
    result = subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stderr if status else result.stdout


def uv(*arguments, cwd):
    # With the whole environment, since the way to the package index may be in its proxy variables.
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=cwd, check=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One environment serves both installs, so that the dependencies are compiled once."""
    folder = tmp_path_factory.mktemp("install")
    uv("venv", "--python", sys.executable, "env", cwd=folder)
    return folder


def install(source, folder):
    """The folder of an environment with Outgate in it, and nothing that Outgate does not require."""
    flags = ["--exact", "--reinstall-package", "outgate", "--constraints", ROOT / "requirements.txt"]
    uv("pip", "install", "--python", "env", *flags, source, cwd=folder)
    return folder / "env"


@pytest.fixture(scope="module")
def installed(folder):
    uv("build", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    return install(wheel, folder)


def packaged_files(env):
    script = "from importlib.metadata import files; print(*files('outgate'))"
    names = run(env / "bin/python", "-c", script, cwd=env).split()
    return {name for name in names if ".dist-info/" not in name}


def test_the_version_is_the_same_wherever_it_is_stated(installed):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((ROOT / "deploy/helm/outgate/Chart.yaml").read_text())
    assert run(installed / "bin/outgate", "--version", cwd=installed) == f"outgate {version}\n"
    assert chart["appVersion"] == version and f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()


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
                    print((error.__cause__ or error.__context__ or error).name)
    """
    missing = run(installed / "bin/python", "-c", script, cwd=installed).split()
    assert {name.partition(".")[0] for name in missing} <= {"redis", "playwright", "mcp", "opentelemetry"}


def test_serve_answers_and_asks_for_a_login(installed, tmp_path, lab):
    site, port = lab.site("localhost", tls=False), free_port()
    flags = [
        "--listen",
        f"127.0.0.1:{port}",
        "--admin-listen",
        "127.0.0.1:0",
        "--state-dir",
        tmp_path / "state",
    ]
    start([installed / "bin/outgate", "serve", *flags], port=port, cwd=installed, env=environment())
    assert (
        "BEGIN CERTIFICATE" in httpx.get(f"http://127.0.0.1:{port}/ca.pem", trust_env=False, timeout=60).text
    )
    answer = httpx.get(site.url(), proxy=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
    assert answer.status_code == 407 and not site.connections


def as_installed(env, lab, folder):
    """A Runner for the installed command, an allowed site and another."""
    runner = Runner(lab, folder)
    runner.outgate = [env / "bin/outgate"]
    return runner, lab.site("shop.example"), lab.site("mail.example")


def check_run(env, lab, folder):
    runner, shop, mail = as_installed(env, lab, folder)
    script = "import httpx, sys; print(*(httpx.get(url, timeout=60).status_code for url in sys.argv[1:]))"
    command = [env / "bin/python", "-c", script, shop.url(), mail.url()]
    assert runner("--allow", shop.origin, "--", *command, env=OUTSIDE).stdout == "200 403\n"
    assert shop.paths == ["/"] and not mail.connections


def check_browser(env, lab, folder, playwright):
    runner, shop, mail = as_installed(env, lab, folder)
    page = Served(runner, "--allow", shop.origin, env=OUTSIDE).connect(playwright).new_page()
    assert [page.goto(site.url()).status for site in (shop, mail)] == [200, 403]
    assert not mail.connections


def check_mcp(env, lab, folder):
    runner, shop, mail = as_installed(env, lab, folder)
    runner.subcommand, variables = "mcp", runner.options(OUTSIDE)["env"]
    host = Host(runner.command("--allow", shop.origin), folder / "stderr", env=variables, cwd=runner.work)
    assert "\nok\n" in host.use("navigate", url=shop.url())
    assert "origin_not_allowed" in host.error("navigate", url=mail.url()) and not mail.connections


def test_run_lets_a_command_reach_only_what_is_allowed(installed, tmp_path, lab):
    check_run(installed, lab, tmp_path)


def test_browser_needs_no_extra(installed, tmp_path, lab, playwright):
    check_browser(installed, lab, tmp_path, playwright)


def test_mcp_asks_for_its_extra(installed):
    assert "pip install '.[mcp]'" in run(installed / "bin/outgate", "mcp", cwd=installed, status=2)


def test_a_collector_asks_for_its_extra(installed, tmp_path, lab):
    collector = lab.site("127.0.0.1", tls=False, granted=False)
    (policy := tmp_path / "otlp.yaml").write_text(f"events: {{otlp: {{url: '{collector.origin}'}}}}")
    flags = ["--policy", policy, "--state-dir", tmp_path / "own", "--listen", "127.0.0.1:0"]
    serve = [installed / "bin/outgate", "serve", *flags, "--admin-listen", "127.0.0.1:0"]
    assert "pip install '.[otlp]'" in run(*serve, cwd=installed, status=2)


def test_the_drill_asks_for_its_extra_and_runs_with_it(installed):
    drill = [installed / "bin/outgate", "drill", "--only=image", "--only=rebinding", "--only=sign-in"]
    assert "pip install '.[browser]'" in run(*drill, cwd=installed, status=2)
    # From the installed copy's own metadata, so that no index is ever asked for a package of our name.
    script = "from importlib.metadata import requires; print(*requires('outgate'), sep='\\n')"
    declared = run(installed / "bin/python", "-c", script, cwd=installed).splitlines()
    extra = [line.partition(";")[0] for line in declared if "browser" in line.partition(";")[2]]
    pins = ["--constraints", ROOT / "requirements-dev.txt"]
    uv("pip", "install", "--python", installed, *pins, *extra, cwd=installed)
    printed = run(*drill, "--chromium", needs("chromium"), cwd=installed)
    assert "0 of 2 attacks leaked. 1 of 1 harmless cases passed." in printed


def test_mcp_and_a_collector_work_with_their_extras(installed, folder, tmp_path_factory, lab):
    (wheel,) = folder.glob("*.whl")
    env = install(f"{wheel}[mcp,otlp]", folder)
    check_mcp(env, lab, tmp_path_factory.mktemp("mcp"))
    runner, shop, _ = as_installed(env, lab, tmp_path_factory.mktemp("otlp"))
    collector = lab.site("127.0.0.1", tls=False, granted=False)
    policy = {"events": {"otlp": {"url": collector.origin}}}
    script = "import httpx, sys; httpx.get(sys.argv[1], timeout=60)"
    command = [env / "bin/python", "-c", script, shop.url("/basket")]
    runner("--allow", shop.origin, "--", *command, policy=policy, env=OUTSIDE)
    assert collector.saw("/basket")


def test_an_install_from_git_has_the_files_of_the_wheel(installed, folder, tmp_path_factory, lab, playwright):
    """It takes the last commit, so it fails until new files are committed. Last, as it replaces the wheel."""
    needs("git")
    from_wheel = packaged_files(installed)
    from_git = install(f"outgate[mcp] @ git+{ROOT.as_uri()}", folder)
    assert packaged_files(from_git) == from_wheel
    check_run(from_git, lab, tmp_path_factory.mktemp("run"))
    check_browser(from_git, lab, tmp_path_factory.mktemp("browser"), playwright)
    check_mcp(from_git, lab, tmp_path_factory.mktemp("mcp"))
