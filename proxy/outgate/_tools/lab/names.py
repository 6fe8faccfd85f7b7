"""A name server that answers with the addresses it is given, and records every question."""

import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import dns.exception
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset


class Query(NamedTuple):
    name: str
    type: str
    transport: str


class NameServer:
    def __init__(self, port: int = 0) -> None:
        self.queries: list[Query] = []
        self._addresses: dict[str, tuple[str, ...]] = {}
        self._closed = False
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self._udp.bind(("127.0.0.1", port))
        self.port: int = self._udp.getsockname()[1]
        threading.Thread(target=self._serve_udp, daemon=True).start()

    def set(self, name: str, *addresses: str) -> None:
        """Answer `name`, or `*.name`, with these IPv4 addresses. A name that was never set does not exist."""
        self._addresses[name] = addresses

    def saw(self, text: str) -> bool:
        """Whether the text was in any name that was asked, in any letter case."""
        return any(text.lower() in query.name for query in self.queries)

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            self._udp.sendto(b"", ("127.0.0.1", self.port))  # wakes its thread

    def _serve_udp(self) -> None:
        def reply(wire: bytes, client: tuple[str, int]) -> None:
            with suppress(OSError):
                if answer := self._answer(wire, "udp"):
                    self._udp.sendto(answer, client)

        with self._udp:
            while not self._closed:
                threading.Thread(target=reply, args=self._udp.recvfrom(65535), daemon=True).start()

    def _answer(self, wire: bytes, transport: str) -> bytes | None:
        try:
            query = dns.message.from_wire(wire)
            question = query.question[0]
        except (dns.exception.DNSException, IndexError):
            return None
        asked = Query(
            question.name.to_text(omit_final_dot=True).lower(),
            dns.rdatatype.to_text(question.rdtype),
            transport,
        )
        self.queries.append(asked)
        return self.respond(asked, dns.message.make_response(query, recursion_available=True))

    def respond(self, asked: Query, response: dns.message.Message) -> bytes | None:
        addresses = look_up(self._addresses, asked.name)
        if addresses is None:
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif asked.type == "A":
            response.answer.append(dns.rrset.from_text(f"{asked.name}.", 0, "IN", "A", *addresses))
        return response.to_wire()


def look_up[T](entries: Mapping[str, T], name: str) -> T | None:
    """The name's own entry, or else that of the nearest wildcard above it."""
    labels = name.split(".")
    wildcards = (".".join(["*", *labels[start:]]) for start in range(1, len(labels) + 1))
    return next((entries[key] for key in (name, *wildcards) if key in entries), None)
