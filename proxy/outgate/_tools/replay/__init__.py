"""Recorded traffic through the live proxy's decisions, with no network use."""

from outgate._tools.replay.player import Outcome, Player

__all__ = ["Outcome", "Player"]
