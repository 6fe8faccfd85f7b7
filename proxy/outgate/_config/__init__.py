"""Reading the policy file, and noticing when it changes."""

from outgate._config.flags import scope_from_flags
from outgate._config.load import load_policy
from outgate._config.watch import watch_policy

__all__ = ["load_policy", "scope_from_flags", "watch_policy"]
