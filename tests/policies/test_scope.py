from dataclasses import fields

import pytest

from outgate_policies.model.origins import parse_url
from outgate_policies.model.rules import parse_rule
from outgate_policies.model.scope import Scope, ScopeError, ScopeSpec, parse_scope
from outgate_policies.policy import Policy

DECOY, OTHER = "k8Zq1vPw93LmXa7Tq", "Vb52nRt7Yw0cHs4Jd"
POLICY = Policy(
    groups={
        "fonts": (parse_rule("https://fonts.example"),),
        "docs": (parse_rule("docs.example").narrowed(None, ["/docs/*"]),),
    },
    profiles={
        "shopping": parse_scope(
            {"origins": ["shop.example"], "mode": "read-only", "canaries": [{"name": "a", "value": DECOY}]}
        )
    },
)


def compiled(**keys):
    return POLICY.compile(parse_scope(keys))


def test_every_key_has_a_field_with_the_same_default():
    names = {field.name.removesuffix("_rules").replace("logins", "credentials") for field in fields(Scope)}
    assert names - {"deny"} == set(ScopeSpec.model_fields)
    assert compiled() == Scope()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("mode", "read-only"),
        ("enforce", False),
        ("taint", "alert"),
        ("page_exemptions", False),
        ("on_leak", "freeze"),
        ("approvals", True),
        ("sensitive_fields", "allow"),
        ("downloads", True),
        ("service_workers", True),
        ("ttl_seconds", 5),
        ("listener", "auto"),
    ],
)
def test_each_setting_reaches_the_scope(key, value):
    assert compiled(**{key: value}) == Scope(**{key: value})


def test_a_key_replaces_the_profiles_but_canaries_add_up():
    scope = compiled(profile="shopping", origins=[], canaries=[{"name": "b", "value": OTHER}])
    assert (scope.origins, scope.mode) == ((), "read-only")
    assert [canary.name for canary in scope.canaries] == ["a", "b"]
    assert compiled(profile="shopping", mode="action").mode == "action"


def test_a_group_can_be_narrowed_where_it_is_used():
    (rule,) = compiled(origins=[{"origin": "group:docs", "methods": ["GET"]}]).origins
    assert rule == parse_rule("docs.example").narrowed(["GET"], ["/docs/*"])


def test_a_flow_runs_one_way():
    scope = compiled(flows=[{"from": "mail.example", "to": "group:fonts"}])
    mail, fonts = parse_url("https://a.mail.example").origin, parse_url("https://fonts.example").origin
    assert any(flow.leads(mail, fonts) for flow in scope.flows)
    assert not any(flow.leads(fonts, mail) for flow in scope.flows)


def test_a_spec_survives_storage():
    given = {
        "origins": [{"origin": "a.example", "paths": ["/"]}],
        "flows": [{"from": "*", "to": "a.example"}],
        "downloads": ["b.example", {"origin": "a.example", "paths": ["/"]}],
    }
    assert parse_scope(given).model_dump(exclude_unset=True) == given


def test_a_listener_leaves_loopback_only_with_allow_from():
    assert compiled(listener="localhost:8100").listener == "127.0.0.1:8100"
    assert compiled(listener="[::]:8100", allow_from=["10.0.0.0/8"]).listener == "[::]:8100"


def test_write_only_values_are_in_no_repr():
    spec = parse_scope({"own_text": [OTHER], "canaries": [{"name": "a", "value": DECOY}]})
    shown = f"{spec} {spec!r} {POLICY.compile(spec)} {POLICY}"
    assert DECOY not in shown
    assert OTHER not in shown


@pytest.mark.parametrize(
    ("given", "field", "advice"),
    [
        ({"orgins": []}, "orgins", "`origins`"),
        ({"origins": "a.example"}, "origins", "expected a list"),
        ({"origins": ["a.example", "*.com"]}, "origins[1]", "public suffix"),
        ({"origins": [{"origin": "a.example", "path": ["/"]}]}, "origins[0].path", "`paths`"),
        ({"origins": [{"origin": "a.example", "methods": []}]}, "origins[0].methods", "matches nothing"),
        ({"origins": [{"origin": "a.example", "methods": ["*"]}]}, "origins[0].methods[0]", "not a method"),
        ({"origins": [{"origin": "group:docs", "paths": ["/*"]}]}, "origins[0]", "in one place"),
        ({"assets": ["group:font"]}, "assets[0]", "`fonts`"),
        ({"profile": "shoping"}, "profile", "`shopping`"),
        ({"credentials": ["login"]}, "credentials[0]", "no credential"),
        ({"unscanned": ["*.a.example"]}, "unscanned[0]", "no wildcard"),
        ({"unscanned": ["https://shop.example"], "profile": "shopping"}, "unscanned[0]", "keep it in one"),
        (
            {"unscanned": ["https://fonts.example"], "assets": ["group:fonts"]},
            "unscanned[0]",
            "keep it in one",
        ),
        ({"flows": [{"from": "a.example"}]}, "flows[0].to", "required"),
        ({"flows": [{"from": "group:docs", "to": "a.example"}]}, "flows[0].from", "whole origins"),
        ({"downloads": "a.example"}, "downloads", "or a list"),
        ({"downloads": ["*.com"]}, "downloads[0]", "public suffix"),
        ({"downloads": ["group:font"]}, "downloads[0]", "`fonts`"),
        ({"downloads": [{"origin": "a.example", "path": ["/"]}]}, "downloads[0].path", "`paths`"),
        ({"mode": "readonly"}, "mode", "'read-only'"),
        ({"enforce": "false"}, "enforce", "true or false"),
        ({"ttl_seconds": 0}, "ttl_seconds", "greater than 0"),
        ({"ttl_seconds": True}, "ttl_seconds", "whole number"),
        ({"listener": True}, "listener", "auto"),
        ({"listener": "0.0.0.0:8100"}, "listener", "allow_from"),
        ({"allow_from": ["office"]}, "allow_from[0]", "10.1.0.0/16"),
        ({"own_text": DECOY}, "own_text", "expected a list"),
        ({"own_text": [DECOY + "\ud800"]}, "own_text[0]", "unicode"),
        ({"canaries": [{"name": "a", "value": "abc"}]}, "canaries[0].value", "short"),
        ({"canaries": [{"name": DECOY, "value": DECOY}]}, "canaries[0].name", "logged"),
        ({"canaries": [{"name": "a", "value": DECOY, "home": "*"}]}, "canaries[0].home", "one site"),
        (
            {"canaries": [{"name": "a", "value_file": "/etc/hostname"}]},
            "canaries[0].value_file",
            "unknown key",
        ),
    ],
)
def test_a_bad_scope_names_the_field_and_the_remedy(given, field, advice):
    with pytest.raises(ScopeError) as error:
        compiled(**given)
    assert error.value.field == field
    assert advice in error.value.message
    assert DECOY not in str(error.value)
