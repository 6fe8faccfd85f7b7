import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given, settings
from hypothesis import strategies as st
from mitmproxy.certs import create_ca

from outgate._base.errors import UsageError
from outgate._config import load_policy
from outgate_policies.model.origins import Origin
from outgate_policies.model.scope import Credential
from outgate_policies.policy import ParentProxy, Policy, Webhook

SECRET = "k8Zq1vPw93LmXa7Tq"
SIMPLE = "profiles:\n  shop:\n    origins: [bücher.example]\n    enforce: false\n    ttl_seconds: 60\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("policy")


def load(folder, content):
    path = folder / "p.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_policy(path)


def refusal(folder, content):
    with pytest.raises(UsageError) as error:
        load(folder, content)
    return str(error.value).removeprefix(f"{folder}/")


def test_every_section_is_read(folder, monkeypatch):
    monkeypatch.setenv("CORP_PROXY", "http://me:p%40ss@proxy.example:3128")
    monkeypatch.setenv("DECOY", SECRET)
    (folder / "password").write_bytes(b"\xef\xbb\xbf pass word \r\n")
    (folder / "ca.pem").write_bytes(create_ca("test", "test", 2048)[1].public_bytes(Encoding.PEM))
    policy = load(
        folder,
        """
        version: 1
        network:
          resolvers: ["127.0.0.1:5353", "::1"]
          allow_private: [{hosts: [Wiki.example], addresses: [10.1.0.0/16]}]
          upstream_ca: ca.pem
          parent_proxy: {url_env: CORP_PROXY, resolve: parent}
        limits: {request_body_bytes: 1_000, dns_seconds: 0.5}
        alerts: {webhooks: [{url: "https://hooks.example/a", secret: abc, events: [taint], format: slack}]}
        groups: {all: [a.example, "group:fonts"], fonts: [b.example]}
        canaries: [{name: decoy, value_env: DECOY, home: a.example}]
        credentials: {login: {origin: shop.example, value_file: password, fields: [pin]}}
        profiles:
          shop: {origins: ["group:all"], credentials: [login], canaries: [{name: b, value_env: DECOY}]}
        tasks: {nightly: {profile: shop, token: 0123456789}}
        """,
    )
    assert policy.resolvers == (("127.0.0.1", 5353), ("::1", 53))
    assert policy.allow_private[0].hosts == ("wiki.example",)
    assert policy.upstream_ca == folder / "ca.pem"
    assert policy.parent_proxy == ParentProxy("http", "proxy.example", 3128, "me:p@ss", "parent")
    assert (policy.limits.request_body_bytes, policy.limits.dns_seconds) == (1000, 0.5)
    assert policy.webhooks == (Webhook("https://hooks.example/a", "abc", frozenset({"taint"}), "slack"),)
    assert [(each.value, str(each.home)) for each in policy.canaries] == [(SECRET, "a.example")]
    shop = Origin("https", "shop.example", 443)
    assert policy.credentials == {"login": Credential("login", shop, " pass word ", ("pin",))}
    assert policy.tasks["nightly"].token == "0123456789"
    scope = policy.compile(policy.tasks["nightly"].spec)
    assert list(map(str, scope.origins)) == ["a.example", "b.example"]
    assert (scope.credentials, scope.canaries[0].value) == (("login",), SECRET)
    assert [file.name for file in policy.files] == ["p.yaml", "ca.pem", "password"]
    assert policy.variables == ("CORP_PROXY", "DECOY")
    assert not any(
        secret in repr(policy) for secret in (SECRET, "p@ss", "pass word", "0123456789", "hooks.example")
    )


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + SIMPLE,
        SIMPLE.replace("\n", "\r\n"),
        SIMPLE.replace("\n", "  \n").rstrip(),
        SIMPLE.replace("false", "No"),
        SIMPLE.replace("false", "off"),
        SIMPLE.replace("60", "060"),
        f"---\n{SIMPLE}---\n",
        f'version: "1"\n{SIMPLE}',
        f"canaries:\n  # - none yet\nnetwork:\n  resolvers:\n{SIMPLE}",
        '{"profiles": {"shop": {"origins": ["b\\u00fccher.example"], "enforce": false, "ttl_seconds": 60}}}',
    ],
)
def test_how_a_file_was_saved_makes_no_difference(folder, content):
    assert load(folder, content) == load(folder, SIMPLE)


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n", "{}"])
def test_an_empty_file_allows_nothing(folder, content):
    assert load(folder, content) == Policy(files=(folder / "p.yaml",))


