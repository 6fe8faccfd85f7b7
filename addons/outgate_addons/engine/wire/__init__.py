"""All use of mitmproxy's internals. tests/addons/test_internals.py fails if one of them moves.

mitmproxy's `Master` forwards a request unless a hook stops it, cannot wait inside a streamed body, and has
no back-pressure over HTTP/2. So the engine embeds the layers below it: TLS, HTTP/1 and HTTP/2, one stack to a
socket. A client's stack and an origin's are not connected. Bytes cross only when gateway.py carries them,
so a hook that fails, hangs or is missing forwards nothing.

    link        runs one stack over one socket          stream      one message on a link, with back-pressure
    http1/2     the layers, with limits added           tls         contexts and handshakes
    client      a client's connection and its hooks     incoming    one request, and the answer to it
    upstream    a connection to an origin               call        one request to it, and its response
    pool        one task's connections                  stock       the layers under `mitmdump`
"""

from outgate_addons.engine.wire.call import Call
from outgate_addons.engine.wire.client import ClientLink
from outgate_addons.engine.wire.incoming import Incoming
from outgate_addons.engine.wire.pool import Pool
from outgate_addons.engine.wire.route import Route
from outgate_addons.engine.wire.stream import Stream
from outgate_addons.engine.wire.tls import Certificates, Trusts

__all__ = ["Call", "Certificates", "ClientLink", "Incoming", "Pool", "Route", "Stream", "Trusts"]
