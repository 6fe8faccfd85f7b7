"""Each recipe for `outgate browser`: that it works, and how long it takes to read a page.

    python -m bench.clients

Each client must read the shop signed in, and be refused another site. The time runs from the client's start
to its exit. Playwright MCP's recipe starts `outgate browser` itself, so its time includes that.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from tests.recipes.harness import RECIPES, install_node_packages, node, python, visit
from tests.run.harness import Runner, Served
from tests.support.lab import ScriptedLab
from tests.support.lifetime import owned_by
from tests.support.mcp_host import Host


def by_url(command, env, url):
    done = visit(command, url, env)
    return done.stdout + done.stderr


def by_mcp(command, run, url):
    env = run.options({"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"})["env"]
    with closing(Host(command, run.folder / "mcp-stderr", env=env, cwd=run.work)) as host:
        host.use("browser_navigate", url=url)
        return host.use("browser_snapshot")


def clients(run, flags):
    install_node_packages()
    installer = RECIPES.parents[1] / "tests/recipes/install-browser-use"
    its_python = subprocess.run(
        ["sh", installer], check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()
    env = run.options({"CDP_URL": Served(run, *flags).cdp_url})["env"]
    mcp = [*node("cdp_playwright_mcp.mjs"), *run.command(*flags)[2:]]
    return {
        "Playwright for Python": partial(by_url, python("cdp_playwright.py"), env),
        "Playwright for Node": partial(by_url, node("cdp_playwright.mjs"), env),
        "Puppeteer": partial(by_url, node("cdp_puppeteer.mjs"), env),
        "browser-use": partial(by_url, python("cdp_browser_use.py", its_python), env),
        "Playwright MCP": partial(by_mcp, mcp, run),
    }


def main():
    with ExitStack() as stack, owned_by(stack.callback):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        lab = stack.enter_context(ScriptedLab(folder))
        shop, mail, run = lab.site("shop.example"), lab.site("mail.example"), Runner(lab, folder)
        shop.route("/", lambda request: f"<h1>Red shoes for {request.headers.get('cookie')}</h1>")
        cookie = {"name": "user", "value": "ada", "domain": "shop.example"}
        (run.work / "state.json").write_text(json.dumps({"cookies": [cookie]}))
        flags = ["--allow", shop.origin, "--storage-state", "state.json"]
        for name, read in clients(run, flags).items():
            began = time.monotonic()
            assert "Red shoes for user=ada" in (said := read(shop.url("/"))), said
            seconds = time.monotonic() - began
            assert "Refused by Outgate" in (said := read(mail.url("/"))) and not mail.connections, said
            print(f"{name:22} {seconds:5.1f} s", flush=True)


if __name__ == "__main__":
    main()
