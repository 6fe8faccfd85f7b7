"""Whether a person is asked about an action that the browser kit describes.

A question is put here only if no real request would raise it, or if its answer settles that request too.
"""

from dataclasses import dataclass

from outgate_addons.checks.approvals.asking import Asker, about, refuse
from outgate_addons.exchange.ruling import Ruling
from outgate_addons.exchange.state import Exchange
from outgate_policies.checks.risks import HARMLESS
from outgate_policies.gate.actions import Action, question_after, with_form
from outgate_policies.gate.questions import Question
from outgate_policies.gate.typed import LONGEST_TEXT, typing_question
from outgate_policies.model.origins import Origin
from outgate_policies.model.verdict import Objection, Reason, Verdict

_TOO_LONG = Objection(Reason.TOO_LARGE, f"A person can be shown {LONGEST_TEXT} typed characters at most.")


async def review_action(asker: Asker, exchange: Exchange, ruling: Ruling, action: Action) -> None:
    request, scope = exchange.request, exchange.task.scope
    if action.action == "submit" and (form := action.form) and not exchange.verdict.passes:
        await asker.judge_again(exchange, await exchange.aside(lambda: with_form(request, form)))
    if scope.approvals and scope.enforce and request.origin:
        await _Review(asker, exchange, ruling, action, request.origin).run()


@dataclass
class _Review:
    asker: Asker
    exchange: Exchange
    ruling: Ruling
    action: Action
    origin: Origin

    async def run(self) -> None:
        question = await self.asker.question(self.exchange)
        if question and question.kind == "widen_scope":
            if not (self.action.travels and await self._ask(question)):
                return
            question = await self.asker.question(self.exchange)
        if self.action.action == "type":
            await self._typing(question)
        elif question and question.kind != "widen_scope":
            self._leave_to_request()
        elif self.exchange.verdict.passes:
            await self._labelled_effect()

    async def _typing(self, found: Question | None) -> None:
        """Private text is asked about before the page's script can have it."""
        if found is None or found.kind != "taint":
            return
        exchange, rules = self.exchange, self.asker.registry.policy.risks
        if len(self.action.text) > LONGEST_TEXT:
            return exchange.weigh(_TOO_LONG)
        seen = await self.asker.pages.seen(exchange, self.origin)
        facts = (found.flows, exchange.verdict, exchange.task.scope, rules, exchange.limits, seen)
        question, passes = await exchange.aside(lambda: typing_question(self.action, self.origin, *facts))
        if await self._ask(question):
            await self.asker.waive_taint(exchange)
            if exchange.verdict.passes:
                await self.asker.desk.grant(exchange.task, passes)

    async def _labelled_effect(self) -> None:
        """A button may say Delete though the request that it causes shows no effect."""
        exchange, rules = self.exchange, self.asker.registry.policy.risks
        if self.action.action == "request":
            seen = await self.asker.pages.seen(exchange, self.origin)
            facts = (exchange.request, exchange.task.scope, rules, exchange.limits, seen)
            if question := await exchange.aside(lambda: question_after(self.action, *facts)):
                await self._ask(question)
        elif self.ruling.risk not in HARMLESS:
            self._leave_to_request()

    async def _ask(self, question: Question) -> bool:
        """True if a person approved. Without `wait` the question is only put, and its id is the answer."""
        exchange, task = self.exchange, self.exchange.task
        if self.action.wait:
            if approved := await self.asker.ask(exchange, question):
                await self.asker.settle(exchange, question)  # an action has no response to wait for
            return approved
        posed = await self.asker.desk.pose(task, question, about(exchange, exchange.verdict))
        if isinstance(posed, Objection):
            refuse(exchange, posed)
        else:
            self.ruling.answer = "widen" if question.kind == "widen_scope" else "confirm"
            self.ruling.approval = posed
            exchange.verdict = Verdict("alert", Reason.NEEDS_HUMAN, redacted=exchange.verdict.redacted)
        return False

    def _leave_to_request(self) -> None:
        """The person will be shown the bytes that are really sent. That request's event has the findings."""
        self.ruling.answer = "confirm"
        detail = "If the request needs a person, they are asked when it is made."
        self.exchange.verdict = Verdict("allow", detail=detail, redacted=self.exchange.verdict.redacted)
