"""What a task that may only read can send: anonymously, or signed in.

The sender may add any field, header or path segment to a request that changes something. So no single sign
excuses a request: all of it must fit a sign-in, or the operator must have named it.
"""

import json
import re
from collections.abc import Sequence
from itertools import chain, islice
from urllib.parse import unquote

from outgate_policies.checks.overrides import action_headers, keys_of, possible_fields, possible_methods
from outgate_policies.checks.signing_in import (
    ACTION_FIELDS,
    FORGERY_TOKENS,
    joined,
    signs_in,
    values_of,
    word_set,
)
from outgate_policies.decode.forms import Field, as_multipart, body_fields, boundary_of, query_fields, words
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Url
from outgate_policies.model.scope import Reading, Scope
from outgate_policies.model.verdict import Objection, Reason


def _refusal(detail: str) -> Objection:
    return Objection(Reason.READ_ONLY, f"This task may only read{detail}")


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
_SAFE = word_set("GET HEAD")
_CHANGES = word_set("delete remove destroy purge erase revoke unsubscribe revert save")
# `/mail/delete.php`, `/mail/delete/7a` and `/mail/delete_all`, but not `/icons/delete.svg`.
_SCRIPT = r"(?:\.(?:php|aspx?|jsp|do|action|cgi|json))?"
_LAST_NAME = re.compile(rf"(?i)/(?P<name>[a-z_-]++){_SCRIPT}(?P<id>/++[a-f-]*+\d[\da-f-]*+{_SCRIPT})?/*+\Z")
_MULTIPART = re.compile(r'(?i)multipart/form-data; ?boundary=("?)[\w.=-]+\1')

# The word, perhaps a name, and then fields, variables, a directive or a comment.
_MUTATION_START = re.compile(r'(?<![A-Za-z_])mutation\b[^\w"{(@#]*+\w*+[^\w"{(@#]*+[{(@#]', re.ASCII)
_JSON_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrtfb])")
_STORED_QUERY = word_set("documentid docid queryid shahash")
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
    entries = [entry for entry in entries if _fits(entry, request, fields)]
    if _may_mutate(request, fields, entries):
        return _MUTATION
    if is_get:
        return None if entries or not _acts(request, url, fields) else _ACTING_LINK
    if possible_methods(request) == {request.method} and (
        entries or (is_plain and _is_strict(request) and signs_in(request, url, fields, scope))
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
    fields = list(islice(possible_fields(request), _MOST_FIELDS + 1))
    if len(fields) > _MOST_FIELDS or any("\0" in field.name for field in fields):
        return None
    return None if "multipart" in kind.lower() and not _is_browsers_multipart(request) else fields


def _is_browsers_multipart(request: Request) -> bool:
    """No two parsers agree on any other, nor on a name with an escape in it."""
    body, boundary = request.body, boundary_of(request)
    pairs = [(field.name, field.value) for field in body_fields(request, body)]
    return (
        bool(_MULTIPART.fullmatch(request.headers.get("content-type")))
        and as_multipart(pairs, boundary) == body
        and body.count(b"--" + boundary) == len(pairs) + 1
        and not any(re.search(r"[\\%;=]", name) for name, _ in pairs)
    )


def _is_strict(request: Request) -> bool:
    """Lenient parsers find further keys in broken JSON, such as those in single quotes."""
    body = request.body.decode("utf-8-sig", "replace").strip()
    if body and (body[0] in "{[" or "json" in request.headers.get("content-type").lower()):
        try:
            json.loads(body)
        except (ValueError, RecursionError):
            return False
    return True


def _fits(entry: Reading, request: Request, fields: Sequence[Field]) -> bool:
    """A header that picks the action counts as a field, and the entry must name it."""
    headers = action_headers(request)
    wanted = [text.partition("=") for text in entry.fields]
    if not {header.name for header in headers} <= {name.lower() for name, _, _ in wanted}:
        return False
    declared = [*chain(query_fields(request), body_fields(request, request.body))]
    for name, equals, value in wanted:
        given = [header for header in headers if header.name == name.lower()]
        if not given:
            given = [field for field in fields if _may_be(name, field.name)]
            if {field.name for field in given} != {name} or all(field.name != name for field in declared):
                return False
        # Origins differ on which of a repeated field they take.
        if equals and any(field.value != value for field in given):
            return False
    return not wanted or _is_strict(request)


def _may_be(name: str, other: str) -> bool:
    """Some origins take `do[save]` or `DO` for `do`."""
    if "[" in name:
        return joined(name) == joined(other)
    return joined(name) == joined(keys_of(other)[0])


def _may_mutate(request: Request, fields: Sequence[Field], entries: Sequence[Reading]) -> bool:
    """One endpoint takes both kinds of operation, so naming it cannot be enough."""
    # A field may hold JSON of its own, as `operations` does in an upload.
    for text in (request.body.decode("latin-1"), *(field.value for field in fields)):
        plain = _JSON_ESCAPE.sub(lambda escape: chr(int(escape[1] or "20", 16)), text)
        if "{" in plain and _MUTATION_START.search(plain):
            return True
    if request.method != "POST" or not entries:
        return False
    # Even beside a query, since a server may prefer the stored one, and a batch may hold both.
    names = {_last_key(field.name) for field in fields}
    named = {_last_key(text.partition("=")[0]) for entry in entries for text in entry.fields}
    has_query = any(field.name == "query" and "{" in field.value for field in fields)
    return bool(names & _STORED_QUERY - named) or ("operationname" in names and not (has_query or named))


def _last_key(name: str) -> str:
    return joined(re.split(r"[.\[]", name)[-1])


def _acts(request: Request, url: Url, fields: Sequence[Field]) -> bool:
    """A site puts its token against forgery only into links that change something."""
    if any(values_of(FORGERY_TOKENS | _CHANGES, fields)):
        return True
    actions = [*values_of(ACTION_FIELDS, fields), *(header.value for header in action_headers(request))]
    said = {word for action in actions for word in (*words(action), *words(action.lower()))}
    names = {joined(field.name) for field in fields}
    if last := _LAST_NAME.search(re.sub(r";[^/]*", "", unquote(url.path))):
        said.add(last["name"].lower())
        # With no id to act on, `/help/delete-account` is an article.
        match words(last["name"]):
            case verb, noun if last["id"] or names & {"id", "uid", f"{noun}id"}:
                said.add(verb)
    if "id" in names:  # beside it, even a field with no value acts, as in `?id=7&delete`
        said |= names
    return not _CHANGES.isdisjoint(said)
