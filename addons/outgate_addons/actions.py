"""The browser kit's routes on the proxy port. Nothing that comes in here goes on to an origin.

A question is put here only if no real request would raise it, or if its answer settles that request too.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import orjson

from outgate_addons import intake
from outgate_addons.exchange import Exchange
from outgate_addons.gate import Gate
from outgate_addons.inspector import standing_of
from outgate_addons.mitm import Flow
from outgate_addons.ports import Approvals, EventSink, Registry
from outgate_addons.refusals import message_of
from outgate_policies.checks.access import https_redirect
from outgate_policies.checks.risks import HARMLESS, Risk
from outgate_policies.gate.actions import (
    Action,
    parse_action,
    question_after,
    request_for,
    risk_of,
    with_form,
)
from outgate_policies.gate.bounds import Bounds
from outgate_policies.gate.questions import Question
from outgate_policies.gate.typed import LONGEST_TEXT, typing_question
from outgate_policies.model.events import Event, describe
from outgate_policies.model.verdict import Objection, Reason, Verdict

ROUTES = frozenset({(b"POST", b"/v1/actions"), (b"GET", b"/v1/scope")})
_JSON = [(b"Content-Type", b"application/json"), (b"Cache-Control", b"no-store")]
_TOO_LONG = Objection(Reason.TOO_LARGE, f"A person can be shown {LONGEST_TEXT} typed characters at most.")


@dataclass
class _Ruling:
    """The answer as it takes shape. As the exchange's sink, it makes each event an `action` event."""

    sink: EventSink
    action: Action | None = None
    risk: Risk = "read"
    answer: Literal["allow", "confirm", "widen", "deny"] = "allow"
    approval: str | None = None
    event: str | None = None

    async def emit(self, event: Event) -> None:
        self.event = event.id
        answer = self.answer if event.decision in ("allow", "alert") else "deny"
        extra = {"action": self.action.action, "risk": self.risk, "answer": answer} if self.action else {}
        await self.sink.emit(replace(event, type="action", extra={**event.extra, **extra}))

    def observe_decision(self, seconds: float) -> None:
        self.sink.observe_decision(seconds)

    def to_json(self, verdict: Verdict) -> bytes:
        return orjson.dumps(
            {
                "answer": self.answer if verdict.passes else "deny",
                "risk": self.risk,
                "reason": verdict.reason,
                "message": message_of(verdict),
                "approval": self.approval,
                "event": self.event,
            }
        )


class Actions:
    def __init__(self, registry: Registry, gate: Gate, approvals: Approvals) -> None:
        self._registry = registry
        self._gate = gate
        self._approvals = approvals

    async def request(self, exchange: Exchange, flow: Flow, standing: list[Objection]) -> None:
        ruling = _Ruling(exchange.events)
        exchange.events = ruling
        if standing or exchange.request.defect is not intake.NOT_PROXIED:
            await exchange.judge(exchange.request, standing)
            exchange.require()
        if exchange.request.method == "GET":
            await exchange.task.refresh()
            exchange.require(standing_of(exchange.task))
            flow.respond(
                200, _JSON, Bounds.of(exchange.task.scope, exchange.limits).model_dump_json().encode()
            )
            return

        action = await _aside(exchange, lambda: parse_action(exchange.request.body))
        if isinstance(action, Objection):
            await exchange.judge(exchange.request, [])  # it may hold a canary all the same
            if exchange.verdict.reason is Reason.INVALID_URL:
                exchange.verdict = replace(exchange.verdict, decision="allow")
            return exchange.require(action)

        exchange.farewell = lambda verdict: flow.respond(200, _JSON, ruling.to_json(verdict))
        ruling.action = action
        await self._decide(exchange, flow, action, ruling)
        exchange.require()
        # Nothing was sent, so a description must not earn the exemptions that sent text has.
        verdict, exchange.scan = exchange.verdict, None
        await exchange.commit()
        exchange.farewell(verdict)

    async def _decide(self, exchange: Exchange, flow: Flow, action: Action, ruling: _Ruling) -> None:
        task, rules, limits = exchange.task, self._registry.policy.risks, exchange.limits
        request = await _aside(exchange, lambda: request_for(action, task.scope))
        ruling.risk = await _aside(exchange, lambda: risk_of(action, request, rules))
        await exchange.judge(request, [])
        only_outside = exchange.verdict.reason is Reason.ORIGIN_NOT_ALLOWED and not exchange.verdict.findings
        if only_outside and https_redirect(request, task.scope):
            exchange.verdict = Verdict("allow", redacted=exchange.verdict.redacted)
        if action.action == "submit" and (form := action.form) and not exchange.verdict.passes:
            await exchange.judge(await _aside(exchange, lambda: with_form(request, form)), [])
        if not (task.scope.approvals and task.scope.enforce) or request.origin is None:
            return

        question = await self._gate.question(exchange)
        if question and question.kind == "widen_scope":
            if not (action.travels and await self._ask(exchange, flow, question, action, ruling)):
                return
            question = await self._gate.question(exchange)

        origin, verdict = request.origin, exchange.verdict
        if action.action == "type":
            if question is None or question.kind != "taint":
                return
            if len(action.text) > LONGEST_TEXT:
                exchange.require(_TOO_LONG)
            flows = question.flows
            question, passes = await _aside(
                exchange, lambda: typing_question(action, origin, flows, verdict, task.scope, rules, limits)
            )
            if await self._ask(exchange, flow, question, action, ruling):
                await self._gate.waive_taint(exchange)
                exchange.require()
                await self._approvals.grant(task, passes)
        elif question and question.kind != "widen_scope":
            _leave_to_request(exchange, ruling)
        elif verdict.passes and action.action == "request":
            after = await _aside(exchange, lambda: question_after(action, request, task.scope, rules, limits))
            if after:
                await self._ask(exchange, flow, after, action, ruling)
        elif verdict.passes and ruling.risk not in HARMLESS:
            _leave_to_request(exchange, ruling)

    async def _ask(
        self, exchange: Exchange, flow: Flow, question: Question, action: Action, ruling: _Ruling
    ) -> bool:
        """True if a person approved. Without `wait` the question is only put, and its id is the answer."""
        if action.wait:
            approved = await self._gate.ask(exchange, flow, question)
            if approved:
                await self._gate.settle(exchange.task, question)  # an action has no response to wait for
            return approved
        task, verdict = exchange.task, exchange.verdict
        posed = await self._approvals.pose(task, question, describe(exchange.request, verdict, task.id))
        if isinstance(posed, Objection):
            exchange.verdict = replace(verdict, decision="block", reason=posed.reason, detail=posed.detail)
        else:
            ruling.answer, ruling.approval = "widen" if question.kind == "widen_scope" else "confirm", posed
            exchange.verdict = Verdict("alert", Reason.NEEDS_HUMAN, redacted=verdict.redacted)
        return False


def _leave_to_request(exchange: Exchange, ruling: _Ruling) -> None:
    """The person will be shown the bytes that are really sent. That request's event has the findings."""
    ruling.answer = "confirm"
    detail = "A person is asked when the request is made."
    exchange.verdict = Verdict("allow", detail=detail, redacted=exchange.verdict.redacted)


async def _aside[T](exchange: Exchange, work: Callable[[], T]) -> T:
    """A description may be as large as any request, so it is worked on outside the loop."""
    async with asyncio.timeout(exchange.limits.decision_seconds), exchange.account.heavy_scan:
        return await asyncio.to_thread(work)
