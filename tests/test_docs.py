"""The manual's examples run, and its links and tables are true."""

import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import typer
import yaml

from outgate._base.chromium_flags import CHROMIUM_FLAGS
from outgate._cli import build_app
from outgate._config import load_policy
from outgate._config.models import PolicyFile
from outgate_addons.exchange.refusals import WORDINGS
from outgate_policies.model.verdict import Reason
from tests.support import OUTGATE, clean_environment, needs
from tests.support.browser import trusting_home

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "SECURITY.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.S | re.M)
    return [textwrap.dedent(block) for block in found]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), target


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()

    assert [page.name for page in PAGES[3:] if f"docs/{page.name}" not in readme] == []


POLICIES = [
    pytest.param(block, id=f"{page.name}-{number}")
    for page in PAGES
    for number, block in enumerate(blocks(page, "yaml"))
    if isinstance(keys := yaml.safe_load(block), dict) and keys.keys() & PolicyFile.model_fields.keys()
]


@pytest.mark.parametrize("text", POLICIES)
def test_policy_examples_load(text, tmp_path, monkeypatch, lab):
    def value_for(key):
        return "https://hooks.example" if key == "url" else "vq7Hn2Xk9Lp4Zt8Rw3BcJm5TfY6d"

    for key, variable in re.findall(r"(\w+)_env: (\w+)", text):
        monkeypatch.setenv(variable, value_for(key))
    for key, name in re.findall(r"(\w+)_file: ([\w./-]+)", text):
        (tmp_path / Path(name).name).write_text(value_for(key))
        text = text.replace(name, Path(name).name)
    (tmp_path / "blocked-hosts.txt").write_text("0.0.0.0 ads.example\n")
    text = re.sub(r"upstream_ca: \S+", f"upstream_ca: {lab.ca.path}", text)
    (tmp_path / "policy.yaml").write_text(text)

    assert load_policy(tmp_path / "policy.yaml").files


@each_page
def test_command_lines_name_real_commands_and_flags(page):
    text = page.read_text().replace("\\\n", " ")
    lines = re.findall(r"(?:^ {4}|^\$ |`|\$\()outgate (?!key )([a-z][^`\n)|#]*)", text, re.M)
    lines += [
        line for block in blocks(page, "sh") for line in re.findall(r"^outgate ([^|#\n]+)", block, re.M)
    ]
    top = typer.main.get_command(build_app())
    for line in lines:
        command, words = top, re.split(r" --(?: |$)", line)[0].split()
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands.get(words.pop(0))
            assert command, line
        flags = {
            flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)
        }
        used = set(re.findall(r"(?<!\S)--[a-z][a-z-]*", " ".join(words)))
        assert used <= flags | {"--help"}, line


def test_the_reference_lists_every_command_and_serve_flag():
    text, top = (ROOT / "docs/cli.md").read_text(), typer.main.get_command(build_app())

    assert set(re.findall(r"^\| \[?`outgate ([\w-]+)`", text, re.M)) == set(top.commands)
    assert [flag.opts for flag in top.commands["serve"].params if f"`{flag.opts[0]} " not in text] == []


def test_the_reference_lists_every_reason_in_order_with_its_status():
    rows = re.findall(r"^\| `(\w+)` \| (\d+)", (ROOT / "docs/refusals.md").read_text(), re.M)

    assert rows == [(reason, str(WORDINGS[reason].status)) for reason in Reason if reason is not Reason.NONE]


@each_page
def test_python_examples_compile(page):
    for block in blocks(page, "python"):
        assert compile(block, page.name, "exec", flags=0x2000)  # top-level `await` is allowed


@pytest.fixture
def as_a_reader(proxy, lab, tmp_path):
    """Runs an example with a lab site in place of its public one."""
    site = lab.site("example.com")
    environment = {
        "OUTGATE_ADMIN_URL": proxy.admin_url,
        "OUTGATE_ADMIN_TOKEN": proxy.admin_token,
        "HOME": str(trusting_home(tmp_path / "home", proxy.ca_path)),
    }

    def run(*command):
        words = [re.sub(r"(?:example\.com|shop\.example)", site.authority, str(word)) for word in command]
        done = subprocess.run(words, env=clean_environment(environment), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert site.paths[:1] == ["/"]
        return done.stdout

    return run


def test_the_readme_s_browser_example_runs(as_a_reader):
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    launch = f"executable_path={needs('chromium')!r}, args={flags} + "
    code = re.sub(r'executable_path="[^"]+", args=', launch, blocks(ROOT / "README.md", "python")[0])

    assert as_a_reader(sys.executable, "-c", code).split() == ["200", "403"]


def test_every_browser_recipe_has_the_flags():
    recipes = [path.read_text() for path in (ROOT / "examples/recipes").glob("with_*")]
    for text in (text for text in recipes if "CHROMIUM" in text):
        assert [flag for flag in CHROMIUM_FLAGS if flag not in text] == []


def test_the_api_s_client_example_runs(as_a_reader):
    assert as_a_reader(sys.executable, "-c", blocks(ROOT / "docs/api.md", "python")[0]) == ""


def test_the_readme_s_run_example_runs(as_a_reader, proxy):
    needs("curl")
    needs("bwrap")
    [line] = [block for block in blocks(ROOT / "README.md", "sh") if block.startswith("outgate run")]
    program, command, *rest = shlex.split(line.splitlines()[0])

    assert as_a_reader(sys.executable, "-m", program, command, "--policy", proxy.policy_path, *rest) == "ok"


def test_the_walk_through_gets_the_answers_that_it_shows(serve, lab):
    needs("curl")
    page, site = ROOT / "docs/concepts.md", lab.site("example.com")
    policy, _, create, send = (
        block.replace("example.com", site.authority) for block in blocks(page, "yaml") + blocks(page, "sh")
    )
    decoy = {"DECOY_KEY": "vq7Hn2Xk9Lp4Zt8Rw3BcJm5TfY6d"}
    proxy = serve(yaml.safe_load(policy), env=decoy)
    environment = decoy | {"OUTGATE_ADMIN_URL": proxy.admin_url, "OUTGATE_STATE_DIR": str(proxy.state_dir)}
    environment["OUTGATE_ADMIN_TOKEN"] = proxy.admin_token
    # The script stops if it has no proxy URL, since curl would then go direct.
    script = f'outgate() {{ {shlex.join(map(str, OUTGATE))} "$@"; }}\n{create}: "${{https_proxy:?}}"\n{send}'

    done = subprocess.run(
        ["sh", "-c", script], env=clean_environment(environment), capture_output=True, text=True
    )

    assert re.findall(r'"reason":"(\w+)"', done.stdout) == re.findall(r"refused: (\w+)", send), done.stderr
    assert site.paths == ["/"]
