"""The kill switch."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from outgate._tasks.pause import PausedAgain
from outgate._web.admin.context import Admin, Caller, Service, allow
from outgate._web.admin.errors import may_fail

router = APIRouter(prefix="/v1/pause", tags=["pause"], responses=may_fail(401, 403, 429, 503))


class Pause(BaseModel):
    paused: bool
    since: datetime | None = Field(description="When the pause began.")


@router.get("", dependencies=[allow("launcher", "approver")])
async def show_pause(admin: Service) -> Pause:
    """Whether all tasks are paused."""
    await admin.registry.pause.follow()
    return _show(admin)


@router.put("")
async def pause(admin: Service, caller: Annotated[Caller, allow()]) -> Pause:
    """Stop all tasks on all replicas, and close their connections. After a 503, this replica is paused."""
    await caller.pause()
    return _show(admin)


@router.delete("", responses=may_fail(409))
async def resume(admin: Service, caller: Annotated[Caller, allow()]) -> Pause:
    """Lift the pause, if there is one."""
    try:
        await caller.resume()
    except PausedAgain:
        raise HTTPException(409, "someone else changed the pause at the same moment: check it") from None
    return _show(admin)


def _show(admin: Admin) -> Pause:
    state = admin.registry.pause.state
    since = datetime.fromtimestamp(round(state.since, 3), UTC) if state.since else None
    return Pause(paused=state.paused, since=since)
