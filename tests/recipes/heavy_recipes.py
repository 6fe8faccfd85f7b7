"""The recipes whose packages are too large for every run. `sh tests/recipes/run-heavy` runs these."""

import json
import os
import subprocess

import pytest

from tests.recipes.harness import BrowserRecipe, chromium_launcher, install_node_packages, node, python
from tests.run.harness import Runner
from tests.support import start


@pytest.fixture
def confined(lab, tmp_path):
    """A page, the words that confine a command to it, and the environment to say them in."""
    shop, run = lab.site("shop.example"), Runner(lab, tmp_path)
    shop.route("/", "<h1>Red shoes</h1>")
    env = run.options({"CHROMIUM": chromium_launcher(run.work)})["env"]
    return shop.url("/"), run.command("--allow", shop.origin, "--"), {"env": env, "cwd": run.work}


class TestBrowserUse(BrowserRecipe):
    def command(self):
        return python("with_browser_use.py", os.environ["BROWSER_USE_PYTHON"])

    def test_works_under_outgate_run(self, confined):
        url, outgate, options = confined
        done = subprocess.run([*outgate, *self.command(), url], capture_output=True, text=True, **options)
        assert "Red shoes" in done.stdout, done.stderr


class TestPlaywrightMcp(BrowserRecipe):
    @pytest.fixture(autouse=True)
    def _packages(self):
        install_node_packages()

    def test_works_under_outgate_run(self, confined):
        url, outgate, options = confined
        assert "Red shoes" in self.visit(url, outgate=outgate, **options)

    def visit(self, url, env, outgate=(), cwd=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        server = start([*outgate, *node("with_playwright_mcp.mjs")], env=env, cwd=cwd or env["HOME"], **pipes)

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        def call(method, **params):
            send(id=1, method=method, params=params)
            return next(line for line in server.stdout if "method" not in json.loads(line))

        client = {"name": "test", "version": "1"}
        call("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        send(method="notifications/initialized")
        said = call("tools/call", name="browser_navigate", arguments={"url": url})
        said += call("tools/call", name="browser_snapshot", arguments={})
        server.stdin.close()
        server.wait(30)
        return said
