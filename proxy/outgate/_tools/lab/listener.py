"""A loopback TCP port with a thread for each connection."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress


class Listener:
    def __init__(self, serve: Callable[[socket.socket], None]) -> None:
        self._serve = serve
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._open: set[socket.socket] = set()
        self._closed = False
        self.port: int = self._socket.getsockname()[1]
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop listening, and cut the open connections."""
        if self._closed:
            return
        self._closed = True
        # Closing a socket does not wake a thread that is blocked in accept() on it.
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
        self._thread.join(timeout=5)
        self._socket.close()
        for peer in list(self._open):
            with suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while not self._closed:
            with suppress(ConnectionAbortedError):
                peer, _ = self._socket.accept()
                if self._closed:
                    peer.close()
                    return
                self._open.add(peer)
                threading.Thread(target=self._run, args=(peer,), daemon=True).start()

    def _run(self, peer: socket.socket) -> None:
        # TLS takes over the socket that it is given, so close() needs a handle of its own.
        with suppress(OSError), peer, peer.dup() as lent:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(lent)
        self._open.discard(peer)
