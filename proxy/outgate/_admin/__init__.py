"""The admin API. Each subject is a router; `app.py` lists them."""

from outgate._admin.app import admin_app, probes_app
from outgate._admin.context import Admin
from outgate._admin.server import serve_admin
from outgate._admin.tokens import own_tokens

__all__ = ["Admin", "admin_app", "own_tokens", "probes_app", "serve_admin"]
