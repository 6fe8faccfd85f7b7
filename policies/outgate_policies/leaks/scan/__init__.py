"""Finding what a request carries, and whether it may go."""
