"""The hooks of one client connection: who is asking, through which tunnel, and for what."""

import asyncio
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from outgate_addons import actions, intake
from outgate_addons.accounts import Account
from outgate_addons.bodies import NO_ROOM, REFUSED_BODY_BYTES, read_body
from outgate_addons.exchange import Exchange
from outgate_addons.faults import Refused
from outgate_addons.logins import TASK_ENDED, may_use_listener
from outgate_addons.mitm import Client, Fields, Flow, Hello
from outgate_addons.ports import Task, Unavailable
from outgate_policies.model.limits import Limits
from outgate_policies.model.verdict import Objection, Reason

if TYPE_CHECKING:
    from outgate_addons.proxy import Proxy

_QUIET_TUNNEL_SECONDS = 1
_USUAL_HEAD_BYTES = 16 * 1024
_USUAL_PROTOCOLS = frozenset({b"h2", b"http/1.1", b"http/1.0"})
_LOGIN_LINE = re.compile(rb"^proxy-authorization:.*", re.IGNORECASE | re.MULTILINE)


class Session:
    _client: Client

    def __init__(self, proxy: "Proxy", listener_task: str | None) -> None:
        self._proxy = proxy
        self._listener_task = listener_task
        self._account = proxy.strangers
        self._login: bytes | None = None
        self._tunnel: intake.Tunnel | None = None
        # What the client has said outside any request. It is scanned with the tunnel's first request, so that
        # one leak counts once, or by itself if no request comes.
        self._connect_fields: Fields | None = None
        self._extras: intake.Extras = []
        self._quiet: asyncio.TimerHandle | None = None

    @property
    def limits(self) -> Limits:
        return self._proxy.limits

    def client_connected(self, client: Client) -> None:
        self._client = client
        self._proxy.admit(client, on_listener=self._listener_task is not None)

    def client_disconnected(self, unread: bytes) -> None:
        self._account.clients.discard(self._client)
        self._proxy.forget(self._client)
        if unread.strip():
            self._extras.append(("raw", _LOGIN_LINE.sub(b"", unread)))
        # After any request that came in the same read, which says whose bytes these are.
        self._client.loop.call_soon(self._scan_loose_bytes)

    def tls_clienthello(self, hello: Hello) -> str:
        if self._tunnel is None:
            raise RuntimeError("TLS outside a tunnel")
        self._tunnel = replace(self._tunnel, scheme=b"https", sni=hello.sni)
        self._extras += [("alpn", offer) for offer in hello.alpn if offer not in _USUAL_PROTOCOLS]
        if hello.sni and hello.sni not in self._tunnel.authority:
            self._extras.append(("sni", hello.sni))
        self._expect_request()
        # The name that the client expects, even a wrong one, so that it can read the refusal.
        named = intake.origin_of(b"https", hello.sni or b"") or intake.origin_of(
            b"https", self._tunnel.authority
        )
        return named.host if named else "invalid.invalid"

    async def request(self, flow: Flow) -> None:
        head = flow.head
        if self._tunnel is None and (head.method, head.target, head.defect) == (b"GET", b"/ca.pem", None):
            flow.respond(200, [(b"Content-Type", b"application/x-pem-file")], self._proxy.ca_pem)
            return
        step = self.http_connect if head.method == b"CONNECT" and self._tunnel is None else self._http_request
        await self._proxy.exchange(flow, self._account).guard(lambda exchange: step(exchange, flow))

    async def http_connect(self, exchange: Exchange, flow: Flow) -> None:
        """Accepted wherever it points: the refusal comes inside, where a browser can show it."""
        head = flow.head
        standing = await self._identify(exchange, flow)
        fields = intake.connect_fields(head, self._login)
        if head.defect or head.body_size != 0:
            standing.append(head.defect or Objection(Reason.UNSUPPORTED_PROTOCOL, "A CONNECT has no body."))
        elif intake.head_bytes(head.fields) + len(head.target) > exchange.limits.header_bytes:
            standing.append(intake.LONG_HEADERS)
        if standing:
            extras = [("raw", head.raw + flow.take())]
            await exchange.judge(intake.connect_request(head.target, fields, extras), standing)
            exchange.require()
        self._tunnel, self._connect_fields = intake.Tunnel(head.target), fields
        self._expect_request()
        flow.open_tunnel()

    async def _http_request(self, exchange: Exchange, flow: Flow) -> None:
        head, limits = flow.head, exchange.limits
        extras = self._take_loose_bytes(head.fields)
        standing = await self._identify(exchange, flow)
        size = intake.head_bytes(head.fields) + len(head.target)
        if size > _USUAL_HEAD_BYTES and not exchange.hold(size):
            standing.append(NO_ROOM)
        limit = min(limits.request_body_bytes, REFUSED_BODY_BYTES) if standing else limits.request_body_bytes
        body, defect = await read_body(exchange, flow, limit)
        exchange.request = intake.to_request(head, self._tunnel, self._login, limits, body, extras, defect)
        del body
        # The kit's routes need the login even on a task's listener, which a web page might reach.
        to_outgate = self._tunnel is None and (self._login is not None or self._listener_task is None)
        if to_outgate and (head.method, head.target) in actions.ROUTES:
            await self._proxy.actions.request(exchange, flow, standing)
        else:
            await self._proxy.gateway.request(exchange, flow, standing)

    async def _identify(self, exchange: Exchange, flow: Flow) -> list[Objection]:
        """Put the exchange on its task's account. Returns what stands against it, before it is even read."""
        if self._tunnel is None:
            self._login = None  # one that is not accepted is scanned like any other header
            try:
                async with asyncio.timeout(exchange.limits.decision_seconds):
                    task = await self._find_task(intake.proxy_login(flow.head.fields))
            except (Refused, Unavailable) as error:
                exchange.account = self._proxy.strangers
                if isinstance(error, Unavailable):
                    return [Objection(Reason.INTERNAL_ERROR, str(error))]
                return [flow.head.defect or error.objection]
            self._bind(self._proxy.account(task))
        exchange.account = flow.meter = self._account
        self._account.exchanges.add(exchange)
        limited = self._account.admit(exchange.limits)
        if limited and len(self._account.clients) > exchange.limits.connections_per_task:
            self._account.clients.discard(self._client)
            self._client.close_when_idle()
        return [limited] if limited else []

    async def _find_task(self, login: bytes | None) -> Task:
        if self._listener_task is None:
            known = await self._proxy.logins.identify(login, self._client.peer)
            self._login = login
            return known
        task = await self._proxy.registry.find(self._listener_task)
        if task is None or not task.alive:
            raise Refused(Reason.AUTH_REQUIRED, TASK_ENDED)
        if not may_use_listener(task.scope, self._client.peer):
            raise Refused(Reason.AUTH_REQUIRED, "This address is not in the task's allow_from.")
        if login and await self._proxy.logins.task_of(login) is task:
            self._login = login
        return task

    def _bind(self, account: Account) -> None:
        # A plain-HTTP connection may carry another task's login with each request.
        if account is not self._account:
            self._account.clients.discard(self._client)
            self._account = account
            self._proxy.recognise(self._client)
            if not self._client.closed:
                account.clients.add(self._client)

    def _expect_request(self) -> None:
        if self._client.closed:
            self._scan_loose_bytes()
        elif self._quiet is None:
            self._quiet = self._client.loop.call_later(_QUIET_TUNNEL_SECONDS, self._scan_loose_bytes)

    def _take_loose_bytes(self, repeated: Fields) -> intake.Extras:
        if self._quiet:
            self._quiet.cancel()
        extras, fields = self._extras, self._connect_fields
        self._extras, self._connect_fields, self._quiet = [], None, None
        # A value that the request repeats, such as User-Agent, is judged there, with its exemptions.
        if fields:
            known = {(name.lower(), value) for name, value in repeated}
            if said := [(name, value) for name, value in fields if (name.lower(), value) not in known]:
                extras.append(("connect", intake.join_fields(said)))
        return extras

    def _scan_loose_bytes(self) -> None:
        fields = self._connect_fields
        if fields is None and not self._extras:
            return
        self._connect_fields = None
        authority = self._tunnel.authority if self._tunnel else b""
        request = intake.connect_request(authority, fields or [], self._take_loose_bytes([]))
        account = self._account

        async def report(exchange: Exchange) -> None:
            await exchange.judge(request, [] if account.task else [Objection(Reason.AUTH_REQUIRED)])
            # Browsers open tunnels that they never use, and those are worth no event.
            if exchange.verdict.findings:
                exchange.require()
                await exchange.commit()

        self._proxy.spawn(self._proxy.exchange(None, account).guard(report))
