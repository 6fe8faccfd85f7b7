"""What a task that may only read can send: anonymously, or signed in.

The sender may add any field, header or path segment to a request that changes something. So no single sign
excuses a request: all of it must fit a sign-in, or the operator must have named it.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from outgate_policies.checks.credentials import takes, uses_login
from outgate_policies.checks.overrides import possible_methods
from outgate_policies.decode.forms import Field, body_fields, query_fields, words
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Url
from outgate_policies.model.scope import Reading, Scope
from outgate_policies.model.verdict import Objection, Reason


def _refusal(detail: str) -> Objection:
    return Objection(Reason.READ_ONLY, f"This task may only read{detail}")


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ANONYMOUS = _refusal(": no other method, body or WebSocket.")
_NO_SIGN_IN = _refusal(", and sends no cookies. To sign in, it needs `mode: read-signed-in`.")
_UNNAMED = _refusal(". If this request only reads or signs in, an operator can list it under `reads`.")
_ACTING_LINK = _refusal(", and this link changes something. If not, an operator can list it under `reads`.")
_WEBSOCKET = _refusal(", so it may open no WebSocket.")
_MUTATION = _refusal(
    ", and this may be a GraphQL mutation. List a stored query under `reads` by its `fields`."
)
_UNREADABLE = _refusal(", and this body is too long or too encoded to show that it only reads.")

_DOT_DOT = re.compile(rb"/(?:\.|%2e){2}(?:/|$)", re.IGNORECASE)
_LONGEST_BODY = 256 * 1024
_MOST_FIELDS = 2000
_SAFE = _set("GET HEAD")
_ACTION_FIELDS = _set("action do op cmd command call method operation intent")
_FORGERY_TOKENS = _set("csrf xsrf csrftoken csrfmiddlewaretoken wpnonce sectok sesskey authenticitytoken")
_CHANGES = _set("delete remove destroy purge erase revoke unsubscribe revert save")

# A sign-in's path ends in one of the first, and has nothing but the second before it.
_SIGNS_IN = _set(
    "login logon signin session sessions authenticate auth wplogin credentials jsecuritycheck logincheck "
    "twofactor 2fa mfa otp totp"
)
_LEADS_TO_SIGN_IN = _SIGNS_IN | _set("api v rest user users account accounts admin web callback en")
_ENTRY_SCRIPT = re.compile(r"(?:/(?:(?:doku)?wiki|(?:web)?mail|roundcube))?/(?:index\.php|doku\.php)?")
_SIGN_IN_FIELDS = (
    _ACTION_FIELDS
    | _FORGERY_TOKENS
    | _set(
        "u user username login email r remember rememberme id task token timezone url next redirect submit"
    )
)
_PLAIN_PATH = re.compile(r"(?:/[\w-]+)+(?:\.(?:php|aspx?|jsp|json|html?))?/?", re.ASCII)

_MUTATION_WORD = re.compile(r"(?<![A-Za-z_])mutation\b")
_STORED_QUERY = _set("documentid docid queryid shahash")
_OTHER_CHARSET = re.compile(r"""charset\s*=(?!\s*["']?(?:utf-?8|us-ascii|iso-8859-1)\b)""", re.IGNORECASE)


def reads_two_ways(target: bytes) -> bool:
    """Whether a server could take the path as sent for another than the one that a browser resolves.

    nginx merges slashes first, so `/docs//../admin` is `/admin` there but `/docs/admin` here.
    """
    path = target.partition(b"?")[0]
    if b"\\" in path or b"#" in path:
        return True
    return bool(_DOT_DOT.search(path) and re.search(rb"//|%2f|%5c|;", path, re.IGNORECASE))


def only_reads(request: Request) -> bool:
    """A GET, HEAD or preflight with no body, which claims to be nothing else."""
    if request.body or request.kind == "message" or request.is_websocket:
        return False
    if request.method == "OPTIONS":
        return "access-control-request-method" in request.headers
    return request.method in _SAFE and possible_methods(request) <= _SAFE


def check_reading(request: Request, url: Url, scope: Scope) -> Objection | None:
    if scope.mode != "read-signed-in":
        if only_reads(request):
            return None
        return _NO_SIGN_IN if any(login.origin == url.origin for login in scope.logins) else _ANONYMOUS
    if request.is_websocket:
        return _WEBSOCKET
    if request.is_form_outline:
        return None  # its fields decide, and the real request will show them
    is_get, is_plain = only_reads(request), not reads_two_ways(request.target)
    entries = [entry for entry in scope.reads if entry.admits(request.method, url) and is_plain]
    if not (is_get or entries or (request.method == "POST" and scope.logins)):
        return _UNNAMED
    if (fields := _fields_of(request)) is None:
        return _UNREADABLE
    if _has_action_header(request):
        entries = [entry for entry in entries if not entry.fields]
    entries = [entry for entry in entries if all(_has(wanted, fields) for wanted in entry.fields)]
    if _may_mutate(request, fields, entries):
        return _MUTATION
    if is_get:
        return None if entries or not _acts(url, fields) else _ACTING_LINK
    if possible_methods(request) == {request.method} and (
        entries or (is_plain and _signs_in(request, url, fields, scope))
    ):
        return None
    return _UNNAMED


def _fields_of(request: Request) -> list[Field] | None:
    """None if the origin might find others."""
    body, kinds = request.body, request.headers.get_all("content-type")
    if len(body) > _LONGEST_BODY or "content-encoding" in request.headers or len(kinds) > 1:
        return None
    kind = "".join(kinds)
    if _OTHER_CHARSET.search(kind) or (b"\0" in body and not kind.startswith("application/grpc")):
        return None
    fields = list(islice(chain(query_fields(request), body_fields(request, body)), _MOST_FIELDS + 1))
    return fields if len(fields) <= _MOST_FIELDS else None


def _has(wanted: str, fields: Sequence[Field]) -> bool:
    """Origins differ on which of a repeated field they take, and some take `do[save]` for `do`."""
    name, equals, value = wanted.partition("=")
    given = [
        field for field in fields if words(field.name.partition("[")[0]) == words(name.partition("[")[0])
    ]
    if "[" in name:
        given = [field for field in given if words(field.name) == words(name)]
    return bool(given) and all(field.name == name and (not equals or field.value == value) for field in given)


def _may_mutate(request: Request, fields: Sequence[Field], entries: Sequence[Reading]) -> bool:
    """One endpoint takes both kinds of operation, so naming it cannot be enough."""
    texts = [field.value for field in fields]
    if not any(not field.in_query for field in fields) or "graphql" in request.headers.get("content-type"):
        texts.append(request.body.decode("latin-1"))
    if any("{" in text and _MUTATION_WORD.search(text) for text in texts):
        return True
    if request.method != "POST" or not entries or any(entry.fields for entry in entries):
        return False
    # Even beside a query, since a server may prefer the stored one, and a batch may hold both.
    names = {_joined(field.name.rpartition(".")[2]) for field in fields}
    has_query = any(field.name == "query" and "{" in field.value for field in fields)
    return not names.isdisjoint(_STORED_QUERY) or ("operationname" in names and not has_query)


def _acts(url: Url, fields: Sequence[Field]) -> bool:
    """A site puts its token against forgery only into links that change something."""
    if any(field.value and _joined(field.name) in _FORGERY_TOKENS for field in fields):
        return True
    last = url.path.rstrip("/").rpartition("/")[2].removesuffix(".php")
    return last in _CHANGES or any(not _CHANGES.isdisjoint(words(action)) for action in _actions(fields))


def _signs_in(request: Request, url: Url, fields: Sequence[Field], scope: Scope) -> bool:
    logins = [login for login in scope.logins if login.origin == url.origin]
    if request.method != "POST" or not uses_login(request, logins):
        return False
    actions = list(_actions(fields))
    if _has_action_header(request) or any(_joined(action) not in _SIGNS_IN for action in actions):
        return False
    if _ENTRY_SCRIPT.fullmatch(url.path):
        # One script serves the whole application, so any further field might choose another part of it.
        others = (field for field in fields if not any(takes(login, field.name) for login in logins))
        return bool(actions) and all(_joined(field.name) in _SIGN_IN_FIELDS for field in others)
    if not _PLAIN_PATH.fullmatch(url.path):
        return False
    *before, last = map(_joined, url.path.partition(".")[0].strip("/").split("/"))
    return last in _SIGNS_IN and _LEADS_TO_SIGN_IN.issuperset(before)


def _has_action_header(request: Request) -> bool:
    """Such as `Next-Action`, which picks the code to run whatever the path and the fields say."""
    return any(
        name.lower().endswith((b"-action", b"-do", b"_action", b"_do")) for name, _ in request.headers.fields
    )


def _actions(fields: Iterable[Field]) -> Iterable[str]:
    """What fields such as `do=save` and `do[save]` say is to be done."""
    for field in fields:
        name, bracket, key = field.name.partition("[")
        if _joined(name) in _ACTION_FIELDS and (key or field.value):
            yield key if bracket and key != "]" else field.value


def _joined(name: str) -> str:
    return "".join(words(name))
