"""The copies of the event stream that may fall behind or drop events: standard output, and a collector."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, BinaryIO

from outgate._base.errors import UsageError
from outgate._base.printer import Printer
from outgate._events.encoding import encode
from outgate._events.metrics import Metrics
from outgate._events.ocsf import to_ocsf
from outgate_policies.model.events import Event
from outgate_policies.policy import Collector, Policy

if TYPE_CHECKING:
    from outgate._events.otlp import OtlpLogs

_log = logging.getLogger("outgate")


class Outputs:
    def __init__(self, out: BinaryIO | None, metrics: Metrics, policy: Callable[[], Policy]) -> None:
        """Raises UsageError."""
        self._policy, self._dropped = policy, metrics.dropped["otlp"].inc
        self._otlp: OtlpLogs | None = None
        self._collector: Collector | None = None
        if collector := policy().collector:
            self._follow(collector)
        self._printer = None if out is None else Printer(out, metrics.dropped["stdout"].inc)

    def publish(self, event: Event, line: bytes) -> None:
        policy = self._policy()
        if self._printer:
            self._printer.print(encode(to_ocsf(event.to_json())) if policy.event_format == "ocsf" else line)
        if policy.collector is None:
            return
        if policy.collector is not self._collector:
            try:
                self._follow(policy.collector)
            except UsageError as error:
                _log.error("%s", error)
        if self._otlp:
            self._otlp.send(line)
        else:
            self._dropped(1)

    async def close(self) -> None:
        outputs = [output for output in (self._printer, self._otlp) if output]
        await asyncio.gather(*(asyncio.to_thread(output.close) for output in outputs))

    def _follow(self, collector: Collector) -> None:
        self._collector = collector
        try:
            from outgate._events.otlp import OtlpLogs
        except ImportError:
            raise UsageError(
                "events.otlp needs the otlp extra. In Outgate's checkout: pip install '.[otlp]'"
            ) from None
        self._otlp = self._otlp or OtlpLogs(collector, self._dropped)
        self._otlp.collector = collector
