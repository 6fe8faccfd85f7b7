"""Keeps one test's traffic out of the next test's records, on servers that both use."""

import socket
from contextlib import suppress

import dns.message
import dns.query


class _CurrentRequests(list):
    """Leaves out a request that was still unread when its connection was forgotten."""

    def __init__(self, site):
        self._site = site

    def append(self, request):
        if request.connection in self._site.connections:
            super().append(request)


def forget_traffic(site):
    """Cut the site's connections and empty its records, including what is still on its way into them."""
    # Connections are accepted in order, so once this one has been served, all earlier ones are listed.
    with socket.create_connection(("127.0.0.1", site.own_port), timeout=30) as last:
        last.shutdown(socket.SHUT_WR)
        with suppress(ConnectionError):
            while last.recv(4096):
                pass
    earlier, site.connections = site.connections, []
    site.requests, site.messages = _CurrentRequests(site), []
    for connection in earlier:
        with suppress(OSError):
            # Beneath TLS, whose state belongs to the site's thread.
            socket.socket.shutdown(connection.socket, socket.SHUT_RDWR)


def forget_queries(name_server):
    """Empty the name server's record, once it has read the queries that were already sent."""
    dns.query.udp(dns.message.make_query("last.invalid", "A"), "127.0.0.1", 30, name_server.port)
    name_server.queries.clear()
