"""A name server that can also use TCP, rebind, alias, stall and fail."""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import dns.flags
import dns.message
import dns.rcode
import dns.rrset

from outgate._tools.lab.listener import Listener
from outgate._tools.lab.names import NameServer, look_up

type Fault = Literal["servfail", "refused", "silence", "garbage"]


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


class ScriptedNameServer(NameServer):
    def __init__(self):
        self.entries: dict[str, _Entry] = {}
        self.fault: Fault | None = None
        """What happens to every question, whatever its name."""
        while True:
            self._tcp = Listener(self._serve_tcp)
            with suppress(OSError):  # the same number may be taken for UDP
                super().__init__(self._tcp.port)
                break
            self._tcp.close()

    def close(self):
        self._tcp.close()
        super().close()

    def _serve_tcp(self, peer: socket.socket) -> None:
        with peer.makefile("rb") as stream:
            while length := int.from_bytes(stream.read(2)):
                if answer := self._answer(stream.read(length), "tcp"):
                    peer.sendall(len(answer).to_bytes(2) + answer)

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

    def respond(self, asked, response):
        name, kind, transport = asked
        fault, entry = self.fault, look_up(self.entries, name)
        if entry and entry.only in (None, kind):
            time.sleep(entry.delay)
            fault = fault or entry.fault
            if entry.truncate and transport == "udp":
                response.flags |= dns.flags.TC
        if fault == "silence":
            return None
        if fault == "garbage":
            return response.id.to_bytes(2) + b"\xff" * 20
        if fault:
            response.set_rcode(dns.rcode.from_text(fault))
        elif not response.flags & dns.flags.TC:
            self._fill(response, name, kind)
        return response.to_wire(max_size=65535)

    def _fill(self, response: dns.message.Message, name: str, kind: str) -> None:
        seen = set()
        while (entry := look_up(self.entries, name)) and entry.cname:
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
