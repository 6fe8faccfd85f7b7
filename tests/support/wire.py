"""A raw client socket, for bytes that no well-behaved client would send."""

import socket
import ssl

import httpx

from tests.support.lifetime import defer


class Wire:
    def __init__(self, peer):
        self.socket = peer
        self._buffer = b""
        defer(self.close)

    @classmethod
    def open(cls, port):
        return cls(socket.create_connection(("127.0.0.1", port), timeout=30))

    def start_tls(self, context, sni):
        self.socket = context.wrap_socket(self.socket, server_hostname=sni)
        return self

    def send(self, data):
        """Text goes as Latin-1, one byte a character."""
        self.socket.sendall(data.encode("latin-1") if isinstance(data, str) else data)
        return self

    def read(self, count):
        while len(self._buffer) < count:
            if not self._fill():
                raise EOFError(f"closed after {self._buffer[:200]!r}")
        data, self._buffer = self._buffer[:count], self._buffer[count:]
        return data

    def read_until(self, marker):
        while marker not in self._buffer:
            if not self._fill():
                raise EOFError(f"closed after {self._buffer[:200]!r}")
        return self.read(self._buffer.index(marker) + len(marker))

    def read_to_end(self):
        """All that comes until the other end closes or resets. Raises TimeoutError if it stays open."""
        while self._fill():
            pass
        return self.read(len(self._buffer))

    def response(self, *, body=True):
        """The next HTTP/1.1 response, as an httpx.Response. Raises EOFError if the other end closes first."""
        first, *lines = self.read_until(b"\r\n\r\n").split(b"\r\n")[:-2]
        status = int(first.split()[1])
        headers = httpx.Headers([(name, value.strip()) for name, value in (f.split(b":", 1) for f in lines)])
        content = self._body(headers) if body and status >= 200 and status not in (204, 304) else b""
        response = httpx.Response(status, headers=headers, stream=httpx.ByteStream(content))
        response.read()
        return response

    def close(self):
        self.socket.close()

    def _body(self, headers):
        if "chunked" in headers.get("transfer-encoding", ""):
            content = b""
            while size := int(self.read_until(b"\r\n").split(b";")[0], 16):
                content += self.read(size + 2)[:-2]
            while self.read_until(b"\r\n") != b"\r\n":
                pass
            return content
        return (
            self.read(int(headers["content-length"])) if "content-length" in headers else self.read_to_end()
        )

    def _fill(self):
        try:
            data = self.socket.recv(65536)
        except (ConnectionError, ssl.SSLError):
            return False
        self._buffer += data
        return bool(data)
