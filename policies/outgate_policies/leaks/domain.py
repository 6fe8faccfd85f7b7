"""What may be shown of a host name that holds a finding."""

from outgate_policies.decode.budget import Heavy
from outgate_policies.leaks.scan.report import Scan
from outgate_policies.leaks.watch import Watch
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin
from outgate_policies.model.rules import registrable_domain


def clean_domain(origin: Origin, watch: Watch) -> str | None:
    """The host's registered domain, if all that was found lies in the labels below it."""
    domain = None if origin.address else registrable_domain(origin.host)
    if not domain or domain == origin.host:
        return None
    hosts = (origin.host, domain, origin.host.removesuffix(domain) + "invalid")
    try:
        whole, end, start = (
            watch.scan(Request.make("GET", f"https://{host}/"), quick=True) for host in hosts
        )
    except Heavy:
        return None
    # The domain may hold a value's last few characters, which are too few to be found by themselves.
    return domain if "host" not in end.marked and not _held(end) and _held(start) >= _held(whole) else None


def _held(scan: Scan) -> set[object]:
    found = {(one.kind, one.name, one.source) for one in scan.findings if one.location == "host"}
    return {*found, *((piece.whole, piece.covered) for piece in scan.pieces)}
