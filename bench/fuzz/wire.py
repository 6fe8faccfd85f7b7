"""Fuzz the head parsers and intake with atheris (`pip install atheris`). No socket is opened.

    python bench/fuzz/wire.py http1 -max_total_time=60
    python bench/fuzz/wire.py http2 -max_total_time=60

Nothing may raise, and a request with no defect must go out as exactly one request to its own origin, as
h11 reads it. Further arguments go to libFuzzer.
"""

import sys
import tempfile
from pathlib import Path

import atheris
import h2.config
import h2.connection
import h11

sys.path.insert(0, str(Path(__file__).parents[2]))

with atheris.instrument_imports(include=["outgate_addons"]):
    from outgate_addons.engine.wire import http1, http2
    from outgate_addons.engine.wire.call import for_http1
    from outgate_addons.exchange import intake
    from outgate_addons.exchange.rewrite import outgoing
    from outgate_policies.model.limits import Limits
    from outgate_policies.model.scope import Scope
    from tests.addons.raw import Wire

LIMITS, SCOPE = Limits(header_bytes=400, url_bytes=200), Scope()
TUNNELS = [None, intake.Tunnel(b"a.example:443", b"https", b"a.example"), intake.Tunnel(b"[::1]:80")]
SEEDS = [
    b"GET http://a.example/a/../b?c HTTP/1.1\r\nHost: a.example\r\nConnection: te, x\r\nTE: trailers\r\n\r\n",
    b"POST /%2e/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;a=b\r\na\r\n0\r\nX: y\r\n\r\n",
    b"PUT / HTTP/1.0\r\nContent-Length: 1\r\nAccept-Encoding: br;q=1\r\nUpgrade: websocket\r\n\r\na",
    b"CONNECT B\xc3\xbccher.example.:443 HTTP/1.1\r\nProxy-Authorization: Basic YTpi\r\n\r\n",
    b":method|GET|:scheme|https|:authority|a.example|:path|/a?b|cookie|a|cookie|b|content-length|0|host|a",
]


def heads(codec_type, *pieces):
    codec = codec_type(wire := Wire(), wire.on_request, 600)
    for piece in pieces:
        if piece and not wire.closed:
            codec.receive(piece)
    codec.unread()
    return [stream.head for stream in wire.streams.values()]


def check(head):
    intake.connect_request(head.target, head.fields, [])
    for tunnel in TUNNELS:
        request = intake.to_request(head, tunnel, LIMITS, [])
        if request.defect:
            continue
        assert tunnel is None or request.origin == intake.origin_of(tunnel.scheme, tunnel.authority)
        request = outgoing(request, SCOPE)
        authority, target = request.origin.authority.encode(), request.target
        fields = [(b"Host", authority), *for_http1(request.headers.fields)]
        http1.ToOrigin(wire := Wire()).send_request(1, request.method.encode(), target, fields)
        sent = wire.written
        assert sent.count(b"\n") == sent.count(b"\r") == len(fields) + 2, sent
        origin = h11.Connection(h11.SERVER)
        # h11 is stricter than origins about these bytes, which cannot end a line or a message.
        origin.receive_data(bytes(byte if byte < 0x80 else ord("a") for byte in sent))
        read = origin.next_event()
        assert [value for name, value in read.headers if name == b"host"] == [authority], sent
        assert isinstance(origin.next_event(), h11.EndOfMessage) and not origin.trailing_data[0], sent


def over_http1(data):
    half = len(data) // 2
    for head in heads(http1.FromClient, data[:half], data[half:]):
        check(head)


def over_http2(data):
    """Names and values between bars, then after a `~` raw frames."""
    text, _, frames = data.partition(b"~")
    parts = text.split(b"|")
    config = h2.config.H2Configuration(validate_outbound_headers=False, normalize_outbound_headers=False)
    client = h2.connection.H2Connection(config)
    client.initiate_connection()
    block = client.encoder.encode(list(zip(parts[::2], parts[1::2], strict=False)), huffman=False)
    frame = len(block).to_bytes(3) + b"\1\4\0\0\0\1" + block
    for head in heads(http2.FromClient, client.data_to_send() + frame + frames):
        check(head)


def main():
    target = {"http1": over_http1, "http2": over_http2}.get(sys.argv[1] if sys.argv[1:] else "")
    if target is None:
        sys.exit(__doc__)
    corpus = Path(tempfile.mkdtemp(prefix="outgate-fuzz-"))
    # DATA, WINDOW_UPDATE and RST_STREAM
    frames = b"~\0\0\1\0\0\0\0\0\1a\0\0\4\x08\0\0\0\0\1\0\0\0\1\0\0\4\3\0\0\0\0\1\0\0\0\x08"
    for number, seed in enumerate([*SEEDS, SEEDS[-1] + frames, SEEDS[-1].replace(b"content-", b"") + frames]):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={corpus}/", *sys.argv[2:]], target)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
