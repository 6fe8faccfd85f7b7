"""No frame of a client's reaches the origin unscanned."""

import socket
import zlib

import pytest

from tests.addons.raw import (
    BINARY,
    CLOSE,
    PING,
    PONG,
    TEXT,
    frame,
    handshake,
    leaks,
    open_websocket,
    outputs,
    read_frame,
    watched,
)
from tests.support import eventually, reason

OFFER = "Sec-WebSocket-Extensions: permessage-deflate"
HARMLESS = b"monitors"


@pytest.fixture(scope="module")
def chat(lab):
    return lab.site("chat.example")


def fragments(text):
    rest = b"".join(frame(0, bytes([letter]), fin=False) + frame(PING) for letter in text[1:])
    return frame(TEXT, text[:1], fin=False) + rest + frame(0)


def deflated(text):
    packer = zlib.compressobj(wbits=-15)
    return frame(TEXT, (packer.compress(text * 3) + packer.flush(zlib.Z_SYNC_FLUSH))[:-4], rsv=4)


# The frames that carry a text, and what becomes of a harmless one.
FRAMES = {
    "text": (lambda text: frame(TEXT, text), "passed"),
    "binary": (lambda text: frame(BINARY, b"\xff" + text), "passed"),
    "fragments": (fragments, "passed"),
    "close reason": (lambda text: frame(CLOSE, b"\x03\xe8" + text), "passed"),
    "ping": (lambda text: frame(PING, text), "dropped"),
    "pong": (lambda text: frame(PONG, text), "dropped"),
    "compressed": (deflated, "refused"),
    "reserved bit": (lambda text: frame(BINARY, b"\xff" + text, rsv=1), "refused"),
    "invalid text": (lambda text: frame(TEXT, text + b"\xff"), "refused"),
    "invalid close code": (lambda text: frame(CLOSE, b"\x00\x01" + text), "refused"),
    "stray continuation": (lambda text: frame(0, text), "refused"),
    "unfinished message": (lambda text: frame(TEXT, text, fin=False) + frame(CLOSE), "refused"),
    "unmasked": (lambda text: bytes([0x81, len(text)]) + text, "refused"),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_canary_in_a_frame_is_counted_once_and_closes_the_socket(proxy, chat, kind):
    task, canary = watched(proxy, chat)
    wire = open_websocket(task, chat, OFFER)

    with leaks(proxy, 1):
        assert wire.send(FRAMES[kind][0](canary.encode())).read_to_end().endswith(b"outgate: canary")

    eventually(lambda: chat.requests[0].connection.closed)
    assert not chat.messages and not chat.saw(canary[:8])
    assert task.event(reason="canary")["type"] == "websocket"
    assert canary not in outputs(proxy)


@pytest.mark.parametrize("kind", FRAMES)
def test_a_harmless_frame_is_passed_dropped_or_refused(proxy, chat, kind):
    (frames, fate), (task, _) = FRAMES[kind], watched(proxy, chat)
    wire = open_websocket(task, chat, OFFER)

    answer = wire.send(frames(HARMLESS) + frame(CLOSE, b"\x03\xe8")).read_to_end()

    eventually(lambda: chat.requests[0].connection.closed)
    assert answer.endswith(b"outgate: unsupported_protocol") == (fate == "refused")
    assert chat.saw(HARMLESS) == (fate == "passed")


def test_compression_is_never_offered_to_the_origin(proxy, chat):
    websocket = proxy.task(origins=[chat.origin]).websocket(chat, compression="deflate")

    websocket.send("hello")

    assert websocket.recv(20) == "hello"
    assert "sec-websocket-extensions" not in chat.requests[0].headers


def test_a_ping_is_answered_with_its_own_payload(proxy, chat):
    wire = open_websocket(proxy.task(origins=[chat.origin]), chat)

    assert read_frame(wire.send(frame(PING, HARMLESS))) == (PONG, HARMLESS)


def test_a_frame_sent_before_the_handshake_is_answered_is_scanned(proxy, chat):
    task, canary = watched(proxy, chat)

    with leaks(proxy, 1):
        task.tls(chat).send(handshake(chat).encode() + frame(TEXT, canary)).read_to_end()

    assert not chat.saw(canary)


def test_half_a_message_is_scanned_when_the_client_leaves(proxy, chat):
    task, canary = watched(proxy, chat)

    with leaks(proxy, 1):
        open_websocket(task, chat).send(frame(TEXT, canary, fin=False)).socket.shutdown(socket.SHUT_WR)

    assert not chat.saw(canary)


def test_an_origin_cannot_switch_to_a_protocol_that_nothing_reads(proxy, chat):
    switch = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    chat.route("/switch", lambda request: request.connection.send(switch))

    assert reason(proxy.task(origins=[chat.origin]).get(chat.url("/switch"))) == "upstream_failure"
