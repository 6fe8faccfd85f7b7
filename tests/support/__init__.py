"""The test harness: a real `outgate serve`, a lab of recording servers, and real clients.

    def test_a_site_outside_the_scope_receives_nothing(proxy, lab):
        shop, mail = lab.site("shop.example"), lab.site("mail.example")
        shop.route("/", "<h1>Shop</h1>")        # or a function of the request; other paths answer "ok"
        task = proxy.task(origins=[shop.origin])
        assert task.get(shop.url("/")).text == "<h1>Shop</h1>"
        assert reason(task.get(mail.url("/"))) == "origin_not_allowed"
        assert not mail.connections and not lab.dns.saw("mail.example")
        assert task.event(decision="block")["origin"] == mail.origin

Fixtures. What a test or a fixture starts through them is stopped when that test or fixture ends.

    lab          .site(host, tls=, aliases=, granted=, flaw=) and .dns.set(name, ...): see lab.py, names.py.
                 Every proxy's policy follows the lab, and opens exactly the granted sites' ports.
                 Each test starts with empty records, and with no connection to a site open.
    proxy        the shared Proxy (proxy.py), for tests that need no policy of their own
    serve        serve(policy_dict, *flags, env=, store=, state_dir=) starts a Proxy of your own.
                 It is forked with its imports done, unless you pass command=OUTGATE.
    browser      Chromium's headless shell, which trusts the shared proxy: page = task.page(browser)
    chromium     chromium(proxy) launches one for your own proxy, and chromium() one with no proxy.
                 program="chromium" gives the whole browser.
                 Once a module has used either, asyncio.run() fails in its main thread until it ends.
    http2_site   http2_site(host) is a site behind nginx that speaks HTTP/2
    redis_url    a Redis server of the test's own

A Task (task.py) has .get/.post/.http, .page/.context/.playwright_proxy, .events/.event, .update/.revoke,
and raw sockets (wire.py): .socket(), .connect(site), .tls(site, sni=, alpn=), .websocket(site, path).
"""

from outgate._tools.lab import Response, redirect
from tests.support.lifetime import defer
from tests.support.programs import OUTGATE, clean_environment, free_port, needs, run_outgate, start
from tests.support.proxy import Proxy
from tests.support.task import Task, reason
from tests.support.waiting import eventually
from tests.support.wire import Wire

__all__ = [
    "OUTGATE",
    "Proxy",
    "Response",
    "Task",
    "Wire",
    "clean_environment",
    "defer",
    "eventually",
    "free_port",
    "needs",
    "reason",
    "redirect",
    "run_outgate",
    "start",
]
