"""Adds the task's login for a client that cannot send one, such as Java or Chromium."""

import asyncio
from base64 import b64encode
from contextlib import closing, suppress
from urllib.parse import urlsplit


async def add_login(proxy_url: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Relays one connection from the sandbox. A task listener would do, but is open to the host's users."""
    proxy = urlsplit(proxy_url)
    added = b"Proxy-Authorization: Basic %b\r\n" % b64encode(f"{proxy.username}:{proxy.password}".encode())
    with closing(writer), suppress(OSError, ValueError, asyncio.CancelledError):
        if not (line := await reader.readline()):
            return  # a browser's spare connection, which the login alone would turn into a bad request
        if not line.startswith(b"CONNECT "):
            added += b"Connection: close\r\n"  # a second request would have no login
        answers, onward = await asyncio.open_connection(proxy.hostname, proxy.port)
        with closing(onward):
            onward.write(line + added)
            await asyncio.gather(_copy(reader, onward), _copy(answers, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while (data := await reader.read(1 << 16)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
