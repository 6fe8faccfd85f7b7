"""Typing text from another origin: its question, and the passes that spare the form a second one.

A pass is a digest of what the person was shown: the very text with its destination, or the very form. It is
worked out again from the real request, so it fits no other bytes.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from urllib.parse import urlencode

from outgate_policies.checks.flows import Entry
from outgate_policies.checks.risks import RiskRule
from outgate_policies.decode.forms import (
    Field,
    as_multipart,
    body_fields,
    boundary_of,
    declared_syntax,
    query_fields,
)
from outgate_policies.gate import wording
from outgate_policies.gate.actions import NAVIGATION, Action, Form
from outgate_policies.gate.pages import Seen
from outgate_policies.gate.questions import Question, question_for
from outgate_policies.gate.repeats import without
from outgate_policies.gate.text import MASK, readable
from outgate_policies.leaks.patterns.sensitive import mask_cards
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Verdict

LONGEST_TEXT = 16_384
"""In characters. Longer text is refused, since a person must be shown all of it."""
_SEARCHED_FIELDS = 200
_BARE_CODE = re.compile(r"\d(?:[ -]?\d){5,7}")
_URLENCODED = ("content-type", "application/x-www-form-urlencoded")

type Pairs = Sequence[tuple[str, str]]


def typing_question(
    action: Action,
    origin: Origin,
    flows: Sequence[Entry],
    verdict: Verdict,
    scope: Scope,
    rules: Sequence[RiskRule],
    limits: Limits,
    seen: Seen,
) -> tuple[Question, list[bytes]]:
    """The question, and the passes that approving it earns."""
    tainted = dict.fromkeys(wording.origin_of_text(f.match, f.source) for f in verdict.findings if f.source)
    summary = f"Type {' and '.join(tainted)} into a page of {wording.place(origin)}"
    # Whatever the field is called: a name such as `password` must not hide the text from the person.
    shown = MASK if _BARE_CODE.fullmatch(action.text) else mask_cards(action.text)
    quotes = [wording.Quote("Text", readable(shown, len(shown)))]
    question = Question("taint", "read", origin, summary, quotes, b"", flows)
    passes = [_text_pass(origin, action.text)]

    if request := _request_of(action.form, origin, action.text):
        sending = question_for(request, scope, None, Verdict("allow"), rules, limits, seen)
        if sending and (earned := form_pass(request, sending)):
            passes.append(earned)
            summary += f", and then, if no field changes: {sending.summary}"
            question = replace(
                question,
                risk=sending.risk,
                mark=sending.mark,
                session=sending.session,
                summary=summary,
                quotes=[*quotes, *sending.quotes],
            )
    return replace(question, fingerprint=b"typed " + b"".join(passes)), passes


def text_passes(request: Request) -> set[bytes]:
    """Those that the request's fields could use."""
    return {found for _, found in _candidates(request)}


def without_texts(request: Request, passes: set[bytes]) -> Request:
    """The request less the fields' values that were approved. What is left must pass by itself."""
    path, mark, query = request.target.partition(b"?")
    approved = [field for field, found in _candidates(request) if found in passes]
    query = without(query, (field.span for field in approved if field.in_query))
    body = without(request.body, (field.span for field in approved if not field.in_query))
    return replace(request, target=path + mark + query, body=body)


def form_pass(request: Request, question: Question) -> bytes | None:
    """None unless the body is plain fields and not a byte more, as a browser writes them."""
    syntax = declared_syntax(request)
    if syntax not in ("form", "multipart") or len(request.body) > 16 * LONGEST_TEXT:
        return None
    pairs = [(field.name, field.value) for field in body_fields(request, request.body)]
    written = _urlencoded(pairs) if syntax == "form" else as_multipart(pairs, boundary_of(request))
    if written != request.body or "content-encoding" in request.headers:
        return None
    head = ["form", question.risk, request.method, str(request.origin), request.target.decode("latin-1")]
    # An order that has changed, or another session's, is not what was shown.
    head.append("" if question.mark is None else f"{question.mark} {question.session}")
    return _digest([*head, *(text for pair in pairs for text in pair)])


def _request_of(form: Form | None, origin: Origin, text: str) -> Request | None:
    """What the form would send, if that goes to the same origin and a prompt can show all of it."""
    if form is None or form.method != "POST":
        return None
    pairs = [(name, re.sub(r"\r?\n", "\r\n", value)) for name, value in form.fields]
    request = Request.make("POST", form.url, [*NAVIGATION, _URLENCODED], _urlencoded(pairs))
    if request.origin != origin or len(request.target) > wording.SHOWN_VALUE:
        return None
    every = [*((field.name, field.value) for field in query_fields(request)), *pairs]
    fits = len(every) <= wording.SHOWN_FIELDS and all(
        len(name) <= wording.SHOWN_NAME
        and (len(value) <= wording.SHOWN_VALUE or _lines(value) == _lines(text))
        for name, value in every
    )
    empty = ", ".join(name for name, value in every if not value)  # a prompt lists them in one quote
    return request if fits and len(empty) <= wording.SHOWN_VALUE else None


def _candidates(request: Request) -> list[tuple[Field, bytes]]:
    origin = request.origin
    if origin is None or "content-encoding" in request.headers:
        return []
    return [
        (field, _text_pass(origin, field.value))
        for fields in (query_fields(request), body_fields(request, request.body))
        for field in islice(fields, _SEARCHED_FIELDS)
        # The replacement character could stand for any bytes.
        if 3 < len(field.value) <= 2 * LONGEST_TEXT and "\ufffd" not in field.value
    ]


def _text_pass(origin: Origin, text: str) -> bytes:
    return _digest(["text", str(origin), _lines(text)])


def _lines(text: str) -> str:
    return text.replace("\r\n", "\n")


def _urlencoded(pairs: Pairs) -> bytes:
    return urlencode(pairs, safe="*", errors="replace").replace("~", "%7E").encode()


def _digest(texts: Iterable[str]) -> bytes:
    parts = (text.encode(errors="surrogatepass") for text in texts)
    return hashlib.sha256(b"".join(len(part).to_bytes(8) + part for part in parts)).digest()
