"""`mode: read-signed-in`: which requests sign in or read, and which only pass themselves off as that."""

import json
from urllib.parse import urlencode

import pytest

from outgate_policies.checks.access import check_access
from outgate_policies.decode.forms import as_multipart
from outgate_policies.model.credentials import Credential
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin
from outgate_policies.model.scope import ScopeError, parse_scope
from outgate_policies.policy import Policy

SITE, STAND_IN = "https://mail.example", "Og7-StandsInForIt000"
LOGIN = f"username=ada&password={STAND_IN}"
READS = [
    {"origin": SITE, "paths": ["/search", "/graphql"]},
    {"origin": SITE, "paths": ["/ajax"], "fields": ["call=list"]},
    {"origin": SITE, "paths": ["/stored"], "fields": ["extensions.persistedQuery.sha256Hash=ab12"]},
    {"origin": SITE, "paths": ["/named"], "fields": ["operationName=Inbox"]},
    {"origin": SITE, "paths": ["/page"], "fields": ["Next-Action=7f00"]},
    {"origin": SITE, "paths": ["/export"], "methods": ["GET"]},
]
FORM = "application/x-www-form-urlencoded"
MULTIPART = {"Content-Type": "multipart/form-data; boundary=B"}
HOME = Origin("https", "mail.example", 443)
POLICY = Policy(
    credentials={
        "login": Credential("login", HOME, "real", ("p",)),
        "code": Credential("code", HOME, "", digits=6),
    }
)


def scope(placeholder=lambda name: STAND_IN, **keys):
    given = {"origins": ["*"], "mode": "read-signed-in", "credentials": ["login", "code"], "reads": READS}
    return POLICY.compile(parse_scope(given | keys), placeholder)


def passes(path, body=None, headers=(), method=None, scope=scope()):  # noqa: B008
    is_json = isinstance(body, dict | list)
    kind = {"Content-Type": "application/json" if is_json else "application/x-www-form-urlencoded"}
    content = body if isinstance(body, bytes) else (json.dumps(body) if is_json else body or "").encode()
    url = path if "://" in path else SITE + path
    method = method or ("GET" if body is None else "POST")
    objection = check_access(Request.make(method, url, (kind | dict(headers)).items(), content), scope)
    assert objection is None or objection.reason == "read_only"
    return objection is None


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/user/login", f"_csrf=x&{LOGIN}"),
        ("/users/sign_in", f"user[email]=a&user[password]={STAND_IN}"),
        ("/session", f"commit=Sign+in&{LOGIN}&timestamp=1"),
        ("/sessions", f"utf8=1&authenticity_token=x&session[email]=a&session[password]={STAND_IN}"),
        ("/api/v1/sessions", {"user": {"email_address": "a", "password": STAND_IN}, "locale": "en"}),
        ("/wp-login.php", f"log=ada&pwd={STAND_IN}"),
        ("/api/v2/auth/login", {"email": "a", "password": STAND_IN}),
        ("/doku.php?id=start", f"sectok=&id=start&do=login&u=ada&p={STAND_IN}"),
        ("/?_task=login", f"_token=x&_task=login&_action=login&_timezone=UTC&_url=&_user=a&_pass={STAND_IN}"),
        ("/api/auth/callback/credentials", f"csrfToken=x&{LOGIN}&remember_password=on"),
        ("/doku.php", f"do=login&u=ada&p={STAND_IN}&r=1"),
        ("/user/two_factor", f"_csrf=x&passcode={scope().logins[1].placeholder}"),
    ],
)
def test_a_brokered_sign_in_passes_and_no_other_does(path, body):
    assert passes(path, body) and passes(path, body, scope=scope(placeholder=None))
    assert not passes(path, body, scope=scope(lambda name: "another task's"))
    assert not passes(path, body, scope=scope(credentials=[]))
    assert not passes(f"https://other.example{path}", body)
    assert not passes(path, body, method="PUT")


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/issues/1/comments", f"content=hi&{LOGIN}", {}),
        ("/issues/1/comments?do=login", LOGIN, {}),
        ("/user/settings/account/delete", LOGIN, {}),
        ("/account/password", f"old_password={STAND_IN}&password=mine", {}),
        ("/ada/depot/_delete/main/login", LOGIN, {}),
        ("/7/login", LOGIN, {}),
        ("/api/auth/users", LOGIN, {}),
        ("/login/..;/delete", LOGIN, {}),
        ("/login", f"{LOGIN}&_method=DELETE", {}),
        ("/login", LOGIN, {"Next-Action": "7f00"}),
        ("/login", f"comment={STAND_IN}", {}),
        ("/wp-login.php?action=register", LOGIN, {}),
        ("/doku.php", f"u=a&p={STAND_IN}", {}),
        ("/doku.php?do=login", f"do=save&u=a&p={STAND_IN}", {}),
        ("/doku.php", f"do=login&do[save]=1&u=a&p={STAND_IN}", {}),
        ("/doku.php", f"do=login&u=a&p={STAND_IN}", {"X-DokuWiki-Do": "save"}),
        ("/index.php?route=account/close", f"do=login&{LOGIN}", {}),
        ("/index.php?r=account/close", f"do=login&{LOGIN}", {}),
        ("/index.php?task=user.close", f"do=login&{LOGIN}", {}),
        ("/login?rest_route=/wp/v2/posts", f"{LOGIN}&title=hi", {}),
        ("/login", f"{LOGIN}&do%00x=save", {}),
        ("/login", f"{LOGIN}&a=1;do=save", {}),
        ("/login", f"{LOGIN}&dO=save", {}),
        ("/login", LOGIN, {"X-Original-URL": "/account/close"}),
        ("/login", LOGIN, {"X_HTTP_Method_Override": "DELETE"}),
        ("/login", "do=save", {"X-API-Key": STAND_IN, "Content-Type": f"{FORM},x"}),
        ("/account/login", f"password={STAND_IN}&new_password=mine", {}),
        ("/api/v1/credentials", {"name": "mine", "password": STAND_IN}, {}),
        ("/v1/sessions", {"prompt": "Delete the branch", "password": STAND_IN}, {}),
        ("/api/session", {"session": {"title": "Keynote"}, "password": STAND_IN}, {}),
        ("/api/user/2fa", {"enabled": False, "password": STAND_IN}, {}),
    ],
)
def test_a_placeholder_does_not_make_a_change_a_sign_in(path, body, headers):
    assert not passes(path, body, headers)


