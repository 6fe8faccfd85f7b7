"""Reads a request's body: whole and within the limits, or as a stream to an unscanned origin."""

import asyncio
import io
from collections.abc import AsyncIterator
from dataclasses import replace

from outgate_addons.checks import Checks
from outgate_addons.engine.wire import Incoming
from outgate_addons.exchange.accounts import LONG_BODY, NO_ROOM
from outgate_addons.exchange.faults import ClientGone, Refused
from outgate_addons.exchange.state import Exchange
from outgate_policies.leaks.patterns.credentials import key_headers
from outgate_policies.model.messages import Headers, Request
from outgate_policies.model.verdict import Objection, Reason

# A request that is refused anyway is read this far, for the scan.
REFUSED_BODY_BYTES = 64 * 1024
_PROGRESS_BYTES = 64 * 1024
_START_BYTES = 1024 * 1024
_HELD_BACK = 1024
"""Longer than any of Outgate's own tokens, so that none is sent in part before it is seen."""

_TOO_SLOW = Objection(Reason.RATE_LIMITED, "The body arrived more slowly than limits.request_seconds allows.")
_CUT_SHORT = Objection(Reason.UNSUPPORTED_PROTOCOL, "The client left before the end of the body.")


async def read_body(
    exchange: Exchange, incoming: Incoming, limit: int, *, start_only: bool
) -> tuple[bytes, Objection | None]:
    """The body, or as much as was read and why it stops there."""
    size = incoming.head.body_size
    if size == 0:
        return b"", None
    if start_only:
        size, limit = None, 2 * _START_BYTES
    if size and size > limit:
        return incoming.take(), LONG_BODY
    # A stated size is reserved at once, so that of several large uploads some finish, rather than none.
    if size and not exchange.hold(size):
        exchange.free()
        return incoming.take(), NO_ROOM
    if any(name.lower() == b"expect" for name, _ in incoming.head.fields) and not incoming.buffered:
        incoming.invite_body()

    body, defect = io.BytesIO(), None
    clock, seconds = asyncio.get_running_loop().time, exchange.limits.request_seconds
    deadline, milestone = clock() + seconds, _PROGRESS_BYTES
    try:
        while not (incoming.ended or defect or (start_only and body.tell() >= _START_BYTES)):
            chunk = await incoming.read(max(deadline - clock(), 0.001))
            body.write(chunk)
            if body.tell() > limit:
                defect = LONG_BODY
            elif not size and not exchange.hold(len(chunk)):
                defect = NO_ROOM
            elif body.tell() >= milestone:
                deadline, milestone = clock() + seconds, body.tell() + _PROGRESS_BYTES
    except TimeoutError:
        defect = _TOO_SLOW
    except ClientGone:
        defect = _CUT_SHORT
    except Refused as refused:
        defect = refused.objection
    return body.getvalue(), defect


def may_stream(exchange: Exchange) -> bool:
    """Its start decides, so the account must be named in the head and not somewhere in the body."""
    request = exchange.request
    if exchange.standing or request.defect or not exchange.account.task:
        return False
    return request.origin in exchange.task.scope.unscanned and bool(key_headers(request))


def streamed(
    checks: Checks, exchange: Exchange, incoming: Incoming, request: Request, read: int
) -> tuple[Request, AsyncIterator[bytes]]:
    """The request with the start of its body, of which `read` bytes came from the client, and the rest."""
    fields = [field for field in request.headers.fields if field[0] != b"Content-Length"]
    if (size := incoming.head.body_size) is not None:
        fields.append((b"Content-Length", b"%d" % (size - read + len(request.body))))

    async def rest(held: bytes) -> AsyncIterator[bytes]:
        while held or not incoming.ended:
            try:
                held += await incoming.read(exchange.limits.request_seconds)
            except TimeoutError:
                raise Refused.of(_TOO_SLOW) from None
            trial = await checks.judge(
                exchange, replace(exchange.request, kind="message", body=held, extras=())
            )
            if not trial.verdict.passes:
                exchange.adopt(trial)
            exchange.require(incoming.head.defect)
            cut = len(held) if incoming.ended else max(len(held) - _HELD_BACK, 0)
            yield held[:cut]
            held = held[cut:]

    start = replace(request, headers=Headers(fields), body=request.body[:-_HELD_BACK])
    return start, rest(request.body[-_HELD_BACK:])
