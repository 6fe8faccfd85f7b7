"""Outgate's checks, as mitmproxy addons, and the hosts that run them. Start at checks/__init__.py.

ports.py    what the addons need from the service
exchange/   one request while it is in the proxy
checks/     the addons, one to a file, and their order
routes.py   what the proxy port answers by itself: the CA, and the browser kit's gate
engine/     the host behind `outgate serve`
stock/      the host under `mitmdump -s`
offline.py  the host behind `outgate replay`
"""
