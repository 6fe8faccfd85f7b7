"""The verdict on a request. The live proxy, `check` and `replay` all get theirs here."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from outgate_policies.checks.access import check_access
from outgate_policies.checks.flows import explain
from outgate_policies.leaks import Scan
from outgate_policies.model.messages import Request
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Finding, Objection, Reason, Verdict

_RANK = {reason: rank for rank, reason in enumerate(Reason)}
_FAULTS = frozenset({Reason.DNS_FAILURE, Reason.UPSTREAM_FAILURE, Reason.INTERNAL_ERROR})
_SET_BY_TAINT = frozenset({Reason.SECRET, Reason.TAINT, Reason.TAINT_LIMIT})
_SET_BY_ENFORCE = _SET_BY_TAINT | {
    Reason.ORIGIN_NOT_ALLOWED,
    Reason.METHOD_NOT_ALLOWED,
    Reason.PATH_NOT_ALLOWED,
    Reason.ASSET_ONLY,
    Reason.READ_ONLY,
    Reason.SERVICE_WORKER,
    Reason.NEEDS_HUMAN,
    Reason.DOWNLOAD,
}


def decide(
    request: Request,
    scope: Scope,
    scan: Scan | None = None,
    findings: Sequence[Finding] = (),
    *,
    standing: Iterable[Objection] = (),
) -> Verdict:
    """The scan and the scope together, for asking what the verdict would be."""
    verdict = weigh_scan(request, scope, scan, findings, standing)
    access = check_access(request, scope) if request.url else Objection(Reason.INVALID_URL)
    return weigh(verdict, access, scope) if access else verdict


def weigh_scan(
    request: Request,
    scope: Scope,
    scan: Scan | None,
    findings: Sequence[Finding],
    standing: Iterable[Objection],
) -> Verdict:
    """The verdict on what the request holds, and on what already stands against it."""
    # Redacted even under `taint: ignore`: the text may leave, but it stays out of the log.
    redacted = frozenset(finding.location for finding in findings) | (scan.marked if scan else frozenset())
    kept = tuple(finding for finding in findings if not _ignored(finding.reason, scope))

    verdict = Verdict("allow", findings=kept, redacted=redacted, flows=scan.flows if scan else ())
    for finding in kept:
        objection = Objection(finding.reason, explain(finding, request, verdict))
        verdict = weigh(verdict, objection, scope, weak=not finding.blocks)
    for other in (*standing, request.defect, scan.problem if scan else None):
        if other and not _ignored(other.reason, scope):
            verdict = weigh(verdict, other, scope)
    return verdict


def weigh(verdict: Verdict, objection: Objection, scope: Scope, *, weak: bool = False) -> Verdict:
    """The verdict after one more objection. A refusal beats an alert; among equals the first reason wins."""
    reason = objection.reason
    passes = (
        weak
        or (not scope.enforce and reason in _SET_BY_ENFORCE)
        or (scope.taint == "alert" and reason in _SET_BY_TAINT)
    )
    if passes and verdict.decision == "alert" and reason is not verdict.reason:
        # Otherwise `origin_not_allowed` would hide all else that an unenforced run needs.
        lesser = max(reason, verdict.reason, key=_RANK.__getitem__)
        verdict = replace(verdict, also=tuple(dict.fromkeys((*verdict.also, lesser))))
    if (verdict.passes, _RANK[verdict.reason]) <= (passes, _RANK[reason]):
        return verdict
    return replace(
        verdict,
        decision="alert" if passes else "error" if reason in _FAULTS else "block",
        reason=reason,
        detail=objection.detail,
        status=objection.status,
        retry_seconds=objection.retry_seconds,
    )


def freezes(verdict: Verdict, scope: Scope) -> bool:
    """Only a canary does: an honest page's analytics are refused too, and must not end the task."""
    return scope.on_leak == "freeze" and any(finding.kind == "canary" for finding in verdict.findings)


def _ignored(reason: Reason, scope: Scope) -> bool:
    return scope.taint == "ignore" and reason in _SET_BY_TAINT
