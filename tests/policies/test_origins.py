"""The short cuts in reading a URL give what the libraries give."""

from hypothesis import given, seed, settings
from hypothesis import strategies as st
from publicsuffixlist import PublicSuffixList

from outgate_policies.model import rules
from outgate_policies.model.origins import Origin, parse_url, url_at

SHOP = Origin("https", "shop.example", 8443)
PIECES = [*map(chr, range(0x21, 0x7F)), *"//..??", "%2e", "%2E", "%2f", "/.", "/..", "/a.", "é"]


@seed(1)
@settings(max_examples=2000)
@given(st.lists(st.sampled_from(PIECES), max_size=6))
def test_a_target_is_read_as_a_browser_reads_it(pieces):
    target = "/" + "".join(pieces)

    assert url_at(SHOP, target) == parse_url(f"{SHOP}{target}")


def test_public_suffixes_are_known_in_unicode_and_in_ascii():
    assert rules._suffixes()._publicsuffix == PublicSuffixList()._publicsuffix
    assert rules.registrable_domain("www.shop.xn--55qx5d.cn") == "shop.xn--55qx5d.cn"
