"""Paging through recent events."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from outgate._web.admin.context import Service, allow
from outgate._web.admin.errors import may_fail

router = APIRouter(tags=["events"], responses=may_fail(401, 403, 422, 429, 503))

_PAGE = 1000


class EventQuery(BaseModel):
    # A mistyped filter would otherwise pass every task's events off as one task's.
    model_config = ConfigDict(extra="forbid")

    task: str = Field("", max_length=256, description="Only this task's. It may have ended.")
    after: str = Field("", pattern="^[0-9]{0,18}$", description="The `next` of an earlier page.")
    limit: int = Field(_PAGE, ge=1, description=f"A page never holds more than {_PAGE}.")


class EventPage(BaseModel):
    events: list[dict[str, Any]]
    next: str = Field(description="Pass it as `after`. An empty page gives one too, to poll with.")


@router.get("/v1/events", response_model=EventPage, dependencies=[allow()])
async def list_events(admin: Service, query: Annotated[EventQuery, Query()]) -> Response:
    """Events, oldest first."""
    after = int(query.after or 0)
    found = await admin.store.events(query.task or None, after, min(query.limit, _PAGE))
    lines, last = b",".join(line.strip() for _, line in found), found[-1][0] if found else after
    return Response(b'{"events":[%b],"next":"%d"}' % (lines, last), media_type="application/json")
