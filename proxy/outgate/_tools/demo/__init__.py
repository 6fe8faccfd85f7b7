"""`outgate demo`: a prompt injection, played through the real proxy against sites on loopback."""
