"""An HTTP/2 origin whose every frame a test chooses."""

import h2.config
import h2.connection
import h2.events

from outgate._tools.lab.listener import Listener
from tests.support import defer


class Http2Origin:
    """Calls `answer(h2, stream id, fields)` for each whole request. It may return raw frames to add."""

    def __init__(self, lab, host):
        self.host, self.answer = host, None
        self.connections = []
        self._tls = lab.ca.server_context([host])
        self._tls.set_alpn_protocols(["h2", "http/1.1"])
        listener = Listener(self._serve)
        defer(listener.close)
        self.authority = f"{host}:{listener.port}"
        self.origin = f"https://{self.authority}"
        lab.dns.set(host, "127.0.0.1")
        lab.grant([host], listener.port)

    def _serve(self, peer):
        connection, heads = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False)), {}
        self.connections.append(connection)
        connection.initiate_connection()
        with self._tls.wrap_socket(peer, server_side=True) as secured:
            if secured.selected_alpn_protocol() != "h2":
                secured.recv(65536)
                secured.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nover HTTP/1.1")
                secured.recv(65536)
                return
            while data := secured.recv(65536):
                for event in connection.receive_data(data):
                    if isinstance(event, h2.events.RequestReceived):
                        heads[event.stream_id] = dict(event.headers)
                    elif isinstance(event, h2.events.StreamEnded):
                        raw = self.answer(connection, event.stream_id, heads.pop(event.stream_id))
                        secured.sendall((raw or b"") + connection.data_to_send())
                secured.sendall(connection.data_to_send())
