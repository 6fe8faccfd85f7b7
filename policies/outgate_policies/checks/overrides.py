"""The methods that a request may stand for, since frameworks let a header or a field replace the real one."""

import re
from itertools import chain, islice

from outgate_policies.decode.forms import body_fields, query_fields
from outgate_policies.model.messages import Request

_HEADERS = ("x-http-method-override", "x-http-method", "x-method-override")
# `_method` however a form or JSON escapes it, so that other bodies need no parsing.
_FIELD = re.compile(
    "".join(rf"(?:{letter}|(?:%|\\u00){ord(letter):x})" for letter in "method").encode()
    + rb"""(?:[="';\r]|%3d)""",
    re.IGNORECASE,
)
_MOST_FIELDS = 10_000
_EVERY = frozenset({"GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"})


def possible_methods(request: Request) -> frozenset[str]:
    claims = [request.method, *(value for name in _HEADERS for value in request.headers.get(name).split(","))]
    in_body = body_fields(request, request.body) if _FIELD.search(request.body) else ()
    fields = list(islice(chain(query_fields(request), in_body), _MOST_FIELDS + 1))
    # PHP reads a dot in a field's name as an underscore.
    claims += [field.value for field in fields if field.name.strip().lower() in ("_method", ".method")]
    found = frozenset(claim.strip().upper() for claim in claims) - {""}
    return found | _EVERY if len(fields) > _MOST_FIELDS else found
