"""Where every event goes: metrics, the audit log, standard output, a collector, the store and webhooks."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import BinaryIO

from outgate._base.errors import UsageError
from outgate._base.state import StateDir
from outgate._events.alerts import Alerts
from outgate._events.audit.format import KEY_PURPOSE, LEAKS_KEY_PURPOSE
from outgate._events.audit.keeping import LeakLog, Owed
from outgate._events.audit.log import AuditLog
from outgate._events.encoding import encode
from outgate._events.metrics import Metrics
from outgate._events.outputs import Outputs
from outgate._store.base import Store
from outgate_addons.ports import Unavailable
from outgate_policies.model.events import Event
from outgate_policies.model.verdict import Reason
from outgate_policies.policy import Policy

_UPKEEP_SECONDS = 1
_RESCUES = ("revoke_task", "reset_task", "pause", "resume", "login")
"""What an operator must be able to do on a full disk. These are logged when there is room."""
_log = logging.getLogger("outgate")


class Events:
    def __init__(
        self,
        state: StateDir,
        store: Store,
        metrics: Metrics,
        policy: Callable[[], Policy],
        out: BinaryIO | None,
    ) -> None:
        self._store = store
        self._metrics = metrics
        try:
            self._audit = AuditLog(state.path, state.key(KEY_PURPOSE), lambda: policy().limits)
            self._leaks = LeakLog(state.path, state.key(LEAKS_KEY_PURPOSE))
        except OSError as error:
            raise UsageError(f"cannot read the audit log at {error.filename}: {error.strerror}.") from None
        self._owed = Owed(self._audit)
        self._alerts = Alerts(store, metrics, policy, state.key("webhooks"))
        self._outputs = Outputs(out, metrics, policy)
        self._subscribers: list[Callable[[Event], None]] = []
        self._upkeep: asyncio.Task[None] | None = None
        self._failing = False
        self._missed = 0

    async def start(self) -> None:
        try:
            self._audit.open()
        except OSError as error:
            self._fail(error)
        await self._alerts.start()
        self._upkeep = asyncio.create_task(self._keep_up())

    async def close(self) -> None:
        if self._upkeep:
            self._upkeep.cancel()
        await self._alerts.close()
        if self._failing:
            self._resume()
        with contextlib.suppress(OSError):
            self._leaks.write()
        for log in (self._audit, self._leaks.log):
            with contextlib.suppress(OSError):
                await asyncio.to_thread(log.close)
        await self._outputs.close()

    def healthy(self) -> bool:
        """Whether the audit log is taking lines."""
        return not self._failing

    def subscribe(self, callback: Callable[[Event], None]) -> None:
        self._subscribers.append(callback)

    def observe_decision(self, seconds: float) -> None:
        self._metrics.decision_seconds.observe(seconds)

    async def emit(self, event: Event) -> None:
        line = encode(event.to_json())
        if self._failing:
            self._resume()
        logged = not self._failing and self._append(line)
        if (
            not logged
            and event.decision in ("allow", "alert")
            and event.type in ("request", "websocket", "action")
        ):
            # The caller is about to refuse it, and no output may say that it passed.
            event = replace(event, decision="error", reason=Reason.INTERNAL_ERROR)
            line = encode(event.to_json())
        is_rescue = (
            event.type == "admin" and event.decision != "block" and event.extra.get("action") in _RESCUES
        )
        if is_leak := self._leaks.wants(event):
            self._leaks.add(line)
            with contextlib.suppress(OSError):  # the upkeep tries again, and warns
                self._leaks.write()
        if not logged and not ((is_rescue or is_leak) and self._owed.add(line)):
            self._missed += 1
            self._metrics.dropped["audit"].inc()
        queued = self._alerts.notice(event, line)
        self._publish(event, line)
        if queued:
            await queued
        if not (logged or is_rescue):
            raise Unavailable("The audit log cannot be written.")

    def _publish(self, event: Event, line: bytes) -> None:
        self._metrics.count(event)
        self._outputs.publish(event, line)
        self._store.add_event(event.task, line)
        for callback in self._subscribers:
            callback(event)

    def _append(self, line: bytes) -> bool:
        try:
            self._owed.write()
            self._audit.append(line)
        except OSError as error:
            self._fail(error)
            return False
        return True

    def _fail(self, error: OSError) -> None:
        if not self._failing:
            _log.error(
                "cannot write the audit log: %s. Requests are refused until it can be.", error.strerror
            )
        self._failing = True

    def _resume(self) -> None:
        """Try the log with a line that tells its reader how many events it missed."""
        event = Event("limit", None, "alert", extra={"action": "audit_resumed", "missed": self._missed})
        line = encode(event.to_json())
        if self._append(line):
            self._failing, self._missed = False, 0
            _log.warning("the audit log can be written again.")
            self._publish(event, line)

    async def _keep_up(self) -> None:
        warned = False
        while True:
            await asyncio.sleep(_UPKEEP_SECONDS)
            try:
                for log in (self._audit, self._leaks.log):
                    log.notice_removal()
                    if log.needs_checkpoint:
                        await asyncio.to_thread(log.checkpoint)
                self._leaks.write()
                warned = False
            except OSError as error:
                # No ground for refusing requests while their lines are still taken.
                if not warned:
                    _log.warning(
                        "cannot sync or prune the audit log, or copy a leak's line: %s.", error.strerror
                    )
                warned = True
            # A load balancer sends nothing to a replica that is not ready, so no request would find out.
            if self._failing:
                self._resume()
