"""Undoing what text may be wrapped in: escapes, base-N, compression and forms."""
