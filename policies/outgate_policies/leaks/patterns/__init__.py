"""What a canary, a secret, a short value and prose look like. Nothing here knows of a task."""
