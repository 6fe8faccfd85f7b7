"""The recipes whose packages are too large for every run. `sh tests/recipes/run-heavy` runs these."""

import json
import os
import subprocess

import pytest

from tests.recipes.harness import BrowserRecipe, install_node_packages, node, python
from tests.support import start


class TestBrowserUse(BrowserRecipe):
    def command(self):
        return python("with_browser_use.py", os.environ["BROWSER_USE_PYTHON"])


class TestPlaywrightMcp(BrowserRecipe):
    @pytest.fixture(autouse=True)
    def _packages(self):
        install_node_packages()

    def visit(self, url, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        server = start(node("with_playwright_mcp.mjs"), env=env, cwd=env["HOME"], **pipes)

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
