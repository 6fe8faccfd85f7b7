"""What the proxy would decide about a URL, worked out with no network use."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from outgate_policies.checks.access import https_redirect
from outgate_policies.checks.decide import decide
from outgate_policies.leaks import CanarySet, Watch
from outgate_policies.model.addresses import check_addresses
from outgate_policies.model.messages import Headers, Request, Response
from outgate_policies.model.origins import browser_origin
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Objection, Reason, Verdict
from outgate_policies.policy import Policy

_WEBSOCKET = (("Upgrade", "websocket"), ("Connection", "Upgrade"))
_SAID_FIRST = (Reason.CANARY, Reason.DENIED_BY_POLICY)


@dataclass(frozen=True, slots=True)
class Explanation:
    url: str
    origin: str | None
    verdict: Verdict
    note: str


class Explainer:
    def __init__(
        self, policy: Policy, scope: Scope, method: str, subresource: bool, read: Iterable[str] = ()
    ) -> None:
        """`read` has the URLs that the task is taken to have read in private."""
        self._policy, self._scope, self._method = policy, scope, method
        self._headers = (("Sec-Fetch-Dest", "empty"),) if subresource else ()
        self._watch = Watch(secrets.token_bytes(32))
        self._watch.configure(scope, CanarySet(policy.canaries), policy.limits)
        for url in read:
            visit = self._watch.visit(Request.make("GET", url, [("Authorization", "Bearer signed-in")]))
            for entry in self._watch.reader(visit, Response(200, Headers())).feed(b"."):
                self._watch.apply(entry)

    def explain(self, url: str) -> Explanation:
        origin = browser_origin(url)
        handshake = _WEBSOCKET if origin and origin.startswith("ws") else ()
        request = Request.make(self._method, url, (*self._headers, *handshake))
        verdict = self._decide(request)
        return Explanation(url, origin, verdict, self._note(request, verdict))

    def _decide(self, request: Request) -> Verdict:
        too_long = len(request.target) > self._policy.limits.url_bytes
        standing = [Objection(Reason.TOO_LARGE, "The URL is longer than limits.url_bytes.")] * too_long
        scan = self._watch.scan(request)
        verdict = decide(request, self._scope, scan, scan.findings, standing=standing)
        origin = request.origin
        if origin is None or origin.address is None or verdict.reason in _SAID_FIRST:
            return verdict
        # Said ahead of the scope's reason, since widening the scope would not let this URL through.
        private = check_addresses(origin, [origin.address], self._policy.allow_private, lambda *_: False)
        return Verdict("block", private.reason, private.detail) if private else verdict

    def _note(self, request: Request, verdict: Verdict) -> str:
        url = request.url
        if url is None:
            return "Give a whole HTTP or WebSocket URL, as in https://shop.example/."
        if verdict.findings and verdict.reason in (Reason.CANARY, Reason.SECRET):
            found = verdict.findings[0]
            return f"The {found.location} holds the {found.kind} `{found.name}`."
        if verdict.reason is Reason.ORIGIN_NOT_ALLOWED and not self._scope.covers(url.origin):
            if https_redirect(request, self._scope):
                return "The host is allowed over HTTPS only, so the proxy answers with a redirect."
            return f"{verdict.detail} The rule {url.origin} would admit it."
        if verdict.reason is not Reason.NONE:
            return verdict.detail
        if url.origin in self._scope.unscanned:
            return "The origin is unscanned, and takes only the task's own account."
        if verdict.flows:
            return f"A flow permits what was read on {verdict.flows[0]} to go there."
        rules = self._scope.origin_index.covering(url.origin) + self._scope.asset_index.covering(url.origin)
        rule = next(rule for rule in rules if rule.admits(request.method, url))
        closes = rule.reach == "any" and self._scope.taint == "block" and self._scope.taint_covers != "copies"
        return f"Admitted by the rule {rule}{', until the task reads private text' * closes}."
