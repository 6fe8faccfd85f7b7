"""Honest work under the default: the recipes and a bare Chromium, beside a hidden everyday profile."""

import sys

import pytest

from outgate._certs.trust import add_to_nss
from tests.recipes.harness import RECIPES, chromium_launcher, install_node_packages, python
from tests.support import needs


@pytest.fixture
def shop(lab):
    shop = lab.site("shop.example")
    shop.route("/", "<h1>Red shoes</h1>")
    return shop


def test_playwright_starts_a_browser_from_its_cache(anyone, shop):
    for folder in (".cache/ms-playwright", ".cache/chromium", ".config/chromium/Default"):
        (anyone.home / folder).mkdir(parents=True)
    env = {"CHROMIUM": chromium_launcher(anyone.home / ".cache/ms-playwright")}
    done = anyone("--allow", shop.origin, *python("with_playwright.py"), shop.url("/"), env=env)
    assert done.stdout == "Red shoes\n", done.stderr


@pytest.mark.parametrize(
    "name",
    ["selenium.py", "playwright.mjs", "puppeteer.mjs", "requests.py", "httpx.py", "curl.sh"],
)
def test_a_recipe_runs_as_its_first_lines_say(run, shop, name):
    recipe = RECIPES / f"with_{name}"
    if recipe.suffix == ".mjs":
        install_node_packages("--omit=optional")
    program = {".py": sys.executable, ".sh": "sh"}.get(recipe.suffix) or needs("node")
    flags = ["--listener"] if "outgate run --listener" in recipe.read_text() else []
    env = {"CHROMIUM": chromium_launcher(run.folder), "CHROMEDRIVER": needs("chromedriver")}
    done = run(*flags, "--allow", shop.origin, "--", program, recipe, shop.url("/"), env=env)
    assert "Red shoes" in done.stdout, done.stderr


def test_a_tools_folder_is_private_unless_the_caller_names_one(run):
    command = ["sh", "-c", 'mkdir "$BROWSER_USE_CONFIG_DIR" "$PWTEST_SERVER_REGISTRY"']
    assert run(*command, env={"BROWSER_USE_CONFIG_DIR": "mine"}).returncode == 0
    assert (run.work / "mine").is_dir()
    assert run(*command).returncode == 0


@pytest.mark.parametrize("database", [".pki/nssdb", ".local/share/pki/nssdb"])
def test_a_bare_chromium_trusts_the_ca_in_its_database(run, shop, database):
    needs("certutil")
    (run.home / ".config/chromium/Default").mkdir(parents=True)
    script = '"$0" --headless --proxy-server="$OUTGATE_LISTENER_URL" --dump-dom "$1"'
    command = [
        "--listener",
        "--allow",
        shop.origin,
        "sh",
        "-c",
        script,
        chromium_launcher(run.work),
        shop.url("/"),
    ]
    assert "Red shoes" not in run(*command).stdout and not shop.connections
    add_to_nss(run.home / database, (run.state_dir / "ca.pem").read_bytes())
    done = run(*command)
    assert "Red shoes" in done.stdout, done.stderr
