"""All use of mitmproxy.

mitmproxy's `Master` forwards a request unless a hook stops it, cannot wait inside a streamed body, and has
no back-pressure over HTTP/2. So Outgate embeds the layers below it: TLS, HTTP/1 and HTTP/2, one stack to a
socket. A client's stack and an origin's are not connected. Bytes cross only when an addon carries them over,
so a hook that fails, hangs or is missing forwards nothing.

    link        runs one stack over one socket          stream      one message on a link, with back-pressure
    http1/2     the layers, with limits added           tls         contexts and handshakes
    client      a client's connection and its hooks     flow        one request, and the answer to it
    upstream    a connection to an origin               call        one request to it, and its response
    pool        one task's connections
"""

from outgate_addons.mitm.call import Call, Route
from outgate_addons.mitm.client import Client, Hooks
from outgate_addons.mitm.flow import Flow
from outgate_addons.mitm.head import Fields, Head
from outgate_addons.mitm.pool import Pool
from outgate_addons.mitm.stream import Meter, Stream
from outgate_addons.mitm.tls import Certificates, Hello, Trust

__all__ = [
    "Call",
    "Certificates",
    "Client",
    "Fields",
    "Flow",
    "Head",
    "Hello",
    "Hooks",
    "Meter",
    "Pool",
    "Route",
    "Stream",
    "Trust",
]
