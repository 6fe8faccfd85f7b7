"""What engine/wire takes from its libraries' insides. These fail first when an upgrade moves it.

An override of a method that has been renamed is never called, and an assignment to an attribute that has
been renamed changes nothing. Neither raises.
"""

import ast
import subprocess
import sys
from importlib.metadata import version

import h2.connection
import pytest
from h11._readers import ChunkedReader
from h11._receivebuffer import ReceiveBuffer
from mitmproxy import connection, http
from mitmproxy.proxy import events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import modes, tls
from OpenSSL import SSL

from outgate_addons.engine import websocket
from outgate_addons.engine.wire import http1, http2, stock
from outgate_addons.engine.wire.link import make_options
from outgate_addons.engine.wire.messages import make_response
from tests.addons.raw import Http2
from tests.support import OUTGATE, clean_environment
from tests.support.programs import ROOT


def context():
    client = connection.Client(peername=("", 0), sockname=("", 0))
    context = Context(client, make_options(validate_inbound_headers=False))
    modes.HttpProxy(context)
    return context


def test_mitmproxy_is_the_release_that_was_reviewed():
    assert version("mitmproxy") == "12.2.3"


@pytest.mark.parametrize(
    ("ours", "overrides"),
    [
        (http1.FromClient, "read_headers read_body"),
        (http1.ToOrigin, "read_headers"),
        (http1._Chunked, "__call__"),
        (http2.PacedConnection, "acknowledge_received_data _receive_goaway_frame _receive_settings_frame"),
        (http2.PacedConnection, "MAX_CLOSED_STREAMS"),
        (http2._ClientConnection, "receive_data _receive_frame"),
        (http2._Decoder, "decode"),
        (http2.FromClient, "handle_h2_event protocol_error"),
        (http2.ToOrigin, "handle_h2_event provisional_max_concurrency"),
        (stock._Http, "make_stream"),
        (stock._Stream, "_handle_event"),
        (stock._Dial, "connection_spec_matches"),
        (websocket._Tap, "frame_inbound_header frame_inbound_payload_data"),
    ],
)
def test_each_override_overrides_something(ours, overrides):
    for name in overrides.split():
        assert name in vars(ours)
        assert any(name in vars(theirs) for theirs in ours.__mro__[1:]), name


@pytest.mark.parametrize(
    ("make", "attributes"),
    [
        (ReceiveBuffer, "_data maybe_extract_lines maybe_extract_at_most"),
        (ChunkedReader, "_bytes_in_chunk"),
        (lambda: http1.Http1Server(context()), "buf state wait stream_id request"),
        (lambda: http1.Http1Client(context()), "buf state stream_id request response"),
        (lambda: http2.Http2Server(context()), "h2_conn h2_conf streams"),
        (lambda: http2.Http2Client(context()), "h2_conn streams our_stream_id their_stream_id stream_queue"),
        (
            lambda: http2.Http2Server(context()).h2_conn,
            "stream_buffers stream_trailers max_inbound_frame_size decoder highest_inbound_stream_id",
        ),
        (lambda: h2.connection.H2Connection().incoming_buffer, "_data"),
        (lambda: h2.connection.H2Connection().decoder, "max_header_list_size"),
        (
            lambda: tls.ClientTLSLayer(context()),
            "child_layer recv_buffer client_hello_parsed tls_interact send_data",
        ),
        (lambda: SSL.Connection(SSL.Context(SSL.TLS_METHOD)), "_ssl"),
        (lambda: SSL._lib, "SSL_get0_param X509_VERIFY_PARAM_set1_host X509_VERIFY_PARAM_set1_ip"),
    ],
)
def test_each_attribute_that_is_read_or_set_exists(make, attributes):
    theirs = make()

    assert [name for name in attributes.split() if not hasattr(theirs, name)] == []


def test_the_first_settings_grant_a_small_window():
    layer, peer = http2.FromClient(context(), 1000), h2.connection.H2Connection()
    peer.initiate_connection()

    for command in layer.handle_event(events.Start()):
        peer.receive_data(command.data)

    assert peer.remote_settings.initial_window_size == 256 * 1024
    assert peer.remote_settings.max_concurrent_streams == 100
    assert peer.remote_settings.max_header_list_size == layer.h2_conn.decoder.max_header_list_size == 2000


def test_only_the_engines_own_messages_skip_mitmproxys_type_checks():
    assert make_response("no number", b"", b"HTTP/1.1", []).status_code == "no number"
    with pytest.raises(TypeError):
        http.Response.make("no number")


def test_a_header_that_was_just_set_is_found():
    headers = make_response(200, b"", b"HTTP/1.1", [(b"A", b"1")]).headers
    headers["b"] = "2"

    assert (headers.get("a"), headers.get("b"), headers.get("c")) == ("1", "2", None)


def test_only_the_wire_imports_mitmproxys_internals():
    """import-linter sees another project's package only as a whole."""
    public = {"connection", "ctx", "exceptions", "http", "tls", "websocket", "optmanager", "addonmanager"}
    public |= {"proxy.layer", "proxy.server_hooks"}  # the arguments of two documented hooks
    used = set()
    for path in (*ROOT.glob("addons/**/*.py"), *ROOT.glob("proxy/**/*.py")):
        for node in () if path.parent.name == "wire" else ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "mitmproxy":
                used |= {node.module.partition(".")[2] or name.name for name in node.names}
            elif isinstance(node, ast.Import):
                used |= {name.name for name in node.names if name.name.startswith("mitmproxy")}

    assert "http" in used and used <= public


def test_unknown_settings_are_not_kept():
    layer, peer = http2.FromClient(context(), 1000), h2.connection.H2Connection()
    peer.initiate_connection()
    peer.update_settings(dict.fromkeys(range(100, 200), 1))

    for event in (events.Start(), events.DataReceived(layer.conn, peer.data_to_send())):
        list(layer.handle_event(event))

    assert max(layer.h2_conn.remote_settings) < 100


def test_none_of_mitmproxys_addons_or_its_master_is_loaded():
    script = "import sys, outgate._server.service; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], text=True, env=clean_environment()
    ).split()

    assert "mitmproxy.proxy.layers.http" in loaded
    assert not [name for name in loaded if name.startswith(("mitmproxy.master", "mitmproxy.addons."))]


def test_mitmproxys_settings_and_key_log_are_ignored(serve, lab, tmp_path):
    shop, keys = lab.site("shop.example"), tmp_path / "keys"
    (tmp_path / ".mitmproxy").mkdir()
    (tmp_path / ".mitmproxy/config.yaml").write_text("ignore_hosts: ['.*']\nssl_insecure: true\n")
    env = {"HOME": str(tmp_path), "SSLKEYLOGFILE": str(keys), "MITMPROXY_SSLKEYLOGFILE": str(keys)}
    proxy = serve(env=env, command=OUTGATE)  # mitmproxy reads them as it is imported

    assert Http2(proxy.task(origins=[shop.origin]), shop).request().text == "ok"
    assert Http2(proxy.task(), shop).request().status_code == 403
    assert not keys.exists() or "SECRET" not in keys.read_text()
    assert [path.name for path in (tmp_path / ".mitmproxy").iterdir()] == ["config.yaml"]
