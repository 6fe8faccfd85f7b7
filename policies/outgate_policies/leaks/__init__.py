"""Finding canaries, secrets and tainted text in requests."""

from outgate_policies.leaks.first import CanarySet, Guarded, Heavy, Reader, Scan, Unreadable, Watch

__all__ = ["CanarySet", "Guarded", "Heavy", "Reader", "Scan", "Unreadable", "Watch"]
