"""Deny rules and lists, from the policy file to the verdict."""

import gzip
import json
from dataclasses import replace

import pytest
import yaml

from outgate._base.errors import UsageError
from outgate._config import load_policy
from outgate_policies.checks.decide import decide
from outgate_policies.model.messages import Request
from outgate_policies.model.scope import parse_scope
from tests.support.har import command, entry, har, reasons

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
HOSTS = """# Title: Some hosts
127.0.0.1 localhost
127.0.0.1 localhost.localdomain
127.0.0.1 local
255.255.255.255 broadcasthost
::1 localhost ip6-localhost
fe80::1%lo0 localhost
0.0.0.0 0.0.0.0

0.0.0.0 ads.example  # a remark
127.0.0.1\tTrack.Example. pixel_1.example#another
:: bücher.example
0.0.0.0 broken.example.1
"""
LISTED = {"ads.example", "track.example", "pixel_1.example", "xn--bcher-kva.example"}


@pytest.fixture
def load(tmp_path):
    def load(*rules, listed=None, **more):
        deny = {"origins": list(rules)}
        if listed is not None:
            (tmp_path / "hosts.txt").write_bytes(listed if isinstance(listed, bytes) else listed.encode())
            deny["lists"] = ["hosts.txt"]
        (tmp_path / "policy.yaml").write_text(yaml.safe_dump({"deny": deny, **more}))
        return load_policy(tmp_path / "policy.yaml")

    return load


def is_denied(policy, url, method="GET", headers=(), body=b"", **changes):
    request = replace(Request.make(method, url, dict(headers).items(), body), **changes)
    verdict = decide(request, policy.compile(parse_scope({"origins": ["*"], "enforce": False})))
    assert verdict.passes is not (verdict.reason == "denied_by_policy")
    return not verdict.passes


@pytest.mark.parametrize(
    ("rule", "denied", "spared"),
    [
        ("a.example", "https://a.example http://b.A.example.:81 wss://a.example", "https://aa.example"),
        ("a.example", f"https://{'b.' * 200}a.example https://a.example..", "https://a.example.org"),
        ("https://a.example", "http://a.example https://a.example:8443", "https://b.a.example"),
        ("a.example:8443", "https://b.a.example:8443 http://a.example:8443", "https://a.example"),
        ("*.a.example", "https://b.c.a.example", "https://a.example"),
        ("amazonaws.com", "https://anyone.s3.amazonaws.com", "https://amazonaws.co"),
        ("*.github.io", "https://anyone.github.io", "https://github.io"),
        ("zip", "https://files.zip", "https://zip.example"),
        ("203.0.113.7", "http://203.0.113.7:81 http://0xcb.0.113.7 http://3405803783", "http://203.0.113.70"),
        ("group:paste", "https://www.paste.example", "https://a.example"),
    ],
)
def test_what_a_rule_reaches(load, rule, denied, spared):
    policy = load(rule, groups={"paste": ["paste.example"]})
    assert [url for url in f"{denied} {spared}".split() if is_denied(policy, url)] == denied.split()


def test_a_path_is_denied_however_a_server_might_read_it(load):
    policy = load({"origin": "a.example", "paths": ["/Admin/*", "/café"]})
    denied = "/admin /admin/x /ADMIN/x /%61dmin/x //admin/x /x/../admin/x /x/..%2fadmin/x /x/..;/admin/x"
    denied += " /admin;x/y /admin%2fx /admin%5cx /admin/..%2fx /admin/x%255c /caf%C3%A9 /café/"
    denied += " /%2561dmin /CAF%C3%89"
    paths = [*denied.split(), "/", "/administrator", "/x/admin/y", "/?next=/admin/x"]
    assert [path for path in paths if is_denied(policy, f"https://a.example{path}")] == denied.split()
    assert not is_denied(policy, "https://a.example", "CONNECT", kind="connect")
    assert is_denied(policy, "https://a.example/", headers={"X-Original-URL": "/admin/x?y"})


