"""A browser action as the kit describes it: its class, and the request that stands for it in a decision.

The agent holds the task's login, so a description may be a lie. A lie can cause a refusal or a question, and
never spares a real request its own checks. typed.py holds the one approval that carries over.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Annotated, Literal
from urllib.parse import quote

from pydantic import Base64Bytes, BaseModel, ConfigDict, StringConstraints, ValidationError

from outgate_policies.checks.risks import HARMLESS, Risk, RiskRule, classify
from outgate_policies.decode.forms import Field, body_fields, query_fields
from outgate_policies.gate.pages import Seen
from outgate_policies.gate.questions import Question, question_for
from outgate_policies.gate.steps import recognise
from outgate_policies.gate.text import visible
from outgate_policies.gate.wording import Quote
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Url
from outgate_policies.model.rules import parse_rule
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Objection, Reason, Verdict

type Name = Literal[
    "read", "scroll", "click", "type", "navigate", "submit", "upload", "fill_credential", "request"
]
type Address = Annotated[str, StringConstraints(max_length=1 << 16)]
type Method = Annotated[str, StringConstraints(pattern=r"^[A-Za-z-]{1,32}$")]

NAVIGATION = (("sec-fetch-dest", "document"), ("sec-fetch-mode", "navigate"))
_MOST_FIELDS = 2000
_SCRIPTED = Request.make("POST", "https://page.invalid/", [("sec-fetch-dest", "empty")])
_NAMES_AN_EFFECT = Field("delete", "1", (0, 0), in_query=True)
_MISPLACED = Objection(Reason.CREDENTIAL_MISUSE, "The field is not one that this credential may go into.")
_NO_UPLOADS = Objection(Reason.READ_ONLY, "This task may only read, so it may give no file to a page.")


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, hide_input_in_errors=True)


class Form(_Strict):
    method: Literal["GET", "POST"]
    url: Address
    fields: list[tuple[str, str]] = []


class Action(_Strict):
    """docs/browser-kit.md says what each key means."""

    action: Name
    url: Address
    label: Annotated[str, StringConstraints(max_length=400)] = ""
    form: Form | None = None
    text: str = ""
    misplaced: bool = False
    method: Method = "GET"
    headers: list[tuple[str, str]] = []
    body: Base64Bytes = b""
    risk: Risk = "read"
    wait: bool = False

    @property
    def travels(self) -> bool:
        """Whether `url` is a destination, rather than the page on which it happens."""
        return self.action in ("navigate", "submit", "request")


def parse_action(body: bytes) -> Action | Objection:
    try:
        action = Action.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        # An unknown key is the client's text, which stays out of the log.
        where = first["loc"][0] if first["loc"] and first["loc"][0] in Action.model_fields else "the body"
        problem = f"{where}: {'it is not JSON' if first['type'] == 'json_invalid' else first['msg']}"
    else:
        if max(len(action.headers), len(action.form.fields) if action.form else 0) <= _MOST_FIELDS:
            return action
        problem = f"more than {_MOST_FIELDS} headers or fields"
    return Objection(Reason.UNSUPPORTED_PROTOCOL, f"Not an action: {problem}.", 422)


def request_for(action: Action, scope: Scope) -> Request:
    """What is scanned and checked against the scope."""
    if action.action == "request":
        request = Request.make(action.method, action.url, action.headers, action.body)
    elif action.travels:
        request = Request.make(action.form.method if action.form else "GET", action.url, NAVIGATION)
        request = replace(request, is_form_outline=request.method == "POST")
    else:
        request = Request.make("GET", action.url.partition("?")[0], NAVIGATION)
        names = (name for name, value in (action.form.fields if action.form else ()) if value == action.text)
        request = replace(request, field_on_page=next(names, action.label) if action.text else "")
    # A page's script has text or a file from the moment that it is in a field.
    given = [("text", action.text.encode()), ("file", b"" if action.action == "request" else action.body)]
    defect = request.defect
    if action.misplaced:
        defect = _MISPLACED
    elif action.action == "upload" and scope.mode != "action":
        defect = defect or _NO_UPLOADS
    return replace(request, extras=tuple(part for part in given if part[1]), defect=defect)


def with_form(request: Request, form: Form) -> Request:
    """For a form that is refused before it is sent. Its fields get no other scan, and may hold a canary."""
    fields = "\n".join(text for pair in form.fields for text in pair)
    return replace(request, extras=(*request.extras, ("form", fields.encode())))


def risk_of(action: Action, request: Request, rules: Iterable[RiskRule]) -> Risk:
    """From the element and its form. The words of a label count as those of a path do."""
    if action.action == "request":
        return action.risk
    if action.action == "upload":
        return "upload"
    if request.url is None or action.action not in ("click", "navigate", "submit"):
        return "read"
    labelled = classify(_SCRIPTED, Url(request.url.origin, "/" + quote(action.label, safe=""), ""), [])
    if action.action == "click":
        return labelled
    fields = [Field(name, value, (0, 0)) for name, value in (action.form.fields if action.form else ())]
    risk = classify(request, request.url, [*islice(query_fields(request), _MOST_FIELDS), *fields], rules)
    if action.action == "navigate":
        return "delete" if labelled == "delete" else risk  # a link named Orders or Settings only shows them
    # A form that names no method may be sent by its script, and then its GET says nothing.
    if risk == "submit" or (risk == "read" and request.method == "GET"):
        return "submit" if labelled == "read" else risk if labelled == "search" else labelled
    return risk


def question_after(
    action: Action, request: Request, scope: Scope, rules: Sequence[RiskRule], limits: Limits, seen: Seen
) -> Question | None:
    """For a request that the proxy would not hold, though the element that caused it names an effect."""
    if request.url is None or action.risk in HARMLESS:
        return None
    if request.method != "GET":
        fields = [*islice(chain(query_fields(request), body_fields(request, request.body)), _MOST_FIELDS)]
        served, step = recognise(request, request.url, fields, seen)
        # A label such as Sign in or Remove says no more than the step does, but Buy now is another matter.
        if step and (served or action.risk in ("submit", "delete")):
            return None
        # Only the policy or the request's own words, such as `/collect`, outweigh that field.
        if classify(request, request.url, [*fields, _NAMES_AN_EFFECT], rules) in HARMLESS:
            return None
    as_labelled = RiskRule(action.risk, (parse_rule("*"),), any_origin=True)
    question = question_for(request, scope, None, Verdict("allow"), [as_labelled], limits, seen)
    if question is None:
        return None
    label = [Quote("Label of the element", visible(action.label))] if action.label else []
    # No real request has this fingerprint, so none can use the answer.
    return replace(question, quotes=[*label, *question.quotes], fingerprint=b"after " + question.fingerprint)
