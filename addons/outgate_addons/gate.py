"""Holds a request for a person where one is needed. A held request has sent nothing, not even a DNS query."""

import asyncio
from dataclasses import replace

from outgate_addons.exchange import Exchange
from outgate_addons.inspector import standing_of
from outgate_addons.mitm import Flow
from outgate_addons.ports import Approvals, Registry
from outgate_policies.events import describe
from outgate_policies.gate.questions import Question, question_for, waive_taint
from outgate_policies.verdict import Objection, Reason

_INLINE_BYTES = 16 * 1024


class Gate:
    def __init__(self, registry: Registry, approvals: Approvals) -> None:
        self._registry = registry
        self._approvals = approvals

    async def review(self, exchange: Exchange, flow: Flow) -> bool:
        """Amends the exchange's verdict. True if a person approved this very request."""
        question = await self._question(exchange)
        if question and question.kind == "widen_scope" and await self._ask(exchange, flow, question):
            question = await self._question(exchange)  # going there may be fine, and what it does there not
        if (
            question is None
            or question.kind == "widen_scope"
            or not await self._ask(exchange, flow, question)
        ):
            return False
        verdict, task = exchange.verdict, exchange.task
        if question.kind == "taint" and verdict.reason is Reason.TAINT:
            await task.refresh()  # taint is named before a store's failure, so the verdict may hide one
            exchange.verdict = waive_taint(exchange.request, task.scope, exchange.scan, verdict)
        if exchange.verdict.passes:
            exchange.verdict = replace(exchange.verdict, detail="A person approved it.")
        return True

    async def _question(self, exchange: Exchange) -> Question | None:
        if exchange.account.task is None:
            return None
        request, policy = exchange.request, self._registry.policy
        facts = (
            request,
            exchange.task.scope,
            exchange.scan,
            exchange.verdict,
            policy.risks,
            policy.limits,
        )
        if len(request.body) <= _INLINE_BYTES and "content-encoding" not in request.headers:
            return question_for(*facts)
        async with asyncio.timeout(exchange.limits.decision_seconds), exchange.account.heavy_scan:
            question = await asyncio.to_thread(question_for, *facts)
        if changed := standing_of(exchange.task) or (exchange.verdict.passes and exchange.recheck()):
            exchange.require(changed)
        return question

    async def _ask(self, exchange: Exchange, flow: Flow, question: Question) -> bool:
        task, before = exchange.task, exchange.verdict
        if not (task.scope.approvals and task.scope.enforce):
            exchange.require(question.unanswered)
            return False

        def refuse(objection: Objection) -> None:
            # The answer is the reason, though what led to the question comes earlier in the order.
            exchange.verdict = replace(
                before, decision="block", reason=objection.reason, detail=objection.detail
            )

        refuse(Objection(Reason.NEEDS_HUMAN))  # what is logged if the client gives up
        flow.allow_interruption()
        refusal = await self._approvals.ask(task, question, describe(exchange.request, before, task.id))
        flow.forbid_interruption()
        if refusal:
            refuse(refusal)
            return False
        # Minutes may have passed. No approval covers a canary, a freeze or a narrower scope since then.
        await exchange.judge(exchange.request, [])
        return True
