"""Checks that the proxy answers, takes the login, and shows certificates that clients here accept."""

import os
import shutil
import socket
import ssl
import subprocess
from base64 import b64encode
from collections.abc import Iterator
from http.client import HTTPException, HTTPResponse
from pathlib import Path

from outgate._base.errors import UsageError
from outgate._certs.trust import chromium_databases, spki_hash
from outgate._certs.trust.settings import VARIABLES, entry_name
from outgate._tools.doctor.results import Address, Result, cause, parse_address

_PROXY_VARIABLES = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
# Outgate answers a CONNECT and its handshake by itself. With no request after them, it looks nothing up.
_NOWHERE = "outgate-doctor.invalid"
_LARGEST_CA = 1 << 16
_GIVE_URL = "Set https_proxy and http_proxy to the task's proxy_url, or start the agent with `outgate run`."


def check_proxy(proxy: Address | None) -> Iterator[Result]:
    try:
        proxy = proxy or _from_variables()
    except UsageError as error:
        yield Result("FAIL", "proxy", str(error), _GIVE_URL)
        return
    if proxy.scheme != "http":
        yield Result("FAIL", "proxy", "Outgate's port speaks plain HTTP", "Begin the proxy URL with http://.")
        return
    try:
        with proxy.connect() as connection:
            pem = _ask(connection, "GET", "/ca.pem", str(proxy)).read(_LARGEST_CA)
        spki_hash(pem)
    except OSError as error:
        remedy = "Start `outgate serve`, and check its --listen and any firewall on the way."
        yield Result("FAIL", "proxy", f"cannot reach {proxy}: {cause(error)}", remedy)
        return
    except (HTTPException, ValueError):
        yield Result("FAIL", "proxy", f"{proxy} answers, but not as Outgate does", _GIVE_URL)
        return
    yield Result("ok", "proxy", f"Outgate answers at {proxy}")

    try:
        yield (login := _check_login(proxy))
        if login.status == "ok":
            yield from _check_trust(proxy, pem)
        else:
            yield Result("skip", "CA", "it can be tried only with a good login")
    except (OSError, HTTPException) as error:
        yield Result("FAIL", "proxy", f"{proxy} broke off: {cause(error)}", "Read Outgate's standard error.")


def _from_variables() -> Address:
    for name in _PROXY_VARIABLES:
        if os.environ.get(name, "").strip():
            return parse_address(os.environ[name], name)
    raise UsageError("no proxy variable is set, and --proxy was not given")


def _ask(connection: socket.socket, method: str, target: str, host: str, login: str = "") -> HTTPResponse:
    lines = [f"{method} {target} HTTP/1.1", f"Host: {host}"]
    if login:
        lines.append(f"Proxy-Authorization: Basic {b64encode(os.fsencode(login)).decode()}")
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    response = HTTPResponse(connection, method=method)
    response.begin()
    return response


def _open_tunnel(connection: socket.socket, proxy: Address) -> HTTPResponse:
    with _ask(connection, "CONNECT", f"{_NOWHERE}:443", f"{_NOWHERE}:443", proxy.login or "") as response:
        return response


def _check_login(proxy: Address) -> Result:
    with proxy.connect() as connection:
        response = _open_tunnel(connection, proxy)
    if response.status == 200:
        return Result("ok", "login", "accepted" if proxy.login else "none needed on this task listener")
    if response.status == 405 or not (reason := response.getheader("Outgate-Reason")):
        return Result("FAIL", "login", f"{proxy} is not the proxy port, but perhaps the admin API", _GIVE_URL)
    if response.status != 407:
        remedy = "Wait a minute and try again. If it lasts, read Outgate's events."
        return Result("FAIL", "login", f"refused with {response.status} {reason}", remedy)
    if not proxy.login:
        remedy = "Use the task's proxy_url, http://ID:TOKEN@HOST:PORT. For a listener, check its allow_from."
        return Result("FAIL", "login", "the proxy URL has none", remedy)
    remedy = "The token is wrong, or the task has ended. `outgate task create` makes another."
    return Result("FAIL", "login", "refused", remedy)


def _check_trust(proxy: Address, pem: bytes) -> Iterator[Result]:
    remedy = f'Run eval "$(outgate trust env --proxy {proxy})". For a browser, see `outgate trust`.'
    trusting: list[str] = []
    doubting: list[str] = []
    for name in VARIABLES:
        if path := os.environ.get(name):
            (trusting if _accepts(proxy, path) else doubting).append(name)
    if spki := os.environ.get("OUTGATE_CA_SPKI"):
        (trusting if spki == spki_hash(pem) else doubting).append("OUTGATE_CA_SPKI")
    if not os.environ.get("SSL_CERT_FILE") and _accepts(proxy, None):
        trusting.append("the system's store")
    if any(_in_nss(database, pem) for database in chromium_databases(Path.home())):
        trusting.append("Chromium's database")

    if trusting:
        yield Result("ok", "CA", f"trusted through {', '.join(trusting)}")
    if doubting:
        yield Result("FAIL", "CA", f"not the one that is named by {', '.join(doubting)}", remedy)
    elif not trusting:
        yield Result("FAIL", "CA", "trusted by no variable, system store or Chromium database here", remedy)


def _accepts(proxy: Address, ca_file: str | None) -> bool:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError:
        return False
    with proxy.connect() as connection:
        _open_tunnel(connection, proxy)
        try:
            context.wrap_socket(connection, server_hostname=_NOWHERE).close()
        except ssl.SSLCertVerificationError:
            return False
    return True


def _in_nss(database: Path, pem: bytes) -> bool:
    if not (certutil := shutil.which("certutil")):
        return False
    command = [certutil, "-d", f"sql:{database}", "-L", "-n", entry_name(pem)]
    return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False).returncode == 0
