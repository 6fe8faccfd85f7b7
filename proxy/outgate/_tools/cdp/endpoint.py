"""The CDP URL: a WebSocket to Chromium's own, for a client that knows the secret and is no page."""

import asyncio
import hmac
import logging
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

from websockets import Request, Response, WebSocketException
from websockets.asyncio.connection import Connection
from websockets.asyncio.server import ServerConnection, serve

from outgate._base.sockets import url_of
from outgate._tools.cdp.chromium import LARGEST_MESSAGE, Chromium

# The library's log lines quote requests, and so the secret.
_SILENT = logging.Logger("cdp", logging.CRITICAL + 1)


@asynccontextmanager
async def endpoint(chromium: Chromium, port: socket.socket) -> AsyncIterator[str]:
    """Gives the URL. Each client gets a connection of its own, and what it sends is passed on unread."""
    path = f"/devtools/browser/{secrets.token_hex(24)}"

    def check(client: ServerConnection, request: Request) -> Response | None:
        # A page in the user's own browser can open a WebSocket to this port, but cannot leave out `Origin`.
        if "Origin" in request.headers:
            return client.respond(
                HTTPStatus.FORBIDDEN, "A web page may not connect. Send no Origin header.\n"
            )
        if not hmac.compare_digest(request.path.encode(errors="replace"), path.encode()):
            return client.respond(HTTPStatus.NOT_FOUND, "Give the whole ws:// URL that Outgate printed.\n")
        return None

    async def relay(client: ServerConnection) -> None:
        with suppress(OSError, WebSocketException):
            async with chromium.connection() as browser:
                await asyncio.gather(_copy(client, browser), _copy(browser, client))

    url = url_of(port, "127.0.0.1").replace("http", "ws", 1) + path
    async with serve(
        relay,
        sock=port,
        process_request=check,
        compression=None,
        ping_interval=None,  # a client may be stopped in a debugger, or busy with its model
        close_timeout=1,
        max_size=LARGEST_MESSAGE,
        server_header=None,
        logger=_SILENT,
    ):
        yield url


async def _copy(source: Connection, target: Connection) -> None:
    with suppress(WebSocketException):
        async for message in source:
            await target.send(message)
    await target.close()
