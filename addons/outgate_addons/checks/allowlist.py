"""Holds a task to its scope: where it may go, and what may come back."""

from dataclasses import replace

from mitmproxy import http

from outgate_addons.exchange.faults import Refused
from outgate_addons.exchange.flows import answer_of, message_in, response_in
from outgate_addons.exchange.rewrite import returned_fields
from outgate_addons.exchange.state import Exchange
from outgate_addons.ports import standing_of
from outgate_policies.checks.access import check_access, https_redirect
from outgate_policies.checks.downloads import check_download, must_be_shown
from outgate_policies.model.verdict import Objection, Reason, Verdict


class Allowlist:
    async def request(self, flow: http.HTTPFlow) -> None:
        await self.weigh(flow)
        exchange = Exchange.of(flow)
        verdict = exchange.verdict
        if verdict.passes and exchange.request.origin in exchange.task.scope.unscanned:
            exchange.verdict = replace(verdict, unscanned=True)
        # The new URL repeats the old one, so a request with anything to hide gets the plain refusal.
        if verdict.passes or verdict.reason is not Reason.ORIGIN_NOT_ALLOWED or verdict.findings:
            return
        if not exchange.standing and (location := https_redirect(exchange.request, exchange.task.scope)):
            exchange.verdict = Verdict("allow", detail="Redirected to HTTPS.", redacted=verdict.redacted)
            flow.response = http.Response.make(
                307, headers={"Location": location, "Cache-Control": "no-store"}
            )

    async def weigh(self, flow: http.HTTPFlow) -> None:
        exchange = Exchange.of(flow)
        if task := exchange.account.task:
            request = exchange.request
            exchange.weigh(standing_of(task))
            exchange.weigh(
                check_access(request, task.scope) if request.url else Objection(Reason.INVALID_URL)
            )

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        exchange, response = Exchange.of(flow), response_in(flow)
        request, scope = exchange.request, exchange.task.scope
        is_websocket = request.is_websocket and response.headers.get("upgrade").lower() == "websocket"
        if response.status == 101 and not is_websocket:
            raise Refused(
                Reason.UPSTREAM_FAILURE, "The origin switched to a protocol that was not asked for."
            )
        if response.status == 407:
            raise Refused(Reason.UPSTREAM_FAILURE, "The origin or a parent proxy asked for a proxy login.")
        if objection := check_download(request, response, scope):
            exchange.require(objection)
            await exchange.commit()  # not enforced, so an alert
        answer_of(flow).headers.fields = tuple(returned_fields(request, response, scope))
        if scope.enforce and must_be_shown(request, response, scope):
            answer_of(flow).headers["X-Content-Type-Options"] = "nosniff"

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        if message_in(flow).from_client:
            await self.weigh(flow)
