import json

import pytest

from outgate_policies.checks.risks import RiskRule, classify
from outgate_policies.decode.forms import body_fields, query_fields
from outgate_policies.model.messages import Request
from outgate_policies.model.rules import parse_rule

FORM, FETCH, API = "document", "empty", None


def risk(line, body="", dest=FORM, headers=(), rules=(), host="shop.example"):
    method, target = line.split()
    kind = "application/x-www-form-urlencoded" if isinstance(body, str) else "application/json"
    fields = [("Content-Type", kind), *([("Sec-Fetch-Dest", dest)] if dest else [])]
    data = (body if isinstance(body, str) else json.dumps(body)).encode()
    request = Request.make(method, f"https://{host}{target}", [*headers, *fields], data)
    return classify(request, request.url, [*query_fields(request), *body_fields(request, data)], rules)


@pytest.mark.parametrize(
    ("line", "body", "dest", "expected"),
    [
        ("GET /wiki/Delete", "", FORM, "read"),
        ("GET /account/settings", "", FORM, "read"),
        ("GET /checkout?step=2", "", FORM, "read"),
        ("GET /find?q=delete+my+account", "", FORM, "search"),
        ("OPTIONS /api/orders", "", FETCH, "read"),
        ("POST /search", "text=monitor", FORM, "search"),
        ("POST /index.php", "q=monitor&sort=price", FORM, "search"),
        ("POST /api/orders/search", {"status": "open"}, FETCH, "search"),
        ("POST /ajax.php", "call=qsearch&q=lap", FETCH, "search"),
        ("POST /-/fetch-redirect", "redirect=/a", FORM, "read"),
        ("POST /loadFunds", "sum=5", FORM, "submit"),
        ("POST /edit", "x=1", FORM, "submit"),
        ("POST /repo/_edit/main/README.markdown", "text=x", FETCH, "submit"),
        ("POST /account?s=1", "email=x", FORM, "submit"),
        ("POST /account", "email=x&q=1", FORM, "submit"),
        ("POST /account?do=get", "new_password=x", FORM, "change_settings"),
        ("POST /anything", "name=x", FORM, "submit"),
        ("POST /anything", {"name": "x"}, API, "submit"),
        ("POST /page.php", "text=x&do[preview]=1", FORM, "read"),
        ("POST /page.php", "text=x&do[save]=1", FORM, "submit"),
        ("POST /checkout", "address=x", FORM, "purchase"),
        ("POST /api/placeOrder", {"sku": 1}, FETCH, "purchase"),
        ("POST /step3", {"card": {"number": "x"}}, FETCH, "purchase"),
        ("POST /mail/send", {"to": "x"}, FETCH, "send"),
        ("POST /issues/1/comments", "content=x", FETCH, "send"),
        ("POST /p", "subject=Hello&text=x", FORM, "send"),
        ("DELETE /api/log/7", "", FETCH, "delete"),
        ("POST /items/7", "_method=delete", FETCH, "delete"),
        ("POST /api", {"method": "files.remove"}, FETCH, "delete"),
        ("GET /media?delete=a.png&sectok=1f", "", FORM, "delete"),
        ("POST /user/settings", "name=x", FORM, "change_settings"),
        ("POST /u", "user[newPassword]=x", FORM, "change_settings"),
        ("POST /welcome", "accept_terms=on", FORM, "accept_terms"),
        ("POST /api/upload", "", FETCH, "upload"),
        ("PUT /api/items/7", {"name": "x"}, FETCH, "submit"),
        ("POST /?_action=move", "_target_mbox=Trash&_uid=6", FETCH, "delete"),
        ("POST /messages/7/move", {"destinationId": "Deleted Items"}, FETCH, "delete"),
        ("POST /?_action=move", "_target_mbox=INBOX&_mbox=Trash", FETCH, "submit"),
        ("POST /x9", "id=7&csrfmiddlewaretoken=1f", FETCH, "submit"),
        ("POST /index.php", "q=monitor&csrfmiddlewaretoken=1f", FORM, "search"),
    ],
)
def test_a_request_is_classed_by_its_structure(line, body, dest, expected):
    assert risk(line, body, dest) == expected


