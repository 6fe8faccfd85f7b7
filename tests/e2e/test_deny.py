"""What the policy denies gets no query, no connection and no prompt, under either host."""

from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed

from tests.support import eventually, reason
from tests.support.approvals import answer, in_background, pending, prompt
from tests.support.mitmdump import under_mitmdump


@pytest.mark.parametrize("host", ["serve", "mitmdump"])
def test_a_denial_wins_over_every_scope_and_follows_its_list(serve, lab, tmp_path, host):
    shop, paste, ads, news = (lab.site(f"{name}.example") for name in ("shop", "paste", "x.ads", "news"))
    listed = tmp_path / "hosts.txt"
    listed.write_text("0.0.0.0 ads.example\n")
    rules = ["paste.example", {"origin": "shop.example", "paths": ["/admin/*"]}]
    policy = {"deny": {"origins": rules, "lists": [str(listed)]}}
    proxy = serve(policy) if host == "serve" else under_mitmdump(lab, tmp_path / "m", policy)
    named = proxy.task(origins=[shop.origin, paste.origin], unscanned=[ads.origin], approvals=True)
    unenforced, asking = proxy.task(enforce=False), proxy.task(approvals=True)

    for task in (named, unenforced, asking):
        for url in (paste.url("/"), ads.url("/"), shop.url("/admin/users")):
            assert reason(task.get(url)) == "denied_by_policy"
        assert pending(task) == []
    assert not any(site.connections or lab.dns.saw(site.host) for site in (shop, paste, ads))
    assert named.get(shop.url("/")).text == "ok"

    # A longer list reaches what is open, and what waits for a person.
    socket, held = unenforced.websocket(shop), in_background(asking.get, news.url("/"))
    asked = prompt(asking)
    listed.write_text("0.0.0.0 shop.example news.example\n")
    assert reason(held.result(30)) == "denied_by_policy" and not lab.dns.saw(news.host)
    answer(asking, asked)
    assert reason(asking.get(news.url("/"))) == "denied_by_policy" and not news.connections
    with suppress(ConnectionClosed):
        socket.send("still there?")
    assert eventually(lambda: socket.protocol.close_rcvd).reason == "outgate: denied_by_policy"
    assert not shop.saw("still there?")
    assert unenforced.get(ads.url("/")).text == "ok"

    listed.write_text("<html>Too many requests</html>")
    eventually(lambda: proxy.metric("outgate_policy_reload_failing"))
    assert reason(named.get(shop.url("/"))) == "denied_by_policy"
