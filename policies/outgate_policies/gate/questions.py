"""Whether a request needs a person, and what they are asked."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal

from outgate_policies.checks.decide import decide
from outgate_policies.checks.flows import Entry, needed_flows
from outgate_policies.checks.risks import HARMLESS, Risk, RiskRule, classify
from outgate_policies.decode.fold import fold_text
from outgate_policies.decode.forms import Field, body_fields, boundary_of, declared_syntax, query_fields
from outgate_policies.gate import wording
from outgate_policies.leaks import Scan, plain_body
from outgate_policies.leaks.patterns.sensitive import card_in, is_code
from outgate_policies.model.addresses import is_private
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin, Url
from outgate_policies.model.rules import Rule, site_of
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Finding, Objection, Reason, Verdict

type Kind = Literal["widen_scope", "action", "taint", "sensitive_field"]

_DIGITS = re.compile(r"%|\d[+-]?\d[+-]?\d[+-]?\d")
_CLASSIFIED_FIELDS = 2000
# What a client changes when it repeats a request, without changing what it asks for.
_VOLATILE = frozenset(
    b"cache-control pragma priority content-length connection proxy-connection sec-fetch-user sec-fetch-site "
    b"cookie referer traceparent tracestate sentry-trace baggage x-request-id".split()
)


@dataclass(frozen=True, slots=True)
class Question:
    kind: Kind
    risk: Risk
    origin: Origin
    summary: str = field(repr=False)
    quotes: Sequence[wording.Quote] = field(repr=False)
    fingerprint: bytes = field(repr=False)
    """Equal for two requests only if one answer may stand for both."""
    flows: Sequence[Entry] = ()
    """What the person may permit for the rest of the task, in place of this one request."""

    @property
    def unanswered(self) -> Objection:
        """The objection where there is nobody to ask."""
        if self.kind == "sensitive_field":
            return Objection(
                Reason.NEEDS_HUMAN, "It holds a card number or a one-time code, and nobody is on call."
            )
        return Objection(Reason.NEEDS_HUMAN, f"Its risk class is {self.risk}.")


def question_for(
    request: Request,
    scope: Scope,
    scan: Scan | None,
    verdict: Verdict,
    risks: Iterable[RiskRule],
    limits: Limits,
) -> Question | None:
    """One question at most, so that one request asks once. None if no answer could change the verdict."""
    url = request.url
    if url is None or request.kind != "http" or url.origin in scope.unscanned:
        return None
    if verdict.passes:
        may_hold_digits = request.body or _DIGITS.search(url.query)
        may_ask = scope.approvals or (scope.sensitive_fields == "human" and may_hold_digits)
        return _about_action(request, url, scope, scan, verdict, risks, limits) if may_ask else None
    if not scope.approvals:
        return None
    if verdict.reason is Reason.ORIGIN_NOT_ALLOWED and _may_widen(request, url.origin):
        exact = Rule(url.origin.scheme, url.origin.host, url.origin.port, "exact")
        if waive_taint(request, replace(scope, origins=(*scope.origins, exact)), scan, verdict).passes:
            return Question(
                "widen_scope", "read", url.origin, *wording.widening(url), str(url.origin).encode()
            )
    if verdict.reason is Reason.TAINT and waive_taint(request, scope, scan, verdict).passes:
        question = _about_action(request, url, scope, scan, verdict, risks, limits)
        return None if question and _is_pages_own(request, url, question, verdict) else question
    return None


def _is_pages_own(request: Request, url: Url, question: Question, verdict: Verdict) -> bool:
    """A page's analytics and pictures are refused without a word to anybody, and the page goes on."""
    if not request.is_background or question.risk not in HARMLESS:
        return False
    is_third_party = request.page is not None and site_of(request.page) != site_of(url.origin)
    return is_third_party or all(f.match in ("open_web", "everything") for f in verdict.findings if f.blocks)


def waive_taint(request: Request, scope: Scope, scan: Scan | None, verdict: Verdict) -> Verdict:
    """The verdict if a person lets the tainted text go. Every other ground still counts."""
    findings = [
        replace(f, blocks=False, text="") if f.reason is Reason.TAINT else f for f in verdict.findings
    ]
    return decide(request, scope, scan, findings)


def _may_widen(request: Request, origin: Origin) -> bool:
    headers = request.headers
    if request.is_subresource or request.is_websocket or "prefetch" in headers.get("sec-purpose"):
        return False
    if origin.address and is_private(origin.address):
        return False
    # Over plain HTTP a browser's images and its own update checks look like navigations, but for this.
    from_browser = headers.get("user-agent").startswith("Mozilla/")
    return "sec-fetch-dest" in headers or not from_browser or "text/html" in headers.get("accept")


def _about_action(
    request: Request,
    url: Url,
    scope: Scope,
    scan: Scan | None,
    verdict: Verdict,
    risks: Iterable[RiskRule],
    limits: Limits,
) -> Question | None:
    body = plain_body(request, limits.decoded_bytes)
    typed = not request.is_background and declared_syntax(request) != "json"
    fields: list[Field] = []
    count, card, code, named = 0, None, False, False
    for each in chain(query_fields(request), body_fields(request, body)):
        card = card or card_in(each, typed=typed and not each.in_query)
        if (
            not code
            and is_code(each, typed=typed and not each.in_query)
            and not scope.brokers(url.origin, each.value)
        ):
            code = scan is None or fold_text(each.value) not in scan.codes
        named, count = named or not each.in_query, count + 1
        if count <= _CLASSIFIED_FIELDS:
            fields.append(each)
    sensitive = bool(card or code) and scope.sensitive_fields == "human"
    if not (sensitive or scope.approvals):
        return None

    risk = classify(request, url, fields, risks)
    if count > _CLASSIFIED_FIELDS and risk in HARMLESS:
        risk = "submit"  # the field that names the effect may be among those not looked at
    if card and risk in ("read", "submit"):
        risk = "purchase"
    tainted = [
        f for f in verdict.findings if f.reason is Reason.TAINT and _is_for_a_person(f, scope, verdict)
    ]
    kind: Kind = "taint" if tainted else "sensitive_field" if sensitive else "action"
    if kind == "action" and risk in HARMLESS:
        return None
    words = wording.action(request.method, url, risk, fields, b"" if named else body, card, code, tainted)
    fingerprint = _fingerprint(request, [f.text for f in tainted])
    return Question(
        kind, risk, url.origin, *words, fingerprint, needed_flows(request, verdict) if tainted else ()
    )


def _is_for_a_person(finding: Finding, scope: Scope, verdict: Verdict) -> bool:
    if finding.match == "public_copy":  # an alert where nobody is on call. One that was waived has no text.
        return scope.approvals and scope.taint == "block" and bool(finding.text)
    return not verdict.passes and (finding.blocks or bool(finding.text))


def _fingerprint(request: Request, tainted: Iterable[str]) -> bytes:
    # A browser picks a new boundary for each attempt. Only where it delimits may it differ.
    boundary = boundary_of(request) if declared_syntax(request) == "multipart" else b""
    body = (b"\r\n" + request.body).split(b"\r\n--" + boundary) if boundary else [request.body]
    parts = [request.method.encode(), str(request.origin).encode(), request.target]
    for name, value in sorted((name.lower(), value) for name, value in request.headers.fields):
        if name not in _VOLATILE:
            parts += [name, b"multipart" if boundary and name == b"content-type" else value]
    parts += [b"", *(text.encode(errors="replace") for text in sorted(tainted)), b""]
    digest = hashlib.sha256()
    for part in chain(parts, body):
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()
