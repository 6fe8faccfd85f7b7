"""Whether a request needs a person, and what they are asked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from outgate_policies.checks.decide import decide
from outgate_policies.checks.flows import Entry, needed_flows
from outgate_policies.checks.risks import HARMLESS, Risk, RiskRule, classify, is_ruled
from outgate_policies.gate.contents import Contents
from outgate_policies.gate.pages import Seen
from outgate_policies.gate.repeats import fingerprint
from outgate_policies.gate.steps import recognise
from outgate_policies.gate.wording import Prompt, Quote
from outgate_policies.leaks import Scan
from outgate_policies.model.addresses import is_private
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin, Url
from outgate_policies.model.rules import Rule, site_of
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Finding, Objection, Reason, Verdict

type Kind = Literal["widen_scope", "action", "taint", "sensitive_field"]

_DIGITS = re.compile(r"%|\d[+-]?\d[+-]?\d[+-]?\d")
NOTHING_SEEN = Seen()


@dataclass(frozen=True, slots=True)
class Question:
    kind: Kind
    risk: Risk
    origin: Origin
    summary: str = field(repr=False)
    quotes: Sequence[Quote] = field(repr=False)
    fingerprint: bytes = field(repr=False)
    """Equal for two requests only if one answer may stand for both."""
    flows: Sequence[Entry] = ()
    """What the person may permit for the rest of the task, in place of this one request."""
    mark: str | None = None
    """Set if the prompt shows an order as its page did. An approval then lapses at the site's next change."""
    session: str | None = field(default=None, repr=False)
    """Whose order that is: the page's session, or else the request's. No other can use such an approval."""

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
    risks: Sequence[RiskRule],
    limits: Limits,
    seen: Seen = NOTHING_SEEN,
) -> Question | None:
    """One question at most, so that one request asks once. None if no answer could change the verdict."""
    url = request.url
    if url is None or request.kind != "http" or url.origin in scope.unscanned:
        return None
    if verdict.passes:
        may_hold_digits = request.body or _DIGITS.search(url.query)
        may_ask = scope.approvals or (scope.sensitive_fields == "human" and may_hold_digits)
        return _about_action(request, url, scope, scan, verdict, risks, limits, seen) if may_ask else None
    if not scope.approvals:
        return None
    if verdict.reason is Reason.ORIGIN_NOT_ALLOWED and _may_widen(request, url.origin):
        exact = Rule(url.origin.scheme, url.origin.host, url.origin.port, "exact")
        if waive_taint(request, replace(scope, origins=(*scope.origins, exact)), scan, verdict).passes:
            texts = [found for found in verdict.findings if found.reason is Reason.TAINT]
            words = Prompt(Contents.of(request, scope, scan, limits), url, texts).widening()
            return Question("widen_scope", "read", url.origin, *words, str(url.origin).encode())
    if verdict.reason is Reason.TAINT and waive_taint(request, scope, scan, verdict).passes:
        question = _about_action(request, url, scope, scan, verdict, risks, limits, seen)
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
    risks: Sequence[RiskRule],
    limits: Limits,
    seen: Seen,
) -> Question | None:
    contents = Contents.of(request, scope, scan, limits)
    sensitive = bool(contents.card or contents.has_code) and scope.sensitive_fields == "human"
    if not (sensitive or scope.approvals):
        return None

    fields = contents.fields
    served, step = recognise(request, url, fields, seen)
    risk = classify(request, url, fields, risks, served.offer if served else None)
    if contents.unread and risk in HARMLESS:
        risk = "submit"  # the field that names the effect may be among those not looked at
    if contents.card and risk in ("read", "submit"):
        risk = "purchase"
    tainted = [
        f for f in verdict.findings if f.reason is Reason.TAINT and _is_for_a_person(f, scope, verdict)
    ]
    kind: Kind = "taint" if tainted else "sensitive_field" if sensitive else "action"
    if kind == "action" and risk in HARMLESS:
        return None
    if step and (contents.card or contents.unread or is_ruled(request, url, fields, risks)):
        step = None
    if step and kind == "action":
        return None
    risk = "submit" if step else risk
    shows_order = risk == "purchase" and served and served.shows_order
    return Question(
        kind,
        risk,
        url.origin,
        *Prompt(contents, url, tainted, served).action(risk, step),
        fingerprint(request, fields, [f.text for f in tainted]),
        needed_flows(request, verdict) if tainted else (),
        seen.mark if shows_order else None,
        served.page.session if served and shows_order else seen.session,
    )


def _is_for_a_person(finding: Finding, scope: Scope, verdict: Verdict) -> bool:
    if finding.match == "public_copy":  # an alert where nobody is on call. One that was waived has no text.
        return scope.approvals and scope.taint == "block" and bool(finding.text)
    return not verdict.passes and (finding.blocks or bool(finding.text))
