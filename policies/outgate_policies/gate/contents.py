"""A request taken apart once, for all that decides whether to ask about it and in which words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Self

from outgate_policies.decode.fold import fold_text
from outgate_policies.decode.forms import Field, body_fields, declared_syntax, query_fields
from outgate_policies.leaks import Scan, plain_body
from outgate_policies.leaks.patterns.sensitive import card_in, is_code
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request
from outgate_policies.model.scope import Scope

_MOST_FIELDS = 2000
_STRING_OR_NOTHING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(null|\[\s*+\]|\{\s*+\})', re.DOTALL)
_JSON_START = re.compile(rb"\s*+[{\[]")


@dataclass(frozen=True, slots=True)
class Contents:
    request: Request
    body: bytes = field(repr=False)
    """With its `Content-Encoding` undone."""
    fields: Sequence[Field] = field(repr=False)
    """The first of those in the query and the body."""
    unread: int
    """How many more there are."""
    card: str | None = field(repr=False)
    has_code: bool

    @classmethod
    def of(cls, request: Request, scope: Scope, scan: Scan | None, limits: Limits) -> Self:
        body = plain_body(request, limits.decoded_bytes)
        typed = not request.is_background and declared_syntax(request) != "json"
        fields: list[Field] = []
        count, card, code = 0, None, False
        for count, each in enumerate(chain(query_fields(request), body_fields(request, body)), 1):
            card = card or card_in(each, typed=typed and not each.in_query)
            if not code and is_code(each, typed=typed and not each.in_query):
                is_brokered = request.origin and scope.brokers(request.origin, each.value)
                code = not is_brokered and (scan is None or fold_text(each.value) not in scan.codes)
            if count <= _MOST_FIELDS:
                fields.append(each)
        return cls(request, body, fields, count - len(fields), card, code)

    def for_a_person(self) -> list[Field]:
        return list(self.fields) if self.unread else with_nothings(self.request, self.body, self.fields)


def with_nothings(request: Request, body: bytes, fields: Sequence[Field]) -> list[Field]:
    """The fields, with JSON's `null`, `[]` and `{}` too: to set something to nothing is an action."""
    if declared_syntax(request) in ("form", "multipart") or not _JSON_START.match(body):
        return list(fields)
    spelled = _STRING_OR_NOTHING.sub(_as_string, body)
    return list(islice(chain(query_fields(request), body_fields(request, spelled)), _MOST_FIELDS + 1))


def _as_string(found: re.Match[bytes]) -> bytes:
    return b'"%b"' % b"".join(found[1].split()) if found[1] else found[0]
