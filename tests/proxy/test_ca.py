import re
import ssl
import stat
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from outgate._base.errors import UsageError
from outgate._certs import ca as ca_module
from outgate._certs.ca import CertificateAuthority
from outgate._certs.ca_files import read_authority
from outgate._events.alerts import sender
from outgate._store.redis_link import Server
from tests.support import needs
from tests.support.programs import ROOT

LONG = ".".join(["a" * 60] * 3) + ".example"


def key_pem(key, encryption=None):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption or NoEncryption())


class CompanyCa:
    def __init__(self, name, issuer=None, key=None, ca=True, days=(-1, 365)):
        self.key = key or ec.generate_private_key(ec.SECP384R1())
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        # Not the usual hash of the key, which a leaf must therefore copy and not compute.
        self.key_id = name.encode()
        issuer, now = issuer or self, datetime.now(UTC)
        self.certificate = (
            x509.CertificateBuilder(
                issuer.name, self.name, self.key.public_key(), x509.random_serial_number()
            )
            .not_valid_before(now + timedelta(days[0]))
            .not_valid_after(now + timedelta(days[1]))
            .add_extension(x509.BasicConstraints(ca, None), True)
            .add_extension(x509.KeyUsage(True, False, False, False, False, ca, ca, False, False), True)
            .add_extension(x509.SubjectKeyIdentifier(self.key_id), False)
            .add_extension(x509.AuthorityKeyIdentifier(issuer.key_id, None, None), False)
            .sign(issuer.key, hashes.SHA256())
        )
        self.pem = self.certificate.public_bytes(Encoding.PEM)


def load(folder, certificates, key):
    (folder / "corp.crt").write_bytes(certificates)
    (folder / "corp.key").write_bytes(key)
    return CertificateAuthority.load(folder, folder / "corp.crt", folder / "corp.key")


def shake_hands(authority, host, asked_for=None, trusting=None):
    """A TLS handshake in memory, under the checks that Python 3.13 makes by default."""
    served = authority.path.with_name("served.pem")
    chain = [authority.leaf(host), *authority.chain]
    served.write_bytes(key_pem(authority.leaf_key) + b"".join(c.public_bytes(Encoding.PEM) for c in chain))
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(served)
    if not trusting:
        trusting = ssl.create_default_context(cafile=authority.path)
        trusting.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trusting.wrap_bio(down, up, server_hostname=asked_for or host.strip("[]"))
    for side in (client, serving.wrap_bio(up, down, server_side=True)):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    return client.getpeercert()


def test_the_ca_is_made_once_and_its_key_stays_out_of_the_public_file(tmp_path):
    first = CertificateAuthority.load(tmp_path)
    first.path.unlink()
    second = CertificateAuthority.load(tmp_path)
    assert first.fingerprint == second.fingerprint
    assert second.path.read_bytes() == first.pem and b"KEY" not in first.pem
    assert stat.S_IMODE((tmp_path / "ca-key.pem").stat().st_mode) == 0o600
    assert first.leaf("shop.example").public_key() != first.chain[0].public_key()


@pytest.mark.parametrize(
    "host", ["shop.example", "a_b.example", "xn--bcher-kva.example", LONG, "localhost", "127.0.0.1", "[::1]"]
)
def test_a_leaf_passes_strict_checks_for_its_own_host_alone(tmp_path, host):
    authority = CertificateAuthority.load(tmp_path)
    assert len(shake_hands(authority, host)["subjectAltName"]) == 1
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        shake_hands(authority, host, "other.example")


def test_a_leaf_is_reused_and_then_renewed_well_before_it_expires(tmp_path):
    CertificateAuthority.load(tmp_path)
    now = time.time()
    own = tmp_path / "ca-key.pem"
    authority = CertificateAuthority(*read_authority(own, own), tmp_path / "ca.pem", clock=lambda: now)
    serials = set()
    for _ in range(30):
        leaf = authority.leaf("shop.example")
        serials.add(leaf.serial_number)
        assert leaf.not_valid_before_utc.timestamp() < now < leaf.not_valid_after_utc.timestamp() - 86400
        now += 86400
    assert len(serials) == 5


def test_the_cache_forgets_the_leaf_unused_for_longest(tmp_path, monkeypatch):
    monkeypatch.setattr(ca_module, "CACHED_LEAVES", 2)
    leaf = CertificateAuthority.load(tmp_path).leaf
    busy, idle, _, _ = leaf("busy.example"), leaf("idle.example"), leaf("busy.example"), leaf("new.example")
    assert leaf("busy.example") is busy
    assert leaf("idle.example") != idle


@pytest.mark.parametrize("make_key", [lambda: None, lambda: rsa.generate_private_key(65537, 2048)])
@pytest.mark.parametrize("order", [1, -1])
def test_an_intermediate_signs_leaves_that_its_root_vouches_for(tmp_path, make_key, order):
    root = CompanyCa("Root", days=(-1, 100))
    middle = CompanyCa("Middle", root, make_key())
    authority = load(tmp_path, b"".join([middle.pem, root.pem][::order]), key_pem(middle.key))
    assert authority.pem == root.pem
    assert authority.expires_at == root.certificate.not_valid_after_utc
    assert shake_hands(authority, "shop.example")["issuer"] == ((("commonName", "Middle"),),)


