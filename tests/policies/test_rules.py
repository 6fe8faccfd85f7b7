from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outgate_policies.model.origins import parse_url
from outgate_policies.model.rules import RuleError, RuleIndex, parse_rule

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)

# A rule, the URLs that it covers, and those that it does not.
TABLE = [
    (
        "shop.example",
        "https://shop.example https://a.b.shop.example wss://shop.example https://SHOP.example.:443",
        "http://shop.example ws://shop.example https://shop.example:8443 https://myshop.example "
        "https://shop.example.evil.example https://shop.example@evil.example https://a..shop.example",
    ),
    (
        "*.shop.example",
        "https://a.shop.example",
        "https://shop.example http://a.shop.example https://.shop.example",
    ),
    ("https://*.shop.example", "https://a.b.shop.example", "https://shop.example"),
    (
        "http://*.shop.example:81",
        "http://a.shop.example:81",
        "https://a.shop.example:81 http://a.shop.example",
    ),
    ("shop.example:8443", "https://a.shop.example:8443", "https://shop.example http://shop.example:8443"),
    ("https://shop.example", "https://shop.example", "https://a.shop.example http://shop.example"),
    (
        "http://shop.example:8080",
        "http://shop.example:8080 ws://shop.example:8080",
        "https://shop.example:8080",
    ),
    ("wss://shop.example", "https://shop.example", "http://shop.example"),
    ("192.0.2.7", "https://192.0.2.7 https://0xc0000207", "http://192.0.2.7 https://192.0.2.70"),
    ("2001:DB8:0::1", "https://[2001:db8::1]", "https://[2001:db8::1]:1"),
    ("[::1]:8443", "https://[::1]:8443", "https://[::1]"),
    ("localhost", "https://localhost", "https://a.localhost http://localhost"),
    ("httpbin.org", "https://httpbin.org", "https://eu.httpbin.org"),
    ("co.uk", "https://co.uk", "https://shop.co.uk"),
    (
        "amazonaws.com",
        "https://sts.amazonaws.com",
        "https://anyone.s3.amazonaws.com https://s3.amazonaws.com",
    ),
    ("*.amazonaws.com", "https://sts.amazonaws.com", "https://a.b.compute.amazonaws.com"),
    ("me.github.io", "https://docs.me.github.io", "https://you.github.io"),
    ("公司.cn", "https://xn--55qx5d.cn", "https://a.公司.cn"),
    ("*", "http://a.example https://b.example ws://192.0.2.1", "https://a.example:8443 http://a.example:53"),
]


@pytest.mark.parametrize(("text", "inside", "outside"), TABLE)
def test_a_rule_covers_its_origins_and_no_others(text, inside, outside):
    rule = parse_rule(text)
    urls = inside.split() + outside.split()
    assert [url for url in urls if rule.covers(parse_url(url).origin)] == inside.split()


def test_the_index_finds_what_a_search_of_every_rule_finds():
    rules = [parse_rule(text) for text, _, _ in TABLE]
    index = RuleIndex(rules)
    for url in " ".join(f"{inside} {outside}" for _, inside, outside in TABLE).split():
        origin = parse_url(url).origin
        assert set(index.covering(origin)) == {rule for rule in rules if rule.covers(origin)}


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("  Shop.EXAMPLE./ ", "shop.example"),
        ("\u00a0shop.example:443\t", "shop.example"),
        ("HTTPS://Shop.Example.:443/", "https://shop.example"),
        ("*.BÜCHER.example.", "*.xn--bcher-kva.example"),
        ("ｓｈｏｐ。example", "shop.example"),
        (" * ", "*"),
    ],
)
def test_spelling_makes_no_difference(typed, clean):
    assert parse_rule(typed) == parse_rule(clean)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("*.github.io", "public suffix"),
        ("https://*.co.uk", "public suffix"),
        ("*.COM.", "public suffix"),
        ("*.192.0.2.1", "IP address"),
        ("http*://shop.example/*", "https://shop.example or http://shop.example"),
        ("ftp://shop.example", "https://shop.example"),
        ("https://shop.example/docs/*", '{origin: "https://shop.example", paths: ["/docs/*"]}'),
        ("shop.example?page=1", "no path or query"),
        ("https:/shop.example", "scheme is mistyped"),
        ("https//shop.example", "scheme is mistyped"),
        (".shop.example", '"*.shop.example"'),
        ("*shop.example", "whole first label"),
        ("shop.*", "whole first label"),
        ("https://*", 'the whole rule, "*"'),
        ("shop.example:*", "Name each port"),
        ("a.example, b.example", "rule of its own"),
        ("shop.example@evil.example", "no login"),
        ("10.0.0.0/8", "allow_private"),
        ("", "empty"),
        ("my\u2013shop.example", "typographic"),
        ("192.168.1", "192.168.0.1"),
        ("http://010.0.0.1:81", "8.0.0.1"),
        ("8080", "0.0.31.144"),
        *[
            (text, "not a valid host")
            for text in (
                "a.example:0",
                "a.example:65536",
                "a.example:",
                "a..example",
                "＊.a.example",
                "%2a.a.b",
                "a\\b",
            )
        ],
    ],
)
def test_a_rule_that_cannot_mean_what_it_seems_to_gets_advice(text, advice):
    with pytest.raises(RuleError) as error:
        parse_rule(text)
    assert advice in str(error.value)


