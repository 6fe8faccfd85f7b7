"""Webhooks: which events raise one, what it says, and getting it delivered."""

from outgate._events.alerts.dispatch import Alerts

__all__ = ["Alerts"]
