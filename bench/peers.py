"""The proxies that `make bench` compares, each with the same small HTTPS client."""

import http.client
import os
import random
import shutil
import ssl
import subprocess
import sys
from base64 import b64encode
from pathlib import Path

import h2.connection
import h2.events
import psutil

from bench.origin import HOST
from outgate._certs.ca import CertificateAuthority
from tests.support.lifetime import defer
from tests.support.programs import free_port, needs, start
from tests.support.proxy import Proxy

CANARIES = 1000
HEADERS = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/webp,*/*;q=0.8",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-US,en;q=0.9",
    "Cookie": "session=3f9a1c0e7b5d4a62; theme=dark",
    "Sec-Fetch-Dest": "empty",
    "Sec-Fetch-Mode": "cors",
    "Sec-Fetch-Site": "same-origin",
}
_SQUID = """
http_port 127.0.0.1:{port} ssl-bump tls-cert={folder}/ca-key.pem generate-host-certificates=on
sslcrtd_program /usr/lib/squid/security_file_certgen
tls_outgoing_options cafile={folder}/origin-ca.pem
ssl_bump bump all
acl origin dstdomain {host}
http_access allow origin
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
cache deny all
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
shutdown_lifetime 0 seconds
visible_hostname bench
"""


class Peer:
    """With no port, the client goes straight to the origin."""

    def __init__(self, name, ca_file, port=None, pid=None):
        self.name, self.ca_file, self.port = name, ca_file, port
        self.process = psutil.Process(pid) if pid else None
        self.login = None
        self._context = ssl.create_default_context(cafile=ca_file)
        self._context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Squid's leaves would fail it

    def connect(self, port, login=None, protocol="http/1.1"):
        self._context.set_alpn_protocols([protocol])
        if self.port is None:
            return http.client.HTTPSConnection(HOST, port, context=self._context, timeout=60)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._context, timeout=60)
        login = login or self.login
        basic = login and b64encode(":".join(login).encode()).decode()
        connection.set_tunnel(HOST, port, {"Proxy-Authorization": f"Basic {basic}"} if basic else {})
        return connection

    def cpu_seconds(self):
        processes = [self.process, *self.process.children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def megabytes(self):
        return self.process.memory_info().rss / 1e6

    def browser_proxy(self, listener=False):
        return self.port and {"server": f"http://127.0.0.1:{self.port}"}


def get(connection, path):
    connection.request("GET", path, headers=HEADERS)
    response = connection.getresponse()
    body = response.read()
    if response.status != 200:
        raise RuntimeError(f"{path} was answered with {response.status}: {body[:300]}")


class Http2:
    """One connection with several streams at a time, as a browser has."""

    def __init__(self, peer, port):
        self._tunnel, self._h2 = peer.connect(port, protocol="h2"), h2.connection.H2Connection()
        self._tunnel.connect()
        self._h2.initiate_connection()
        self._start = [(":method", "GET"), (":scheme", "https"), (":authority", f"{HOST}:{port}")]
        self.close = self._tunnel.close

    def get_all(self, paths):
        for path in paths:
            fields = [*self._start, (":path", path), *HEADERS.items()]
            self._h2.send_headers(self._h2.get_next_available_stream_id(), fields, end_stream=True)
        unfinished = len(paths)
        while unfinished:
            self._tunnel.sock.sendall(self._h2.data_to_send())
            if not (data := self._tunnel.sock.recv(1 << 16)):
                raise RuntimeError("the connection was closed")
            for event in self._h2.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived) and event.headers[0][1] != b"200":
                    raise RuntimeError(f"a request was answered with {event.headers}")
                if isinstance(event, h2.events.DataReceived):
                    self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                unfinished -= isinstance(event, h2.events.StreamEnded)


class Outgate(Peer):
    """As shipped: the audit log on, events printed, 1,000 canaries, and a task that has read 1 MB of text."""

    def __init__(self, name, lab, folder, origin, store=None):
        folder.mkdir()
        canaries = [{"name": f"decoy-{n}", "value": random.randbytes(16).hex()} for n in range(CANARIES)]
        self.proxy = Proxy(lab, folder, {"canaries": canaries}, store=store)
        defer(self.proxy.close)
        self.proxy.start()
        super().__init__(name, self.proxy.ca_path, self.proxy.port, self.proxy.process.pid)
        self.idle_megabytes = self.megabytes()
        self._origin = origin
        self.login = self.new_task("/1m.html")[0]

    def new_task(self, reads, **scope):
        """The login and the API's answer, for a task that has read this page on another origin."""
        origins = [f"https://{HOST}:{port}" for port in self._origin.ports]
        task = (
            self.proxy.admin.post("/v1/tasks", json={"origins": origins, **scope}).raise_for_status().json()
        )
        login = task["id"], task["token"]
        connection = self.connect(self._origin.other_port, login)
        get(connection, reads)
        connection.close()
        return login, task

    def browser_proxy(self, listener=False):
        # A new task each time, or it would start with warm connections to the origins.
        login, task = self.new_task("/1m.html", listener=listener and "auto")
        if listener:
            return {"server": task["listener_url"]}
        return {"server": self.proxy.url, "username": login[0], "password": login[1]}


def mitmdump(lab, folder):
    port = free_port()
    options = ["--set", f"confdir={folder}", "--set", f"ssl_verify_upstream_trusted_ca={lab.ca.path}"]
    program = Path(sys.executable).with_name("mitmdump")
    process = start([program, "-q", "--listen-host", "127.0.0.1", "-p", port, *options], port=port)
    return Peer("mitmdump", folder / "mitmproxy-ca-cert.pem", port, process.pid)


def squid(lab, folder):
    folder.mkdir()
    port, ca = free_port(), CertificateAuthority.load(folder)
    shutil.copy(lab.ca.path, folder / "origin-ca.pem")
    (folder / "hosts").write_text(f"127.0.0.1 {HOST}\n")
    (folder / "squid.conf").write_text(_SQUID.format(port=port, folder=folder, host=HOST))
    if os.getuid() == 0:  # Squid gives up root before it reads these
        folder.parent.chmod(0o755)
        (folder / "ca-key.pem").chmod(0o644)
    command = [needs("squid"), "-N", "-n", f"bench{port}", "-f", folder / "squid.conf"]
    return Peer("Squid", ca.path, port, start(command, port=port, stderr=subprocess.STDOUT).pid)
