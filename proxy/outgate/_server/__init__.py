"""Putting Outgate together and starting it."""
