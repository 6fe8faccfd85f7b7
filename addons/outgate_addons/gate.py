"""Holds a request for a person where one is needed. A held request has sent nothing, not even a DNS query."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from outgate_addons.exchange import Exchange
from outgate_addons.inspector import standing_of
from outgate_addons.mitm import Flow
from outgate_addons.ports import Approvals, Registry, Task, Unavailable
from outgate_policies.checks.risks import HARMLESS
from outgate_policies.gate.questions import Question, question_for, waive_taint
from outgate_policies.gate.typed import form_pass, text_passes, without_texts
from outgate_policies.model.events import describe
from outgate_policies.model.verdict import Objection, Reason

_INLINE_BYTES = 16 * 1024


class Gate:
    def __init__(self, registry: Registry, approvals: Approvals) -> None:
        self._registry = registry
        self._approvals = approvals

    async def review(self, exchange: Exchange, flow: Flow) -> Question | None:
        """Amends the exchange's verdict. Gives the question if a person has just approved it."""
        question = await self.question(exchange)
        if question and question.kind == "widen_scope" and await self.ask(exchange, flow, question):
            question = await self.question(exchange)  # going there may be fine, and what it does there not
        if question is None or question.kind == "widen_scope":
            return None
        tainted = question.kind == "taint"
        if tainted and await self._was_typed(exchange, question):
            await self.waive_taint(exchange)
            typed = question
            question = await self.question(exchange)  # its text is approved, and perhaps not what it does
            if question is None or await self._was_shown(exchange, question):
                return typed
        if not await self.ask(exchange, flow, question):
            return None
        if tainted:
            await self.waive_taint(exchange)
        return question

    async def settle(self, task: Task, question: Question) -> None:
        with suppress(Unavailable):  # the response is worth more than the right to ask again at once
            await self._approvals.settle(task, question)

    async def waive_taint(self, exchange: Exchange) -> None:
        verdict, task = exchange.verdict, exchange.task
        if verdict.reason is Reason.TAINT:
            await task.refresh()  # taint is named before a store's failure, so the verdict may hide one
            exchange.verdict = waive_taint(exchange.request, task.scope, exchange.scan, verdict)
        _note_approval(exchange)

    async def _was_typed(self, exchange: Exchange, question: Question) -> bool:
        """Whether all of its tainted text is text that a person let the task type at this origin."""
        request, task = exchange.request, exchange.task
        async with asyncio.timeout(exchange.limits.decision_seconds):
            passes = await self._approvals.granted(task, await asyncio.to_thread(text_passes, request))
            if not passes:
                return False
            rest = await asyncio.to_thread(without_texts, request, passes)
            verdict, _ = await exchange.inspector.judge(exchange.account, rest, [])
            # A page's suggestions and drafts leave the passes for the form itself.
            in_passing = request.is_background and question.risk in HARMLESS
            return verdict.passes and (in_passing or await self._approvals.spend(task, passes))

    async def _was_shown(self, exchange: Exchange, question: Question) -> bool:
        shown = await asyncio.to_thread(form_pass, exchange.request, question)
        return shown is not None and await self._approvals.spend(exchange.task, [shown])

    async def question(self, exchange: Exchange) -> Question | None:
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

    async def ask(self, exchange: Exchange, flow: Flow, question: Question) -> bool:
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
        _note_approval(exchange)
        return True


def _note_approval(exchange: Exchange) -> None:
    if exchange.verdict.passes:
        exchange.verdict = replace(exchange.verdict, detail="A person approved it.")