@pytest.mark.parametrize(
    "value", ["0412345670123456", "1:30", "no", "1e3", "0x1F", "2026-01-02", "1_000", "1.50"]
)
def test_a_value_stays_the_text_that_was_typed(folder, value):
    policy = load(folder, f"credentials:\n  a:\n    origin: a.example\n    value: {value}\n")
    assert policy.credentials["a"].value == value


def test_anchors_and_merge_keys_share_settings(folder):
    policy = load(folder, "profiles:\n  a: &a {taint: alert, downloads: yes}\n  b: {taint: ignore, <<: *a}\n")
    assert (policy.profiles["b"].taint, policy.profiles["b"].downloads) == ("ignore", True)


def test_risks_keep_their_order_and_take_groups(folder):
    risks = "[{class: send, origin: group:g, methods: [post]}, {class: delete, fields: [op=purge]}]"
    first, second = load(folder, f"groups: {{g: [a.example]}}\nrisks: {risks}").risks
    assert (first.risk, first.any_origin, str(first.rules[0])) == ("send", False, "a.example")
    assert first.rules[0].methods == {"POST"}
    assert (second.risk, second.any_origin, second.fields) == ("delete", True, ("op=purge",))


def test_a_task_with_a_listener_needs_no_token(folder):
    assert len(load(folder, "tasks: {a: {listener: auto}}").tasks["a"].token) > 30


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
PROFILE = "profiles:\n  a:\n    "


