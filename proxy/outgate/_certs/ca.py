"""The certificate authority whose leaves the proxy shows to its clients."""

import ipaddress
import secrets
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from outgate._base.errors import UsageError
from outgate._base.state import write_atomically
from outgate._certs.ca_files import SigningKey, extension, read_authority

BORROWED = "ca-borrowed"
"""An empty file that says that the state folder's ca.pem came from --ca-cert."""
CACHED_LEAVES = 2048
_CA_LIFETIME = timedelta(days=3650)
_LEAF_LIFETIME = timedelta(days=14)
_LEAF_REUSE = timedelta(days=7)
_CLOCK_SKEW = timedelta(days=1)
_LONGEST_COMMON_NAME = 64
_PEM = serialization.Encoding.PEM


class CertificateAuthority:
    def __init__(
        self,
        chain: Sequence[x509.Certificate],
        key: SigningKey,
        path: Path,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.chain = tuple(chain)
        self.pem = self.chain[-1].public_bytes(_PEM)
        self.path = path
        self.expires_at = min(certificate.not_valid_after_utc for certificate in chain)
        self.fingerprint = self.chain[0].fingerprint(hashes.SHA256()).hex()
        # No client pins a leaf, so its key need never touch the disk.
        self.leaf_key = ec.generate_private_key(ec.SECP256R1())
        self._key = key
        self._clock = clock
        self._leaves: OrderedDict[str, tuple[float, x509.Certificate]] = OrderedDict()
        # A company's CA may derive its identifier in another way, and clients match the two byte for byte.
        own_id = extension(self.chain[0], x509.SubjectKeyIdentifier)
        self._key_id = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(
            own_id or x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        )

    @classmethod
    def load(cls, state_path: Path, cert: Path | None = None, key: Path | None = None) -> Self:
        """The given CA, or else the state folder's own, which is made at the first call."""
        if (cert is None) != (key is None):
            raise UsageError(
                "--ca-cert and --ca-key go together: give both, or neither for Outgate's own CA."
            )
        trusted, own = state_path / "ca.pem", state_path / "ca-key.pem"
        try:
            if cert is None or key is None:
                # One file holds the key and its certificate, so a crash cannot leave half a CA.
                if not own.exists():
                    write_atomically(own, _generate())
                authority = cls(*_read_own(own), trusted)
                (state_path / BORROWED).unlink(missing_ok=True)
            else:
                authority = cls(*read_authority(cert, key), trusted)
                (state_path / BORROWED).touch(0o600)
            if not trusted.exists() or trusted.read_bytes() != authority.pem:
                if trusted.resolve() in {path.resolve() for path in (cert, key) if path}:
                    raise UsageError(f"Outgate writes {trusted} itself. Give your CA's file another name.")
                write_atomically(trusted, authority.pem)
        except OSError as error:
            raise UsageError(
                f"cannot keep the CA in {state_path}: {error.strerror}. Choose another --state-dir."
            ) from None
        return authority

    def leaf(self, host: str) -> x509.Certificate:
        now = self._clock()
        cached = self._leaves.get(host)
        if cached is None or not 0 <= now - cached[0] < _LEAF_REUSE.total_seconds():
            cached = self._leaves[host] = now, self._issue(host, datetime.fromtimestamp(now, UTC))
            if len(self._leaves) > CACHED_LEAVES:
                self._leaves.popitem(last=False)
        self._leaves.move_to_end(host)
        return cached[1]

    def _issue(self, host: str, now: datetime) -> x509.Certificate:
        name: x509.GeneralName
        try:
            name = x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
        except ValueError:
            name = x509.DNSName(host)
        subject = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Outgate")]
        if len(host) <= _LONGEST_COMMON_NAME:
            subject.append(x509.NameAttribute(NameOID.COMMON_NAME, host))
        return (
            _start(x509.Name(subject), self.leaf_key, now, _LEAF_LIFETIME)
            .issuer_name(self.chain[0].subject)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(ca=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(self._key_id, critical=False)
            .sign(self._key, hashes.SHA256())
        )


def _read_own(path: Path) -> tuple[list[x509.Certificate], SigningKey]:
    try:
        return read_authority(path, path, flags=("the CA", "the CA"))
    except UsageError as error:
        raise UsageError(
            f"{error} To get a new CA, which clients must trust anew, delete that file."
        ) from None


def _generate() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    # Trust stores look a CA up by its name, so two Outgates must not share one.
    name = x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Outgate"),
            x509.NameAttribute(NameOID.COMMON_NAME, f"Outgate CA {secrets.token_hex(4)}"),
        ]
    )
    certificate = (
        _start(name, key, datetime.now(UTC), _CA_LIFETIME)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_key_usage(ca=True), critical=True)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + certificate.public_bytes(_PEM)


def _start(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, lifetime: timedelta
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _key_usage(*, ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=ca,
        crl_sign=ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
