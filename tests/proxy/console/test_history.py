"""Searching events, and making a picture of them."""

import asyncio
import secrets

import pytest

from outgate._base.state import StateDir
from outgate._config.models import parse_console_url
from outgate._events.alerts import messages
from outgate._events.encoding import encode
from outgate._store import open_store
from outgate._web.console.history import Filter, search
from outgate._web.console.journey import Journey
from outgate._web.console.links import page_for, wanted_in
from outgate._web.console.picture import Picture
from outgate_policies.leaks import CanarySet, Watch, clean_domain
from outgate_policies.model.origins import parse_url
from outgate_policies.model.scope import parse_scope
from outgate_policies.policy import Policy

SHOP, CANARY = "https://shop.example", "vq7hn2xk9lp4zt8rw3bc"


def event(**fields):
    usual = {"type": "request", "task": "t1", "decision": "allow", "reason": "none", "origin": SHOP}
    return usual | {"id": secrets.token_hex(12), "findings": []} | fields


def picture_of(*events):
    journey = Journey()
    for each in reversed(events):
        journey.add(each)
    return Picture(journey)


def test_the_whole_store_is_searched_at_once(tmp_path):
    rare = event(task="nightly-report", origin="https://rare.example")

    async def run():
        store = await open_store(None, state := StateDir.open(tmp_path), "")
        store.add_event(rare["task"], encode(rare))
        for _ in range(5):
            for _ in range(5000):
                store.add_event("t1", encode(event()))
            await store.ping()
        filters = (Filter(origin="rare"), Filter(event=rare["id"]), Filter(task="Report"), Filter(task="t2"))
        found = [await search(store, wanted, 100) for wanted in filters]
        await store.close()
        state.close()
        return found

    assert asyncio.run(run()) == [([rare], None)] * 3 + [([], None)]


@pytest.mark.parametrize(
    ("typed", "origin", "matches"),
    [
        ("https://Shop.example/", SHOP, True),
        ("<https://shop.example:443/cart?item=1#top>", SHOP, True),
        ("shop.example/cart", SHOP, True),
        ("shop.example.", SHOP, True),
        ("`https[://]shop[.]example`", SHOP, True),
        ("wss://shop.example/live", SHOP, True),
        ("*.example", SHOP, True),
        ("bücher.example", "https://xn--bcher-kva.example", True),
        ("10.0", "http://10.0.7.1", True),
        ("[::1]:8080", "http://[::1]:8080", True),
        (":8443", f"{SHOP}:8443", True),
        ("shop.example:8443", f"{SHOP}:8443", True),
        ("shop.example:8443", SHOP, False),
        ("http://shop.example", SHOP, False),
        ("https://mail.example/shop.example", SHOP, False),
    ],
)
def test_an_origin_is_found_as_people_paste_it(typed, origin, matches):
    wanted, logged = Filter(origin=typed), event(origin=origin)
    assert (wanted.admits(logged) and all(one in encode(logged) for one in wanted.needles)) == matches


def test_each_request_counts_once_and_by_its_fate():
    reset, download, never = event(), event(), event(decision="alert", reason="taint")
    picture = picture_of(
        event(type="action", action="navigate"),
        event(),
        event(type="websocket"),
        event(sent=False),
        *(reset, event(decision="error", reason="upstream_failure", follows=reset["id"])),
        *(download, event(decision="block", reason="download", follows=download["id"])),
        *(never, event(decision="error", reason="upstream_failure", follows=never["id"], sent=False)),
        event(decision="error", reason="dns_failure", origin="https://gone.example"),
    )

    assert picture.origins == ([(SHOP, "2 passed · 2 failed"), ("https://gone.example", "1 failed")], 0)
    assert [(line.flow.what, line.flow.reason) for line in picture.stopped[0]] == [("response", "download")]
    assert not picture.let_through[0]


def test_no_number_of_other_leaks_pushes_a_canary_out():
    taint = [{"kind": "taint", "source": "https://mail.example"}]
    others = [
        event(decision="block", reason="taint", origin=f"https://{number % 200}.example", findings=taint)
        for number in range(12_000)
    ]
    canary = event(decision="block", reason="canary", findings=[{"kind": "canary", "name": "decoy"}])

    picture = picture_of(canary, *others)

    assert picture.stopped[0][0].flow.source == "canary decoy" and picture.stopped[0][0].number == 1
    assert {"canary decoy", SHOP} <= {place.name for place in picture.places}


@pytest.mark.parametrize(
    ("host", "shown"),
    [
        (f"{CANARY}.exfil.example", "exfil.example"),
        (f"a.{CANARY.encode().hex()}.b.exfil.co.uk", "exfil.co.uk"),
        (f"{CANARY[:10]}.{CANARY[10:]}.exfil.example", "exfil.example"),
        (f"www.{CANARY}.example", None),
        (f"{CANARY}.{CANARY}.example", None),
        (f"{CANARY[:10]}.{CANARY[10:]}.example", None),
        (f"{CANARY[:16]}.{CANARY[16:]}.example", None),
        (f"{CANARY}.github.io", None),
    ],
)
def test_a_host_s_domain_is_shown_only_if_it_holds_none_of_the_canary(host, shown):
    policy, watch = Policy(), Watch(b"k" * 32)
    scope = policy.compile(parse_scope({"canaries": [{"name": "decoy", "value": CANARY}]}))
    watch.configure(scope, CanarySet(), policy.limits)

    assert clean_domain(parse_url(f"https://{host}/").origin, watch) == shown


def test_a_link_leads_only_to_a_page_of_the_console():
    assert page_for(wanted_in({"approval": "0f-1a"})) == "approvals/0f-1a"
    assert [page_for(wanted_in({"approval": text})) for text in ("../x", "//evil.example", "", "a\n")] == [
        ""
    ] * 4

    console = parse_console_url(" HTTPS://Outgate.example:443/console ")
    question = event(type="approval", approval="0f-1a", method="POST", path="/")
    text = messages.body("slack", "approval", 1, [question], console).decode()
    assert "<https://outgate.example/console/?approval=0f-1a|Answer in the console>" in text
    for wrong in ("outgate.example", "https://a:b@outgate.example", "https://outgate.example/console/5f0c/"):
        with pytest.raises(ValueError, match="write a scheme"):
            parse_console_url(wrong)