@pytest.mark.parametrize(
    "text", ["https://me:hunter2@a.example", "https://a.example/T0/hunter2", "a.example?k=hunter2"]
)
def test_an_error_repeats_no_password_or_token(text):
    with pytest.raises(RuleError) as error:
        parse_rule(text)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        (
            "/docs/*",
            "/docs/ /docs/a/b /x/../docs/a /%64ocs/a /docs/a?next=%2f",
            "/docs /Docs/a /docs/../admin /docs/%2e%2E/admin /docs/..%2fadmin /docs/a%5Cb /docs/..;/admin",
        ),
        ("/*", "/@scope%2fname /a%2F..b", "/a%2f.. /a%2f../b /a%2F%2e%2e%2Fb /a%2f..;/b"),
        ("/docs/*", "/docs/a%2fb", "/docs%2fa /docs/a%2f..%2f..%2fadmin"),
        ("/@scope%2F*", "/@scope%2fname", "/@scope/name /@scope%252fname /@scope-other%2fname"),
        ("/a", "/a /a?b", "/a/ /ab"),
        ("/a*a", "/aa /a/a", "/a"),
        ("*.pdf", "/a/b.pdf", "/a/bxpdf /a?.pdf"),
        ("/bücher/[1]%2A", "/b%C3%BCcher/[1]*", "/bücher/1* /bücher/[1]x"),
    ],
)
def test_a_path_rule_sees_the_resolved_path(pattern, inside, outside):
    rule = parse_rule("shop.example").narrowed(None, [pattern])
    paths = inside.split() + outside.split()
    assert [p for p in paths if rule.admits("GET", parse_url(f"https://shop.example{p}"))] == inside.split()


@pytest.mark.parametrize(
    "pattern", ["docs/*", "/a?b=1", "/a/../b", "/a%2F../b", "/a\\b", "https://shop.example/a", ""]
)
def test_a_path_that_could_never_match_is_an_error(pattern):
    with pytest.raises(RuleError):
        parse_rule("shop.example").narrowed(None, [pattern])


@seeded
@given(st.text("ab/*", max_size=7), st.text("ab/", max_size=9))
def test_stars_match_as_in_a_shell_pattern(pattern, path):
    rule = parse_rule("shop.example").narrowed(None, [f"/{pattern}"])
    assert rule.admits_path(f"/{path}") == fnmatchcase(path, pattern)


PIECES = [
    "https://",
    "http://",
    "*.",
    "*",
    "shop",
    ".example",
    ".co.uk",
    ".",
    ":8443",
    ":",
    "/",
    "[::1]",
    "ü",
    "1",
]


@seeded
@given(st.lists(st.sampled_from(PIECES) | st.characters(), max_size=5).map("".join))
def test_any_text_is_refused_or_is_a_rule_that_prints_as_itself(text):
    try:
        rule = parse_rule(text)
    except RuleError:
        return
    assert parse_rule(str(rule)) == rule
