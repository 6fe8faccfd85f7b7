"""Ports bound to one task each, for clients that cannot send a proxy login."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from typing import NamedTuple

from outgate._base.errors import UsageError
from outgate._base.sockets import BACKLOG, OwnSockets, split_address, url_of
from outgate_policies.model.scope import Scope, ScopeError

_TRIES = 64


class _Listener(NamedTuple):
    wanted: tuple[str, int]
    bound: tuple[str, int]
    url: str
    server: asyncio.Server


class Listeners:
    def __init__(
        self, sockets: OwnSockets, accept: Callable[[str], asyncio.Protocol], advertised_host: str
    ) -> None:
        self._sockets = sockets
        self._accept = accept
        self._advertised_host = advertised_host
        self._open: dict[str, _Listener] = {}
        # For the life of the process: a browser left over from one task must never become the next.
        self._owners: dict[int, str] = {}
        self._opening = asyncio.Lock()

    async def open(self, task_id: str, scope: Scope, preferred_port: int | None = None) -> str:
        if scope.listener in (None, "auto"):
            wanted = ("0.0.0.0" if scope.allow_from else "127.0.0.1", 0)
        else:
            wanted = split_address(str(scope.listener), "listener")
        if not scope.allow_from and not ip_address(wanted[0]).is_loopback:
            raise ScopeError("listener", "whoever reaches it is the task: bind loopback, or give allow_from")
        async with self._opening:
            current = self._open.get(task_id)
            if current and current.wanted == wanted:
                return current.url
            if not current or wanted[1] not in (0, current.bound[1]):
                return await self._serve(task_id, wanted, self._bind(task_id, *wanted, preferred_port))
            # The same port at another address, where the old socket may be in the way.
            self.close(task_id)
            try:
                sock = self._bind(task_id, wanted[0], current.bound[1])
            except ScopeError:
                await self._serve(task_id, current.wanted, self._bind(task_id, *current.bound))
                raise
            return await self._serve(task_id, wanted, sock)

    def close(self, task_id: str) -> None:
        if listener := self._open.pop(task_id, None):
            listener.server.close()
            self._sockets.forget(*listener.bound)

    def close_all(self) -> None:
        for task_id in list(self._open):
            self.close(task_id)

    def url(self, task_id: str) -> str | None:
        listener = self._open.get(task_id)
        return listener.url if listener else None

    async def _serve(self, task_id: str, wanted: tuple[str, int], sock: socket.socket) -> str:
        bound, url = sock.getsockname()[:2], url_of(sock, self._advertised_host)
        self._owners[bound[1]] = task_id
        server = await asyncio.get_running_loop().create_server(
            lambda: self._accept(task_id), sock=sock, backlog=BACKLOG
        )
        self.close(task_id)
        self._open[task_id] = _Listener(wanted, bound, url, server)
        return url

    def _bind(self, task_id: str, host: str, port: int, preferred: int | None = None) -> socket.socket:
        def is_free(candidate: int) -> bool:
            return self._owners.get(candidate, task_id) == task_id

        if port and not is_free(port):
            raise ScopeError("listener", f"port {port} has belonged to another task: choose another")
        if not port and preferred and is_free(preferred):
            with suppress(UsageError):
                return self._sockets.bind(host, preferred)
        with ExitStack() as passed_over:  # held open, so that the system offers a different one each time
            for _ in range(_TRIES):
                try:
                    sock = self._sockets.bind(host, port)
                except UsageError as error:
                    raise ScopeError("listener", str(error)) from None
                if is_free(sock.getsockname()[1]):
                    return sock
                passed_over.enter_context(sock)
                self._sockets.forget(*sock.getsockname()[:2])
        raise ScopeError("listener", "every free port has belonged to another task: restart Outgate")
