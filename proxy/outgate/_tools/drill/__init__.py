"""`outgate drill`: injection pages, an agent that obeys them, and servers that record what arrives."""