def test_one_file_with_key_comments_and_windows_line_ends_works_and_publishes_no_key(tmp_path):
    root = CompanyCa("Root")
    bundle = b"\xef\xbb\xbf" + (root.pem + b"Bag Attributes\n" + key_pem(root.key) + root.pem).replace(
        b"\n", b"\r\n"
    )
    assert load(tmp_path, bundle, bundle).path.read_bytes() == root.pem


def test_the_generated_ca_comes_back_after_a_companys_and_can_be_shared_with_a_replica(tmp_path):
    own, root = CertificateAuthority.load(tmp_path), CompanyCa("Root")
    load(tmp_path, root.pem, key_pem(root.key))
    assert CertificateAuthority.load(tmp_path).path.read_bytes() == own.pem
    (replica := tmp_path / "replica").mkdir()
    shared = CertificateAuthority.load(replica, tmp_path / "ca.pem", tmp_path / "ca-key.pem")
    assert shared.fingerprint == own.fingerprint


def test_a_companys_chain_saved_as_ca_pem_is_not_overwritten(tmp_path):
    root = CompanyCa("Root")
    middle = CompanyCa("Middle", root)
    (tmp_path / "ca.pem").write_bytes(middle.pem + root.pem)
    (tmp_path / "corp.key").write_bytes(key_pem(middle.key))
    with pytest.raises(UsageError, match="another name"):
        CertificateAuthority.load(tmp_path, tmp_path / "ca.pem", tmp_path / "corp.key")
    assert (tmp_path / "ca.pem").read_bytes() == middle.pem + root.pem


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ca": False}, "is not a CA"),
        ({"days": (-10, -1)}, "expired on"),
        ({"days": (1, 10)}, "not valid before"),
        ({"key": rsa.generate_private_key(65537, 1024)}, "2048 bits or more"),
    ],
)
def test_a_ca_that_clients_would_reject_is_refused(tmp_path, options, message):
    root = CompanyCa("Root", **options)
    with pytest.raises(UsageError, match=message):
        load(tmp_path, root.pem, key_pem(root.key))


def test_each_wrong_file_is_named_with_its_fault(tmp_path):
    root, other = CompanyCa("Root"), CompanyCa("Other")
    for certificates, key, message in [
        (root.pem, key_pem(other.key), "--ca-key .* does not match"),
        (root.pem, key_pem(root.key, BestAvailableEncryption(b"pw")), "--ca-key .* is encrypted"),
        (root.pem, root.pem, "--ca-key .* no PEM private key"),
        (root.certificate.public_bytes(Encoding.DER), key_pem(root.key), "--ca-cert .* convert DER"),
        (root.pem + other.pem, key_pem(root.key), "'CN=Other' is not above"),
    ]:
        with pytest.raises(UsageError, match=message):
            load(tmp_path, certificates, key)
    with pytest.raises(UsageError, match="go together"):
        CertificateAuthority.load(tmp_path, cert=tmp_path / "corp.crt")
    with pytest.raises(UsageError, match="cannot read --ca-cert"):
        CertificateAuthority.load(tmp_path, tmp_path / "absent", tmp_path / "corp.key")


def test_a_damaged_own_ca_is_reported_and_kept(tmp_path):
    (tmp_path / "ca-key.pem").write_text("damaged")
    with pytest.raises(UsageError, match="delete that file"):
        CertificateAuthority.load(tmp_path)
    assert (tmp_path / "ca-key.pem").read_text() == "damaged"


STOCK = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=CA -keyout ca.key -out ca.crt"
USAGE = " -addext keyUsage=critical,keyCertSign"


def made_by(command, folder):
    """The CA that an openssl command makes, with none of Outgate's checks."""
    needs("openssl")
    subprocess.run(["sh", "-c", command], cwd=folder, check=True, capture_output=True)
    chain = x509.load_pem_x509_certificates((folder / "ca.crt").read_bytes())
    key = load_pem_private_key((folder / "ca.key").read_bytes(), None)
    return CertificateAuthority(chain, key, folder / "ca.crt")


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("", "no keyUsage"),
        (USAGE + " -addext basicConstraints=CA:TRUE", "not critical"),
        (USAGE + " -addext subjectKeyIdentifier=none -addext authorityKeyIdentifier=none", "no subjectKeyId"),
        (USAGE + " -addext extendedKeyUsage=clientAuth", "lacks serverAuth"),
    ],
)
def test_a_ca_that_python_rejects_is_refused_with_the_reason(tmp_path, options, why):
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(made_by(STOCK + options, tmp_path), "shop.example")
    with pytest.raises(UsageError, match=why):
        read_authority(tmp_path / "ca.crt", tmp_path / "ca.key")


def test_the_documented_command_makes_a_good_ca(tmp_path):
    (command,) = re.findall("^openssl req .*\n.*", (ROOT / "docs/trust.md").read_text(), re.M)
    made_by(command, tmp_path)
    assert shake_hands(
        CertificateAuthority.load(tmp_path, tmp_path / "ca.crt", tmp_path / "ca.key"), "a.example"
    )


def test_webhooks_and_redis_trust_a_stock_openssl_ca_for_the_right_name_alone(tmp_path):
    stock = made_by(STOCK, tmp_path)
    for context in (
        sender._trust(stock.path, 0),
        Server.parse(f"rediss://store?ssl_ca_certs={stock.path}").tls,
    ):
        assert shake_hands(stock, "store.example", trusting=context)
        with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
            shake_hands(stock, "store.example", "other.example", context)
