"""A throwaway CA for the lab's sites. It plays the part of the public roots."""

import ssl
import tempfile
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path

import trustme

from outgate._base.errors import UsageError


class ThrowawayCa:
    def __init__(self, folder: Path) -> None:
        self.authority = trustme.CA(path_length=0, organization_name="Outgate lab")
        self.path = folder / "lab-ca.pem"
        self.authority.cert_pem.write_to_path(self.path)

    def issue(self, names: Sequence[str]) -> bytes:
        """A key and its certificate, in PEM."""
        try:
            return self.authority.issue_cert(*names).private_key_and_cert_chain_pem.bytes()
        except UnicodeError:
            raise UsageError(
                f"cannot make a certificate for {names[0]}: use letters, digits and single hyphens."
            ) from None

    def server_context(self, names: Sequence[str]) -> ssl.SSLContext:
        # Chromium's SPKI flag knows a CA only if the served chain holds it.
        return serving(self.issue(names) + self.authority.cert_pem.bytes())


def serving(key_and_chain: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with tempfile.NamedTemporaryFile() as file:
        file.write(key_and_chain)
        file.flush()
        context.load_cert_chain(file.name)
    return context


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
