"""What a run needed of each origin, and which origins not to trust on its word."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address

from outgate._tools.learn.lookalikes import imitation
from outgate._tools.learn.sources import Seen
from outgate_policies.checks.access import check_access
from outgate_policies.checks.flows import Entry, flows_for
from outgate_policies.model.addresses import Grant, is_private
from outgate_policies.model.events import REDACTED
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Address, Origin
from outgate_policies.model.rules import RuleError, parse_rule, registrable_domain
from outgate_policies.model.scope import Scope

_READS = ("GET", "HEAD", "OPTIONS")
_WRITES = ("POST", "PUT", "PATCH", "DELETE")
_OF_THE_RULES = ("origin_not_allowed", "method_not_allowed", "path_not_allowed", "asset_only")
# Chromium calls these by itself, through the page's proxy. No page needs them.
_BROWSERS_OWN = frozenset(
    f"{name}.googleapis.com"
    for name in (
        "content-autofill",
        "passwordsleakcheck-pa",
        "optimizationguide-pa",
        "clientservices",
        "update",
    )
)
_COMPARED_DOMAINS = 200  # keeps a long crawl from costing the square of its length


@dataclass
class Use:
    origin: Origin
    requests: int = 0
    """Those that passed."""
    needs: set[str] = field(default_factory=set)
    """What keeps it from being an asset."""
    reasons: set[str] = field(default_factory=set)
    doubts: list[str] = field(default_factory=list)
    flows: list[Entry] = field(default_factory=list)
    """What would permit the private text that it was sent."""
    is_visited: bool = False
    """The agent went there by itself, with nothing private."""
    is_new: bool = False
    """The profile that the draft starts from does not admit all that it was sent."""
    is_unscanned: bool = False
    credentials: set[str] = field(default_factory=set)
    private: set[Address] = field(default_factory=set)
    """The private addresses at which it was reached."""

    def doubt(self, why: str) -> None:
        if why not in self.doubts:
            self.doubts.append(why)


@dataclass
class Survey:
    uses: dict[Origin, Use] = field(default_factory=dict)
    tasks: set[str] = field(default_factory=set)
    requests: int = 0
    nameless: Counter[str] = field(default_factory=Counter)
    """Requests whose origin cannot be written down, by the reason."""


def survey(events: Iterable[Seen], scope: Scope, grants: Sequence[Grant]) -> Survey:
    result = Survey()
    for seen in events:
        if seen.type not in ("request", "websocket") or seen.reason == "auth_required":
            continue
        # A tunnel that held no request is a browser's guess, and a redirect never left the proxy.
        if not seen.findings and (seen.method == "CONNECT" or seen.detail == "Redirected to HTTPS."):
            continue
        result.requests += seen.type == "request"
        result.tasks |= {seen.task} if seen.task else set()
        if origin := _exact(seen.origin):
            _note(result.uses.setdefault(origin, Use(origin)), seen, scope)
        elif seen.origin == REDACTED:
            result.nameless["the host name held a finding, or was not scanned"] += 1
        else:
            result.nameless["no rule can name the origin"] += 1
    _weigh_origins(list(result.uses.values()), grants)
    return result


def _exact(text: str | None) -> Origin | None:
    """A host may hold a star, which in a rule would admit far more than was seen."""
    try:
        rule = parse_rule(text or "")
    except RuleError:
        return None
    return rule.origin if rule.reach == "exact" and "://" in (text or "") else None


def _note(use: Use, seen: Seen, scope: Scope) -> None:
    # The flow that is written for a code also spares the person.
    is_code = {found.match for found in seen.findings if found.blocks} == {"code"}
    use.reasons.update(reason for reason in seen.also if not (is_code and reason == "needs_human"))
    use.reasons |= {seen.reason, "service_worker"} if seen.service_worker else {seen.reason}
    for found in seen.findings:
        if found.kind != "taint":
            use.doubt(f"it was sent the {found.kind} {found.name or 'of another account'}")
    tainted = [found for found in seen.findings if found.kind == "taint" and found.blocks]
    for found in tainted:
        if found.match is None:  # the event does not say what kind of text it was
            use.doubt(f"it was sent text read at {_exact(found.source) or 'another origin'}")
    # A Referer only repeats an earlier request, which has a flow of its own.
    sources = [(str(_exact(f.source)), f.match) for f in tainted if _exact(f.source) and f.field != "referer"]
    use.flows += (
        one for one in flows_for(sources, str(use.origin), seen.method, seen.path) if one not in use.flows
    )
    if seen.decision not in ("allow", "alert"):
        return
    use.is_visited |= not (seen.subresource or tainted)
    # An unenforced download is a second event about the same request.
    use.requests += seen.type == "request" and not (seen.reason == "download" and seen.address)
    use.private.update(_private(seen.address))
    use.credentials.update(seen.credentials)
    use.is_unscanned |= seen.unscanned
    use.is_new = use.is_new or not _admits(scope, use.origin, seen)
    # The run's own scope permitted these. The event does not say for what kind of text.
    permitted = [(str(source), "copy") for source in map(_exact, seen.flows) if source and not scope.flows]
    use.flows += (
        one for one in flows_for(permitted, str(use.origin), seen.method, seen.path) if one not in use.flows
    )
    if seen.websocket or seen.type == "websocket":
        use.needs.add("WebSocket")
    elif seen.method not in _READS:
        use.needs.add(seen.method if seen.method in _WRITES else "other methods")
    elif not seen.subresource:
        use.needs.add("pages")


def _admits(scope: Scope, origin: Origin, seen: Seen) -> bool:
    if not scope.covers(origin):
        return False
    headers = [("sec-fetch-dest", "empty")] * seen.subresource + [("upgrade", "websocket")] * seen.websocket
    path = seen.path if seen.path and seen.path.startswith("/") else "/"
    objection = check_access(Request.make(seen.method or "GET", f"{origin}{path}", headers), scope)
    return objection is None or objection.reason not in _OF_THE_RULES


def _private(text: str | None) -> list[Address]:
    try:
        return [address] if is_private(address := ip_address(text or "")) else []
    except ValueError:
        return []


def _is_probed(use: Use, is_local_run: bool, grants: Sequence[Grant]) -> bool:
    """Any page can call a private address. That is the workflow's only if the agent went to one itself."""
    closed = [one for one in use.private if not any(grant.opens(use.origin, one) for grant in grants)]
    return any(one.is_link_local or not is_local_run for one in closed)


def _weigh_origins(uses: Sequence[Use], grants: Sequence[Grant]) -> None:
    trusted: dict[str, None] = {}
    is_local_run = any(use.private and use.is_visited for use in uses)
    for use in uses:
        host, address = use.origin.host, use.origin.address
        local = bool(address and is_private(address)) or f".{host}".endswith(".localhost")
        is_unreached = not use.private and (local or "private_address" in use.reasons)
        if is_unreached or _is_probed(use, is_local_run, grants):
            use.doubt("it is at a private address")
        elif host in _BROWSERS_OWN:
            use.doubt("the browser calls it by itself, and pages work without it")
        elif address and not local:
            use.doubt("it is a bare IP address")
        elif not address and (why := imitation(host, trusted)):
            use.doubt(why)
        for source in () if use.is_visited else dict.fromkeys(flow["from"] for flow in use.flows):
            use.doubt(f"it was sent text read at {source}")
        if not (use.requests or use.needs or use.doubts):
            use.doubt(f"no request to it passed ({', '.join(sorted(use.reasons))})")
        if not (use.doubts or address) and len(trusted) < _COMPARED_DOMAINS:
            trusted[registrable_domain(host) or host] = None
