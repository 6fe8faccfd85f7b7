"""Keeps the forms that a task with approvals is served, in this process's memory and nowhere else."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from mitmproxy import http

from outgate_addons.exchange.accounts import Account
from outgate_addons.exchange.flows import response_in
from outgate_addons.exchange.state import Exchange
from outgate_addons.ports import Desk, Unavailable
from outgate_policies.gate.pages import LARGEST_PAGE, Page, Seen, is_page, read_page, session_of, with_page
from outgate_policies.gate.steps import may_alter_order
from outgate_policies.model.origins import Origin


@dataclass(slots=True)
class _Arrival:
    """A response that is on its way."""

    mark: str
    alters: bool
    asked_at: float = field(default_factory=time.time)
    chunks: list[bytes] = field(default_factory=list)
    size: int = 0


class Pages:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._kept = WeakKeyDictionary[Account, tuple[Page, ...]]()
        self.arriving = WeakKeyDictionary[http.HTTPFlow, _Arrival]()

    async def seen(self, exchange: Exchange, origin: Origin) -> Seen:
        account, task = exchange.account, exchange.task
        async with asyncio.timeout(exchange.limits.decision_seconds):
            async with account.turn:  # the client may have all of a page that is still being read
                pages = with_page(self._kept.get(account, ()), None, time.time())
                self._kept[account] = pages = tuple(page for page in pages if page.time > task.reset_at)
            mark = await self._desk.last_change(task, origin) if pages else ""
        return Seen(pages, mark, None if exchange.ruling else session_of(exchange.request.headers))

    async def expect(self, flow: http.HTTPFlow, exchange: Exchange) -> None:
        """For a request that is about to leave."""
        request, task = exchange.request, exchange.task
        if request.url is None or request.url.origin in task.scope.unscanned:
            return
        origin, alters = request.url.origin, may_alter_order(request, request.url)
        async with asyncio.timeout(exchange.limits.decision_seconds):
            if alters:
                # An approved order that fails to leave keeps its approval, which a change would end.
                is_order = exchange.approved and exchange.approved.mark is not None
                mark = "" if is_order else await self._desk.note_change(task, origin)
                self.arriving[flow] = _Arrival(mark, alters)
            elif not request.is_subresource or "html" in request.headers.get("accept"):
                self.arriving[flow] = _Arrival(await self._desk.last_change(task, origin), alters)

    async def responseheaders(self, flow: http.HTTPFlow, exchange: Exchange) -> None:
        if not (arrival := self.arriving.get(flow)) or not (origin := exchange.request.origin):
            return
        if arrival.alters:
            # Again, since a page that was served meanwhile may or may not show the change.
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(exchange.limits.decision_seconds):
                    arrival.mark = await self._desk.note_change(exchange.task, origin)
        response = response_in(flow)
        if not is_page(response.status, response.headers):
            del self.arriving[flow]

    async def response_chunk(self, flow: http.HTTPFlow, chunk: bytes, *, last: bool) -> None:
        exchange, arrival = Exchange.of(flow), self.arriving.get(flow)
        if arrival is None or (url := exchange.request.url) is None:
            return
        arrival.chunks.append(chunk)
        arrival.size += len(chunk)
        has_room = exchange.hold(len(chunk)) and arrival.size <= LARGEST_PAGE
        if has_room and not last:
            return
        del self.arriving[flow]
        if has_room:
            headers, account = response_in(flow).headers, exchange.account
            with suppress(TimeoutError):  # a page that is not kept only means more questions
                async with asyncio.timeout(exchange.limits.decision_seconds), account.turn:
                    facts = (url, headers, b"".join(arrival.chunks), arrival.mark, arrival.asked_at)
                    page = await asyncio.to_thread(read_page, *facts, exchange.request.headers)
                    self._kept[account] = with_page(self._kept.get(account, ()), page, time.time())
        exchange.hold(-arrival.size)
