"""No message here holds a page's text or a credential, so a planner may be shown any of them."""


class BrowserError(Exception):
    """An action could not be done."""


class Refused(BrowserError):
    """Outgate or a person refused the action, or a request that it made."""

    def __init__(self, message: str, reason: str, event: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        """As in `Outgate-Reason`."""
        self.event = event
        """The id of the audit event."""


class ExtractionError(BrowserError):
    """The model failed, or its answer does not fit the schema or the bounds."""
