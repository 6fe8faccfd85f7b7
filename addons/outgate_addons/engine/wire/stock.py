"""mitmproxy's own HTTP and WebSocket layers, changed so that they forward only what Outgate has cleared.

An ordinary hook fails open: if it raises, or an earlier addon halts the chain, the request goes on, and a
later addon may edit it. So these layers add a hook of their own, `outgate_step`. It comes after every other
addon on the way out, and before them on the way in. A step that does not finish kills the flow, and what is
sent is the request that the step gave, never the flow's.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mitmproxy import connection, ctx, flow, http
from mitmproxy.options import Options
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layer import CommandGenerator, Layer, NextLayer
from mitmproxy.proxy.layers import ClientTLSLayer, websocket
from mitmproxy.proxy.layers import http as layer
from mitmproxy.proxy.layers.http import GetHttpConnection, HTTPMode, SendHttp
from mitmproxy.tools.dump import DumpMaster
from wsproto.events import CloseConnection, Event, Ping, Pong

from outgate_addons.engine.wire.call import for_http1
from outgate_addons.engine.wire.http2 import lower_case
from outgate_addons.engine.wire.route import Route
from outgate_addons.exchange.head import HTTP2, HTTP11, Head
from outgate_policies.model.messages import Request

type StepName = Literal["connect", "requestheaders", "request", "response", "message", "error"]

NOT_CLEARED = "Outgate has not cleared this connection."
_FAILED = "The request failed. mitmproxy's log says why."
_UNFINISHED_BYTES = 64 * 1024
_TLS_HANDSHAKE = b"\x16"
_POLICY_VIOLATION = 1008
_UNANSWERED_PINGS = 64


class Cleared(tuple[str, int]):
    """A host and port that may be dialled. mitmproxy hands it back as a server's address."""

    route: Route
    task: str

    @classmethod
    def of(cls, host: str, port: int, route: Route, task: str) -> "Cleared":
        cleared = cls((host, port))
        cleared.route, cleared.task = route, task
        return cleared


@dataclass
class Step:
    name: StepName
    flow: http.HTTPFlow
    head: Head
    """As the client sent it, before mitmproxy or an addon changed it."""
    is_done: bool = False
    departure: tuple[Request, Cleared] | None = None
    closing: str | None = None
    """Why a WebSocket must close."""


@dataclass
class OutgateStepHook(commands.StartHook):
    step: Step


def choose_layer(choice: NextLayer, *, in_tunnel: bool) -> Layer:
    """TLS or HTTP, and nothing else. mitmproxy's own choice would relay DNS and raw TCP."""
    context = choice.context
    if in_tunnel and not context.client.tls and choice.data_client().startswith(_TLS_HANDSHAKE):
        context.server.tls = True
        return ClientTLSLayer(context)
    return _Http(context, HTTPMode.transparent if in_tunnel else HTTPMode.regular)


def hang_up(client: connection.Client) -> None:
    """`flow.kill()` would leave the connection open."""
    handler = ctx.master.addons.lookup["proxyserver"].connections.get(client.id)
    if handler and client in handler.transports:
        handler.close_connection(client)


def listening_addresses() -> list[tuple[str, int]]:
    return [address[:2] for address in ctx.master.addons.lookup["proxyserver"].listen_addrs()]


def put_first(addon: object) -> None:
    """Outside any script, so that it stays when a script is removed or fails to reload."""
    ctx.master.addons.chain.insert(0, ctx.master.addons.register(addon))


def dump_master(confdir: Path) -> DumpMaster:
    """What the `mitmdump` command runs, silent, on a free port of loopback."""
    options = Options(listen_host="127.0.0.1", listen_port=0, confdir=str(confdir))
    return DumpMaster(options, with_termlog=False, with_dumper=False)


class _Http(layer.HttpLayer):
    def make_stream(self, stream_id: int) -> CommandGenerator[None]:
        self.streams[stream_id] = _Stream(self.context.fork(), stream_id)
        yield from self.event_to_child(self.streams[stream_id], events.Start())


class _Dial(GetHttpConnection):
    def connection_spec_matches(self, other: connection.Connection) -> bool:
        """A second name or task at one address must not borrow a connection, nor a failure stick."""
        ours, theirs = self.address, other.address if isinstance(other, connection.Server) else None
        if not (isinstance(ours, Cleared) and isinstance(theirs, Cleared)) or other.error:
            return False
        return (ours, ours.task, ours.route.origin) == (theirs, theirs.task, theirs.route.origin)


