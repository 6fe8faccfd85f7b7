"""Scans what a task sends, and remembers what it reads before it may have it."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from mitmproxy import http

from outgate_addons.exchange.accounts import NO_ROOM
from outgate_addons.exchange.deadline import within
from outgate_addons.exchange.faults import Refused, objection_to
from outgate_addons.exchange.flows import answer_of, message_in, request_in, response_in
from outgate_addons.exchange.rewrite import uncached
from outgate_addons.exchange.state import UNSCANNED, Exchange
from outgate_addons.exchange.turns import Turns
from outgate_addons.ports import Registry, Unavailable
from outgate_policies.checks.decide import weigh_scan
from outgate_policies.leaks import Heavy, Reader, Scan, Unreadable, Visit, Watch
from outgate_policies.model.events import Event
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Decision, Reason, Verdict

_WAITING_SCANS = 64
_NEARLY_FULL = 0.75
_WARNING = "The task has used three quarters of limits.remembered_bytes. Past it, the task needs a reset."


class Leaks:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._turns = Turns()

    async def request(self, flow: http.HTTPFlow) -> None:
        exchange = Exchange.of(flow)
        # From here on the request is frozen: what is scanned is what is sent.
        exchange.request = request_in(flow, exchange.request, exchange.line)
        await self._judge(exchange)

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        exchange, answer = Exchange.of(flow), answer_of(flow)
        exchange.reader = reader = exchange.task.watch.reader(cast(Visit, exchange.visit), response_in(flow))
        if answer.status_code == 101:
            await self._remember(exchange, reader.finish())
        elif reader.forbids_caching:
            answer.headers.fields = tuple(uncached(answer.headers.fields))

    async def response_chunk(self, flow: http.HTTPFlow, chunk: bytes, *, last: bool) -> bytes:
        exchange = Exchange.of(flow)
        reader = cast(Reader, exchange.reader)
        held = reader.held
        await self._remember(exchange, reader.feed(chunk))
        if reader.held > held and not exchange.hold(reader.held - held):
            raise Refused.of(NO_ROOM)
        if last:
            if reader.held:
                opening = self._turns.in_thread(exchange.account, reader.open)
                await within(exchange.limits.decision_seconds, opening)
            await self._remember(exchange, reader.finish())
        # A document is read when it is whole, so its end waits until then.
        if last or not reader.held:
            chunk, exchange.unreleased = exchange.unreleased + chunk, b""
        elif chunk:
            chunk, exchange.unreleased = exchange.unreleased, chunk
        return chunk

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        exchange, message = Exchange.of(flow), message_in(flow)
        if message.from_client:
            exchange.renew(replace(exchange.request, kind="message", body=message.content, extras=()))
            await self._judge(exchange)
        else:
            entries = exchange.task.watch.read_message(cast(Visit, exchange.visit), message.content)
            await self._remember(exchange, entries)

    async def _judge(self, exchange: Exchange) -> None:
        started = time.perf_counter()
        judging = self._judge_task if exchange.account.task else self._judge_stranger
        exchange.verdict = await within(exchange.limits.decision_seconds, judging(exchange))
        exchange.scan_seconds = time.perf_counter() - started

    async def _judge_task(self, exchange: Exchange) -> Verdict:
        task = exchange.task
        exchange.scan = scan = await self._scan(exchange, task.watch)
        if scan.entry and not exchange.is_stale:
            try:
                await task.record(scan.entry)
            except Unavailable as error:
                exchange.standing.append(objection_to(error))
                exchange.is_stale = True
        if scan.entry and exchange.is_stale:
            task.watch.apply(scan.entry)
        verdict = weigh_scan(exchange.request, task.scope, scan, task.watch.conclude(scan), exchange.standing)
        # What the task has read is not known for sure, so any part might hold some of it.
        return replace(verdict, redacted=UNSCANNED) if exchange.is_stale or not task.alive else verdict

    async def _judge_stranger(self, exchange: Exchange) -> Verdict:
        watch = Watch(secrets.token_bytes(32))
        watch.configure(Scope(), self._registry.canaries, exchange.limits)
        scan = await self._scan(exchange, watch)
        watch.apply(scan.entry or b"")
        canaries = tuple(finding for finding in watch.conclude(scan) if finding.kind == "canary")
        # With no task there is no scope to weigh, and no telling which task's canary the URL may hold.
        why = exchange.standing[0]
        decision: Decision = "error" if why.reason is Reason.INTERNAL_ERROR else "block"
        return Verdict(
            decision, why.reason, why.detail, why.status, canaries, UNSCANNED, (), why.retry_seconds
        )

    async def _scan(self, exchange: Exchange, watch: Watch) -> Scan:
        request = exchange.request
        try:
            return watch.scan(request, quick=True)
        except Heavy:
            pass
        # No other limit holds back what is refused anyway, so it could queue here without end.
        is_refused = exchange.standing or request.defect or request.kind == "connect"
        if is_refused and exchange.account.waiting >= _WAITING_SCANS:
            raise Refused(
                Reason.RATE_LIMITED, f"{_WAITING_SCANS} refused requests are waiting for their scan."
            )
        return await self._turns.in_thread(exchange.account, lambda: watch.scan(request))

    async def _remember(self, exchange: Exchange, entries: Iterable[bytes]) -> None:
        began = time.monotonic()
        try:
            for entry in entries:
                if entry:
                    await within(exchange.limits.decision_seconds, _record(exchange, entry))
                began = await self._turns.give_way(began)
        except Unreadable:
            raise Refused(Reason.UPSTREAM_FAILURE, "The response's encoding cannot be undone.") from None


async def _record(exchange: Exchange, entry: bytes) -> None:
    account, task = exchange.account, exchange.task
    await task.record(entry)
    was_warned = account.is_warned
    account.is_warned = task.watch.size > _NEARLY_FULL * exchange.limits.remembered_bytes
    if account.is_warned and not was_warned:
        extra = {"action": "memory_nearly_full", "detail": _WARNING}
        await exchange.events.emit(Event("limit", task.id, "alert", Reason.TAINT_LIMIT, extra=extra))
