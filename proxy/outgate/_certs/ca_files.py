"""Reads a CA from PEM files, and refuses one whose leaves clients would reject."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID

from outgate._base.errors import UsageError

type SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def read_authority(
    cert: Path, key: Path, flags: tuple[str, str] = ("--ca-cert", "--ca-key")
) -> tuple[list[x509.Certificate], SigningKey]:
    """The chain, from the signing CA upwards whatever its order in the file, and the signing key."""
    cert_label, key_label = f"{flags[0]} {cert}", f"{flags[1]} {key}"
    others = parse_certificates(read_file(cert, cert_label), cert_label)
    private = _parse_key(read_file(key, key_label), key_label)
    chain = [each for each in others if each.public_key() == private.public_key()][:1]
    if not chain:
        raise UsageError(f"{key_label} does not match any certificate in {cert}. Give the CA's own key.")
    while issuer := next((each for each in others if each not in chain and _issued(each, chain[-1])), None):
        chain.append(issuer)
    for below, certificate in enumerate(chain):
        check_authority(certificate, cert_label)
        if flaw := _flaw(certificate, below):
            raise UsageError(
                f"{cert_label}: {certificate.subject.rfc4514_string()!r} would be rejected by clients "
                f"such as Python 3.13, because {flaw}. Issue it again: docs/trust.md has a command."
            )
    if stray := next((each for each in others if each not in chain), None):
        raise UsageError(
            f"{cert_label}: {stray.subject.rfc4514_string()!r} is not above the signing CA. "
            "Keep only that CA and its issuers in the file."
        )
    return chain, private


def read_file(path: Path, label: str) -> bytes:
    try:
        return path.expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {label}: {error.strerror}.") from None


def parse_certificates(pem: bytes, label: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        raise UsageError(
            f"{label} holds no PEM certificate. It must be plain text with a BEGIN CERTIFICATE line: "
            "convert DER with `openssl x509 -inform der`, and PKCS #12 with `openssl pkcs12 -nokeys`."
        ) from None


def check_authority(certificate: x509.Certificate, label: str) -> None:
    subject = f"{label}: {certificate.subject.rfc4514_string()!r}"
    constraints = extension(certificate, x509.BasicConstraints)
    usage = extension(certificate, x509.KeyUsage)
    if not constraints or not constraints.ca or (usage and not usage.key_cert_sign):
        raise UsageError(f"{subject} is not a CA. Use a certificate with CA:TRUE and the keyCertSign usage.")
    start, end, now = certificate.not_valid_before_utc, certificate.not_valid_after_utc, datetime.now(UTC)
    if now > end:
        raise UsageError(f"{subject} expired on {end:%Y-%m-%d}. Renew it.")
    if now < start:
        raise UsageError(f"{subject} is not valid before {start:%Y-%m-%d %H:%M} UTC. Check the clock.")


def _flaw(certificate: x509.Certificate, below: int) -> str | None:
    """What a strict client holds against a CA that has this many more CAs below it."""
    constraints = certificate.extensions.get_extension_for_class(x509.BasicConstraints)
    longest, purposes = constraints.value.path_length, extension(certificate, x509.ExtendedKeyUsage)
    is_root = certificate.issuer == certificate.subject
    flaws = {
        "it has no keyUsage": not extension(certificate, x509.KeyUsage),
        "its basicConstraints are not critical": not constraints.critical,
        "it has no subjectKeyIdentifier": not extension(certificate, x509.SubjectKeyIdentifier),
        "it has no authorityKeyIdentifier": not (
            is_root or extension(certificate, x509.AuthorityKeyIdentifier)
        ),
        "its pathlen does not allow the CAs below it": longest is not None and longest < below,
        "its extendedKeyUsage lacks serverAuth": purposes and ExtendedKeyUsageOID.SERVER_AUTH not in purposes,
        "it is signed with SHA-1 or MD5": not is_root
        and isinstance(certificate.signature_hash_algorithm, hashes.SHA1 | hashes.MD5),
    }
    return next((flaw for flaw, found in flaws.items() if found), None)


def extension[T: x509.ExtensionType](certificate: x509.Certificate, kind: type[T]) -> T | None:
    try:
        return certificate.extensions.get_extension_for_class(kind).value
    except x509.ExtensionNotFound:
        return None


def _parse_key(pem: bytes, label: str) -> SigningKey:
    try:
        key = load_pem_private_key(pem, password=None)
    except TypeError:
        raise UsageError(
            f"{label} is encrypted. Decrypt it with `openssl pkey`, into a file that only Outgate reads."
        ) from None
    except (ValueError, UnsupportedAlgorithm):
        raise UsageError(
            f"{label} holds no PEM private key. It must be plain text with a BEGIN … PRIVATE KEY line."
        ) from None
    if isinstance(key, rsa.RSAPrivateKey) and key.key_size >= 2048:
        return key
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1):
        return key
    raise UsageError(
        f"{label} is of a kind that clients reject. Use EC P-256 or P-384, or RSA of 2048 bits or more."
    )


def _issued(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True
