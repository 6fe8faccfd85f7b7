"""mitmproxy puts a script's folder on the import path, so this one holds nothing else."""
