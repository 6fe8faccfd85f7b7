"""The recipes whose packages are too large for every run. `sh tests/recipes/run-heavy` runs these."""

import json
import os
import subprocess
import sys

import pytest

from tests.recipes.harness import BrowserRecipe, chromium_launcher, install_node_packages, node, python
from tests.run.harness import Runner
from tests.support import needs, start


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


FETCH_IN_JAVA = """
import java.net.*;
import java.net.http.*;
import java.net.http.HttpResponse.BodyHandlers;

class Fetch {
    public static void main(String[] urls) throws Exception {
        var own = com.sun.net.httpserver.HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
        own.start();
        var client = HttpClient.newHttpClient();
        for (var text : urls) {
            var url = URI.create(text.replace("PORT", "" + own.getAddress().getPort()));
            var answer = client.send(HttpRequest.newBuilder(url).build(), BodyHandlers.ofString());
            var old = (HttpURLConnection) url.toURL().openConnection();
            System.out.print(answer.statusCode() + "," + old.getResponseCode() + " ");
        }
        System.exit(0);
    }
}
"""


@pytest.mark.parametrize(("flags", "own"), [([], "404,404"), (["--no-confine", "--listener"], "403,403")])
def test_java_uses_the_proxy_whatever_it_inherits(lab, tmp_path, flags, own):
    shop, plain, mail = (
        lab.site("shop.example"),
        lab.site("plain.example", tls=False),
        lab.site("mail.example"),
    )
    run = Runner(lab, tmp_path)
    (run.work / "Fetch.java").write_text(FETCH_IN_JAVA)
    (run.folder / "a b").mkdir()
    theirs = "-Djavax.net.ssl.trustStore=/none -Djavax.net.ssl.trustStorePassword=x -Dhttps.proxyPort=1"
    env = {"JAVA_TOOL_OPTIONS": theirs, "_JAVA_OPTIONS": theirs, "TMPDIR": str(run.folder / "a b")}
    urls = [shop.url("/"), plain.url("/"), mail.url("/"), "http://localhost:PORT/"]
    allow = ["--allow", shop.origin, "--allow", plain.origin]
    done = run(*flags, *allow, "--", needs("java"), "Fetch.java", *urls, env=env)
    assert done.stdout.split() == ["200,200", "200,200", "403,403", own], done.stderr
    assert "Traceback" not in done.stderr


def run_python(lab, folder, code, *arguments, interpreter=sys.executable):
    """With another CA inherited, as on a company's machine."""
    shop = lab.site("shop.example")
    env = dict.fromkeys(["NODE_EXTRA_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"], os.devnull)
    command = [interpreter, "-c", code, shop.authority, *arguments]
    return Runner(lab, folder)("--allow", shop.origin, "--", *command, env=env)


def test_playwrights_own_requests_trust_the_ca(lab, tmp_path):
    code = """
import os, sys, urllib.parse
from playwright.sync_api import sync_playwright
url = urllib.parse.urlsplit(os.environ["https_proxy"])
proxy = {"server": f"http://{url.hostname}:{url.port}", "username": url.username, "password": url.password}
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=sys.argv[2], proxy=proxy).new_page()
    print(page.request.get(f"https://{sys.argv[1]}/", max_retries=8, timeout=0).text())
"""
    done = run_python(lab, tmp_path, code, chromium_launcher(tmp_path))
    assert done.stdout == "ok\n", done.stderr


def test_grpc_trusts_the_ca(lab, tmp_path):
    code = """
import grpc, sys
grpc.channel_ready_future(grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials())).result(30)
"""
    done = run_python(lab, tmp_path, code, interpreter=os.environ["GRPC_PYTHON"])
    assert done.returncode == 0, done.stderr