@pytest.mark.parametrize(
    ("content", "line", "advice"),
    [
        ("version: 1\nprofile: {}", 2, "profile: unknown key: did you mean `profiles`?"),
        ("version: 1\nlimits:\n  body_bytes: 1", 3, "`request_body_bytes`"),
        ("network:\n  allow_private:\n    - host: [a.example]", 3, "`hosts`"),
        ("network:\n  parent_proxy:\n    uri: x", 3, "`url`"),
        ("version: 1\nzzz: 1", 2, "zzz: unknown key: the nearest is"),
        ("groups: {}\n\ngroups: {a: []}", 3, "`groups` is repeated: it is on line 1"),
        (PROFILE + "origins: []\n    origins: []", 4, "`origins` is repeated"),
        ("```yaml\nversion: 1\n```", 1, "Line 1 has a Markdown fence"),
        ("version:\u00a01\ngroups: {}", 2, "Line 1 has a no-break"),
        ("groups:\n  a: [\u201ca.example\u201d]", 2, "Line 2 has curly quotes"),
        ("risks:\n  - class: read", 2, "every request"),
        ("risks:\n  - {class: buy, methods: [POST]}", 2, "'purchase'"),
        ("version: 2", 1, "expected 1"),
        ("- a.example", 1, "expected keys and values"),
        ("version: 1\n---\ngroups: {}", 2, "one YAML document"),
        (PROFILE + "origins:\n      - *.shop.test", 4, '"*.shop.test"'),
        (PROFILE + "origins: [*]", 3, "put quotes"),
        (
            PROFILE + "origins:\n      - a.example\n      - a.example/docs",
            5,
            "profiles.a.origins[1]: a rule holds",
        ),
        (PROFILE + "origins:\n      - group: fonts", 4, '"group:fonts"'),
        (PROFILE + "origins:", 3, "left empty"),
        (PROFILE + "origins:\n      - origin: a.example\n        paths:", 5, "left empty"),
        (PROFILE + "taint: off", 3, "'ignore'"),
        (PROFILE + "ttl_seconds: 1:30", 3, "whole number"),
        (PROFILE + "profile: a", 3, "do not nest"),
        (PROFILE + "assets: [group:fonts]", 3, "no group `fonts`"),
        ("profiles:\n\ta: {}", 2, "spaces, not tabs"),
        ("limits: {request_body_bytes: 32MB}", 1, "without quotes or a unit"),
        ("groups:\n  a: [group:b]\n  b: [group:a]", 3, "a -> b -> a"),
        ("groups:\n" + "".join(f"  g{n}: [group:g{n + 1}]\n" for n in range(2000)), 18, "nest more than"),
        ("tasks:\n  a: {}", 2, "`token_env`"),
        ("tasks:\n  a: {token: abc}", 2, "8 to 1024"),
        ("tasks:\n  a:b: {token: abcdefghij}", 2, "a name is"),
        ("tasks:\n  a: {listener: 127.0.0.1:81}\n  b: {listener: localhost:81}", 3, "task a has this port"),
        ("canaries:\n  - name: a\n    value_env: OUTGATE_UNSET", 3, "OUTGATE_UNSET is not set"),
        ("canaries:\n  - name: a\n    value_file: gone", 3, "No such file"),
        ("canaries:\n  - name: a\n    value_file: /dev/null", 3, "empty"),
        ("canaries:\n  - name: a\n    value: ${DECOY_OF_THE_SHOP}", 3, "value_env"),
        ("credentials:\n  a: {origin: '*.a.example', value: b}", 2, "exact origin"),
        ("network: {resolvers: [dns.example]}", 1, "IP address"),
        ("network: {upstream_ca: p.yaml}", 1, "PEM"),
        ("alerts: {webhooks: [{url: 'https://a.example', events: [canaries]}]}", 1, "`canary`"),
        ("version: 1\n\x00", 2, "control character"),
        ("a: &a [*a]", 1, "anchor"),
        ("a: !!python/object/apply:os.getcwd []", 1, "tags"),
        (BOMB, 17, "aliases expand"),
        ("a: " + "[" * 100_000, 1, "nest"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_error_gives_the_line_and_the_remedy(folder, content, line, advice):
    message = refusal(folder, content)
    assert message.startswith(f"p.yaml:{line}: ")
    assert advice in message


@pytest.mark.parametrize(
    "template",
    [
        "canaries: [{name: a, value: %s",
        'canaries: [{name: a, value: "%s}]',
        "canaries: [{name: a, value:%s}]",
        "canaries: [{name: a, value: abc,%s}]",
        "canaries: [{name: a, value: *%s}]",
        "canaries: [{name: a, value: !%s }]",
        "canaries: [{name: a, value: [%s]}]",
        "canaries: [{name: a, valeu: %s}]",
        "canaries: [{name: a, value_env: %s}]",
        "canaries: [{name: a, value_file: %s}]",
        "canaries: [{name: a, value: %s, value_env: B}]",
        "canaries: [%s]",
        "credentials: {a: {origin: 'https://me:%s@a.example', value: b}}",
        "network: {parent_proxy: {url: 'socks5://me:%s@a.example'}}",
        "alerts: {webhooks: [{url: 'hooks.example/%s'}]}",
        "tasks: {a: {token: 'a %s'}}",
        "profiles: {a: {own_text: %s}}",
    ],
)
def test_no_error_repeats_a_secret(folder, template):
    assert SECRET not in refusal(folder, template % SECRET)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(folder, encoding):
    assert "Save the file as UTF-8" in refusal(folder, SIMPLE.encode(encoding))


def test_a_missing_policy_is_said_plainly(folder):
    with pytest.raises(UsageError, match=r"cannot read the policy .*gone\.yaml: No such file"):
        load_policy(folder / "gone.yaml")


WORDS = (
    "profiles: groups: tasks: limits: canaries: network: origins: name: value: listener: token: <<: "
    "a: a.example group:a &a *a [ ] { } , - ? ! | 1 no ~ ' \""
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from([*WORDS.split(), "\n", "\n  ", "\n    "]), max_size=12).map(" ".join))
def test_any_text_loads_or_is_refused_with_a_line(folder, content):
    try:
        assert isinstance(load(folder, content), Policy)
    except UsageError as error:
        assert 1 <= int(str(error).split(":")[1]) <= content.count("\n") + 1
