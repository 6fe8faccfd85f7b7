"""One request while it is in the proxy: who sent it, what it says, and what has been decided."""
