"""A loopback UDP port that records what arrives, and never answers."""

import socket
from contextlib import suppress


class DatagramSink:
    def __init__(self) -> None:
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.setblocking(False)
        self._received = b""
        self.port: int = self._socket.getsockname()[1]

    @property
    def received(self) -> bytes:
        with suppress(BlockingIOError):
            while True:
                self._received += self._socket.recv(65535)
        return self._received

    def clear(self) -> None:
        self._received = self.received[:0]

    def close(self) -> None:
        self._socket.close()
