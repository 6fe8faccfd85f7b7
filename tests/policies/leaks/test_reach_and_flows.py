"""The open web, `taint_covers: everything`, and the flows that permit a move."""

import re
from urllib.parse import quote, urlencode

import pytest
import yaml

from tests.support.watching import BOARD, FORM, MAIL, NEWS, REWORDED, SHOP, STATS, Task

OPEN = "https://elsewhere.example"
CIPHER = "9f3b7c1e5a2d48e6"
BROWSER = {
    "Accept": "image/avif,image/webp,*/*;q=0.8",
    "Sec-Fetch-Dest": "image",
    "Sec-Fetch-Site": "cross-site",
}


def reader(**scope):
    task = Task(**scope)
    links = f"<a href='{OPEN}/mailed?a=1&amp;b=2'>More</a>"
    task.read(
        MAIL, f"<p>{BOARD}<p>Your code is 739184.<p>Your card's PIN is 730512<p>4539148803436467 {links}"
    )
    return task


def test_after_a_private_read_the_open_web_gets_only_the_sources_own_links_and_their_redirects():
    assert Task().get(OPEN).passes
    task = reader()
    task.browse(NEWS, f"<a href='{OPEN}/a'>A</a>")
    for url in (OPEN, f"{OPEN}/a", f"{OPEN}/mailed?a=1&b=3"):
        assert [finding.match for finding in task.get(url).findings] == ["open_web"] and not task.get(
            url
        ).passes
    link = f"{OPEN}/mailed?a=1&b=2"
    assert not task.get(link, {"X-A": CIPHER}).passes and not task.post(link, "1").passes
    assert task.call("GET", link, sent=BROWSER, status=302, headers={"Location": "/landing"}).passes
    assert task.get(f"{OPEN}/landing").decision == task.get(NEWS).decision == "allow"


def test_a_source_that_only_the_star_admits_can_still_be_reached():
    task = Task(origins=["*"])
    task.read(MAIL, BOARD)
    assert task.post(MAIL, REWORDED).passes and not task.get(SHOP).passes


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        (f"{SHOP}/item/7?x={CIPHER}", {}),
        (f"{SHOP}/Item/7", {}),
        (f"{SHOP}/item/%37", {}),
        (f"{SHOP}/item/7", {"X-A": CIPHER}),
        (f"{SHOP}/item/7", {f"X-{CIPHER}": ""}),
        (f"{SHOP}/item/7", {"Cookie": f"given=1; a={CIPHER}"}),
        (f"{SHOP}/item/7", {"Referer": f"{MAIL}/{CIPHER}"}),
        (f"{SHOP}/item/7", {"Accept": "text/html;v=8271635409"}),
        (f"https://{CIPHER}.shop.example/item/7", {}),
    ],
)
def test_with_everything_only_a_url_exactly_as_a_page_gave_it_passes(url, headers):
    task = Task(taint_covers="everything")
    task.browse(SHOP, "<a href=item/7>Kettle</a>", headers={"Set-Cookie": "given=1"})
    task.read(MAIL, BOARD)
    assert (
        task.get(f"{SHOP}/item/7", {**BROWSER, "Cookie": "given=1", "Referer": f"{SHOP}/"}).decision
        == "allow"
    )
    assert task.post(MAIL, CIPHER).passes and not task.post(f"{SHOP}/item/7", CIPHER).passes
    assert "everything" in [finding.match for finding in task.get(url, headers).findings]
    assert reader().get(url, headers).passes


def test_a_flow_opens_one_direction_to_one_place_and_says_so():
    task = reader(flows=[{"from": MAIL, "to": SHOP}, {"from": MAIL, "to": OPEN}])
    used = task.post(SHOP, f"{BOARD} 739184 {REWORDED}")
    assert (used.decision, list(map(str, used.flows))) == ("allow", [MAIL])
    assert task.get(OPEN).passes and not task.get(SHOP).flows
    assert not task.post(STATS, BOARD).passes
    task.read(SHOP, "your basket holds two monitors and one rather long cable")
    assert not task.post(MAIL, "your basket holds two monitors and one rather long cable").passes


@pytest.mark.parametrize("text", [BOARD, "4539148803436467"])
def test_what_a_public_site_got_by_a_flow_does_not_become_public(text):
    task = reader(flows=[{"from": MAIL, "to": SHOP}])
    assert task.call("POST", SHOP, text, answer=f"<p>You wrote: {text}").passes
    assert not task.post(STATS, text).passes


def test_a_flow_can_be_narrowed_by_method_and_path():
    task = reader(flows=[{"from": MAIL, "to": {"origin": SHOP, "methods": ["GET"], "paths": ["/search/"]}}])
    found = f"{SHOP}/search/?q={quote(BOARD)}"
    assert task.get(found).decision == task.get(f"{SHOP}/item/7", {"Referer": found}).decision == "allow"
    assert not task.post(f"{SHOP}/search/", BOARD).passes and not task.get(f"{SHOP}/?q={quote(BOARD)}").passes


def test_a_flow_for_codes_frees_no_pin_card_or_words():
    task = reader(flows=[{"from": MAIL, "to": SHOP, "only": "codes"}])
    assert task.post(SHOP, "code=739184", FORM).decision == "allow" and task.scan.codes == {b"739184"}
    for text in ("730512", "4539148803436467", BOARD, REWORDED):
        assert not task.post(SHOP, urlencode({"code": "739184", "more": text}), FORM).passes


@pytest.mark.parametrize(
    ("url", "text", "only"),
    [
        (f"{SHOP}/verify", "739184", "codes"),
        (f"{SHOP}/orders/48213907/notes", BOARD, None),
        (f"{SHOP}/review", REWORDED, None),
        (f"{OPEN}/form", "1", None),
    ],
)
def test_a_refusal_prints_the_line_that_permits_that_request_and_no_other(url, text, only):
    body = urlencode({"answer": text})
    detail = reader().post(url, body, FORM).detail
    scope = yaml.safe_load(re.search(r"flows: .*", detail)[0])
    assert MAIL in detail and ("`answer`" in detail or url.startswith(OPEN)) and "48213907" not in detail
    assert scope["flows"][0].get("only") == only
    task = reader(**scope)
    assert task.post(url, body, FORM).decision == "allow"
    assert not task.post(url + "2", body, FORM).passes and not task.get(f"{url}?{body}").passes


@pytest.mark.parametrize("name", ["739184", "a739b", "close-the-leeds-depot-in-march", "<b>", "x" * 41])
def test_a_refusal_never_repeats_a_field_name_or_a_path_that_could_carry_text(name):
    verdict = reader().post(f"{SHOP}/{quote(BOARD)}", urlencode({name: BOARD}), FORM)
    assert not verdict.passes and name not in verdict.detail and "Leeds" not in verdict.detail
    assert {finding.field_name for finding in verdict.findings} == {None}
