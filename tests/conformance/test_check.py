"""`outgate check` against the URL Standard and IANA's registries. bench/ runs their full sets."""

import json
import os
import subprocess
import sys
from ipaddress import ip_network

import pytest

DECOY = "k8Zq1vPw93LmXa7Tq"
ORIGINS = {
    "HTTPS://Shop.EXAMPLE:443/a": "https://shop.example",
    "http://shop.example:0080": "http://shop.example",
    "https://shop.example.:8443": "https://shop.example.:8443",
    "wss://shop.example:443": "wss://shop.example",
    "  https://sh\top.example \r": "https://shop.example",
    "https:\\\\shop.example\\@evil.example": "https://shop.example",
    "https://shop.example:443@evil.example": "https://evil.example",
    "https://evil.example#@shop.example": "https://evil.example",
    "https:shop.example": "https://shop.example",
    "https://%73hop%2Eexample": "https://shop.example",
    "https://ｓｈｏｐ。exam\u00adple": "https://shop.example",
    "https://straße.example": "https://xn--strae-oqa.example",
    "https://shop.example/\u2028\x0b\x00": "https://shop.example",
    "http://0x7f.1": "http://127.0.0.1",
    "http://012.0.0.01.": "http://10.0.0.1",
    "http://3232235777": "http://192.168.1.1",
    "http://[0:0::FFFF:10.0.0.1]": "http://[::ffff:a00:1]",
    "https://shop.example\x00.evil.example": None,
    "https://shop.example%2f.evil.example": None,
    "https://shop .example": None,
    "https://shop.example:65536": None,
    "https://shop.1": None,
    "http://10.0.0.256": None,
    "http://[fe80::1%25eth0]": None,
    "https://a\u200db.example": None,
    "https://": None,
    "shop.example": None,
    "file:///etc/hostname": None,
    "": None,
}
PRIVATE = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.0.8/32
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3
    ::/96 ::ffff:808:808/128 64:ff9b::a00:0/104 64:ff9b:1::/48 100::/63 2001::/32 2001:1::4/128 2001:2::/48
    2001:10::/28 2001:db8::/32 2002::/16 3fff::/20 4000::/2 5f00::/16 fc00::/7 fe80::/9 ff00::/8
"""
PUBLIC = """
    1.0.0.0/8 9.0.0.0/8 11.0.0.0/8 100.0.0.0/10 100.128.0.0/9 172.0.0.0/12 172.32.0.0/11 192.0.0.9/32
    192.0.0.10/32 192.31.196.0/24 198.20.0.0/16 223.0.0.0/8 64:ff9b::808:808/128 2001:1::1/128 2001:1::2/127
    2001:3::/32 2001:4:112::/48 2001:20::/27 2001:200::/23 2003::/16 2620:4f:8000::/48 3fff:1000::/20
"""


def check(*arguments, lines=(), **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OUTGATE_")}
    return subprocess.run(
        [sys.executable, "-m", "outgate", "check", *map(str, arguments)],
        input="\n".join(lines),
        capture_output=True,
        encoding="utf-8",
        env=environment | variables,
    )


def column(key, result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line)[key] for line in result.stdout.splitlines()]


@pytest.fixture
def policy(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text(
        f"canaries: [{{name: decoy, value: {DECOY}}}]\n"
        "network: {allow_private: [{hosts: [10.0.0.1, 10.0.0.2], addresses: [10.0.0.0/8]}]}\n"
        "profiles: {shop: {origins: [shop.example, 10.0.0.1], assets: [cdn.example], mode: read-only}}\n"
    )
    return path


def test_each_line_gets_the_origin_that_a_browser_gives_it():
    result = check("--json", "--allow", "*", "-", lines=[*ORIGINS, ""])
    assert dict(zip(ORIGINS, column("origin", result), strict=True)) == ORIGINS
    assert [reason == "invalid_url" for reason in column("reason", result)] == [
        not o for o in ORIGINS.values()
    ]


def test_both_ends_of_each_range_are_judged_as_iana_marks_them():
    expected = {
        f"https://{address}" if address.version == 4 else f"https://[{address}]": reason
        for ranges, reason in ((PRIVATE, "private_address"), (PUBLIC, "none"))
        for network in map(ip_network, ranges.split())
        for address in (network[0], network[-1])
    }
    reasons = column("reason", check("--json", "--allow", "*", "-", lines=expected))
    assert dict(zip(expected, reasons, strict=True)) == expected


def test_the_scope_comes_from_variables_too(policy):
    expected = {
        "https://shop.example": "none",
        "https://b.example": "none",
        "https://10.0.0.1": "none",
        "https://10.0.0.2": "origin_not_allowed",
        "http://10.0.0.3:81": "private_address",
        "http://shop.example": "origin_not_allowed",
        "wss://shop.example": "read_only",
        "https://cdn.example": "asset_only",
        f"https://10.0.0.3/?q={DECOY}": "canary",
    }
    result = check(
        "--json",
        *expected,
        OUTGATE_POLICY=str(policy),
        OUTGATE_PROFILE="shop",
        OUTGATE_ALLOW="a.example b.example",
    )
    assert dict(zip(column("url", result), column("reason", result), strict=True)) == expected
    assert column("decision", result) == ["allow"] * 3 + ["block"] * 6


def test_text_says_why_and_holds_no_terminal_codes(policy):
    urls = ["https://cdn.example/\x1b[2J", "https://mail.example/a"]
    result = check("--policy", policy, "--profile", "shop", "--subresource", *urls)
    assert "allow  https://cdn.example/\\x1b[2J\n       Admitted by the rule cdn.example." in result.stdout
    assert "The rule https://mail.example would admit it." in result.stdout


def test_the_method_can_be_given(policy):
    result = check(
        "--json", "--policy", policy, "--profile", "shop", "--method", "post", "https://shop.example"
    )
    assert column("reason", result) == ["read_only"]


def test_an_invalid_policy_exits_2_with_its_line(policy):
    assert "is valid" in check("--policy", policy).stdout
    policy.write_text("version: 1\ngroup: {}\n")
    result = check("--policy", policy, "https://shop.example")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == f"outgate: {policy}:2: group: unknown key: did you mean `groups`?\n"


@pytest.mark.parametrize(("flag", "value"), [("--allow", "*.com"), ("--profile", "shop")])
def test_a_bad_flag_is_named(flag, value):
    result = check(flag, value)
    assert result.returncode == 2
    assert result.stderr.startswith(f"outgate: {flag}: ")


def test_after_a_private_read_the_open_web_is_closed_and_the_flow_is_printed():
    scope = ["--allow", "mail.example", "--allow", "shop.example", "--allow", "*"]
    urls = ["https://shop.example/a", "https://other.example/a"]

    assert column("reason", check("--json", *scope, *urls)) == ["none", "none"]
    after = [*scope, "--after", "https://mail.example/inbox", *urls]
    assert column("reason", check("--json", *after)) == ["none", "taint"]
    assert 'flows: [{from: "https://mail.example"' in " ".join(check(*after).stdout.split())
    assert check(*scope, "--after", "mail.example", *urls).returncode == 2
