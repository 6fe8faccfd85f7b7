"""A name server, on UDP and TCP, that answers as it is told and records every question."""

import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import dns.exception
import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

from outgate._tools.lab.listener import Listener

type Fault = Literal["servfail", "refused", "silence", "garbage"]


class Query(NamedTuple):
    name: str
    type: str
    transport: str


@dataclass
class _Entry:
    answers: list[Sequence[str]]
    ttl: int
    cname: str | None
    chase: bool
    fault: Fault | None
    delay: float
    truncate: bool
    only: str | None
    asked: dict[str, int] = field(default_factory=dict)

    def next_addresses(self, kind: str) -> list[str]:
        turn = self.asked[kind] = self.asked.get(kind, -1) + 1
        answer = self.answers[min(turn, len(self.answers) - 1)]
        return [address for address in answer if kind == ("AAAA" if ":" in address else "A")]


class NameServer:
    def __init__(self) -> None:
        self.queries: list[Query] = []
        self.entries: dict[str, _Entry] = {}
        self.fault: Fault | None = None
        """What happens to every question, whatever its name."""
        self._closed = False
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        while True:
            self._tcp = Listener(self._serve_tcp)
            with suppress(OSError):  # the same number may be taken for UDP
                self._udp.bind(("127.0.0.1", self._tcp.port))
                break
            self._tcp.close()
        self.port = self._tcp.port
        threading.Thread(target=self._serve_udp, daemon=True).start()

    def set(
        self,
        name: str,
        *addresses: str,
        then: Sequence[str] | None = None,
        ttl: int = 0,
        cname: str | None = None,
        chase: bool = True,
        fault: Fault | None = None,
        delay: float = 0,
        truncate: bool = False,
        only: Literal["A", "AAAA"] | None = None,
    ) -> None:
        """Answer `name`, or `*.name`, with these addresses, and from the second time on with `then`.

        Without `chase`, a CNAME comes alone. `fault`, `delay` and `truncate` (over UDP) apply to every
        type of question, or to `only` one. A name that was never set does not exist.
        """
        answers = [addresses] if then is None else [addresses, then]
        self.entries[name] = _Entry(list(answers), ttl, cname, chase, fault, delay, truncate, only)

    def saw(self, text: str) -> bool:
        """Whether the text was in any name that was asked, in any letter case."""
        return any(text.lower() in query.name for query in self.queries)

    def close(self) -> None:
        self._closed = True
        self._tcp.close()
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

    def _serve_tcp(self, peer: socket.socket) -> None:
        with peer.makefile("rb") as stream:
            while length := int.from_bytes(stream.read(2)):
                if answer := self._answer(stream.read(length), "tcp"):
                    peer.sendall(len(answer).to_bytes(2) + answer)

    def _answer(self, wire: bytes, transport: str) -> bytes | None:
        try:
            query = dns.message.from_wire(wire)
            question = query.question[0]
        except (dns.exception.DNSException, IndexError):
            return None
        name = question.name.to_text(omit_final_dot=True).lower()
        kind = dns.rdatatype.to_text(question.rdtype)
        self.queries.append(Query(name, kind, transport))
        response = dns.message.make_response(query, recursion_available=True)
        fault, entry = self.fault, self._find(name)
        if entry and entry.only in (None, kind):
            time.sleep(entry.delay)
            fault = fault or entry.fault
            if entry.truncate and transport == "udp":
                response.flags |= dns.flags.TC
        if fault == "silence":
            return None
        if fault == "garbage":
            return wire[:2] + b"\xff" * 20
        if fault:
            response.set_rcode(dns.rcode.from_text(fault))
        elif not response.flags & dns.flags.TC:
            self._fill(response, name, kind)
        return response.to_wire(max_size=65535)

    def _fill(self, response: dns.message.Message, name: str, kind: str) -> None:
        seen = set()
        while (entry := self._find(name)) and entry.cname:
            seen.add(name)
            response.answer.append(
                dns.rrset.from_text(f"{name}.", entry.ttl, "IN", "CNAME", f"{entry.cname}.")
            )
            name = entry.cname
            if not entry.chase or name in seen:
                return
        if entry is None:
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif addresses := entry.next_addresses(kind):
            response.answer.append(dns.rrset.from_text(f"{name}.", entry.ttl, "IN", kind, *addresses))

    def _find(self, name: str) -> _Entry | None:
        labels = name.split(".")
        wildcards = (".".join(["*", *labels[start:]]) for start in range(1, len(labels) + 1))
        return next(filter(None, map(self.entries.get, (name, *wildcards))), None)
