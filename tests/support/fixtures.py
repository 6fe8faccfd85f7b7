"""The fixtures that the package's docstring describes."""

import os

import pytest

from tests.support.browser import launch
from tests.support.lab import ScriptedLab
from tests.support.lifetime import defer, owned_by
from tests.support.proxy import Proxy
from tests.support.records import forget_queries, forget_traffic
from tests.support.servers import start_http2_site, start_redis

_lab = pytest.StashKey[ScriptedLab]()


class FollowedLab(ScriptedLab):
    """A lab whose sites end with their owner, and whose grants reach every running proxy."""

    def __init__(self, folder):
        super().__init__(folder)
        self.proxies = []

    def site(self, host, **options):
        site = super().site(host, **options)
        site.own_port = site.port  # `port` changes if another server is put in front
        defer(lambda: self.sites.remove(site))
        defer(site.close)
        return site

    def grant(self, hosts, port):
        super().grant(hosts, port)
        defer(lambda: self.withdraw(port))
        for proxy in self.proxies:
            proxy.follow_lab()


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(request):
    with owned_by(request.addfinalizer):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with owned_by(item.addfinalizer):
        return (yield)


def _unskipped_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"no test is skipped in CI: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _unskipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = _unskipped_in_ci((yield))
    if report.failed and (lab := item.config.stash.get(_lab, None)):
        for proxy in lab.proxies:
            said = proxy.stderr.replace("outgate: the policy was reloaded\n", "")
            report.sections.append((f"outgate serve in {proxy.folder}", said[-4000:]))
    return report


@pytest.fixture(scope="session")
def lab(tmp_path_factory, pytestconfig):
    with FollowedLab(tmp_path_factory.mktemp("lab")) as lab:
        pytestconfig.stash[_lab] = lab
        yield lab


@pytest.fixture(autouse=True)
def _fresh_records(request):
    if "lab" not in request.fixturenames:
        yield
        return
    lab = request.getfixturevalue("lab")
    names = dict(lab.dns.entries)
    forget_queries(lab.dns)
    for site in lab.sites:
        forget_traffic(site)
    yield
    lab.dns.entries, lab.dns.fault = names, None


@pytest.fixture(scope="session")
def serve(lab, tmp_path_factory):
    def serve(policy=..., *flags, start=True, command=None, **options):
        folder = tmp_path_factory.mktemp("proxy")
        proxy = Proxy(lab, folder, {} if policy is ... else policy, flags, command=command, **options)
        lab.proxies.append(proxy)
        defer(lambda: lab.proxies.remove(proxy))
        defer(proxy.close)
        return proxy.start() if start else proxy

    return serve


@pytest.fixture(scope="session")
def proxy(serve):
    return serve()


@pytest.fixture(scope="module")
def playwright():
    # Per module, because it keeps an event loop running in this thread.
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def chromium(playwright, lab, tmp_path_factory):
    def chromium(proxy=None, **options):
        ca_file = proxy.ca_path if proxy else lab.ca.path
        return launch(playwright, tmp_path_factory.mktemp("home"), ca_file, direct=not proxy, **options)

    return chromium


@pytest.fixture(scope="module")
def browser(chromium, proxy):
    return chromium(proxy)


@pytest.fixture(scope="session")
def http2_site(lab, tmp_path_factory):
    return lambda host: start_http2_site(lab, tmp_path_factory.mktemp("nginx"), host)


@pytest.fixture
def redis_url(tmp_path_factory):
    return start_redis(tmp_path_factory.mktemp("redis"))[0]
