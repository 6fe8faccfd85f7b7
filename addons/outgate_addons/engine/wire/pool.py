"""One task's connections to origins. No other task can get at them."""

import asyncio
import ssl
from collections import deque
from dataclasses import dataclass, field

from outgate_addons.engine.wire.call import Call
from outgate_addons.engine.wire.route import Route
from outgate_addons.engine.wire.upstream import Upstream
from outgate_addons.exchange.faults import Refused
from outgate_policies.model.limits import Limits
from outgate_policies.model.verdict import Reason

_IDLE_SECONDS = 30
_KEPT_LINKS = 64
# An HTTP/2 client's hundred streams must not become a hundred connections to an HTTP/1 origin.
_FAN_OUT = 16
_LEAST_SECONDS_PER_ADDRESS = 2


@dataclass(slots=True)
class _Group:
    """The connections that could serve the same request."""

    links: list[Upstream] = field(default_factory=list)
    dialling: int = 0
    waiting: deque[asyncio.Future[Refused | None]] = field(default_factory=deque)
    changes: int = 0

    def wake(self, failure: Refused | None = None) -> None:
        """Only as many as may find room, or a long queue would be gone through once for each request."""
        self.changes += 1
        room = len(self.waiting)
        if room and self.links and not self.links[-1].is_http2:
            room = max(_FAN_OUT - self.dialling - sum(bool(link.streams) for link in self.links), 1)
        while room and self.waiting:
            if not (waiter := self.waiting.popleft()).done():
                waiter.set_result(failure)
                room -= 1

    async def wait(self, seconds: float, *, first: bool) -> None:
        """Until there may be room. Raises Refused if the dial fails, or nothing changes for that long."""
        waiter: asyncio.Future[Refused | None] = asyncio.get_running_loop().create_future()
        (self.waiting.appendleft if first else self.waiting.append)(waiter)
        try:
            seen = None
            while not waiter.done() and seen != self.changes:
                seen = self.changes
                await asyncio.wait([waiter], timeout=seconds)
        except asyncio.CancelledError:
            if not waiter.cancel():
                self.wake()  # its turn had come, and goes to the next
            raise
        if waiter.cancel():
            detail = "Every connection to the origin was busy for limits.response_seconds."
            raise Refused(Reason.UPSTREAM_FAILURE, detail, 504)
        if failure := waiter.result():
            raise Refused.of(failure.objection)


def _key(route: Route) -> object:
    return route.origin, route.trust, route.parent, route.http2, route.is_relayed


class Pool:
    def __init__(self) -> None:
        self._groups: dict[object, _Group] = {}
        self._links: set[Upstream] = set()

    async def call(self, route: Route, limits: Limits) -> Call:
        """A stream on a connection to one of the route's addresses."""
        key, has_waited = _key(route), False
        while True:
            group = self._groups.get(key) or self._groups.setdefault(key, _Group())
            # An open connection serves only while its address still passes the check.
            usable = [link for link in group.links if link.address in (route.addresses or (None,))]
            for link in reversed(usable):
                if link.has_room:
                    return link.call()
            http1 = bool(usable) and not usable[-1].is_http2
            if not route.http2 or not (len(usable) + group.dialling >= _FAN_OUT if http1 else group.dialling):
                return (await self._dial(route, group, limits)).call()
            await group.wait(limits.response_seconds, first=has_waited)
            has_waited = True

    def close(self) -> None:
        for link in list(self._links):
            link.abort()

    async def _dial(self, route: Route, group: _Group, limits: Limits) -> Upstream:
        failure = None
        group.dialling += 1
        try:
            link = await self._first_to_answer(route, limits.connect_seconds)
            group.links.append(link)
            self._links.add(link)
            return link
        except Refused as refused:
            failure = None if group.links else refused
            raise
        finally:
            group.dialling -= 1
            self._tidy(route, group, failure)

    async def _first_to_answer(self, route: Route, seconds: float) -> Upstream:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        addresses = route.addresses or (None,)
        peer = "parent proxy" if route.parent else "origin"
        failure = Refused(Reason.UPSTREAM_FAILURE, f"The {peer} could not be reached.")
        for tried, address in enumerate(addresses):
            left = deadline - loop.time()
            share = max(left / (len(addresses) - tried), min(left, _LEAST_SECONDS_PER_ADDRESS))
            try:
                async with asyncio.timeout(share):
                    return await Upstream.dial(route, address, self._changed)
            except TimeoutError:
                failure = Refused(
                    Reason.UPSTREAM_FAILURE,
                    f"Connecting to the {peer} took longer than limits.connect_seconds.",
                    504,
                )
            except Refused as refused:
                failure = refused
            except ssl.SSLError:
                failure = Refused(
                    Reason.UPSTREAM_FAILURE, "TLS with the parent proxy failed: see upstream_ca."
                )
            except OSError:
                pass
        raise failure

    def _changed(self, link: Upstream) -> None:
        if link not in self._links:
            return
        group = self._groups[_key(link.route)]
        if link.closed:
            self._links.remove(link)
            group.links.remove(link)
        elif not link.streams:
            if link.retired or (len(self._links) > _KEPT_LINKS and not group.waiting):
                link.close()
                return
            link.expire_in(_IDLE_SECONDS)
        self._tidy(link.route, group)

    def _tidy(self, route: Route, group: _Group, failure: Refused | None = None) -> None:
        group.wake(failure)
        if not group.links and not group.dialling:
            self._groups.pop(_key(route), None)
