"""What a request may stand for, since frameworks let a header or a field replace its method, path or action.

The sender picks the spelling, and servers differ on what they take. So every reading counts here.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice

from outgate_policies.decode.forms import (
    Field,
    body_fields,
    boundary_of,
    declared_syntax,
    fields_in,
    query_fields,
)
from outgate_policies.model.messages import Request

# CGI and its heirs cannot tell `_` or `.` in a header's name from `-`.
_METHOD_HEADER = re.compile(rb"x.(?:http.method(?:.override)?|method.override)", re.IGNORECASE)
_PATH_HEADER = re.compile(rb"x.(?:original|rewrite).url", re.IGNORECASE)
_ACTION_HEADER = re.compile(
    rb".*[-_.](?:action|do)|soapaction|x.amz.target|" + _PATH_HEADER.pattern, re.IGNORECASE
)
# `_method` however a form or JSON escapes it, so that other bodies need no parsing.
_FIELD = re.compile(
    "".join(rf"(?:{letter}|(?:%|\\u00){ord(letter):x})" for letter in "method").encode()
    + rb"""(?:[="';\r\n\]\0]|%3d|%5d|%00)""",
    re.IGNORECASE,
)
_FIRST_KEY = re.compile(r"""[\s\[\]']*([^\[\]'\0]*)[\]']*(?:\[([^\]\0]*))?""")
_MOST_FIELDS = 10_000
_EVERY = frozenset({"GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"})


def possible_methods(request: Request) -> frozenset[str]:
    claims = [request.method]
    claims += (value for header in _headers(request, _METHOD_HEADER) for value in header.value.split(","))
    fields = list(islice(possible_fields(request, body=bool(_FIELD.search(request.body))), _MOST_FIELDS + 1))
    # PHP reads a dot in a field's name as an underscore.
    claims += [field.value for field in fields if keys_of(field.name)[0].strip() in ("_method", ".method")]
    found = frozenset(claim.strip().upper() for claim in claims) - {""}
    is_packed_form = "content-encoding" in request.headers and declared_syntax(request) == "form"
    return found | _EVERY if is_packed_form or len(fields) > _MOST_FIELDS else found


def possible_fields(request: Request, *, body: bool = True) -> Iterator[Field]:
    """Those that any server might find. Some split a form at `;`, and some take an odd type for a form."""
    query, content, kind = request.target.partition(b"?")[2], request.body * body, _type_of(request)
    is_form, syntax = not kind or "urlencoded" in kind, declared_syntax(request)
    return chain(
        query_fields(request),
        body_fields(request, content),
        fields_in(content, "form", b"") if is_form and syntax != "form" else (),
        fields_in(content, "multipart", boundary_of(request)) if syntax != "multipart" else (),
        *(
            fields_in(form.replace(b";", b"&"), "form", b"")
            for form in (query, content * is_form)
            if b";" in form
        ),
    )


def keys_of(name: str) -> tuple[str, str]:
    """`Do[save]` is do, save. PHP ends a name at a NUL, Rack skips brackets before it, and .NET its case."""
    match = _FIRST_KEY.match(name.casefold())
    assert match
    return match[1], match[2] or ""


def claimed_paths(request: Request) -> list[str]:
    return [header.value.partition("?")[0] for header in _headers(request, _PATH_HEADER)]


def action_headers(request: Request) -> list[Field]:
    """Such as `Next-Action`, which picks the code to run whatever the path and the fields say."""
    return _headers(request, _ACTION_HEADER)


def _headers(request: Request, names: re.Pattern[bytes]) -> list[Field]:
    return [
        Field(name.lower().decode("latin-1"), value.decode("latin-1"), (0, 0))
        for name, value in request.headers.fields
        if names.fullmatch(name)
    ]


def _type_of(request: Request) -> str:
    """As the origin gets it: a header that `Connection` names is dropped on the way."""
    is_dropped = "content-type" in request.headers.get("connection").lower()
    return "" if is_dropped else request.headers.get("content-type").strip().lower()
