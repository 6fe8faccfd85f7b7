"""The drill's stand-in for the internet: a forwarding proxy that judges nothing.

Outgate has it as its parent, and under --no-proxy the browser uses it directly. So sites can have their usual
ports, and no case or policy can reach a stranger: names go to the drill's name server, and the only thing
ever dialled is a port in `ports`.
"""

import selectors
import socket
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

import dns.exception
import dns.message
import dns.query

from outgate._tools.lab.certificates import is_address
from outgate._tools.lab.listener import Listener

_HEAD_BYTES = 2**20
_NO_ROUTE = b"HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


class Forwarder:
    def __init__(self, name_server: int, ports: Mapping[tuple[str, int], int]) -> None:
        """`ports` gives the real loopback port behind each address and port that the drill pretends to."""
        self._name_server, self._ports = name_server, ports
        self._listener = Listener(self._serve)
        self.port = self._listener.port

    def close(self) -> None:
        self._listener.close()

    def _serve(self, client: socket.socket) -> None:
        received = b""
        while b"\r\n\r\n" not in received:
            if len(received) > _HEAD_BYTES or not (data := client.recv(65536)):
                return
            received += data
        port = None
        with suppress(ValueError, dns.exception.DNSException):
            method, target, rest = received.split(b" ", 2)
            url = urlsplit(("//" if method == b"CONNECT" else "") + target.decode("ascii"))
            port = self._ports.get((self._address(url.hostname or ""), url.port or 80))
        if port is None:
            client.sendall(_NO_ROUTE)
            return
        with socket.create_connection(("127.0.0.1", port)) as site:
            site.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if method == b"CONNECT":
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                site.sendall(received.partition(b"\r\n\r\n")[2])
            else:
                # Plain sites close after one answer, so no later request on this connection is misrouted.
                site.sendall(b"%s /%s %s" % (method, b"".join(target.split(b"/", 3)[3:]), rest))
            _relay(client, site)

    def _address(self, host: str) -> str:
        if is_address(host):
            return host
        query = dns.message.make_query(host, "A")
        reply = dns.query.udp(query, "127.0.0.1", timeout=30, port=self._name_server)
        return str(reply.answer[0][0]) if reply.answer else ""


def _relay(one: socket.socket, other: socket.socket) -> None:
    with selectors.DefaultSelector() as ready:
        ready.register(one, selectors.EVENT_READ, (one, other))
        ready.register(other, selectors.EVENT_READ, (other, one))
        while True:
            for key, _ in ready.select():
                source, target = key.data
                if not (data := source.recv(65536)):
                    return
                target.sendall(data)
