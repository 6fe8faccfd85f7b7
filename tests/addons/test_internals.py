"""What engine/wire takes from its libraries' insides. These fail first when an upgrade moves it.

An override of a method that has been renamed is never called, and an assignment to an attribute that has
been renamed changes nothing. Neither raises.
"""

import ast
import subprocess
import sys
from importlib.metadata import version

import h2.config
import h2.connection
import h2.stream
import pytest
from mitmproxy import http
from OpenSSL import SSL

from outgate_addons.engine import websocket
from outgate_addons.engine.wire import http2, stock
from outgate_addons.exchange.flows import make_response
from tests.addons.raw import Http2, Wire
from tests.support import OUTGATE, clean_environment
from tests.support.programs import ROOT


def test_mitmproxy_is_the_release_that_was_reviewed():
    assert version("mitmproxy") == "12.2.3"


@pytest.mark.parametrize(
    ("ours", "overrides"),
    [
        (
            http2._Connection,
            "_receive_frame _receive_goaway_frame _receive_settings_frame MAX_CLOSED_STREAMS",
        ),
        (http2._Decoder, "decode"),
        (http2._PlainEncoder, "encode"),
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
        (h2.connection.H2Connection, "max_inbound_frame_size decoder encoder highest_inbound_stream_id"),
        (lambda: h2.connection.H2Connection().incoming_buffer, "_data"),
        (lambda: h2.connection.H2Connection().decoder, "max_header_list_size"),
        (lambda: h2.stream.H2Stream, "_initialize_content_length"),
        (lambda: SSL.Connection(SSL.Context(SSL.TLS_METHOD)), "_ssl"),
        (lambda: SSL._lib, "SSL_get0_param X509_VERIFY_PARAM_set1_host X509_VERIFY_PARAM_set1_ip"),
        (lambda: SSL._lib, "SSL_get_verify_result X509_verify_cert_error_string"),
    ],
)
def test_each_attribute_that_is_read_or_set_exists(make, attributes):
    theirs = make()

    assert [name for name in attributes.split() if not hasattr(theirs, name)] == []


def test_the_first_settings_grant_a_small_window():
    codec, peer = http2.FromClient(wire := Wire(), print, 1000), h2.connection.H2Connection()
    peer.initiate_connection()

    codec.flush()
    peer.receive_data(wire.written)

    assert peer.remote_settings.initial_window_size == 256 * 1024
    assert peer.remote_settings.max_concurrent_streams == 100
    assert peer.remote_settings.max_header_list_size == codec.h2.decoder.max_header_list_size == 2000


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
    codec, peer = http2.FromClient(Wire(), print, 1000), h2.connection.H2Connection()
    peer.initiate_connection()
    peer.update_settings(dict.fromkeys(range(100, 200), 1))

    codec.receive(peer.data_to_send())

    assert max(codec.h2.remote_settings) < 100


def test_a_peer_can_only_shrink_the_encoders_table():
    codec, peer = http2.ToOrigin(Wire()), h2.connection.H2Connection(h2.config.H2Configuration(False))
    peer.initiate_connection()
    for size in (2**30, 100, 4096, 100, 4096):
        peer.update_settings({1: size})

    codec.receive(peer.data_to_send())

    assert codec.h2.encoder.table_size_changes == [100]


def test_none_of_mitmproxys_addons_or_its_master_is_loaded():
    script = "import sys, outgate._server.service; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], text=True, env=clean_environment()
    ).split()

    assert "mitmproxy.http" in loaded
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
