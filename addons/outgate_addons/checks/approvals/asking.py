"""Putting one question to a person, and amending the verdict by the answer."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from outgate_addons.checks.approvals.pages import Pages
from outgate_addons.exchange.state import Exchange
from outgate_addons.ports import OUTDATED, Ports, Unavailable, standing_of
from outgate_policies.gate.contents import Contents
from outgate_policies.gate.questions import NOTHING_SEEN, Question, question_for, waive_taint
from outgate_policies.gate.repeats import fingerprint
from outgate_policies.model.events import Event, describe
from outgate_policies.model.messages import Request
from outgate_policies.model.verdict import Objection, Reason, Verdict

type Judge = Callable[[Exchange, Request], Awaitable[Exchange]]

_INLINE_BYTES = 16 * 1024


class Outdated(Exception):
    """The order may have changed since the person was shown it, so they must be asked anew."""


class Asker:
    def __init__(self, ports: Ports, judge: Judge, pages: Pages) -> None:
        self.pages = pages
        self.registry, self.desk, self._judge = ports.registry, ports.desk, judge

    async def question(self, exchange: Exchange) -> Question | None:
        request, policy, task = exchange.request, self.registry.policy, exchange.task
        seen = NOTHING_SEEN
        if task.scope.approvals and request.method == "POST" and request.origin:
            seen = await self.pages.seen(exchange, request.origin)
        facts = (request, task.scope, exchange.scan, exchange.verdict, policy.risks, policy.limits)
        find = partial(question_for, *facts, seen)
        is_small = len(request.body) <= _INLINE_BYTES and "content-encoding" not in request.headers
        if is_small and seen is NOTHING_SEEN:
            return find()
        question = await exchange.aside(find)
        if changed := exchange.recheck() if exchange.verdict.passes else standing_of(task):
            exchange.require(changed)
        return question

    async def ask(self, exchange: Exchange, question: Question) -> bool:
        task, before = exchange.task, exchange.verdict
        if not (task.scope.approvals and task.scope.enforce):
            exchange.weigh(question.unanswered)
            return False
        exchange.before_asking = before
        refuse(exchange, Objection(Reason.NEEDS_HUMAN))  # what is logged if the client gives up
        exchange.interruption.allow()
        refusal = await self.desk.ask(task, question, about(exchange, before))
        exchange.interruption.forbid()
        if refusal is OUTDATED and not exchange.ruling:
            raise Outdated
        if refusal:
            refuse(exchange, refusal)
            return False
        exchange.fall_short = partial(self.desk.settle, task, question)
        # Minutes may have passed. No approval covers a canary, a freeze or a narrower scope since then.
        await self.judge_again(exchange, exchange.request)
        _note_approval(exchange)
        return True

    async def keep_denial(self, exchange: Exchange) -> None:
        """With other headers, a denied request could otherwise come back as one that asks nobody."""
        request, task = exchange.request, exchange.task
        if not (task.scope.enforce and exchange.verdict.passes):
            return
        if request.method in ("GET", "HEAD", "OPTIONS") and not request.body:
            return
        same = await exchange.aside(
            lambda: fingerprint(request, Contents.of(request, task.scope, None, exchange.limits).fields)
        )
        async with asyncio.timeout(exchange.limits.decision_seconds):
            if await self.desk.has_denied(task, same):
                refuse(exchange, Objection(Reason.DENIED_BY_HUMAN))
        exchange.require(exchange.recheck())

    async def judge_again(self, exchange: Exchange, request: Request) -> None:
        exchange.renew(request)
        exchange.adopt(await self._judge(exchange, request))

    async def waive_taint(self, exchange: Exchange) -> None:
        verdict, task = exchange.verdict, exchange.task
        # A store's failure may hide behind `taint`, which comes first among the reasons.
        if verdict.reason is Reason.TAINT and not exchange.standing:
            exchange.verdict = waive_taint(exchange.request, task.scope, exchange.scan, verdict)
        _note_approval(exchange)

    async def settle(self, exchange: Exchange, question: Question) -> None:
        exchange.fall_short = None
        with suppress(Unavailable):  # the response is worth more than the right to ask again at once
            await self.desk.settle(exchange.task, question)


def about(exchange: Exchange, verdict: Verdict) -> Event:
    """The request as events may show it. For the browser kit it only stands for an action."""
    event, action = (
        describe(exchange.request, verdict, exchange.task.id),
        exchange.ruling and exchange.ruling.action,
    )
    return replace(event, extra={"action": action.action}) if action else event


def refuse(exchange: Exchange, answer: Objection) -> None:
    """The answer is the reason, though what led to the question comes earlier among the reasons."""
    verdict = replace(exchange.verdict, decision="block", reason=answer.reason, detail=answer.detail)
    exchange.verdict = replace(verdict, retry_seconds=answer.retry_seconds)


def _note_approval(exchange: Exchange) -> None:
    if exchange.verdict.passes:
        exchange.verdict = replace(exchange.verdict, detail="A person approved it.")
