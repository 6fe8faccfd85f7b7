"""One pipelined connection to Redis or Valkey. hiredis writes and parses the protocol.

Every request asks the store at least once, and redis-py's asyncio client spends more CPU on a bare GET
than this does on reading a journal's tail.
"""

import asyncio
import hashlib
import re
import ssl
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Self, cast
from urllib.parse import parse_qsl, unquote, urlsplit

import hiredis

from outgate._base.errors import UsageError
from outgate_addons.ports import Unavailable

PATIENCE_SECONDS = 2.0
_TICKS = 8
_LOGIN = "refuses the login: give the right one, as in redis://:PASSWORD@HOST"
# The server's own words are never shown, as some of them repeat the command's arguments.
_REFUSALS = {
    "NOAUTH": _LOGIN,
    "WRONGPASS": _LOGIN,
    "NOPERM": "does not let this user run scripts on the keys outgate:*",
    "OOM": "is out of memory",
    "MISCONF": "cannot write to its disk",
    "READONLY": "is a read-only replica",
    "LOADING": "is still loading",
    "BUSY": "is busy",
    "MOVED": "is a cluster, and Outgate needs a single primary",
    "CROSSSLOT": "is a cluster, and Outgate needs a single primary",
    "DENIED": "is in protected mode: give it a password",
}

type Argument = str | bytes | int
type Run = Callable[..., Awaitable[Any]]


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    database: int
    tls: ssl.SSLContext | None
    login: tuple[str, ...] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        expected = (
            "--store takes redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS, which may "
            "end in ?ssl_ca_certs=FILE&ssl_certfile=FILE&ssl_keyfile=FILE. Percent-encode the password."
        )
        try:
            parts = urlsplit(url.strip())
            port, options = parts.port or 6379, dict(parse_qsl(parts.query, strict_parsing=True))
            (parts.hostname or "").encode("idna")
        except ValueError:
            raise UsageError(expected) from None
        secure = parts.scheme in ("rediss", "valkeys")
        allowed = {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile"} if secure else set()
        known = secure or parts.scheme in ("redis", "valkey")
        database = re.fullmatch(r"/?([0-9]{0,5})/?", parts.path)
        if not known or not parts.hostname or not database or parts.fragment or options.keys() - allowed:
            raise UsageError(expected)
        login = tuple(unquote(part) for part in (parts.username, parts.password) if part)
        return cls(parts.hostname, port, int(database[1] or 0), _tls(options) if secure else None, login)


def _tls(options: dict[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.get("ssl_ca_certs"))
        if "ssl_certfile" in options:
            context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"), password="")
    except OSError as error:
        files = ", ".join(options.values())
        raise UsageError(f"--store: cannot read PEM from {files}: {error.strerror}") from None
    return context


class Script:
    def __init__(self, source: str) -> None:
        self.source = source
        self.digest = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


class _Link(asyncio.Protocol):
    """Answers come in the order of the commands."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.open = True
        self._transport = cast(asyncio.Transport, transport)
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader()
        self._waiting: deque[tuple[int, asyncio.Future[Any]]] = deque()
        self._ticks = 0
        self._tick()

    def send(self, command: tuple[Argument, ...]) -> asyncio.Future[Any]:
        if not self.open:
            raise Unavailable("the store closed the connection")
        self._transport.write(hiredis.pack_command(command))  # type: ignore[arg-type]
        self._waiting.append((self._ticks, answer := self._loop.create_future()))
        return answer

    async def run(self, script: Script, keys: tuple[str, ...], *arguments: Argument) -> Any:
        reply = await self.send(("EVALSHA", script.digest, len(keys), *keys, *arguments))
        if isinstance(reply, hiredis.ReplyError) and str(reply).startswith("NOSCRIPT"):
            reply = await self.send(("EVAL", script.source, len(keys), *keys, *arguments))
        if isinstance(reply, hiredis.ReplyError):
            code = next((word for word in re.findall("[A-Z]+", str(reply)) if word in _REFUSALS), "")
            why = f"the store {_REFUSALS.get(code, 'cannot run a script of Outgate')}"
            if code in ("READONLY", "NOAUTH"):
                # After a failover the name leads to the new primary.
                self.drop(why)
            raise Unavailable(why)
        return reply

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        try:
            while (reply := self._reader.gets()) is not False:
                if not (answer := self._waiting.popleft()[1]).done():
                    answer.set_result(reply)
        except (hiredis.ProtocolError, IndexError):
            self.drop("the store does not speak Redis's protocol")

    def connection_lost(self, exc: Exception | None) -> None:
        self.drop("the store closed the connection")

    def drop(self, why: str) -> None:
        self.open = False
        self._timer.cancel()
        self._transport.abort()
        while self._waiting:
            if not (answer := self._waiting.popleft()[1]).done():
                answer.set_exception(Unavailable(why))

    def _tick(self) -> None:
        # Ticks, not the clock: a stall of our own loop is not the store's fault.
        self._ticks += 1
        self._timer = self._loop.call_later(PATIENCE_SECONDS / _TICKS, self._tick)
        if self._waiting and self._ticks - self._waiting[0][0] > _TICKS:
            self.drop("the store does not answer in time")


class Connection:
    def __init__(self, server: Server, greet: Callable[[Run], Awaitable[None]]) -> None:
        """`greet` runs its scripts on each new connection before anyone else can."""
        self.serial = 0
        """Rises with each new connection, behind which there may be another server."""
        self._server, self._greet = server, greet
        self._link: _Link | None = None
        self._connecting: asyncio.Task[_Link | str] | None = None

    async def run(self, script: Script, keys: tuple[str, ...], *arguments: Argument) -> Any:
        link = self._link if self._link and self._link.open else await self._reconnect()
        return await link.run(script, keys, *arguments)

    def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        if self._link:
            self._link.drop("the store is closed")

    async def _reconnect(self) -> _Link:
        if not self._connecting or self._connecting.done():
            self._connecting = asyncio.create_task(self._connect())
        outcome = await asyncio.shield(self._connecting)
        if isinstance(outcome, str):
            raise Unavailable(outcome)
        return outcome

    async def _connect(self) -> _Link | str:
        """The link, or why there is none."""
        server, link = self._server, None
        try:
            opening = asyncio.get_running_loop().create_connection(
                _Link, server.host, server.port, ssl=server.tls
            )
            _, link = await asyncio.wait_for(opening, PATIENCE_SECONDS)
            greeting: list[tuple[tuple[Argument, ...], str]] = []
            if server.login:
                greeting.append((("AUTH", *server.login), _LOGIN))
            if server.database:
                greeting.append((("SELECT", server.database), f"has no database {server.database}"))
            for command, refusal in greeting:
                if isinstance(reply := await link.send(command), hiredis.ReplyError):
                    link.drop(why := f"the store {_REFUSALS.get(str(reply).split()[0], refusal)}")
                    return why
            await self._greet(link.run)
        except ssl.SSLCertVerificationError as error:
            return f"the store's certificate is not trusted ({error.verify_message}): see ?ssl_ca_certs=FILE"
        except OSError:
            return f"the store cannot be reached{' over TLS' if server.tls else ''}"
        except Unavailable as error:
            if link:
                link.drop(str(error))
            return str(error)
        self._link, self.serial = link, self.serial + 1
        return link
