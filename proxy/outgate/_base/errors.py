"""The one error that the command line shows without a traceback."""


class UsageError(Exception):
    """Something the user can mend. The message says what is wrong, where, and what to do next."""