def test_a_get_passes_unless_it_shows_that_it_changes_something():
    reading = ["/inbox", "/?do=edit", "/?q=delete", "/trash", "/authorize?nonce=1", "/export?sectok=1"]
    changing = ["/?do=media&sectok=1", "/a?_wpnonce=1", "/7/delete/", "/?action=delete_all", "/?do[save]=1"]
    reading += ["/icons/delete.svg", "/docs/delete/files", "/?p=depot;a=log"]
    changing += ["/7/Delete.aspx", "/7/%64elete", "/7/delete;x", "/mail/delete/7", "/?delete=7", "/?do=sAVE"]
    changing += ["/delete/5f1e2d3c-4b5a-6978", "/7/delete.json", "/delete/7.json", "/deleteUser?id=7"]
    changing += ["/delete_post.php?post_id=7", "/post.php?id=7&delete"]
    changing += ["/deleteUser/7", "/delete_user?userid=7"]
    reading += ["/blog/how-to-save-money?id=4", "/help/delete-account?utm_id=1", "/save/10-ways-to-cut-bills"]
    reading += ["/help/delete-account", "/?delete=", "/deleted?id=7", "/icons/delete.svg?id=7"]
    changing += ["/?sectok%00x=1", "/?a=1;sectok=1", "/?SecTok=1", "/?[do]=save"]
    changing += ["/?_method=POST", "/graphql?" + urlencode({"query": "mutation{wipe}"})]
    assert [path for path in reading + changing if passes(path)] == reading
    assert not passes("/", headers={"Upgrade": "websocket"})
    assert not passes("/", headers={"X-Rewrite-URL": "/7/delete"})


