"""Holds a request for a person where one is needed. A held request has sent nothing, not even a DNS query."""

import asyncio

from mitmproxy import http

from outgate_addons.checks.approvals.actions import review_action
from outgate_addons.checks.approvals.asking import Asker, Judge, Outdated
from outgate_addons.checks.approvals.pages import Pages
from outgate_addons.exchange.state import Exchange
from outgate_addons.ports import Ports
from outgate_policies.checks.risks import HARMLESS
from outgate_policies.gate.questions import Question
from outgate_policies.gate.typed import form_pass, text_passes, without_texts


class Approvals:
    def __init__(self, ports: Ports, judge: Judge) -> None:
        self._desk = ports.desk
        self._judge = judge
        self.pages = Pages(ports.desk)
        self._asker = Asker(ports, judge, self.pages)

    async def request(self, flow: http.HTTPFlow) -> None:
        exchange = Exchange.of(flow)
        if exchange.standing:
            return  # no answer could overrule it
        if exchange.ruling and exchange.ruling.action:
            await review_action(self._asker, exchange, exchange.ruling, exchange.ruling.action)
        elif not flow.response:
            exchange.approved = await self._review(exchange)
            if exchange.task.scope.approvals and exchange.verdict.passes:
                await self.pages.expect(flow, exchange)
                exchange.require(exchange.recheck())

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        exchange = Exchange.of(flow)
        if exchange.approved:
            await self._asker.settle(exchange, exchange.approved)
        if self.pages.arriving:
            await self.pages.responseheaders(flow, exchange)

    async def _review(self, exchange: Exchange) -> Question | None:
        """Amends the exchange's verdict. Gives the question if a person has just approved it."""
        asker = self._asker
        question = await asker.question(exchange)
        if exchange.task.scope.approvals:
            await asker.keep_denial(exchange)
        if question and question.kind == "widen_scope" and await asker.ask(exchange, question):
            question = await asker.question(exchange)  # going there may be fine, and what it does there not
        if question is None or question.kind == "widen_scope":
            return None
        tainted = question.kind == "taint"
        if tainted and await self._was_typed(exchange, question):
            await asker.waive_taint(exchange)
            typed = question
            question = await asker.question(exchange)  # its text is approved, and perhaps not what it does
            if question is None or await self._was_shown(exchange, question):
                return typed
        try:
            if not await asker.ask(exchange, question):
                return None
        except Outdated:
            await asker.judge_again(exchange, exchange.request)
            return await self._review(exchange)
        if tainted:
            await asker.waive_taint(exchange)
        return question

    async def _was_typed(self, exchange: Exchange, question: Question) -> bool:
        """Whether all of its tainted text is text that a person let the task type at this origin."""
        request, task = exchange.request, exchange.task
        async with asyncio.timeout(exchange.limits.decision_seconds):
            passes = await self._desk.granted(task, await asyncio.to_thread(text_passes, request))
            if not passes:
                return False
            rest = await self._judge(exchange, await asyncio.to_thread(without_texts, request, passes))
            # A page's suggestions and drafts leave the passes for the form itself.
            in_passing = request.is_background and question.risk in HARMLESS
            return rest.verdict.passes and (in_passing or await self._desk.spend(task, passes))

    async def _was_shown(self, exchange: Exchange, question: Question) -> bool:
        shown = await asyncio.to_thread(form_pass, exchange.request, question)
        return shown is not None and await self._desk.spend(exchange.task, [shown])
