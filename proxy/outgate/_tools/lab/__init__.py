"""A small internet on loopback: a name server and web sites that record all that they receive.

`outgate demo`, `outgate drill` and the tests judge the proxy by these records, not by its own word.
"""

from outgate._tools.lab.lab import Lab
from outgate._tools.lab.messages import Request, Response, SiteConnection, redirect
from outgate._tools.lab.names import NameServer
from outgate._tools.lab.sites import Site
from outgate._tools.lab.websockets import WebSocket

__all__ = ["Lab", "NameServer", "Request", "Response", "Site", "SiteConnection", "WebSocket", "redirect"]
