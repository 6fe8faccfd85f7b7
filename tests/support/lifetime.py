"""Ties a clean-up to the test or fixture that is running."""

from contextlib import contextmanager

_owners = []


@contextmanager
def owned_by(add_finalizer):
    _owners.append(add_finalizer)
    try:
        yield
    finally:
        _owners.pop()


def defer(clean_up):
    """Call this when the running test, or the fixture being set up, ends. The last comes first."""
    _owners[-1](clean_up)
