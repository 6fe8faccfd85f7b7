"""Turning a response into journal entries."""
