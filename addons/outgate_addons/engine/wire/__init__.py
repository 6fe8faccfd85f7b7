"""TLS, HTTP/1 and HTTP/2, and all use of libraries' internals (see tests/addons/test_internals.py).

mitmproxy's `Master` forwards a request unless a hook stops it, cannot wait inside a streamed body, and has
no back-pressure over HTTP/2. So the engine runs its own connections. A client's and an origin's are never
joined. Bytes cross only when gateway.py carries them, so a hook that fails, hangs or is missing forwards
nothing.

    link        one socket, its TLS and its codec       stream      one message on a link, with back-pressure
    http1/2     the codecs: bytes to messages and back  framing     where an HTTP/1 body ends
    tls         certificates and trust                  records     encrypting and decrypting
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
