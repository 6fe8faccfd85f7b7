"""The host behind `outgate serve`. wire/ speaks TLS and HTTP, and gateway.py carries a request across."""
