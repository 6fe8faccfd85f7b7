"""Outgate's certificate authority, and making clients trust it."""