class _Stream(layer.HttpStream):
    _head: Head
    _departure: tuple[Request, Cleared] | None = None

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, layer.RequestHeaders):
            self._head = _head_of(event.request)
        stock, reply = super()._handle_event(event), None
        while True:
            try:
                command = stock.send(reply)
            except StopIteration:
                return
            reply = yield from self._in_place_of(command)

    def _in_place_of(self, command: commands.Command) -> CommandGenerator[Any]:
        match command:
            case layer.HttpConnectHook():
                yield from self._step("connect")
            case layer.HttpRequestHeadersHook():
                yield from self._step("requestheaders")
            case layer.HttpRequestHook():
                yield command
                self._departure = (yield from self._step("request")).departure
                return None
            case GetHttpConnection():
                return (yield from self._connect())
            case SendHttp(event=layer.RequestHeaders()):
                return (yield from self._send(command.connection))
            case SendHttp(event=layer.RequestData() | layer.RequestTrailers()):
                return None
            case layer.HttpResponseHeadersHook() if self._departure:
                return None  # other addons get it with the body, once any credential is out of both
            case layer.HttpResponseHook() if self._departure:
                self._departure = None
                yield from self._step("response")
                yield layer.HttpResponseHeadersHook(self.flow)
            case SendHttp(event=layer.ResponseProtocolError() as failure):
                failure.message = _FAILED  # mitmproxy's own would quote the origin's bytes, unchecked
            case layer.HttpErrorHook():
                waiting = (one.data for one in self._paused_event_queue if isinstance(one, layer.RequestData))
                self._head.raw = b"".join([bytes(self.request_body_buf), *waiting])[:_UNFINISHED_BYTES]
                yield from self._step("error")
            case websocket.WebsocketStartHook() if isinstance(self.child_layer, websocket.WebsocketLayer):
                _guard_websocket(self.child_layer, self._head)
        return (yield command)

    def _step(self, name: StepName) -> CommandGenerator[Step]:
        yield OutgateStepHook(step := Step(name, self.flow, self._head))
        if not step.is_done:
            self.flow.error, step.departure = flow.Error(flow.Error.KILLED_MESSAGE), None
        return step

    def _connect(self) -> CommandGenerator[tuple[connection.Connection | None, str | None]]:
        if self._departure is None:
            return None, NOT_CLEARED
        address = self._departure[1]
        route = address.route
        via: Any = None
        if parent := route.parent:
            via = parent.scheme, Cleared.of(parent.host.strip("[]"), parent.port, route, address.task)
        server, error = yield (dial := _Dial(address, route.origin.scheme == "https", via))
        return (server, error) if error or dial.connection_spec_matches(server) else (None, NOT_CLEARED)

    def _send(self, server: connection.Connection) -> CommandGenerator[None]:
        if self._departure:
            request, origin = self._departure[0], self._departure[1].route.origin
            authority, fields = origin.authority.encode(), list(request.headers.fields)
            # In the client's version: mitmproxy converts it, and knows by it when to close the connection.
            if self._head.version == HTTP2:
                rest = (authority, request.target, HTTP2, tuple(lower_case(fields)))
            else:
                rest = (b"", request.target, HTTP11, ((b"Host", authority), *for_http1(fields)))
            start = (origin.host, origin.port, request.method.encode(), origin.scheme.encode())
            head = http.Request(*start, *rest, None, None, 0, 0)
            yield SendHttp(layer.RequestHeaders(self.stream_id, head, not request.body), server)
            if request.body:
                yield SendHttp(layer.RequestData(self.stream_id, request.body), server)


def _head_of(request: http.Request) -> Head:
    data, fields = request.data, list(request.headers.fields)
    if data.method == b"CONNECT" and not data.path:
        return Head(data.method, data.authority, data.http_version, fields)
    return Head(
        data.method, data.path, data.http_version, fields, 0, data.scheme or None, data.authority or None
    )


def _guard_websocket(relay: websocket.WebsocketLayer, head: Head) -> None:
    stock = relay.relay_messages

    def relay_messages(event: events.Event) -> CommandGenerator[None]:
        for command in stock(event):
            if not (isinstance(command, websocket.WebsocketMessageHook) and relay.flow.websocket):
                yield command
                continue
            from_client = relay.flow.websocket.messages[-1].from_client
            yield from [command] if from_client else []
            yield OutgateStepHook(step := Step("message", relay.flow, head))
            if step.closing or not step.is_done:
                relay._handle_event = relay.done
                for end in (relay.client_ws, relay.server_ws):
                    yield end.send2(CloseConnection(_POLICY_VIOLATION, step.closing))
                    yield commands.CloseConnection(end.conn)
                return
            yield from [] if from_client else [command]

    pings: list[deque[bytes]] = [deque(maxlen=_UNANSWERED_PINGS) for _ in range(2)]
    relay.client_ws.__dict__["events"] = _without_control_text(relay.client_ws.events, *pings)
    relay.server_ws.__dict__["events"] = _without_control_text(relay.server_ws.events, *reversed(pings))
    relay.__dict__["relay_messages"] = relay_messages


def _without_control_text(
    received: Callable[[], Iterable[Event]], own_pings: deque[bytes], other_pings: deque[bytes]
) -> Callable[[], Iterator[Event]]:
    """No hook sees a ping's payload or a close's reason, so neither crosses. A pong gets its payload back."""

    def filtered() -> Iterator[Event]:
        for event in received():
            if isinstance(event, Ping):
                own_pings.append(bytes(event.payload))
                yield Ping()
            elif isinstance(event, Pong):
                yield Pong(other_pings.popleft() if other_pings else b"")
            else:
                yield CloseConnection(event.code) if isinstance(event, CloseConnection) else event

    return filtered
