"""Java reads no proxy or CA variable, and no setting makes it send a proxy login."""

import asyncio
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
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


async def add_login(proxy_url: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Relays one connection from the sandbox. A task listener would do, but is open to the host's users."""
    proxy = urlsplit(proxy_url)
    added = b"Proxy-Authorization: Basic %b\r\n" % b64encode(f"{proxy.username}:{proxy.password}".encode())
    with closing(writer), suppress(OSError, ValueError, asyncio.CancelledError):
        line = await reader.readline()
        if not line.startswith(b"CONNECT "):
            added += b"Connection: close\r\n"  # a second request would have no login
        answers, onward = await asyncio.open_connection(proxy.hostname, proxy.port)
        with closing(onward):
            onward.write(line + added)
            await asyncio.gather(_copy(reader, onward), _copy(answers, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while (data := await reader.read(1 << 16)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
