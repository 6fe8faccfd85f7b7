from dataclasses import replace

import pytest

from outgate_policies.checks.access import check_access, https_redirect
from outgate_policies.model.messages import Request
from outgate_policies.model.rules import parse_rule
from outgate_policies.model.scope import Scope, parse_scope
from outgate_policies.policy import Policy

IMAGE = {"Sec-Fetch-Dest": "image"}
PREFLIGHT = {"Sec-Fetch-Dest": "empty", "Access-Control-Request-Method": "GET"}
WEBSOCKET = {"Upgrade": "WebSocket"}
DOCS = {"origin": "shop.example", "methods": ["get"], "paths": ["/docs/*"]}


def scope(**keys):
    return Policy().compile(parse_scope(keys))


def reason(scope, url, method="GET", headers=None, body=b"", **changes):
    request = replace(Request.make(method, url, (headers or {}).items(), body), **changes)
    objection = check_access(request, scope)
    return objection and objection.reason


def test_an_empty_scope_admits_nothing():
    assert reason(scope(), "https://shop.example") == "origin_not_allowed"
    assert reason(scope(origins=["shop.example"]), "https://shop.example", "POST", body=b"a") is None


def test_the_rule_that_came_closest_gives_the_reason():
    narrow = scope(origins=[DOCS, {"origin": "shop.example", "methods": ["POST"], "paths": ["/cart"]}])
    assert reason(narrow, "https://shop.example/docs/a") is None
    assert reason(narrow, "https://shop.example/cart", "POST") is None
    assert reason(narrow, "https://shop.example/docs/a", "POST") == "path_not_allowed"
    assert reason(narrow, "https://shop.example/docs/a", "PUT") == "method_not_allowed"
    assert reason(narrow, "https://mail.example/docs/a") == "origin_not_allowed"


@pytest.mark.parametrize(
    "target",
    [
        "/docs//../admin",
        "/docs//%2E./admin",
        "/admin\\..\\docs/a",
        "/docs/..%2fadmin%2fa/../b",
        "/docs/#/../../a",
    ],
)
def test_a_path_that_a_server_could_read_differently_matches_no_path_rule(target):
    url = f"https://shop.example{target}"
    assert reason(scope(origins=[DOCS]), url, target=target.encode()) == "path_not_allowed"
    assert reason(scope(origins=["shop.example"]), url, target=target.encode()) is None


@pytest.mark.parametrize(
    ("method", "headers", "body", "expected"),
    [
        ("GET", IMAGE, b"", None),
        ("HEAD", IMAGE, b"", None),
        ("OPTIONS", PREFLIGHT, b"", None),
        ("OPTIONS", IMAGE, b"", "asset_only"),
        ("POST", IMAGE, b"", "asset_only"),
        ("GET", IMAGE, b"a", "asset_only"),
        ("GET", IMAGE | WEBSOCKET, b"", "asset_only"),
        ("GET", {"Sec-Fetch-Dest": "iframe"}, b"", "asset_only"),
        ("GET", {}, b"", "asset_only"),
    ],
)
def test_an_asset_origin_serves_only_subresources(method, headers, body, expected):
    assert (
        reason(scope(assets=["cdn.example"]), "https://cdn.example/a?v=1", method, headers, body) == expected
    )


def test_assets_can_widen_a_narrowed_origin():
    both = scope(origins=[DOCS], assets=[{"origin": "shop.example", "paths": ["/static/*"]}])
    assert reason(both, "https://shop.example/static/a", headers=IMAGE) is None
    assert reason(both, "https://shop.example/static/a") == "path_not_allowed"
    assert reason(both, "https://shop.example/admin", headers=IMAGE) == "path_not_allowed"


@pytest.mark.parametrize(
    ("method", "headers", "body", "expected"),
    [
        ("GET", {}, b"", None),
        ("HEAD", {}, b"", None),
        ("OPTIONS", PREFLIGHT, b"", None),
        ("OPTIONS", {}, b"", "read_only"),
        ("DELETE", {}, b"", "read_only"),
        ("GET", {}, b"a", "read_only"),
        ("GET", WEBSOCKET, b"", "read_only"),
    ],
)
def test_read_only_passes_only_reads(method, headers, body, expected):
    assert (
        reason(scope(origins=["*"], mode="read-only"), "https://a.example", method, headers, body) == expected
    )


def test_read_only_does_not_widen_the_origins():
    assert reason(scope(mode="read-only"), "https://a.example") == "origin_not_allowed"


@pytest.mark.parametrize("header", ["Sec-Fetch-Dest", "Origin", "Referer"])
def test_an_unscanned_origin_is_free_of_modes_but_closed_to_browsers(header):
    model = scope(origins=["*"], unscanned=["https://api.example"], mode="read-only")
    assert reason(model, "https://api.example", "POST", body=b"a") is None
    assert reason(model, "https://api.example", headers={header: ""}) == "origin_not_allowed"
    assert reason(model, "https://eu.api.example", "POST") == "read_only"


@pytest.mark.parametrize("headers", [{"Service-Worker": "script"}, {"Sec-Fetch-Dest": "serviceworker"}])
def test_service_workers_are_refused_unless_allowed(headers):
    url = "https://a.example/sw.js"
    assert reason(scope(origins=["*"]), url, headers=headers) == "service_worker"
    assert reason(scope(origins=["*"], service_workers=True), url, headers=headers) is None


def test_a_tunnel_is_judged_by_its_host_and_port_alone():
    narrow = scope(origins=[DOCS, "http://a.example:81"], mode="read-only")
    assert reason(narrow, "https://shop.example", "CONNECT", kind="connect") is None
    assert reason(narrow, "https://a.example:81", "CONNECT", kind="connect") is None
    assert reason(narrow, "https://a.example", "CONNECT", kind="connect") == "origin_not_allowed"


@pytest.mark.parametrize(
    ("method", "url", "headers", "location"),
    [
        ("GET", "http://www.shop.example/a?b=1", {}, "https://www.shop.example/a?b=1"),
        ("GET", "http://b.example:8443/", {}, "https://b.example:8443/"),
        ("GET", "http://cdn.example/", {}, "https://cdn.example/"),
        ("POST", "http://shop.example/", {}, None),
        ("GET", "ws://shop.example/", WEBSOCKET, None),
        ("GET", "http://plain.shop.example/", {}, None),
        ("GET", "http://shop.example:8080/", {}, None),
        ("GET", "http://mail.example/", {}, None),
    ],
)
def test_a_plain_get_is_redirected_where_only_https_is_allowed(method, url, headers, location):
    allowed = scope(
        origins=["shop.example", "b.example:8443", "http://plain.shop.example"], assets=["cdn.example"]
    )
    assert https_redirect(Request.make(method, url, headers.items()), allowed) == location


@pytest.mark.parametrize(
    ("target", "headers"), [("/?_method=DELETE", []), ("/", [("X-HTTP-Method-Override", "PUT")])]
)
def test_read_only_refuses_a_get_that_stands_for_a_change(target, headers):
    scope = Scope(origins=(parse_rule("shop.example"),), mode="read-only")

    assert (
        check_access(Request.make("GET", f"https://shop.example{target}", headers), scope).reason
        == "read_only"
    )


def test_a_page_that_hides_its_referer_reaches_no_unscanned_origin_over_plain_http():
    local = scope(unscanned=["http://model.example"])
    assert (
        reason(local, "http://model.example/", headers={"User-Agent": "Mozilla/5.0"}) == "origin_not_allowed"
    )
    assert reason(local, "http://model.example/", headers={"User-Agent": "python-httpx"}) is None
