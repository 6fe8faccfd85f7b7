"""The codecs alone, with no socket: wherever the bytes are cut, and against h11 and h2 as peers."""

import asyncio
from itertools import pairwise

import h2.connection
import h2.events
import h11
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from outgate_addons.engine.wire import http1, http2
from outgate_addons.engine.wire.framing import BAD_FRAMING
from outgate_addons.exchange.deadline import within
from tests.addons.raw import Wire

CUTS = st.lists(st.integers(0, 400), max_size=12)
CHUNKS = st.lists(st.binary(min_size=1, max_size=40) | st.just(b"0\r\n\r\n"), max_size=5)
CHUNKED = b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"


def feed(codec, data, cuts=()):
    edges = [0, *sorted(cuts), len(data)]
    for start, end in pairwise(edges):
        if data[start:end] and not codec.wire.closed:
            codec.receive(data[start:end])


def from_client():
    return http1.FromClient(wire := Wire(), wire.on_request, 1000), wire


def to_origin(method=b"GET"):
    codec = http1.ToOrigin(wire := Wire())
    wire.on_request(1)
    codec.send_request(1, method, b"/", [])
    codec.send_end(1)
    return codec, wire


def framing(chunks, is_chunked):
    return ("Transfer-Encoding", "chunked") if is_chunked else ("Content-Length", str(len(b"".join(chunks))))


@seed(1)
@given(CHUNKS, st.booleans(), CUTS)
def test_a_request_ends_where_its_sender_ended_it(chunks, is_chunked, cuts):
    client, (codec, wire) = h11.Connection(h11.CLIENT), from_client()
    head = h11.Request(method="POST", target="/", headers=[("Host", "a"), framing(chunks, is_chunked)])
    sent = b"".join(map(client.send, [head, *(h11.Data(data=one) for one in chunks), h11.EndOfMessage()]))

    feed(codec, sent + b"GET /next HTTP/1.1\r\n\r\n", cuts)

    [first] = wire.streams.values()
    assert (first.body, first.ended, first.head.defect) == (b"".join(chunks), True, None)
    codec.send_reply(1, 200, b"OK", [])
    codec.send_data(1, b"answer")
    codec.send_end(1)
    client.receive_data(wire.written)
    assert [type(client.next_event()) for _ in range(3)] == [h11.Response, h11.Data, h11.EndOfMessage]
    assert wire.streams[2].head.target == b"/next"


