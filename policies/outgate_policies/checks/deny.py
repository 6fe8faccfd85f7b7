"""Whether the policy denies a request. If origins could read it in several ways, each one counts."""

import posixpath
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

from outgate_policies.checks.overrides import claimed_paths, possible_methods
from outgate_policies.model.deny import Denials, DenyList, lowered
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Url
from outgate_policies.model.rules import Rule
from outgate_policies.model.verdict import Objection, Reason

_BY_RULE = Objection(Reason.DENIED_BY_POLICY, "It matches a rule under deny.origins.")


def check_denied(request: Request, denials: Denials) -> Objection | None:
    if not (denials and (url := request.url)):
        return None
    for entry in denials.covering(url.origin):
        if isinstance(entry, DenyList):
            return Objection(Reason.DENIED_BY_POLICY, f"Its host is on the deny list {entry.name}.")
        # A tunnel shows its method and path only with the first request inside it.
        if not entry.is_narrowed or (request.kind != "connect" and _matches(entry, request, url)):
            return _BY_RULE
    return None


def _matches(rule: Rule, request: Request, url: Url) -> bool:
    if rule.paths and not any(map(rule.admits_path, _readings(request, url))):
        return False
    if rule.methods is None:
        return True
    methods = possible_methods(request)
    # Most servers answer a HEAD by running the GET.
    return not rule.methods.isdisjoint(methods | {"GET"} if "HEAD" in methods else methods)


def _readings(request: Request, url: Url) -> Iterator[str]:
    """`/Admin;x//users%2f` is `/admin/users` to one server or another."""
    for path in {url.path, request.target.partition(b"?")[0].decode("latin-1"), *claimed_paths(request)}:
        # A gateway may decode the path before the application does.
        decoded = (once := unquote(path, "latin-1")), unquote(once, "latin-1")
        plains = {lowered(one).replace("\\", "/") for one in decoded}
        for each in plains | {re.sub(r";[^/]*", "", plain) for plain in plains}:
            merged = re.sub("//+", "/", each)
            for reading in {each, merged.rstrip("/"), posixpath.normpath(merged)}:
                yield from (quote(reading + end, errors="replace", encoding="latin-1") for end in ("", "/"))
