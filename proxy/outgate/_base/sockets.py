"""Outgate's own listening sockets, which no task may reach through the proxy."""

import errno
import socket
from ipaddress import ip_address

from outgate._base.errors import UsageError
from outgate_policies.model.origins import Address

BACKLOG = 2048


def split_address(text: str, what: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 65536) or "/" in host:
        raise UsageError(f"{what}: {text!r} is not HOST:PORT. Write it as in 127.0.0.1:8080 or [::1]:8080.")
    return host.strip("[]"), int(port)


def url_of(sock: socket.socket, wildcard_host: str | None = None) -> str:
    """`wildcard_host` stands in for an address such as 0.0.0.0, which no client can connect to."""
    host, port = sock.getsockname()[:2]
    if wildcard_host and ip_address(host).is_unspecified:
        return f"http://{wildcard_host}:{port}"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class OwnSockets:
    def __init__(self) -> None:
        self._hosts: dict[int, set[Address]] = {}

    def bind(self, host: str, port: int, what: str = "") -> socket.socket:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            sock = socket.create_server(
                (host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::"
            )
        except (OSError, ValueError) as error:
            code = getattr(error, "errno", None)
            if code == errno.EADDRINUSE:
                why = "the port is already in use. Stop what is using it, or choose another port"
            elif code == errno.EACCES:
                why = "this user may not open that port. Choose one above 1023"
            else:
                why = "that is not an address of this machine. Try 127.0.0.1 or 0.0.0.0"
            raise UsageError(f"{what}: cannot listen on {host}:{port}: {why}".removeprefix(": ")) from None
        self.add(*sock.getsockname()[:2])
        return sock

    def add(self, host: str, port: int) -> None:
        self._hosts.setdefault(port, set()).add(ip_address(host))

    def forget(self, host: str, port: int) -> None:
        """Another of Outgate's sockets may have the same port at another address."""
        self._hosts[port].discard(ip_address(host))
        if not self._hosts[port]:
            del self._hosts[port]

    def is_own(self, address: Address, port: int) -> bool:
        hosts = self._hosts.get(port)
        if not hosts:
            return False
        address = getattr(address, "ipv4_mapped", None) or address
        if address in hosts or address.is_unspecified:
            return True
        return any(host.is_unspecified for host in hosts) and _is_local(address)


def _is_local(address: Address) -> bool:
    """Only an address of this machine can be bound. Nothing is sent."""
    try:
        with socket.socket(
            socket.AF_INET6 if address.version == 6 else socket.AF_INET, socket.SOCK_DGRAM
        ) as sock:
            sock.bind((str(address), 0))
    except OSError as error:
        return error.errno != errno.EADDRNOTAVAIL
    return True
