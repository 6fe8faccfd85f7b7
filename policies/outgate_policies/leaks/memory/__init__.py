"""What a task has read and sent, as keyed hashes."""
