"""Requests, pages and the question that they lead to, with no proxy."""

import json
from dataclasses import replace
from urllib.parse import urlencode

from outgate_policies.checks.decide import decide
from outgate_policies.gate.pages import Seen, read_page, session_of
from outgate_policies.gate.questions import question_for
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Headers, Request
from outgate_policies.model.origins import parse_url
from outgate_policies.model.rules import parse_rule
from outgate_policies.model.scope import Scope

CARD = "4242 4242 4242 4242"
ALONE = Scope(origins=(parse_rule("shop.example"),))
ON_CALL = replace(ALONE, approvals=True)
FORM = ("Content-Type", "application/x-www-form-urlencoded")
BY_SCRIPT = ("Sec-Fetch-Dest", "empty")
FETCH = [("Content-Type", "application/json"), BY_SCRIPT]


def ask(request, scope=ON_CALL, findings=(), pages=(), mark="", risks=()):
    """`pages` are newest first."""
    seen = Seen(tuple(filter(None, pages)), mark, session_of(request.headers))
    return question_for(request, scope, None, decide(request, scope, None, findings), risks, Limits(), seen)


def form(path="/step", host="shop.example", headers=(), **fields):
    return post(path, urlencode(fields), headers, host)


def post(path, body, headers=(), host="shop.example"):
    return Request.make("POST", f"https://{host}{path}", [FORM, *headers], body.encode())


def script(path, document, method="POST", headers=()):
    body = b"" if document is None else json.dumps(document).encode()
    return Request.make(method, f"https://shop.example{path}", [*FETCH, *headers], body)


def page(html, path="/", host="shop.example", asked_with=(), sets=()):
    headers = Headers.of([("Content-Type", "text/html"), *(("Set-Cookie", each) for each in sets)])
    return read_page(
        parse_url(f"https://{host}{path}"), headers, html.encode(), "", 0, Headers.of(asked_with)
    )


def shown(question):
    return question.summary + "".join(label + text for label, text in question.quotes)
