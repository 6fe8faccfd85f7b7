"""Gets the certificate to trust, from a file or from a running proxy."""

from pathlib import Path

import httpx
from cryptography.hazmat.primitives.serialization import Encoding

from outgate._base.errors import UsageError
from outgate._certs.ca_files import check_authority, parse_certificates, read_file
from outgate._certs.trust.settings import fingerprint

_LARGEST = 1 << 20


def from_file(path: Path) -> bytes:
    return _one_authority(read_file(path, str(path)), str(path))


def from_proxy(address: str) -> bytes:
    address = address.strip()
    try:
        given = httpx.URL(address if "://" in address else f"http://{address}")
        # A task's proxy URL will do, and its login is neither needed nor shown.
        url = httpx.URL(scheme=given.scheme, host=given.host, port=given.port, path="/ca.pem")
    except httpx.InvalidURL:
        raise UsageError("--proxy: give the proxy's address, such as http://127.0.0.1:8080.") from None
    content = b""
    try:
        # The proxy variables may name this very proxy, which would ask for a login.
        with httpx.stream("GET", url, timeout=10, trust_env=False) as response:
            if response.status_code != 200:
                raise UsageError(f"{url} answered {response.status_code}. Is that Outgate's address?")
            for chunk in response.iter_raw():
                content += chunk
                if len(content) > _LARGEST:
                    raise UsageError(f"{url} is too large for a certificate. Is that Outgate's address?")
    except (httpx.HTTPError, OverflowError) as error:
        raise UsageError(f"cannot get {url}: {error}. Is Outgate running there?") from None
    return _one_authority(content, str(url))


def check_fingerprint(pem: bytes, expected: str) -> None:
    """`expected` may be a line as `openssl x509 -fingerprint -sha256` prints it."""
    digits = expected.rpartition("=")[2].replace(":", "").strip().lower()
    if digits != fingerprint(pem):
        raise UsageError(f"the CA's SHA-256 is {fingerprint(pem)}, not --fingerprint. Nothing was changed.")


def _one_authority(content: bytes, label: str) -> bytes:
    certificate, *others = set(parse_certificates(content, label))
    if others:
        raise UsageError(f"{label} holds several certificates. Give the one in the proxy's ca.pem.")
    check_authority(certificate, label)
    return certificate.public_bytes(Encoding.PEM)
