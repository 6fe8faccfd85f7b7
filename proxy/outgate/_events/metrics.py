"""Prometheus metrics. No label holds a task or a host, so a client cannot make new series."""

from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from outgate_policies.model.events import Event
from outgate_policies.model.verdict import Decision, Match, Reason

_DECISIONS: tuple[Decision, ...] = get_args(Decision.__value__)
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_MATCHES = [match for match in get_args(Match.__value__) if match != "account"]


class Metrics:
    def __init__(self) -> None:
        # Otherwise each counter has a `_created` twin.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"outgate_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"outgate_{name}", meaning, registry=registry)

        # Every series starts at zero: Prometheus sees no rise in one that first appears at 1.
        requests = counter("requests", "Requests, and refused WebSocket messages.", "decision", "reason")
        self._requests = {(d, r): requests.labels(d, r.value) for d in _DECISIONS for r in Reason}
        self._leaks = counter("canary_leaks", "Requests, messages and actions that held a canary.")
        taint = counter(
            "taint_findings", "Requests, messages and actions that held tainted text.", "decision"
        )
        self._taint = {decision: taint.labels(decision) for decision in _DECISIONS}
        matches = counter("taint_matches", "The same, by the rule that applied.", "match", "decision")
        self._matches = {(m, d): matches.labels(m, d) for m in _MATCHES for d in ("alert", "block")}
        self._flows = counter("flows_used", "Requests and messages that only a flow let through.")
        reloads = counter("policy_reloads", "Attempts to reload the policy file.", "result")
        self._reloads = {True: reloads.labels("success"), False: reloads.labels("failure")}
        dropped = counter("events_dropped", "Events that an output did not take.", "output")
        self.dropped = {output: dropped.labels(output) for output in ("stdout", "audit", "webhook", "otlp")}
        deliveries = counter("webhook_attempts", "Attempts to deliver a webhook.", "result")
        self.webhook_attempts = {True: deliveries.labels("success"), False: deliveries.labels("failure")}

        self.webhooks_failing = gauge("webhooks_failing", "Webhooks whose last attempt failed.")
        self.remembered = gauge("remembered_bytes", "Remembered text that is in memory, for all tasks.")
        self.tasks_active = gauge("tasks_active", "Tasks that have not ended.")
        self.paused = gauge("paused", "1 while an operator has paused all tasks.")
        self.ca_expiry = gauge(
            "ca_expiry_timestamp_seconds", "When the CA, or a certificate above it, expires."
        )
        self._reload_failed = gauge(
            "policy_reload_failing", "1 while the policy file on disk is not in force."
        )
        self.decision_seconds = Histogram(
            "outgate_decision_seconds",
            "Time to scan and judge a request.",
            buckets=_BUCKETS,
            registry=registry,
        )

    def count(self, event: Event) -> None:
        if event.type == "request" or (event.type == "websocket" and event.decision in ("block", "error")):
            self._requests[event.decision, event.reason].inc()
        if event.findings:
            kinds = {finding.kind for finding in event.findings}
            if "canary" in kinds:
                self._leaks.inc()
            # An approval may repeat the findings of its request, which has an event of its own.
            if "taint" in kinds and event.type != "approval":
                self._taint[event.decision].inc()
                for match in {finding.match for finding in event.findings}:
                    if counter := self._matches.get((match, event.decision)):
                        counter.inc()
        if "flows" in event.extra and event.type != "action":
            self._flows.inc()

    def policy_reloaded(self, ok: bool) -> None:
        self._reloads[ok].inc()
        self._reload_failed.set(not ok)

    def render(self) -> bytes:
        return generate_latest(self._registry)
