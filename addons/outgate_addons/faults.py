"""The ways in which an exchange ends early."""

import asyncio
import logging
import traceback

from outgate_policies.model.verdict import Objection, Reason

# A hook that awaits nothing can still raise CancelledError, by asking a cancelled future for its result.
FAULTS = (Exception, asyncio.CancelledError)


class Refused(Exception):
    """The exchange cannot go on. The guard logs why, and tells the client if it still can."""

    def __init__(self, reason: Reason, detail: str = "", status: int | None = None) -> None:
        super().__init__(reason)
        self.objection = Objection(reason, detail, status)

    @classmethod
    def of(cls, objection: Objection) -> "Refused":
        return cls(objection.reason, objection.detail, objection.status)


class ClientGone(Exception):
    """The client left or stopped reading, so there is nobody to answer."""


def log_fault(error: BaseException) -> None:
    """Log where a bug struck. The error's own message is left out, since it may quote a request."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("outgate").error("internal error: %s\n%s", type(error).__name__, frames.rstrip())
