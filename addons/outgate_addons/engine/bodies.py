"""Reads a whole request body, within the limits."""

import asyncio
import io

from outgate_addons.engine.wire import Incoming
from outgate_addons.exchange.accounts import NO_ROOM
from outgate_addons.exchange.faults import ClientGone, Refused
from outgate_addons.exchange.state import Exchange
from outgate_policies.model.verdict import Objection, Reason

# A request that is refused anyway is read this far, for the scan.
REFUSED_BODY_BYTES = 64 * 1024
_PROGRESS_BYTES = 64 * 1024

_TOO_LARGE = Objection(Reason.TOO_LARGE, "The body is past limits.request_body_bytes.")
_TOO_SLOW = Objection(Reason.RATE_LIMITED, "The body arrived more slowly than limits.request_seconds allows.")
_CUT_SHORT = Objection(Reason.UNSUPPORTED_PROTOCOL, "The client left before the end of the body.")


async def read_body(exchange: Exchange, incoming: Incoming, limit: int) -> tuple[bytes, Objection | None]:
    """The body, or as much as was read and why it stops there."""
    size = incoming.head.body_size
    if size == 0:
        return b"", None
    if size and size > limit:
        return incoming.take(), _TOO_LARGE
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
        while not incoming.ended and not defect:
            chunk = await incoming.read(max(deadline - clock(), 0.001))
            body.write(chunk)
            if body.tell() > limit:
                defect = _TOO_LARGE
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
