import pytest

from outgate._tools.run.environment import proxy_variables
from tests.recipes.harness import RECIPES, BrowserRecipe, install_node_packages, node, python, visit
from tests.support import clean_environment, needs


@pytest.fixture(scope="module")
def node_packages():
    install_node_packages("--omit=optional")


class TestPlaywrightForPython(BrowserRecipe):
    def command(self):
        return python("with_playwright.py")


@pytest.mark.usefixtures("node_packages")
class TestPlaywrightForNode(BrowserRecipe):
    def command(self):
        return node("with_playwright.mjs")


@pytest.mark.usefixtures("node_packages")
class TestPuppeteer(BrowserRecipe):
    def command(self):
        return node("with_puppeteer.mjs")


class TestSelenium(BrowserRecipe):
    listener = "auto"

    def command(self):
        return python("with_selenium.py")


@pytest.mark.parametrize("name", ["with_curl.sh", "with_requests.py", "with_httpx.py"])
def test_an_http_client_checks_certificates_and_makes_no_exception_for_loopback(name, proxy, lab, tmp_path):
    shop, local = lab.site("shop.example"), lab.site("127.0.0.1", tls=False, granted=False)
    shop.route("/", "Red shoes")
    task = proxy.task(origins=[shop.origin])
    command = python(name) if name.endswith(".py") else ["sh", RECIPES / name]

    def environment(ca_file):
        variables = proxy_variables(task.proxy_url, ca_file, listener=False)
        return clean_environment(variables | {"HOME": str(tmp_path), "no_proxy": "127.0.0.1"})

    assert "certificate" in visit(command, shop.url("/"), environment(lab.ca.path)).stderr
    assert not shop.connections
    env = environment(proxy.ca_path)
    assert visit(command, shop.url("/"), env).stdout.strip() == "Red shoes"
    assert "origin_not_allowed" in visit(command, local.url("/"), env).stdout
    assert not local.connections
    # The control: a client left to its defaults takes the exception.
    assert visit([needs("curl"), "-s"], local.url("/"), env).stdout == "ok"