@seed(2)
@given(CHUNKS, st.booleans(), CUTS)
def test_a_response_ends_where_its_origin_ended_it(chunks, is_chunked, cuts):
    origin, (codec, wire) = h11.Connection(h11.SERVER), to_origin()
    origin.receive_data(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    origin.next_event()
    hint = h11.InformationalResponse(status_code=103, headers=[])
    head = h11.Response(status_code=200, headers=[framing(chunks, is_chunked)])
    messages = [hint, head, *(h11.Data(data=one) for one in chunks), h11.EndOfMessage()]

    feed(codec, b"".join(map(origin.send, messages)), cuts)

    call = wire.streams[1]
    assert (call.reply.status, call.body, call.ended, wire.closed) == (200, b"".join(chunks), True, False)


@pytest.mark.parametrize(
    "body",
    [
        b"1\nX\r\n0\r\n\r\n",
        b"+1\r\nX\r\n",
        b"0x1\r\nX\r\n",
        b"1\r\nXX\r\n0\r\n\r\n",
        b"1\r\nX\n0\r\n\r\n",
        b"0\r\nX\r\n\r\n",
        b"1_0\r\nX",
    ],
)
def test_a_broken_chunk_is_kept_for_the_scan_and_nothing_after_it_is_a_request(body):
    codec, wire = from_client()

    feed(codec, CHUNKED + body + b"GET /next HTTP/1.1\r\n\r\n")
    codec.send_reply(1, 400, b"", [])
    codec.send_end(1)

    [request] = wire.streams.values()
    assert request.head.defect is BAD_FRAMING and wire.closed
    assert b"X" in request.body + request.head.raw and b"/next" in request.head.raw


@pytest.mark.parametrize(
    "fields",
    [
        b"Content-Length: 1\r\nContent-Length: 1",
        b"Content-Length: 1\r\nTransfer-Encoding: chunked",
        b"Content-Length: +1",
        b"Content-Length: 01",
        b"Content-Length : 1",
        b"Transfer-Encoding: gzip, chunked",
        b"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        b"A: 1\r\n Content-Length: 1",
        b": 1",
    ],
)
def test_framing_that_could_be_read_two_ways_is_a_defect(fields):
    codec, wire = from_client()

    feed(codec, b"POST / HTTP/1.1\r\n" + fields + b"\r\n\r\nX")

    assert (wire.streams[1].head.defect, wire.streams[1].head.raw) == (BAD_FRAMING, b"X")


@pytest.mark.parametrize("cuts", [(), (40,)])
def test_an_answer_that_nobody_asked_for_ends_the_connection(cuts):
    codec, wire = to_origin()
    answer = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

    feed(codec, answer + answer, cuts)

    assert wire.closed and wire.streams[1].body == b"ok"


@pytest.mark.parametrize(("length", "is_closed"), [(b"0", False), (b"5", True)])
def test_a_body_that_may_follow_a_204_ends_the_connection(length, is_closed):
    codec, wire = to_origin()

    feed(codec, b"HTTP/1.1 204 No Content\r\nContent-Length: " + length + b"\r\n\r\n")

    assert (wire.streams[1].ended, wire.streams[1].reply.fields, wire.closed) == (True, [], is_closed)


def test_only_a_body_with_no_length_ends_with_the_connection():
    for fields, is_whole in ((b"", True), (b"Content-Length: 9\r\n", False)):
        codec, wire = to_origin()

        feed(codec, b"HTTP/1.1 200 OK\r\n" + fields + b"\r\npart")
        codec.end_of_input()

        assert (wire.streams[1].body, wire.streams[1].ended) == (b"part", is_whole)


def test_an_http2_answer_waits_for_the_clients_window_and_its_trailers_come_last():
    wire, client = Wire(), h2.connection.H2Connection()
    codec, body, seen = http2.FromClient(wire, wire.on_request, 1000), bytes(200_000), []
    client.initiate_connection()
    client.send_headers(
        1, [(":method", "GET"), (":scheme", "https"), (":authority", "a"), (":path", "/")], True
    )
    codec.receive(client.data_to_send())

    codec.send_reply(1, 200, b"", [(b"X-Long", b"x" * 300)])
    codec.send_data(1, body)
    codec.send_end(1, [(b"grpc-status", b"0")])

    assert codec.is_held(1)
    for _ in range(20):
        codec.flush()
        arrived, wire.written = client.receive_data(wire.written), b""
        for event in arrived:
            if isinstance(event, h2.events.DataReceived):
                client.acknowledge_received_data(event.flow_controlled_length, 1)
        seen += [event for event in arrived if getattr(event, "stream_id", 0) == 1]
        codec.receive(client.data_to_send())
    head, *data, trailers, end = seen
    assert head.headers == [(b":status", b"200"), (b"x-long", b"x" * 300)]
    assert b"".join(event.data for event in data) == body and not codec.is_held(1)
    assert trailers.headers == [(b"grpc-status", b"0")] and isinstance(end, h2.events.StreamEnded)


def test_a_step_within_a_time_limit_ends_as_it_would_without_one():
    async def step(turns, outcome):
        for _ in range(turns):
            await asyncio.sleep(0)
        return 1 / outcome

    async def main():
        assert [await within(60, step(turns, 2)) for turns in (0, 3)] == [0.5, 0.5]
        for turns in (0, 3):
            with pytest.raises(ZeroDivisionError):
                await within(60, step(turns, 0))
        never = asyncio.Future()
        with pytest.raises(TimeoutError):
            await within(0.001, asyncio.wait_for(never, None))
        assert never.cancelled()

    asyncio.run(main())
