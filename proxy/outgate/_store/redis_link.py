"""Runs scripts on Redis or Valkey through redis-py, and turns every failure into `Unavailable`.

There is one connection and no pool, because a new connection may lead to another server and makes the replica
check all of its tasks again. One background task uses it, so a cancelled request cannot break it. Commands
that arrive while it is busy go out together, in order. None is retried: it may have run already.
"""

import asyncio
import hashlib
import re
import ssl
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from redis import exceptions
from redis.asyncio import Connection, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from outgate._base.errors import UsageError
from outgate_addons.ports import Unavailable

PATIENCE_SECONDS = 2.0
_TICKS = 8
_LOGIN = "refuses the login: give the right one, as in redis://:PASSWORD@HOST or redis://USER:PASSWORD@HOST"
_RIGHTS = "does not give this user the rights that Outgate needs: see the ACL in docs/replicas.md"
# The server's own words are never shown, as some of them repeat the command's arguments.
_REFUSALS = {
    "NOPERM": _RIGHTS,
    "ACL": _RIGHTS,
    "OOM": "is out of memory: revoke or reset a task, or raise its maxmemory",
    "MISCONF": "cannot write to its disk",
    "READONLY": "is a read-only replica",
    "LOADING": "is still loading",
    "BUSY": "is busy",
    "MOVED": "is a cluster, and Outgate needs a single primary",
    "CROSSSLOT": "is a cluster, and Outgate needs a single primary",
    "DENIED": "is in protected mode: give it a password",
}

type Argument = str | bytes | int
type _Command = tuple[Argument, ...]
type Run = Callable[..., Awaitable[Any]]


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    database: int
    tls: ssl.SSLContext | None
    user: str = field(repr=False)
    password: str = field(repr=False)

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
        login = unquote(parts.username or ""), unquote(parts.password or "")
        return cls(parts.hostname, port, int(database[1] or 0), _tls(options) if secure else None, *login)

    def connection(self) -> Connection:
        connection = (SSLConnection if self.tls else Connection)(
            host=self.host,
            port=self.port,
            db=self.database,
            username=self.user,
            password=self.password,
            protocol=2,
            driver_info=None,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=None,  # see _patience
            socket_connect_timeout=None,
        )
        if isinstance(connection, SSLConnection):
            # redis-py's own context would trust the public roots as well as ssl_ca_certs.
            connection.ssl_context.context = self.tls
        return connection


def _tls(options: dict[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.get("ssl_ca_certs"))
        # Python 3.13's strict mode rejects the CA that stock `openssl req -x509` makes.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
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


class RedisLink:
    def __init__(self, server: Server, greet: Callable[[Run], Awaitable[None]]) -> None:
        """`greet` runs its scripts on each new connection before anyone else can."""
        self.serial = 0
        """Rises with each new connection, behind which there may be another server."""
        self._server, self._greet = server, greet
        self._connection = server.connection()
        self._waiting: deque[tuple[_Command, asyncio.Future[Any]]] = deque()
        self._sender: asyncio.Task[None] | None = None

    async def run(self, script: Script, keys: tuple[str, ...], *arguments: Argument) -> Any:
        reply = await self._ask(("EVALSHA", script.digest, len(keys), *keys, *arguments))
        if isinstance(reply, exceptions.NoScriptError):
            reply = await self._ask(("EVAL", script.source, len(keys), *keys, *arguments))
        if isinstance(reply, Exception):
            raise Unavailable(f"the store {_explain(reply)}")
        return reply

    async def close(self) -> None:
        if self._sender:
            self._sender.cancel()
            self._sender = None
        await self._drop(Unavailable("is closed"))

    def _ask(self, command: _Command) -> asyncio.Future[Any]:
        """The reply, or the error in its place."""
        self._waiting.append((command, reply := asyncio.get_running_loop().create_future()))
        if not self._sender or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        return reply

    async def _send_all(self) -> None:
        while self._waiting:
            try:
                async with _patience():
                    await self._connect()
                    await self._exchange([command for command, _ in self._waiting])
            except Exception as error:
                await self._drop(error)

    async def _connect(self) -> None:
        with suppress(exceptions.ConnectionError):  # the server has closed it
            if self._connection.is_connected and not await self._connection.can_read():
                return
        await self._connection.disconnect(nowait=True)
        try:
            await self._connection.connect()  # type: ignore[no-untyped-call]
        except exceptions.ResponseError as error:
            refused = f"has no database {self._server.database}" if self._server.database else _LOGIN
            raise Unavailable(_refusal(error) or refused) from None
        except exceptions.ConnectionError as error:
            raise Unavailable(_refusal(error) or self._why_unreachable(error.__cause__)) from None
        await self._greet(self._run_at_once)
        self.serial += 1

    async def _run_at_once(self, script: Script, keys: tuple[str, ...], *arguments: Argument) -> Any:
        await self._connection.send_command("EVAL", script.source, len(keys), *keys, *arguments)
        return await self._connection.read_response()

    async def _exchange(self, commands: list[_Command]) -> None:
        await self._connection.send_packed_command(self._connection.pack_commands(commands))
        for _ in commands:
            try:
                self._answer_next(await self._connection.read_response())
            except exceptions.ReadOnlyError:
                raise  # to reconnect: after a failover the name leads to the new primary
            except exceptions.ResponseError as error:
                self._answer_next(error)

    def _answer_next(self, reply: object) -> None:
        if not (asker := self._waiting.popleft()[1]).done():
            asker.set_result(reply)

    async def _drop(self, error: Exception) -> None:
        while self._waiting:
            self._answer_next(error)
        await self._connection.disconnect(nowait=True)

    def _why_unreachable(self, cause: BaseException | None) -> str:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"has a certificate that is not trusted ({cause.verify_message}): see ?ssl_ca_certs=FILE"
        return f"cannot be reached{' over TLS' if self._server.tls else ''}"


def _explain(error: Exception) -> str:
    match error:
        case Unavailable():
            return str(error)
        case TimeoutError():
            return "does not answer in time"
        case exceptions.InvalidResponse():
            return "does not speak Redis's protocol"
        case exceptions.ConnectionError():
            return _refusal(error) or "closed the connection"
    return _refusal(error) or "cannot run a script of Outgate"


def _refusal(error: Exception) -> str | None:
    if isinstance(error, exceptions.AuthenticationError):
        return _LOGIN
    if "The user executing the script can't" in str(error):
        return _RIGHTS
    # Inside a script, older servers give the code in the middle of the message.
    words = re.findall("[A-Z]+", f"{getattr(error, 'status_code', '')} {error}")
    return next((_REFUSALS[word] for word in words if word in _REFUSALS), None)


@asynccontextmanager
async def _patience() -> AsyncIterator[None]:
    """A time-out that counts ticks, not seconds: a stall of our own loop is not the store's fault."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick(left: int) -> None:
        nonlocal timer
        if left:
            timer = loop.call_later(PATIENCE_SECONDS / _TICKS, tick, left - 1)
        else:
            deadline.reschedule(loop.time())

    async with asyncio.timeout(None) as deadline:
        timer = loop.call_later(PATIENCE_SECONDS / _TICKS, tick, _TICKS - 1)
        try:
            yield
        finally:
            timer.cancel()
