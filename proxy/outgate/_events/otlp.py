"""Sends events as OpenTelemetry logs. A thread does all of the work, so a slow collector delays no request.

The SDK's own batching would build each record on the event loop, and would not tell us what it drops.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import orjson
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.logs.export import LogRecordExportResult
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from requests import Response, Session

from outgate._events import ocsf
from outgate_policies.model.origins import origin_of
from outgate_policies.policy import Collector

BACKLOG_EVENTS = 20_000
GATHER_SECONDS = 1.0
CLOSING_SECONDS = 2.0
_BATCH_EVENTS = 512
# Any other failure may be mended, by the collector's return or by a reload, so the events wait.
_BAD_BATCH = (400, 413, 422, 500)
_SEVERITIES = (
    SeverityNumber.INFO,
    SeverityNumber.INFO2,
    SeverityNumber.WARN,
    SeverityNumber.ERROR,
    SeverityNumber.ERROR4,
)

_log = logging.getLogger("outgate")
# Their messages quote the URL or a header, and either may hold a secret.
for _name in ("opentelemetry.exporter", "opentelemetry.util.re", "urllib3"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class OtlpLogs:
    def __init__(self, collector: Collector, dropped: Callable[[int], None]) -> None:
        self.collector = collector
        """Replace it at a reload. The events that are waiting go to the new one."""
        self._dropped = dropped
        self._backlog: deque[bytes] = deque()
        self._closing = threading.Event()
        self._exporter: tuple[Collector, OTLPLogExporter] | None = None
        self._is_failing = False
        self._status: int | None = None
        self._scope = InstrumentationScope("outgate", ocsf.own_version())
        named = Resource.create({"service.name": "outgate", "service.version": ocsf.own_version()})
        self._resource = named.merge(OTELResourceDetector().detect())
        self._thread = threading.Thread(target=self._run, name="outgate-otlp", daemon=True)
        self._thread.start()

    def send(self, line: bytes) -> None:
        if len(self._backlog) < BACKLOG_EVENTS:
            self._backlog.append(line)
        else:
            self._dropped(1)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSING_SECONDS)
        if left := len(self._backlog):
            _log.warning("events.otlp: stopping with %d events unsent. The audit log has them.", left)

    def _run(self) -> None:
        while True:
            is_last = self._closing.wait(GATHER_SECONDS)
            # Events that arrive meanwhile wait for the next round, or a fast collector would get them singly.
            for waiting in range(len(self._backlog), 0, -_BATCH_EVENTS):
                batch = [self._backlog[index] for index in range(min(waiting, _BATCH_EVENTS))]
                if not self._export(batch):
                    if self._status not in _BAD_BATCH:
                        break
                    self._dropped(len(batch))
                for _ in batch:
                    self._backlog.popleft()
            if is_last:
                return

    def _export(self, batch: list[bytes]) -> bool:
        collector, why, self._status = self.collector, "no connection, no answer, or an untrusted CA", None
        try:
            records = [self._record(orjson.loads(line), collector) for line in batch]
            result = self._exporter_for(collector).export(records)
        except Exception as error:  # such as a mistyped OTEL_ variable, which must not end the thread
            result, why = LogRecordExportResult.FAILURE, type(error).__name__
        # The exporter follows no redirect, yet calls one a success.
        is_taken = result is LogRecordExportResult.SUCCESS and self._status not in range(300, 400)
        if not (is_taken or self._is_failing):
            why = f"status {self._status}" if self._status else why
            _log.warning("events.otlp: the collector did not take events (%s). The audit log has them.", why)
        self._is_failing = not is_taken
        return is_taken

    def _exporter_for(self, collector: Collector) -> OTLPLogExporter:
        if self._exporter is None or self._exporter[0] != collector:
            if self._exporter:
                self._exporter[1].shutdown()
            session = Session()
            session.trust_env = False  # a proxy variable may well name Outgate itself
            session.hooks["response"].append(self._note_status)
            exporter = OTLPLogExporter(collector.url, headers=dict(collector.headers), session=session)
            self._exporter = collector, exporter
        return self._exporter[1]

    def _note_status(self, response: Response, **_: object) -> None:
        self._status = response.status_code

    def _record(self, event: dict[str, Any], collector: Collector) -> ReadableLogRecord:
        origin, severity = origin_of(event["origin"] or ""), _SEVERITIES[ocsf.severity_of(event) - 1]
        attributes = {
            "log.record.uid": event["id"],
            "http.request.method": event["method"],
            "url.path": event["path"],
            "server.address": origin and origin.host,
            "server.port": origin and origin.port,
            "network.peer.address": event["address"],
            **{f"outgate.{key}": event[key] for key in ("task", "decision", "reason")},
        }
        record = LogRecord(
            timestamp=ocsf.milliseconds_of(event) * 1_000_000,
            observed_timestamp=time.time_ns(),
            severity_number=severity,
            severity_text=severity.name,
            event_name=f"outgate.{event['type']}",
            body=ocsf.to_ocsf(event) if collector.format == "ocsf" else event,
            attributes={name: value for name, value in attributes.items() if value is not None},
        )
        return ReadableLogRecord(record, self._resource, self._scope)
