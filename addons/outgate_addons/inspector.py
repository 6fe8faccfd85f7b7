"""Runs the leak scan over what a task sends, and has it remember what it reads."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from outgate_addons.accounts import Account
from outgate_addons.faults import Refused
from outgate_addons.logins import TASK_ENDED
from outgate_addons.ports import Registry, Task, Unavailable
from outgate_policies.checks.decide import decide
from outgate_policies.leaks import Heavy, Reader, Scan, Unreadable, Watch
from outgate_policies.model.messages import Request
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Decision, Objection, Reason, Verdict

UNSCANNED = frozenset({"method", "host", "path"})
_TURN_SECONDS = 0.002
_TURNS_OF_A_REQUEST = 8
_WAITING_SCANS = 64


def standing_of(task: Task) -> Objection | None:
    if not task.alive:
        return Objection(Reason.AUTH_REQUIRED, TASK_ENDED)
    return Objection(Reason.TASK_FROZEN) if task.frozen else None


class Inspector:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._workers = ThreadPoolExecutor(4, "outgate-scan")
        self._reader_waiting = asyncio.Lock()

    async def judge(
        self, account: Account, request: Request, standing: list[Objection]
    ) -> tuple[Verdict, Scan]:
        """Scan a request, whatever already stands against it, and decide."""
        task = account.task
        if task is None:
            return await self._judge_stranger(account, request, standing)
        outage = None
        try:
            await task.refresh()
        except Unavailable as error:
            outage = error  # scanned all the same: a canary must page even while the store is away
        scan = await self._scan(account, task.watch, request, standing)
        try:
            if scan.entry and not outage:
                await task.record(scan.entry)
        except Unavailable as error:
            outage = error
        if outage:
            standing = [*standing, Objection(Reason.INTERNAL_ERROR, str(outage))]
            if scan.entry:
                task.watch.apply(scan.entry)
        if objection := standing_of(task):
            standing = [*standing, objection]
        verdict = decide(request, task.scope, scan, task.watch.conclude(scan), standing=standing)
        # What the task has read is not known for sure, so any part might hold some of it.
        return replace(verdict, redacted=UNSCANNED) if outage or not task.alive else verdict, scan

    async def remember(self, task: Task, entries: Iterable[bytes]) -> None:
        """Store what a reader finds, letting other requests run between its steps."""
        seconds = self._registry.policy.limits.decision_seconds
        began = time.monotonic()
        try:
            for entry in entries:
                if entry:
                    async with asyncio.timeout(seconds):
                        await task.record(entry)
                if (taken := time.monotonic() - began) > _TURN_SECONDS:
                    await self._give_way(taken)
                    began = time.monotonic()
        except Unreadable:
            raise Refused(Reason.UPSTREAM_FAILURE, "The response's encoding cannot be undone.") from None

    async def open(self, account: Account, reader: Reader) -> None:
        """Take a document apart, in the task's turn for a worker thread."""
        await account.heavy_scan.acquire()
        async with asyncio.timeout(self._registry.policy.limits.decision_seconds):
            await self._in_turn(account, reader.open)

    async def _give_way(self, seconds: float) -> None:
        """Let a small request run from end to end, or a busy loop for as long as the reader just had it."""
        async with self._reader_waiting:  # one at a time, or their steps would fill each other's pauses
            until = time.monotonic() + seconds
            for _ in range(_TURNS_OF_A_REQUEST):
                await asyncio.sleep(0)
                if time.monotonic() > until:
                    return

    async def _judge_stranger(
        self, account: Account, request: Request, standing: list[Objection]
    ) -> tuple[Verdict, Scan]:
        watch = Watch(secrets.token_bytes(32))
        watch.configure(Scope(), self._registry.canaries, self._registry.policy.limits)
        scan = await self._scan(account, watch, request, standing)
        if scan.entry:
            watch.apply(scan.entry)
        canaries = tuple(finding for finding in watch.conclude(scan) if finding.kind == "canary")
        # With no task there is no scope to weigh, and no telling which task's canary the URL may hold.
        why = standing[0]
        decision: Decision = "error" if why.reason is Reason.INTERNAL_ERROR else "block"
        return Verdict(decision, why.reason, why.detail, why.status, canaries, UNSCANNED), scan

    async def _scan(
        self, account: Account, watch: Watch, request: Request, standing: list[Objection]
    ) -> Scan:
        try:
            return watch.scan(request, quick=True)
        except Heavy:
            pass
        # No other limit holds back what is refused anyway, so it could queue here without end.
        if account.waiting_scans >= _WAITING_SCANS and (
            standing or request.defect or request.kind == "connect"
        ):
            raise Refused(Reason.RATE_LIMITED, "Too many refused requests are waiting for their scan.")
        account.waiting_scans += 1
        try:
            await account.heavy_scan.acquire()
        finally:
            account.waiting_scans -= 1
        return await self._in_turn(account, lambda: watch.scan(request))

    async def _in_turn[T](self, account: Account, work: Callable[[], T]) -> T:
        working = asyncio.get_running_loop().run_in_executor(self._workers, work)
        # The turn ends with the thread's work, even if the request has timed out by then.
        working.add_done_callback(lambda _: account.heavy_scan.release())
        return await asyncio.shield(working)
