"""One TLS connection, from bytes to bytes."""

from contextlib import suppress
from typing import Any

from mitmproxy.tls import ClientHello
from OpenSSL import SSL

HANDSHAKE = 0x16
_RECORD_HEAD, _MESSAGE_HEAD = 5, 4
_LARGEST_RECORD = 16 * 1024
_openssl: Any = SSL


class Records:
    def __init__(self, connection: SSL.Connection) -> None:
        self._connection = connection
        self.is_established = False
        self.has_ended = False
        """The peer has said that it sends nothing more."""
        self.has_failed = False

    @property
    def protocol(self) -> bytes:
        return self._connection.get_alpn_proto_negotiated()

    @property
    def certificate_problem(self) -> str | None:
        """One of OpenSSL's fixed phrases, which quote nothing."""
        code = _openssl._lib.SSL_get_verify_result(self._connection._ssl)
        phrase = _openssl._ffi.string(_openssl._lib.X509_verify_cert_error_string(code))
        return str(phrase.decode()) if code else None

    def decrypt(self, data: bytes) -> bytes:
        connection, parts = self._connection, []
        try:
            if data:
                connection.bio_write(data)
            if not self.is_established:
                connection.do_handshake()
                self.is_established = True
            while True:
                parts.append(connection.recv(_LARGEST_RECORD))
        except SSL.WantReadError:
            pass
        except SSL.ZeroReturnError:
            self.has_ended = True
        except SSL.Error:
            self.has_failed = True
        return b"".join(parts)

    def encrypt(self, data: bytes) -> bytes:
        """With whatever else is due to the peer, such as a step of the handshake. Raises SSL.Error."""
        if data:
            self._connection.sendall(data)
        parts: list[bytes] = []
        room = len(data) + _LARGEST_RECORD
        try:
            while not parts or len(parts[-1]) == room:
                parts.append(self._connection.bio_read(room))
        except SSL.WantReadError:
            pass
        return b"".join(parts)

    def farewell(self) -> bytes:
        with suppress(SSL.Error):
            self._connection.shutdown()
        return self.encrypt(b"")


def hello_in(data: bytes) -> ClientHello | None:
    """A client's first message, once its records are all here. Raises ValueError if it is none."""
    message, at = bytearray(), 0
    while len(data) >= at + _RECORD_HEAD:
        size = int.from_bytes(data[at + 3 : at + _RECORD_HEAD])
        if data[at] != HANDSHAKE or not size:
            raise ValueError("not a TLS handshake")
        at += _RECORD_HEAD + size
        message += data[at - size : at]
        end = _MESSAGE_HEAD + int.from_bytes(message[1:_MESSAGE_HEAD])
        if at <= len(data) and len(message) >= end:
            try:
                return ClientHello(bytes(message[_MESSAGE_HEAD:end]))
            except EOFError:
                raise ValueError("not a ClientHello") from None
    return None
