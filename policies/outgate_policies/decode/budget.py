"""What one scan may spend, so that its time is linear in the request and its memory is bounded."""

from outgate_policies.model.limits import KIB, Limits
from outgate_policies.model.verdict import Objection, Reason

SLICE = 32 * KIB
"""What one call into C is given. It holds the interpreter's lock for a millisecond at most."""

_QUICK = 64 * KIB
_GROWTH = 24
_SPARE = 256 * KIB


class Heavy(Exception):
    """A quick scan met more work than it may do."""


class Unscannable(Exception):
    """The rest of a part cannot be scanned, so the request must not pass."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.objection = Objection(reason, detail)


class Budget:
    __slots__ = ("_quick", "_spent", "_supplied", "depth", "inflatable")

    def __init__(self, limits: Limits, quick: bool = False) -> None:
        self.depth = limits.decode_depth
        self.inflatable = limits.decoded_bytes
        self._quick = quick
        self._supplied = 0
        self._spent = 0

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
        self._spent += size
        if self._quick and self._spent > _QUICK:
            raise Heavy
        if self._spent > _GROWTH * self._supplied + _SPARE:
            raise Unscannable(Reason.TOO_LARGE, "The request decodes in too many ways to be scanned.")
