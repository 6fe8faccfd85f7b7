"""Links, calls and the pool's queue, on an event loop but with no socket."""

import asyncio
import itertools
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from outgate_addons.engine.wire import Call, ClientLink, http1, link, pool
from outgate_addons.engine.wire.codec import Codec
from outgate_addons.exchange.faults import Refused
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request


def connected(made):
    made.connection_made(Mock(is_closing=lambda: False, get_extra_info=lambda _: None))
    return made


async def until(holds):
    async with asyncio.timeout(20):
        while not holds():
            await asyncio.sleep(0)


@pytest.mark.parametrize(("cost", "at_once"), [(0, 256), (0.006, 64)])
def test_a_read_that_is_costly_to_parse_gives_way_and_loses_nothing(monkeypatch, cost, at_once):
    monkeypatch.setattr(link, "time", SimpleNamespace(thread_time=itertools.count(0, cost).__next__))

    async def main():
        made, parsed, data = connected(link.Link()), bytearray(), bytes(range(251)) * 1044 + bytes(100)
        made.http = Codec(made)
        made.http.receive = parsed.extend

        made.data_received(data)

        assert (len(parsed), made.paused) == (at_once * 1024, bool(cost))
        await until(lambda: not made.paused)
        assert parsed == data

    asyncio.run(main())


@pytest.mark.parametrize(("header", "waits"), [(b"close", True), (b"keep-alive", False)])
def test_only_nodes_handshake_is_answered_late(header, waits):
    async def main():
        async def request(incoming):
            made.open_tunnel(incoming)

        made = connected(ClientLink(Mock(limits=Limits(), request=request), None))
        made.data_received(b"CONNECT a.example:443 HTTP/1.1\r\nProxy-Connection: " + header + b"\r\n\r\n")
        await until(lambda: made.http is None)

        made.data_received(b"\x16\3\1\0\0")  # an empty record, which closes the link once it is read

        assert made.closed != waits
        await until(lambda: made.closed)

    asyncio.run(main())


@pytest.mark.parametrize("is_sent", [False, True])
def test_a_post_goes_again_only_if_its_connection_closed_before_it_was_sent(is_sent):
    async def main():
        made = connected(link.Link())
        made.route = Mock(is_relayed=False, origin=Mock(authority="a.example"))
        call = made.streams[2] = Call(made, http1.ToOrigin(made), 2)
        made.loop.call_soon(made.abort) if is_sent else made.abort()

        with pytest.raises(Refused):
            await call.send(Request.make("POST", "https://a.example/"), 20)

        assert call.unheard != is_sent

    asyncio.run(main())


def test_tiny_frames_are_kept_together():
    async def main():
        made = connected(link.Link())
        call = Call(made, http1.ToOrigin(made), 1)
        for _ in range(10_000):
            call.receive(b"ab")

        assert len(call._chunks) < 30 and call.take() == b"ab" * 10_000

    asyncio.run(main())


def test_a_free_connection_wakes_one_waiter_and_one_that_leaves_passes_its_turn_on():
    async def main():
        group = pool._Group([Mock(is_http2=False, streams={1: None}) for _ in range(16)])
        waiters = [asyncio.create_task(group.wait(60, first=False)) for _ in range(4)]
        await until(lambda: len(group.waiting) == 4)

        group.links[0].streams = {}
        group.wake()
        waiters[0].cancel()
        await asyncio.wait_for(waiters[1], 20)

        assert len(group.waiting) == 2
        with pytest.raises(Refused):
            await group.wait(0.001, first=True)

    asyncio.run(main())
