"""The ways in which an exchange ends early."""

import asyncio
import logging
import traceback

from outgate_addons.ports import Unavailable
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
        refused = cls(objection.reason)
        refused.objection = objection
        return refused


class ClientGone(Exception):
    """The client left or stopped reading, so there is nobody to answer."""


class Interruption:
    """Stops an exchange wherever it waits: when its client leaves, or its task may no longer go on."""

    def __init__(self) -> None:
        self.cause: Exception | None = None
        self._task: asyncio.Task[None] | None = None

    def allow(self) -> None:
        """Until this is called, even a request whose client has left runs on, so that it is scanned."""
        if self.cause:
            raise self.cause
        self._task = asyncio.current_task()

    def forbid(self) -> None:
        self._task = None

    def interrupt(self, cause: Exception) -> None:
        if not self.cause:
            self.cause = cause
            asyncio.get_running_loop().call_soon(self._cancel)  # never from inside the task itself

    def _cancel(self) -> None:
        if self._task:
            self._task.cancel()


def objection_to(error: Exception) -> Objection:
    if isinstance(error, Refused):
        return error.objection
    if isinstance(error, Unavailable):
        return Objection(Reason.INTERNAL_ERROR, str(error))
    if isinstance(error, TimeoutError):
        return Objection(Reason.INTERNAL_ERROR, "A step took longer than limits.decision_seconds.")
    log_fault(error)
    return Objection(Reason.INTERNAL_ERROR)


def log_fault(error: BaseException) -> None:
    """Log where a bug struck. The error's own message is left out, since it may quote a request."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("outgate").error("internal error: %s\n%s", type(error).__name__, frames.rstrip())
