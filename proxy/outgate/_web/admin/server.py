"""uvicorn inside the service's own event loop."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

CONNECTIONS = 512
_SILENCE_SECONDS = 10


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the service's."""
        yield


class _IdleLimitedProtocol(H11Protocol):
    """uvicorn waits for ever for a request's head, which would use up the proxy's descriptors."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._opened_at = self.loop.time()
        self._watchdog = self.loop.call_later(_SILENCE_SECONDS, self._check, None)
        if len(self.connections) > CONNECTIONS:
            # The oldest idle one goes, not the newest: idle connections must not keep the operator out.
            idle = [
                other
                for other in self.connections
                if isinstance(other, _IdleLimitedProtocol) and other._is_idle()
            ]
            min(idle, key=lambda other: other._opened_at).transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        super().connection_lost(exc)

    def _is_idle(self) -> bool:
        waiting = not self.cycle or self.cycle.response_complete or self.flow.write_paused
        return waiting and not self.transport.is_closing()

    def _check(self, last_seen: object) -> None:
        if self.cycle is last_seen and (self._is_idle() or self.transport.is_closing()):
            self.transport.abort()
        else:
            self._watchdog = self.loop.call_later(_SILENCE_SECONDS, self._check, self.cycle)


@asynccontextmanager
async def serve_admin(app: FastAPI, sockets: Sequence[socket.socket]) -> AsyncIterator[None]:
    """Serve on sockets that are already bound, and close them at the end."""
    # Its warnings are one line for each malformed request, which anyone can send.
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    config = uvicorn.Config(
        app,
        http=_IdleLimitedProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=3,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve(list(sockets)))
    try:
        while not server.started and not serving.done():
            await asyncio.sleep(0.001)
        if serving.done():
            serving.result()
        yield
    finally:
        server.should_exit = True
        await asyncio.wait([serving])