@pytest.mark.parametrize(
    ("method", "query", "headers", "body", "expected"),
    [
        ("DELETE", "", {}, b"", True),
        ("delete", "", {}, b"", True),
        ("POST", "", {"X-HTTP-Method-Override": "delete"}, b"", True),
        ("POST", "?_method=DELETE", {}, b"", True),
        ("POST", "", FORM, b"a=1&%5F%6Dethod=delete", True),
        ("POST", "", {"X_HTTP_Method_Override": "delete"}, b"", True),
        ("POST", "", FORM, b"_method%00x=delete", True),
        ("POST", "", FORM, b"a=1;_method=delete", True),
        ("POST", "", {}, b"_method=delete", True),
        ("POST", "", {"Content-Type": FORM["Content-Type"] + ",x"}, b"_method=delete", True),
        ("POST", "", FORM | {"Content-Encoding": "gzip"}, gzip.compress(b"_method=delete", mtime=0), True),
        ("POST", "", {"Content-Type": "text/plain"}, b"_method=delete", False),
        ("POST", "", FORM, b"a=1&" * 10_001 + b"_method=delete", True),
        ("POST", "", {"Content-Type": "application/json"}, b'{"_method": "DELETE"}', True),
        ("POST", "", FORM, b"payment_method=delete", False),
        ("POST", "", FORM, b"a=1&" * 10_001, False),
        ("GET", "", {}, b"", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_method_is_denied_under_another_name_too(load, method, query, headers, body, expected):
    policy = load({"origin": "*", "methods": ["DELETE"]})
    assert is_denied(policy, f"https://a.example:8443/{query}", method, headers, body) is expected


def test_an_unscanned_origin_is_denied_too(load):
    scope = load("a.example").compile(parse_scope({"unscanned": ["https://api.a.example"]}))
    assert decide(Request.make("POST", "https://api.a.example/"), scope).reason == "denied_by_policy"


@pytest.mark.parametrize(
    "saved",
    [
        HOSTS.encode(),
        HOSTS.replace("\n", "\r\n").encode("utf-8-sig") * 2,
        HOSTS.replace("\n", "\r").encode(),
        "# © Müller\n".encode("latin-1") + HOSTS.encode(),
        b"localhost\nads.example\n*.track.example\n .pixel_1.example \nxn--bcher-kva.example ; remark",
        ("[Adblock Plus]\n! Title: x\n" + "".join(f"||{host}^\n" for host in LISTED)).encode(),
    ],
    ids=["hosts", "windows and joined", "cr", "latin-1 comment", "domains", "adblock"],
)
def test_a_list_means_the_same_however_it_was_saved(load, saved):
    assert load(listed=saved).deny.lists[0].hosts == LISTED


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html>\n", "hosts.txt:2: this is a web page"),
        (b"404: Not Found", "hosts.txt:1: not a host name"),
        (b"Forbidden", "hosts.txt:1: not a host name"),
        (b"404\n", "hosts.txt:1: not a host name"),
        (HOSTS.encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(HOSTS.encode(), mtime=0), "unpack it"),
        (b"a.example\nhttps://b.example/x\n", "hosts.txt:2: a list names hosts, not URLs"),
        (b"@@||a.example^", "hosts edition"),
        (b"a.example##.banner", "hosts edition"),
        (b"0.0.0.0 ads*.example", "not a host name"),
        (b"1,a.example", "not a host name"),
        (b"a.example:8080", "not a host name"),
        (b"203.0.113.0/24", "not a host name"),
        ("bücher.example".encode("latin-1"), "not a host name"),
    ],
)
def test_a_list_that_is_not_understood_is_an_error(load, saved, said):
    with pytest.raises(UsageError, match=said):
        load(listed=saved)


@pytest.mark.parametrize(
    ("rule", "said"), [("10.0.0.0/8", "no range"), ("a*.example", "wildcard"), ("group:x", "no group")]
)
def test_a_mistyped_rule_is_an_error(load, rule, said):
    with pytest.raises(UsageError, match=rf"policy.yaml:3: deny.origins\[0\]: .*{said}"):
        load(rule)


def test_a_list_may_name_a_top_level_domain(load):
    assert load(listed="zip\n*.internal\n").deny.lists[0].hosts == {"zip", "internal"}


def test_a_scope_changes_only_when_its_list_does(load):
    one, same, other = (load(listed=text).compile(parse_scope({})) for text in (HOSTS, HOSTS, "a.example"))
    assert one == same != other


def test_check_and_replay_know_a_list_of_100_000_names(load, tmp_path):
    load(listed="".join(f"0.0.0.0 ads{number}.example\n" for number in range(100_000)))
    flags = ["--policy", tmp_path / "policy.yaml"]
    urls = ["https://x.ads99999.example/", "https://ads100000.example/"]

    lines = command("check", *flags, "--allow", "*", "--json", *urls).stdout.splitlines()
    assert [json.loads(line)["reason"] for line in lines] == ["denied_by_policy", "none"]
    assert "deny entries 100000" in command("check", *flags).stdout
    (tmp_path / "a.har").write_bytes(har(*map(entry, urls)))
    assert reasons(tmp_path / "a.har", *flags) == ["denied_by_policy", "none"]


def test_a_path_is_denied_in_any_case_of_any_script(load):
    policy = load({"origin": "a.example", "paths": ["/ΠΡΟΣ*", "/straße/*"]})
    for path in ("/ΠΡΟΣΩΠΙΚΟ", "/προσωπικο", "/προς", "/STRASSE/a"):
        assert is_denied(policy, f"https://a.example{path}"), path
    assert not is_denied(policy, "https://a.example/ΠΡΩΤΟ")