def test_the_operator_names_the_posts_that_read():
    assert passes("/search", "q=parcel") and passes("/ajax", "call=list&folder=7")
    assert not passes("/search", "q=parcel", scope=scope(mode="read-only"))
    assert not passes("/search", "q=parcel", scope=scope(mode="read-anonymous"))
    assert not passes("/search", "q=parcel", method="DELETE")
    assert not passes("/search", "q=parcel", {"X-HTTP-Method-Override": "DELETE"})
    assert not passes("/search", "q=parcel", {"Content-Encoding": "gzip"})
    assert not passes("/search", "q=" + "a" * 300_000)
    assert not passes("/search/save", "q=parcel")
    for body in (
        "call=delete",
        "folder=7",
        "call=list&call=delete",
        "call=list&call[]=delete",
        "call=list&Call=x",
    ):
        assert not passes("/ajax", body)
    assert not passes("/ajax?call=delete", "call=list")


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ("call%00x=delete", {}),
        ("cALL=delete", {}),
        ("[call]=delete", {}),
        ("a=1;call=delete", {}),
        ("call=delete", {"Content-Type": f"{FORM},x"}),
        ("call=delete", {"Content-Type": ""}),
        ("call=delete", {"Content-Type": "text/plain", "Connection": "content-type"}),
        ("{'call': 'delete'}", {"Content-Type": "application/json"}),
        (
            as_multipart([("call", "delete")], b"C"),
            {"Content-Type": "multipart/form-data; a_boundary=B; boundary=C"},
        ),
        (as_multipart([("c\\all", "delete")], b"B"), MULTIPART),
        (as_multipart([("a", "1\r\n--Bx")], b"B"), MULTIPART),
        (as_multipart([("a", "1")], b"B").replace(b"name=", b'name="call"; name='), MULTIPART),
    ],
)
def test_a_named_field_cannot_be_given_again_in_a_form_that_only_the_origin_reads(body, headers):
    assert passes("/ajax?call=list", "a=1") and passes(
        "/ajax", as_multipart([("call", "list")], b"B"), MULTIPART
    )
    assert not passes("/ajax?call=list", body, headers)


def test_a_named_field_must_be_there_for_every_origin():
    assert not passes("/ajax", "a=1;call=list")


def test_a_header_that_picks_the_action_must_be_named_too():
    assert passes("/page", [], {"Next-Action": "7f00"})
    assert not passes("/page", [], {"Next-Action": "7f01"}) and not passes("/page", [])
    for name in ("Next-Action", "SOAPAction", "X-Amz-Target", "X_DokuWiki_Do"):
        assert not passes("/search", "q=parcel", {name: "7f00"})


def test_a_graphql_endpoint_that_is_named_takes_queries_only():
    query, mutation = {"query": "query Inbox { mails { id } }"}, {"query": "# a\nmutation { wipe }"}
    stored = {"extensions": {"persistedQuery": {"sha256Hash": "ab12"}}}
    assert passes("/graphql", query) and passes("/graphql", [query, query]) and passes("/stored", stored)
    for body in (
        mutation,
        [query, mutation],
        [query, stored],
        stored,
        b'{"query": "\\u006dutation { wipe }"}',
        json.dumps(mutation).encode("utf-16"),
    ):
        assert not passes("/graphql", body, {"Content-Type": "application/json"}), body
    assert not passes("/graphql", "mutation { wipe }", {"Content-Type": "application/graphql"})
    assert not passes("/stored", stored | mutation)
    assert passes("/named", {"operationName": "Inbox"})
    assert not passes("/named", [{"operationName": "Inbox"}, stored])
    for inner in ('{"query": "\\u006dutation { wipe }"}', json.dumps(mutation)):
        assert not passes("/graphql", as_multipart([("operations", inner)], b"B"), MULTIPART)


def test_only_the_signed_in_mode_keeps_logins():
    modes = ("action", "read-signed-in", "read-anonymous", "read-only")
    assert [mode for mode in modes if scope(mode=mode).drops_logins] == ["read-anonymous", "read-only"]
    refused = check_access(Request.make("POST", f"{SITE}/login"), scope(mode="read-only"))
    assert "mode: read-signed-in" in refused.detail


def test_an_entry_must_name_its_paths():
    with pytest.raises(ScopeError, match=r"reads\[0\].paths"):
        scope(reads=[{"origin": SITE}])


@pytest.mark.parametrize(
    "text",
    [
        "mutation{a}",
        "mutation A {a}",
        "mutation,\ufeff A\n($a: ID) {a}",
        'mutation # "\n{a}',
        "mutation @x {a}",
    ],
)
def test_a_search_for_the_word_mutation_is_none(text):
    reads = scope(reads=[{"origin": SITE, "paths": ["/search"]}])
    assert passes("/search", {"q": "BRCA1 mutation", "filter": {"year": 2020}}, scope=reads)
    assert not passes("/search", {"q": text}, scope=reads)
