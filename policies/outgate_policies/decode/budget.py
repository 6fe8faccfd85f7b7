"""What one scan may spend, so that its time is linear in the request and its memory is bounded."""

import time

from outgate_policies.model.limits import KIB, Limits
from outgate_policies.model.verdict import Objection, Reason

SLICE = 32 * KIB
"""What one call into C is given. It holds the interpreter's lock for a millisecond at most."""

_QUICK = 64 * KIB
_GROWTH_PER_DEPTH = 8
_SPARE = 256 * KIB

OVERDUE = Objection(Reason.TOO_LARGE, "The request takes longer to scan than limits.decision_seconds.")


class Heavy(Exception):
    """A quick scan met more work than it may do."""


class Unscannable(Exception):
    """The rest of a part cannot be scanned, so the request must not pass."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.objection = Objection(reason, detail)


class Budget:
    __slots__ = ("_deadline", "_limits", "_quick", "_spent", "_supplied", "depth", "inflatable")

    def __init__(self, limits: Limits, quick: bool = False, deadline: float | None = None) -> None:
        self._limits = limits
        self._deadline = deadline or time.monotonic() + limits.decision_seconds
        self.depth = limits.decode_depth
        self.inflatable = limits.decoded_bytes
        self._quick = quick
        self._supplied = 0
        self._spent = 0

    def renewed(self) -> "Budget":
        """As many bytes again, but no more time."""
        return Budget(self._limits, self._quick, self._deadline)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def check_time(self) -> None:
        """Nobody waits for a scan that is past its time, and it holds a thread that others need."""
        if self.is_overdue:
            raise Unscannable(OVERDUE.reason, OVERDUE.detail)

    def supply(self, size: int) -> None:
        """Count bytes that were sent or inflated."""
        self._supplied += size
        if self._quick and self._supplied > _QUICK:
            raise Heavy

    def inflate(self, size: int) -> None:
        self.supply(size)
        self.inflatable -= size
        if self.inflatable < 0:
            raise Unscannable(Reason.TOO_LARGE, "The request inflates to more than limits.decoded_bytes.")

    def spend(self, size: int) -> None:
        """Count bytes that were decoded from others."""
        self.check_time()
        self._spent += size
        if self._quick and self._spent > _QUICK:
            raise Heavy
        if self._spent > _GROWTH_PER_DEPTH * max(self.depth, 3) * self._supplied + _SPARE:
            raise Unscannable(
                Reason.TOO_LARGE, "The request decodes in more ways than limits.decode_depth allows."
            )
