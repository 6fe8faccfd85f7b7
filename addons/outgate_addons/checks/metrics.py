"""Measures how long decisions take. The counters follow the events, so that the two always agree."""

from mitmproxy import http

from outgate_addons.exchange.flows import message_in
from outgate_addons.exchange.state import Exchange


class Metrics:
    async def request(self, flow: http.HTTPFlow) -> None:
        exchange = Exchange.of(flow)
        exchange.events.observe_decision(exchange.scan_seconds)

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        if message_in(flow).from_client:
            await self.request(flow)
