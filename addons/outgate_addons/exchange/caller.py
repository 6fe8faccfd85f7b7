"""What is known of one client connection: whose it is, its tunnel, and what it said outside any request."""

import re
import time
from dataclasses import replace

from mitmproxy import connection

from outgate_addons.exchange import intake
from outgate_addons.exchange.accounts import Account, Peer
from outgate_addons.exchange.head import Fields, Hello, join_fields
from outgate_policies.model.messages import Request

QUIET_TUNNEL_SECONDS = 1
"""How long loose bytes wait for a request."""
_USUAL_PROTOCOLS = frozenset({b"h2", b"http/1.1", b"http/1.0"})
_LOGIN_LINE = re.compile(rb"^proxy-authorization:.*", re.IGNORECASE | re.MULTILINE)


class Caller:
    def __init__(
        self,
        account: Account,
        conn: connection.Client | None = None,
        peer: Peer | None = None,
        listener_task: str | None = None,
    ) -> None:
        """A recording has neither `conn` nor `peer`."""
        self.account = account
        self.conn = conn or connection.Client(peername=("", 0), sockname=("", 0), timestamp_start=time.time())
        self.server = connection.Server(address=None)
        self.peer = peer
        self.listener_task = listener_task
        self.login: bytes | None = None
        """The `Proxy-Authorization` that was accepted. Any other is scanned like every header."""
        self.tunnel: intake.Tunnel | None = None
        # These loose bytes are scanned with the tunnel's first request, so that one leak counts once, or by
        # themselves if no request comes.
        self._connect_fields: Fields | None = None
        self._extras: intake.Extras = []

    def bind(self, account: Account) -> None:
        # A plain-HTTP connection may carry another task's login with each request.
        if account is not self.account:
            self.unbind()
            self.account = account
            if self.peer and not self.peer.closed:
                account.peers[self.peer] = self.listener_task is not None

    def unbind(self) -> None:
        if self.peer:
            self.account.peers.pop(self.peer, None)

    def open_tunnel(self, authority: bytes, fields: Fields) -> None:
        self.tunnel, self._connect_fields = intake.Tunnel(authority), fields

    def greet(self, hello: Hello) -> str:
        """Notes a TLS handshake, and gives the host to show a certificate for."""
        if self.tunnel is None:
            raise RuntimeError("TLS outside a tunnel")
        self.tunnel = replace(self.tunnel, scheme=b"https", sni=hello.sni)
        self._extras += [("alpn", offer) for offer in hello.alpn if offer not in _USUAL_PROTOCOLS]
        if hello.sni and hello.sni not in self.tunnel.authority:
            self._extras.append(("sni", hello.sni))
        # The name that the client expects, even a wrong one, so that it can read the refusal.
        origins = (intake.origin_of(b"https", name) for name in (hello.sni or b"", self.tunnel.authority))
        return next((origin.host for origin in origins if origin), "invalid.invalid")

    def leave(self, unread: bytes) -> None:
        self.unbind()
        if unread.strip():
            self._extras.append(("raw", _LOGIN_LINE.sub(b"", unread)))

    def take_loose_bytes(self, repeated: Fields) -> intake.Extras:
        extras, fields = self._extras, self._connect_fields
        self._extras, self._connect_fields = [], None
        # A value that the request repeats, such as User-Agent, is judged there, with its exemptions.
        if fields:
            known = {(name.lower(), value) for name, value in repeated}
            if said := [(name, value) for name, value in fields if (name.lower(), value) not in known]:
                extras.append(("connect", join_fields(said)))
        return extras

    def take_leftover(self) -> Request | None:
        """The loose bytes that no request has followed."""
        fields, self._connect_fields = self._connect_fields, None
        if fields is None and not self._extras:
            return None
        authority = self.tunnel.authority if self.tunnel else b""
        return intake.connect_request(authority, fields or [], self.take_loose_bytes([]))
