"""An HTTP/1.1 site, with or without TLS, whose routes are plain functions."""

import json
import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import h11

from outgate._tools.lab.listener import Listener
from outgate._tools.lab.messages import Request, Response, SiteConnection
from outgate._tools.lab.websockets import WebSocket, echo

type Reply = Response | str | bytes | dict[str, Any]
type Route = Callable[[Request], Reply | None]
"""A route that returns None has used `request.connection` itself, which is then closed."""

_HEAD_BYTES = 2**24  # far above the proxy's limits, so that a refusal is never the site's


class Site:
    """A path with no route answers 200, and a WebSocket with no route echoes: whatever arrives succeeds."""

    def __init__(self, host: str, tls: ssl.SSLContext | None) -> None:
        self.host = host
        self.connections: list[SiteConnection] = []
        self.requests: list[Request] = []
        self.messages: list[str | bytes] = []
        """WebSocket messages received."""
        self._routes: dict[str, Route | Reply] = {}
        self._websockets: dict[str, Callable[[WebSocket], None]] = {}
        self._tls = tls
        self._names: dict[object, str | None] = {}
        if tls:
            tls.sni_callback = lambda peer, name, _: self._names.__setitem__(peer, name)
        self._listener = Listener(self._serve)
        self.port = self._listener.port
        self.scheme = "https" if tls else "http"

    @property
    def authority(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def url(self, path: str = "/", *, host: str | None = None) -> str:
        return f"{self.scheme}://{host or self.host}:{self.port}{path}"

    def ws_url(self, path: str = "/") -> str:
        return "ws" + self.url(path).removeprefix("http")

    def route(self, path: str, answer: Route | Reply) -> None:
        """Answer a path, in which `*` stands for anything. Text is HTML, and a dict is JSON."""
        self._routes[path] = answer

    def websocket(self, path: str, talk: Callable[[WebSocket], None]) -> None:
        self._websockets[path] = talk

    @property
    def paths(self) -> list[str]:
        return [request.path for request in self.requests]

    @property
    def received(self) -> bytes:
        """All that reached the site: ClientHellos, raw bytes, and bodies and messages without framing."""
        parts = [connection.hello + connection.received for connection in self.connections]
        parts += [request.body for request in self.requests]
        return b"\n".join([*parts, *map(_encoded, self.messages)])

    def saw(self, text: str | bytes) -> bool:
        """Whether the text is in `received`, in any letter case."""
        return _encoded(text).lower() in self.received.lower()

    def clear(self) -> None:
        """Forget what was received. A connection that is still open stays listed."""
        self.connections = [connection for connection in self.connections if not connection.closed]
        for connection in self.connections:
            connection.hello, connection.received = b"", bytearray()
        self.requests.clear()
        self.messages.clear()

    def close(self) -> None:
        self._listener.close()

    def _serve(self, peer: socket.socket) -> None:
        connection = SiteConnection(peer)
        self.connections.append(connection)
        try:
            if self._tls:
                connection.hello = peer.recv(65536, socket.MSG_PEEK)
                secured = self._tls.wrap_socket(peer, server_side=True, do_handshake_on_connect=False)
                connection.socket = secured
                try:
                    secured.do_handshake()
                finally:
                    connection.sni = self._names.pop(secured, None)
            self._converse(connection)
        finally:
            connection.socket.close()
            connection.closed = True

    def _converse(self, connection: SiteConnection) -> None:
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=_HEAD_BYTES)
        while request := _read(http, connection):
            self.requests.append(request)
            if request.headers.get("upgrade", "").lower() == "websocket":
                websocket = WebSocket(request, self.messages)
                self._websockets.get(request.path, echo)(websocket)
                websocket.close()
                return
            answer = _match(self._routes, request.path)
            reply = answer(request) if callable(answer) else answer
            if reply is None:
                return
            _write(http, request, _as_response(reply))
            if http.our_state is not h11.DONE:
                return
            http.start_next_cycle()


def _match(routes: Mapping[str, Route | Reply], path: str) -> Route | Reply:
    if path in routes:
        return routes[path]
    return next((routes[pattern] for pattern in list(routes) if fnmatchcase(path, pattern)), "ok")


def _read(http: h11.Connection, connection: SiteConnection) -> Request | None:
    body = bytearray()
    with suppress(h11.RemoteProtocolError):
        while True:
            match http.next_event():
                case h11.Request(method=method, target=target, headers=headers):
                    fields = [(name.decode(), value.decode("latin-1")) for name, value in headers.raw_items()]
                    request = Request(method.decode(), target.decode("latin-1"), fields, connection)
                case h11.Data(data=data):
                    body += data
                case h11.EndOfMessage(headers=trailers):
                    request.body, request.trailers = bytes(body), list(trailers)
                    return request
                case h11.NEED_DATA:
                    http.receive_data(connection.receive())
                case _:
                    return None
    connection.send(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
    return None


def _as_response(reply: Reply) -> Response:
    if isinstance(reply, dict):
        return Response(json.dumps(reply), content_type="application/json")
    return reply if isinstance(reply, Response) else Response(reply)


def _write(http: h11.Connection, request: Request, response: Response) -> None:
    def send(event: h11.Event) -> None:
        request.connection.send(http.send(event) or b"")

    fields = list(response.headers.items() if isinstance(response.headers, Mapping) else response.headers)
    given = {name.lower() for name, _ in fields}
    if "content-type" not in given:
        fields.append(("Content-Type", response.content_type))
    pieces = response.body
    if isinstance(pieces, str | bytes):
        if not given & {"content-length", "transfer-encoding"}:
            fields.append(("Content-Length", str(len(_encoded(pieces)))))
        pieces = [pieces]
    send(h11.Response(status_code=response.status, headers=[(n.encode(), v.encode()) for n, v in fields]))
    if request.method != "HEAD":
        for piece in filter(None, pieces):
            send(h11.Data(_encoded(piece)))
    send(h11.EndOfMessage())


def _encoded(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data
