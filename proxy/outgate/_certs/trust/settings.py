"""Trust that lasts for one process: variables and flags."""

import base64
import hashlib
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")


def trust_variables(ca_path: Path) -> dict[str, str]:
    """The environment in which curl, Python, Node and git accept the CA."""
    return dict.fromkeys(VARIABLES, str(ca_path.absolute()))


def spki_hash(pem: bytes) -> str:
    """The value for Chromium's --ignore-certificate-errors-spki-list."""
    key = x509.load_pem_x509_certificate(pem).public_key()
    info = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return base64.b64encode(hashlib.sha256(info).digest()).decode()


def fingerprint(pem: bytes) -> str:
    return x509.load_pem_x509_certificate(pem).fingerprint(hashes.SHA256()).hex()


def entry_name(pem: bytes) -> str:
    """What the CA is called in a store, by which an undo finds it after the CA itself is gone."""
    return f"outgate-{fingerprint(pem)[:16]}"


ENTRY_PATTERN = "outgate-" + "[0-9a-f]" * 16
