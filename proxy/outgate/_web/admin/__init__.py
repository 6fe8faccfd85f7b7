"""The admin API. Each subject is a router; `app.py` lists them."""
