"""What a run needed of each origin, and which origins not to trust on its word."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import ip_address

from outgate._tools.learn.lookalikes import imitation
from outgate._tools.learn.sources import Seen
from outgate_policies.checks.flows import Entry, flows_for
from outgate_policies.model.addresses import is_private
from outgate_policies.model.events import REDACTED
from outgate_policies.model.origins import Origin
from outgate_policies.model.rules import RuleError, parse_rule, registrable_domain

_READS = ("GET", "HEAD", "OPTIONS")
_WRITES = ("POST", "PUT", "PATCH", "DELETE")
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
    private: bool = False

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


def survey(events: Iterable[Seen]) -> Survey:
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
            _note(result.uses.setdefault(origin, Use(origin)), seen)
        elif seen.origin == REDACTED:
            result.nameless["the host name held a finding, or was not scanned"] += 1
        else:
            result.nameless["no rule can name the origin"] += 1
    _weigh_origins(result.uses.values())
    return result


def _exact(text: str | None) -> Origin | None:
    """A host may hold a star, which in a rule would admit far more than was seen."""
    try:
        rule = parse_rule(text or "")
    except RuleError:
        return None
    return rule.origin if rule.reach == "exact" and "://" in (text or "") else None


def _note(use: Use, seen: Seen) -> None:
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
    use.private |= _is_private(seen.address)
    if seen.websocket or seen.type == "websocket":
        use.needs.add("WebSocket")
    elif seen.method not in _READS:
        use.needs.add(seen.method if seen.method in _WRITES else "other methods")
    elif not seen.subresource:
        use.needs.add("pages")


def _is_private(address: str | None) -> bool:
    try:
        return is_private(ip_address(address or ""))
    except ValueError:
        return False


def _weigh_origins(uses: Iterable[Use]) -> None:
    trusted: dict[str, None] = {}
    for use in uses:
        host, address = use.origin.host, use.origin.address
        local = bool(address and is_private(address)) or f".{host}".endswith(".localhost")
        # A private address that was reached is one that the policy opens on purpose.
        if "private_address" in use.reasons or (local and not use.private):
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
