"""TLS contexts for both sides. Nothing of the client's handshake is passed on to an origin."""

import ssl
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import certifi
from cryptography import x509
from mitmproxy.tls import ClientHello
from OpenSSL import SSL

from outgate_addons.exchange.head import Hello
from outgate_addons.ports import Authority
from outgate_policies.model.origins import Origin
from outgate_policies.policy import Policy

_H1, _H2 = b"http/1.1", b"h2"
_CIPHERS = b"ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:RSA+AESGCM:RSA+AES:!aNULL:!PSK:!AESCCM"
_SERVER_NAME = 0
_openssl: Any = SSL._lib  # type: ignore[attr-defined]


def hello_of(hello: ClientHello) -> Hello:
    # mitmproxy's own `sni` is None for a name that it finds invalid, which is where text would hide.
    names = [body[5:] for kind, body in hello.extensions if kind == _SERVER_NAME]
    return Hello(b" ".join(names) if names else None, tuple(hello.alpn_protocols))


def _context() -> SSL.Context:
    # Not mitmproxy's contexts, which write session keys to SSLKEYLOGFILE.
    context = SSL.Context(SSL.TLS_METHOD)
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    context.set_options(SSL.OP_NO_COMPRESSION | SSL.OP_NO_RENEGOTIATION | SSL.OP_NO_TICKET)
    context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
    context.set_mode(SSL.MODE_RELEASE_BUFFERS)
    context.set_cipher_list(_CIPHERS)
    return context


def _select_protocol(_: SSL.Connection, offers: list[bytes]) -> Any:
    return next((offer for offer in (_H2, _H1) if offer in offers), SSL.NO_OVERLAPPING_PROTOCOLS)


class Certificates:
    """Answers clients' handshakes with leaves from Outgate's own CA."""

    def __init__(self, authority: Authority) -> None:
        self._authority = authority
        self._context_for = lru_cache(maxsize=128)(self._make_context)

    def accept(self, host: str) -> SSL.Connection:
        tls = SSL.Connection(self._context_for(self._authority.leaf(host)))
        tls.set_accept_state()
        return tls

    def _make_context(self, leaf: x509.Certificate) -> SSL.Context:
        context = _context()
        context.use_certificate(leaf)
        context.use_privatekey(self._authority.leaf_key)
        for certificate in self._authority.chain:
            context.add_extra_chain_cert(certificate)
        context.set_alpn_select_callback(_select_protocol)
        return context


class Trust:
    """Verifies origins against the public roots, and the policy's `upstream_ca` if it has one."""

    def __init__(self, upstream_ca: Path | None) -> None:
        self.upstream_ca = upstream_ca
        self._context = _context()
        self._context.set_verify(SSL.VERIFY_PEER)
        self._context.load_verify_locations(certifi.where())
        if upstream_ca:
            self._context.load_verify_locations(str(upstream_ca))

    @cached_property
    def parent_context(self) -> ssl.SSLContext:
        """For an `https` parent proxy, whose CA is often in the system's store."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
        if self.upstream_ca:
            context.load_verify_locations(self.upstream_ca)
        return context

    def connect(self, origin: Origin, *, http2: bool) -> SSL.Connection:
        tls = SSL.Connection(self._context)
        # pyOpenSSL has no call of its own for checking the name in a certificate.
        param = _openssl.SSL_get0_param(tls._ssl)
        _openssl.X509_VERIFY_PARAM_set_hostflags(
            param,
            _openssl.X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | _openssl.X509_CHECK_FLAG_NEVER_CHECK_SUBJECT,
        )
        if address := origin.address:
            accepted = _openssl.X509_VERIFY_PARAM_set1_ip(param, address.packed, len(address.packed))
        else:
            name = origin.host.encode()
            tls.set_tlsext_host_name(name)
            accepted = _openssl.X509_VERIFY_PARAM_set1_host(param, name, len(name))
        if accepted != 1:
            raise ValueError("OpenSSL cannot verify this name")
        tls.set_alpn_protos([_H2, _H1] if http2 else [_H1])
        tls.set_connect_state()
        return tls


class Trusts:
    """Gives the same Trust until the CA file changes, since open connections are kept under it."""

    _last: tuple[Policy, bytes, Trust] | None = None

    def of(self, policy: Policy) -> Trust:
        if self._last is None or self._last[0] is not policy:
            pem = policy.upstream_ca.read_bytes() if policy.upstream_ca else b""
            unchanged = self._last and self._last[1] == pem and self._last[2]
            self._last = policy, pem, unchanged or Trust(policy.upstream_ca)
        return self._last[2]
