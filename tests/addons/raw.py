"""Clients that write HTTP/1, HTTP/2 and WebSocket frames by hand, and a way to count leaks."""

import secrets
import struct
from contextlib import contextmanager

import h2.config
import h2.connection
import h2.events
import httpx

from tests.support import eventually

TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10


def new_canary():
    """Valid in a host name, a method and a header name alike."""
    return "k" + secrets.token_hex(13)


def watched(proxy, *sites, **scope):
    """A task that may reach the sites and their subdomains, and its canary. A leak does not freeze it."""
    canary, scope = new_canary(), {"on_leak": "block", **scope}
    origins = [site.origin for site in sites]
    origins += [site.origin.replace("://", "://*.") for site in sites]
    return proxy.task(origins=origins, canaries=[{"name": "decoy", "value": canary}], **scope), canary


@contextmanager
def leaks(proxy, count):
    """The leak counter rises by exactly this much."""
    before = proxy.metric("outgate_canary_leaks_total")
    yield
    eventually(lambda: proxy.metric("outgate_canary_leaks_total") >= before + count)
    assert proxy.metric("outgate_canary_leaks_total") == before + count


def outputs(proxy):
    """All that the proxy has written for others to read."""
    audit = "".join(path.read_text() for path in (proxy.state_dir / "audit").glob("*.jsonl"))
    assert audit
    return "\n".join([proxy.stdout, proxy.stderr, audit, proxy.admin.get("/metrics").text]).lower()


def head(site, *lines, method="GET", target="/"):
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {site.authority}", *lines, "", ""])


def connect_head(task, authority, *lines):
    first = [f"CONNECT {authority} HTTP/1.1", f"Proxy-Authorization: {task.authorization}"]
    return "\r\n".join([*first, *lines, "", ""])


def frame(opcode, payload=b"", *, fin=True, rsv=0):
    payload = payload.encode() if isinstance(payload, str) else payload
    size, mask = len(payload), b"\x5a\xc3\x96\x0f"
    length = bytes([0x80 | size]) if size < 126 else b"\xff" + struct.pack("!Q", size)
    if 126 <= size < 65536:
        length = b"\xfe" + struct.pack("!H", size)
    masked = int.from_bytes(payload) ^ int.from_bytes((mask * (size // 4 + 1))[:size])
    return bytes([fin << 7 | rsv << 4 | opcode]) + length + mask + masked.to_bytes(size)


def handshake(site, *lines, target="/"):
    upgrade = ["Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Version: 13"]
    return head(site, *upgrade, "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==", *lines, target=target)


def open_websocket(task, site, *lines, target="/"):
    wire = task.tls(site).send(handshake(site, *lines, target=target))
    assert wire.response().status_code == 101
    return wire


def read_frame(wire):
    """The opcode and payload of a short frame."""
    first, size = wire.read(2)
    return first & 15, wire.read(size)


class Http2:
    """Checks nothing that it sends, and opens a stream's window only as `response` reads it."""

    def __init__(self, task, site, **tls):
        self.site, self.wire = site, task.tls(site, alpn=("h2",), **tls)
        config = h2.config.H2Configuration(validate_outbound_headers=False, normalize_outbound_headers=False)
        self.h2 = h2.connection.H2Connection(config)
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(2**30)
        self.events = {}

    def queue(self, fields=(), body=b"", trailers=None, *, end=True, **pseudo):
        """Nothing is sent until `flush` or `response`. A pseudo-header set to None is left out."""
        usual = {"method": "POST" if body else "GET", "scheme": "https", "authority": self.site.authority}
        first = [(f":{name}", value) for name, value in (usual | {"path": "/"} | pseudo).items() if value]
        stream = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream, [*first, *fields], end_stream=end and not body and not trailers)
        if body:
            self.h2.send_data(stream, body, end_stream=end and not trailers)
        if trailers:
            self.h2.send_headers(stream, trailers, end_stream=True)
        return stream

    def flush(self, more=b""):
        self.wire.send(self.h2.data_to_send() + more)

    def next_event(self, stream):
        while not self.events.get(stream):
            self.flush()
            if not (data := self.wire.socket.recv(1 << 20)):
                raise EOFError("the connection was closed")
            for event in self.h2.receive_data(data):
                self.events.setdefault(getattr(event, "stream_id", 0), []).append(event)
        return self.events[stream].pop(0)

    def response(self, stream):
        """With `.trailers`, and `.ended_with_head`. Raises EOFError if the stream is cut."""
        fields, body, trailers, ended_with_head = [], bytearray(), {}, False
        while not isinstance(event := self.next_event(stream), h2.events.StreamEnded):
            if isinstance(event, h2.events.ResponseReceived):
                fields, ended_with_head = event.headers, bool(event.stream_ended)
            elif isinstance(event, h2.events.DataReceived):
                body += event.data
                self.h2.acknowledge_received_data(event.flow_controlled_length, stream)
            elif isinstance(event, h2.events.TrailersReceived):
                trailers = dict(event.headers)
            elif isinstance(event, h2.events.StreamReset):
                raise EOFError("the stream was reset")
        answer = httpx.Response(int(fields[0][1]), headers=fields[1:], content=bytes(body))
        answer.trailers, answer.ended_with_head = trailers, ended_with_head
        return answer

    def request(self, *arguments, **options):
        return self.response(self.queue(*arguments, **options))


class Wire:
    """A link for a codec with no socket. It keeps what is written, and a Received for each request."""

    def __init__(self):
        self.streams, self.written, self.closed, self.draining = {}, b"", False, False

    def write(self, data):
        self.written += data

    def close(self):
        self.closed = True

    def close_when_idle(self):
        self.draining = True

    def on_request(self, stream_id, head=None):
        self.streams[stream_id] = Received(stream_id, head)

    flush_soon = regulate = lambda self: None


class Received:
    def __init__(self, stream_id, head):
        self.id, self.head, self.reply, self.trailers = stream_id, head, None, []
        self.body, self.ended, self.buffered = b"", False, 0

    def receive(self, data):
        self.body += data

    def end(self):
        self.ended = True

    wake = lost = lambda self: None
