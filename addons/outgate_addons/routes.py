"""The proxy port's front desk, shared by the engine and mitmdump: tunnels, heads, and Outgate's own routes.

Nothing that comes in on Outgate's own routes goes on to an origin.
"""

from dataclasses import replace

import orjson
from mitmproxy import http

from outgate_addons.checks import Checks
from outgate_addons.exchange import flows, intake
from outgate_addons.exchange.caller import Caller
from outgate_addons.exchange.head import Head
from outgate_addons.exchange.refusals import message_of
from outgate_addons.exchange.ruling import Ruling
from outgate_addons.exchange.state import Answer, Exchange
from outgate_addons.ports import standing_of
from outgate_policies.gate.actions import parse_action, request_for, risk_of
from outgate_policies.gate.bounds import Bounds
from outgate_policies.model.verdict import Objection, Reason, Verdict

_KITS_ROUTES = frozenset({(b"POST", b"/v1/actions"), (b"GET", b"/v1/scope")})
_JSON = [(b"Content-Type", b"application/json"), (b"Cache-Control", b"no-store")]
_BODY_IN_CONNECT = Objection(Reason.UNSUPPORTED_PROTOCOL, "A CONNECT has no body.")


class Routes:
    def __init__(self, checks: Checks, ca_pem: bytes) -> None:
        self._checks, self._ca_pem = checks, ca_pem

    async def connect(self, exchange: Exchange, head: Head, flow: http.HTTPFlow | None = None) -> None:
        """Accepted wherever it points: the refusal comes inside, where a browser can show it."""
        fields = [f for f in head.fields if (f[0].lower(), f[1]) != (b"host", head.target)]
        flow = exchange.show(intake.connect_request(head.target, fields, []), flow)
        await self._identify(exchange, head, flow)
        fields = [field for field in fields if field in flow.request.headers.fields]  # less the login
        if head.defect or head.body_size != 0:
            exchange.standing.append(head.defect or _BODY_IN_CONNECT)
        elif head.size > exchange.limits.header_bytes:
            exchange.standing.append(intake.LONG_HEADERS)
        if exchange.standing:
            exchange.renew(intake.connect_request(head.target, fields, [("raw", head.raw)]))
            await self._scan_only(exchange)
        exchange.caller.open_tunnel(head.target, fields)

    async def receive(
        self, exchange: Exchange, head: Head, flow: http.HTTPFlow | None = None
    ) -> http.HTTPFlow:
        """Takes a request's head. The host then reads the body into the flow."""
        caller = exchange.caller
        request = intake.to_request(
            head, caller.tunnel, exchange.limits, caller.take_loose_bytes(head.fields)
        )
        flow = exchange.show(request, flow or flows.flow_for(request, caller, head.version))
        if not _asks_for_ca(caller, head):
            await self._identify(exchange, head, flow)
        return flow

    async def answers(self, exchange: Exchange, head: Head, flow: http.HTTPFlow, answer: Answer) -> bool:
        """Whether the request was for Outgate itself, and now has its answer."""
        caller = exchange.caller
        if _asks_for_ca(caller, head):
            answer(200, [(b"Content-Type", b"application/x-pem-file")], self._ca_pem)
            return True
        # The kit's routes need the login even on a task's listener, which a web page might reach.
        to_outgate = caller.tunnel is None and (caller.login is not None or caller.listener_task is None)
        if not (to_outgate and (head.method, head.target) in _KITS_ROUTES):
            return False
        exchange.events = exchange.ruling = ruling = Ruling(exchange.events)
        exchange.request = flows.request_in(flow, exchange.request, exchange.line)
        if exchange.standing or exchange.request.defect is not intake.NOT_PROXIED:
            await self._scan_only(exchange)
        if head.method == b"GET":
            await exchange.task.refresh()
            exchange.require(standing_of(exchange.task))
            answer(200, _JSON, Bounds.of(exchange.task.scope, exchange.limits).model_dump_json().encode())
        else:
            await self._rule_on_action(exchange, ruling, answer)
        return True

    async def scan_leftover(self, caller: Caller) -> None:
        """Reports a leak in what a client said outside any request."""
        if (request := caller.take_leftover()) is None:
            return
        exchange = self._checks.begin(caller)
        exchange.standing += [] if caller.account.task else [Objection(Reason.AUTH_REQUIRED)]
        exchange.renew(request)

        async def report() -> None:
            exchange.adopt(await self._checks.judge(exchange, request))
            # Browsers open tunnels that they never use, and those are worth no event.
            if exchange.verdict.findings:
                exchange.require()
                await exchange.commit()

        await exchange.guard(report())

    async def _identify(self, exchange: Exchange, head: Head, flow: http.HTTPFlow) -> None:
        await self._checks.requestheaders(flow)
        # Where the head is broken, its login may just have been out of reach.
        if (
            head.defect
            and not exchange.account.task
            and exchange.standing[0].reason is not Reason.INTERNAL_ERROR
        ):
            exchange.standing[0] = head.defect

    async def _scan_only(self, exchange: Exchange) -> None:
        """For what is refused whatever it holds."""
        exchange.adopt(await self._checks.judge(exchange, exchange.request))
        exchange.require()

    async def _rule_on_action(self, exchange: Exchange, ruling: Ruling, answer: Answer) -> None:
        action = await exchange.aside(lambda: parse_action(exchange.request.body))
        if isinstance(action, Objection):
            exchange.adopt(await self._checks.judge(exchange, exchange.request))  # it may hold a canary
            if exchange.verdict.reason is Reason.INVALID_URL:
                exchange.verdict = replace(exchange.verdict, decision="allow")
            return exchange.require(action)

        exchange.farewell = lambda verdict: answer(200, _JSON, _as_json(ruling, verdict))
        ruling.action, rules = action, self._checks.ports.registry.policy.risks
        request = await exchange.aside(lambda: request_for(action, exchange.task.scope))
        ruling.risk = await exchange.aside(lambda: risk_of(action, request, rules))
        await self._checks.request(exchange.show(request))
        # Nothing was sent, so a description must not earn the exemptions that sent text has.
        verdict, exchange.scan = exchange.verdict, None
        await exchange.commit()
        exchange.farewell(verdict)


def _asks_for_ca(caller: Caller, head: Head) -> bool:
    return caller.tunnel is None and (head.method, head.target, head.defect) == (b"GET", b"/ca.pem", None)


def _as_json(ruling: Ruling, verdict: Verdict) -> bytes:
    return orjson.dumps(
        {
            "answer": ruling.answer if verdict.passes else "deny",
            "risk": ruling.risk,
            "reason": verdict.reason,
            "message": message_of(verdict),
            "approval": ruling.approval,
            "event": ruling.event,
        }
    )
