"""Java reads no proxy or CA variable, and no setting makes it send a proxy login."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

_OVERRIDING = ("JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")


def java_variables(
    url: str, ca_file: Path, direct: Sequence[str], inherited: Mapping[str, str]
) -> dict[str, str]:
    """Writes a trust store beside the CA. Java prints these variables, so they hold no login."""
    ca = pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(ca_file.read_bytes()), b"outgate")
    store, proxy = ca_file.with_suffix(".p12"), urlsplit(url)
    store.write_bytes(pkcs12.serialize_java_truststore([ca], NoEncryption()))
    properties = {
        "http.proxyHost": proxy.hostname,
        "http.proxyPort": proxy.port,
        "https.proxyHost": proxy.hostname,
        "https.proxyPort": proxy.port,
        "http.nonProxyHosts": "|".join(f"[{name}]" if ":" in name else name for name in direct),
        "javax.net.ssl.trustStore": store,
        "javax.net.ssl.trustStoreType": "PKCS12",
        "javax.net.ssl.trustStorePassword": "",
    }
    ours = " ".join(f'"-D{key}={value}"' for key, value in properties.items())
    names = ["JAVA_TOOL_OPTIONS", *filter(inherited.get, _OVERRIDING)]
    return {name: f"{inherited.get(name, '')} {ours}".lstrip() for name in names}  # the last one given counts
