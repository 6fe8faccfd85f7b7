"""Network namespaces joined by bridges, with no link to this machine's network."""

import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import dns.message
import dns.rdatatype
import dns.rrset
import pytest

from outgate._tools.lab.certificates import ThrowawayCa
from tests.support import defer, needs

ORIGIN, ORIGIN6 = "10.99.0.1", "fd99::1"


class Namespace:
    """Only a thread of its own enters it, so nothing meant for it can run anywhere else."""

    def __init__(self):
        if os.geteuid() != 0:
            pytest.skip("network namespaces with several user ids need root")
        self._thread = ThreadPoolExecutor(1, initializer=os.unshare, initargs=(os.CLONE_NEWNET,))
        defer(self._thread.shutdown)
        self.path = f"/proc/{os.getpid()}/task/{self.call(threading.get_native_id)}/ns/net"
        assert os.stat(self.path).st_ino != os.stat("/proc/thread-self/ns/net").st_ino  # noqa: PTH116
        self.addresses = {}
        self.ip("link set lo up")

    def call(self, function, *arguments, **options):
        """The sockets and processes that `function` makes are in the namespace."""
        return self._thread.submit(function, *arguments, **options).result()

    def run(self, command, **options):
        return self.call(subprocess.run, command, capture_output=True, text=True, timeout=90, **options)

    def ip(self, *lines):
        result = self.run([needs("ip"), "-batch", "-"], input="\n".join(lines))
        assert result.returncode == 0, result.stderr

    def listen(self, port, kind=socket.SOCK_STREAM):
        """A socket at every address of both families."""
        server = self.call(socket.socket, socket.AF_INET6, kind)
        defer(server.close)
        server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        server.bind(("::", port))
        if kind == socket.SOCK_STREAM:
            server.listen()
        return server

    def reaches(self, host, port):
        try:
            self.call(socket.create_connection, (host, port), timeout=1).close()
        except OSError:
            return False
        return True


class World(Namespace):
    """Everything outside a container: the bridges, a name server, and https://example.com."""

    def __init__(self, folder):
        super().__init__()
        self.names = {"example.com": [ORIGIN], "example.org": [ORIGIN]}
        self.questions, self.requests = [], []
        self.ca = ThrowawayCa(folder)
        self._bridges, self._hosts = {}, count(2)
        self.ip(f"addr add {ORIGIN} dev lo", f"addr add {ORIGIN6} dev lo")
        self._serve_names()
        self._serve_pages()

    def join(self, namespace, network, *, internal=False):
        """An internal network has no gateway, as in Docker."""
        if network not in self._bridges:
            number = self._bridges[network] = len(self._bridges) + 1
            # Left to itself a bridge takes its lowest port's address, and goes silent when a lower one joins.
            self.ip(f"link add br{number} address 02:00:00:00:00:{number:02x} up type bridge")
            if not internal:
                self.ip(*(f"addr add {each} dev br{number} nodad" for each in _addresses(number, 1)))
        number, host = self._bridges[network], next(self._hosts)
        self.ip(
            f"link add v{host} up master br{number} type veth peer name eth{number} netns {namespace.path}"
        )
        own = _addresses(number, host)
        namespace.ip(f"link set eth{number} up", *(f"addr add {each} dev eth{number} nodad" for each in own))
        if not internal:
            namespace.ip(f"route add default via 10.99.{number}.1", f"route add default via fd99:{number}::1")
        namespace.addresses[network] = own[0].partition("/")[0]
        return namespace

    def _serve_names(self):
        server = self.call(socket.socket, socket.AF_INET, socket.SOCK_DGRAM)
        server.bind((ORIGIN, 53))

        def answer():
            while True:
                wire, sender = server.recvfrom(4096)
                if not sender:
                    return server.close()
                query = dns.message.from_wire(wire)
                name = query.question[0].name
                self.questions.append(text := name.to_text(omit_final_dot=True))
                response = dns.message.make_response(query, recursion_available=True)
                if query.question[0].rdtype == dns.rdatatype.A and self.names.get(text):
                    response.answer.append(dns.rrset.from_text(name, 1, "IN", "A", *self.names[text]))
                server.sendto(response.to_wire(), sender)

        def stop():
            # Linux wakes the reader, and then complains that the socket has no peer.
            with suppress(OSError):
                server.shutdown(socket.SHUT_RD)

        threading.Thread(target=answer, daemon=True).start()
        defer(stop)

    def _serve_pages(self):
        requests = self.requests

        class Page(BaseHTTPRequestHandler):
            def do_GET(self):
                requests.append(self.headers["Host"] + self.path)
                self.send_response_only(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

        server = self.call(ThreadingHTTPServer, (ORIGIN, 443), Page, bind_and_activate=False)
        # Not server_bind(), which would ask this machine's resolver for the address's name.
        server.socket.bind(server.server_address)
        server.server_activate()
        tls = self.ca.server_context(["example.com", "example.org"])
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        defer(server.server_close)
        defer(server.shutdown)


def _addresses(network, host):
    return f"10.99.{network}.{host}/24", f"fd99:{network}::{host}/64"
