"""Whether a scope lets a request go where it is going. What the request carries is judged elsewhere."""

from dataclasses import replace

from outgate_policies.checks.deny import check_denied
from outgate_policies.checks.reading import check_reading, only_reads, reads_two_ways
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin, Url
from outgate_policies.model.rules import Rule
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Objection, Reason

_INVALID = Objection(Reason.INVALID_URL, "The destination is not a valid URL.")
_ORIGIN = Objection(Reason.ORIGIN_NOT_ALLOWED, "This origin is outside the task's scope.")
_BROWSER = Objection(Reason.ORIGIN_NOT_ALLOWED, "The origin is unscanned, so no browser may reach it.")
_METHOD = Objection(Reason.METHOD_NOT_ALLOWED, "This task may not use that method at this origin.")
_PATH = Objection(Reason.PATH_NOT_ALLOWED, "This task may not use that path at this origin.")
_ASSET = Objection(Reason.ASSET_ONLY, "This origin may only serve a page's images, scripts and other assets.")
_WORKER = Objection(Reason.SERVICE_WORKER, "This task may not install service workers.")


def check_access(request: Request, scope: Scope) -> Objection | None:
    url = request.url
    if url is None:
        return _INVALID
    if denied := check_denied(request, scope.deny):
        return denied
    if request.kind == "connect":
        # A tunnel shows its scheme, method and path only with the first request inside it.
        either = (url.origin._replace(scheme=scheme) for scheme in ("https", "http"))
        return None if any(map(scope.covers, either)) else _ORIGIN
    if scope.unscanned and url.origin in scope.unscanned:
        # A page that could reach it would have a channel that nothing reads.
        # Over plain HTTP a page can leave out every mark but its browser's name.
        is_browser = url.origin.scheme == "http" and request.headers.get("user-agent").startswith("Mozilla/")
        if request.is_from_browser or is_browser:
            return _BROWSER
        return _check_rules(request, url, [rule for rule in scope.unscanned_rules if rule.covers(url.origin)])
    if objection := _check_destination(request, url, scope):
        return objection
    if scope.mode != "action" and (objection := check_reading(request, url, scope)):
        return objection
    if not scope.service_workers and request.is_service_worker:
        return _WORKER
    return None


def https_redirect(request: Request, scope: Scope) -> str | None:
    """Where to send a plain-HTTP GET for a host that is allowed over HTTPS only."""
    url = request.url
    if url is None or url.origin.scheme != "http" or request.method != "GET":
        return None
    if request.kind != "http" or request.is_websocket or scope.covers(url.origin):
        return None
    secure = Origin("https", url.origin.host, 443 if url.origin.port == 80 else url.origin.port)
    return str(replace(url, origin=secure)) if scope.covers(secure) else None


def _check_destination(request: Request, url: Url, scope: Scope) -> Objection | None:
    as_page = _check_rules(request, url, scope.origin_index.covering(url.origin))
    if as_page is None:
        return None
    as_asset = _check_rules(request, url, scope.asset_index.covering(url.origin))
    if as_asset is None:
        if request.is_subresource and only_reads(request):
            return None
        as_asset = _ASSET
    return as_asset if as_page is _ORIGIN else as_page


def _check_rules(request: Request, url: Url, rules: list[Rule]) -> Objection | None:
    """Any one rule admits a request. Otherwise the rule that came closest gives the reason."""
    objection = _METHOD if rules else _ORIGIN
    for rule in rules:
        if rule.admits_method(request.method):
            if rule.paths is None or (rule.admits_path(url.path) and not reads_two_ways(request.target)):
                return None
            objection = _PATH
    return objection
