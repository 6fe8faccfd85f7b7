"""`outgate run`: a proxy and a task around one command."""