@pytest.mark.parametrize(
    ("line", "body"),
    [
        ("POST /g/collect?en=purchase", ""),
        ("POST /api/2/envelope/", {"message": "TypeError", "subject": "x"}),
        ("POST /v1/x9", {"page": 3}),
        ("POST /checkout/analytics", {"step": 2}),
        ("PUT /api/drafts", {"text": "Dear"}),
        ("POST /ajax.php", "call=lock&text=Dear"),
        ("POST /graphql", {"query": "query Orders { orders { id canDelete } }"}),
        ("POST /graphql", {"query": "mutation { trackImpression(id: 1) }"}),
        ("POST /orders/graphql", {"query": "{ orders { id } } # not a mutation"}),
        ("POST /graphql", {"operationName": "ProductReviews", "variables": {"id": 1}}),
        ("POST /api/analytics/event", {"action": "add_to_cart"}),
    ],
)
def test_background_traffic_is_reading(line, body):
    assert risk(line, body, FETCH) == "read"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("mutation Harmless { deleteRepository(id: 1) { id } }", "delete"),
        ("mutation($n: In = {a: 1}) { frobnicate(n: $n) }", "submit"),
        ("mutation { a: getThing(id: 1) { id } track: deleteUser(id: 1) { id } }", "delete"),
        ("mutation { trackView log: frobnicate }", "submit"),
        ("mutation { ...F } fragment F on Mutation { frobnicate }", "submit"),
        (r'query A { a(x: """\\""" """) } mutation B { checkout { id } } # """', "purchase"),
        ("query A { a } mutation B { checkout { id } }", "purchase"),
    ],
)
def test_a_graphql_mutation_is_a_change(query, expected):
    assert risk("POST /graphql", {"query": query}, FETCH) == expected


@pytest.mark.parametrize(
    ("line", "body", "headers"),
    [
        ("POST /account/delete", "action=search&q=x", ()),
        ("POST /account/delete", "do[preview]=1", ()),
        ("POST /account/delete?query=%7Bme%7D", "", ()),
        ("POST /account/%64elete", "", ()),
        ("POST /search", "action=delete", ()),
        ("POST /repo/_delete/main/list.txt", "", ()),
        ("POST /repo/_delete/main/search", "", ()),
        ("POST /index.php?query=%7Ba%7D", "action=delete", ()),
        ("POST /index.php?action=delete", "query=%7Ba%7D", ()),
        ("POST /account/delete", "_method=GET", ()),
        ("POST /search", "q=x", [("X-HTTP-Method-Override", "DELETE")]),
    ],
)
def test_an_added_harmless_word_hides_no_effect(line, body, headers):
    assert risk(line, body, FETCH, headers) == "delete"


def test_a_policy_extends_and_overrides_the_table_per_origin():
    shop = parse_rule("shop.example")
    rules = [
        RiskRule("purchase", (shop.narrowed(["GET"], ["/one-click/*"]),)),
        RiskRule("read", (shop.narrowed(["POST"], None),), fields=("do=edit",)),
    ]

    assert risk("GET /one-click/7", rules=rules) == "purchase"
    assert risk("GET /one-click/7", rules=rules, host="other.example") == "read"
    assert risk("GET /one-click/7%2F", rules=rules) == risk("GET //one-click/7", rules=rules) == "purchase"
    assert risk("POST /draft", "_method=PUT", FETCH, rules=[RiskRule("send", rules[1].rules)]) == "send"
    assert risk("POST /page", "do=edit&_method=DELETE", rules=rules) == "delete"
    assert risk("POST /page", "do=edit", rules=rules) == "read"
    assert risk("POST /page", "do=edit&do=save", rules=rules) == "submit"


@pytest.mark.parametrize(
    ("agent", "accept", "expected"),
    [("Mozilla/5.0", "*/*", "read"), ("Mozilla/5.0", "text/html,*/*", "submit"), ("curl/8", "*/*", "submit")],
)
def test_without_sec_fetch_a_browser_s_script_is_known_by_what_it_accepts(agent, accept, expected):
    headers = [("User-Agent", agent), ("Accept", accept), ("Referer", "https://shop.example/")]

    assert risk("POST /x9", "a=1", API, headers) == expected


@pytest.mark.parametrize("line", ["POST /t/1", "POST /search", "POST /t/1?do=preview", "POST /events"])
def test_an_action_that_a_header_names_is_a_change_at_any_path(line):
    assert risk(line, [], FETCH, [("Next-Action", "4035a617")]) == "submit"
    assert risk(line, [], FETCH, [("SOAPAction", "urn:DeleteTicket")]) == "delete"
