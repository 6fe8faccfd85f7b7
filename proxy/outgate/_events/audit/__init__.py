"""The audit log: JSON lines in rotated files, chained with a keyed hash."""
