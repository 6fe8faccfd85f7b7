"""Outgate: an egress proxy for AI browser agents."""
