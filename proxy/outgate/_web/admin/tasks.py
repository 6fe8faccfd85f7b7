"""Creating, showing, changing, resetting and revoking tasks."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Request, Response

from outgate._web.admin.context import Caller, Service, allow, read_json
from outgate._web.admin.errors import may_fail
from outgate._web.admin.views import NewTask, Task, TaskList, show
from outgate_policies.model.scope import parse_scope

router = APIRouter(prefix="/v1/tasks", tags=["tasks"], responses=may_fail(401, 403, 429, 503))

Operator = Annotated[Caller, allow()]
Launcher = Annotated[Caller, allow("launcher")]

_LAUNCHER_KEYS = {"profile", "own_text", "canaries"}
_TAKES_SCOPE = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/ScopeSpec"}}},
    }
}


@router.post("", status_code=201, responses=may_fail(408, 413, 422), openapi_extra=_TAKES_SCOPE)
async def create_task(request: Request, response: Response, admin: Service, caller: Launcher) -> NewTask:
    """Create a task. The launcher token names a profile, and may add only `own_text` and `canaries`."""
    spec, launched = parse_scope(await read_json(request)), caller.role == "launcher"
    if launched and (spec.profile is None or spec.model_fields_set - _LAUNCHER_KEYS):
        raise await caller.forbidden("must name a `profile`, and may add only `own_text` and `canaries`")
    async with caller.acting("create_task", profile=spec.profile, keys=sorted(spec.model_fields_set)) as log:
        task, token = await admin.registry.create(spec, launched=launched, announce=log)
    response.headers.update({"Location": f"/v1/tasks/{task.id}", "Cache-Control": "no-store"})
    return NewTask(**dict(show(task, admin.registry)), token=token, proxy_url=admin.proxy_url(task.id, token))


@router.get("", response_model=TaskList)
async def list_tasks(admin: Service, caller: Operator) -> Response:
    """Every live task, oldest first."""
    shown = []
    for task in await admin.registry.tasks():
        shown.append(show(task, admin.registry).model_dump_json())
        if len(shown) % 50 == 0:
            await asyncio.sleep(0)
    return Response(f'{{"tasks":[{",".join(shown)}]}}', media_type="application/json")


@router.get("/{id}", responses=may_fail(404, 422))
async def show_task(id: str, admin: Service, caller: Operator) -> Task:
    """One live task."""
    return show(await admin.registry.get(id), admin.registry)


@router.patch("/{id}", responses=may_fail(404, 408, 409, 413, 422), openapi_extra=_TAKES_SCOPE)
async def update_task(id: str, request: Request, admin: Service, caller: Operator) -> Task:
    """Replace the keys that the body names. The task's `ttl_seconds` is counted from now."""
    keys = parse_scope(await read_json(request))
    async with caller.acting("update_task", keys=sorted(keys.model_fields_set)) as log:
        return show(await admin.registry.update(id, keys, announce=log), admin.registry)


@router.delete("/{id}", status_code=204, responses=may_fail(404, 409, 422))
async def revoke_task(id: str, admin: Service, caller: Launcher) -> None:
    """End the task and its connections. The launcher token may revoke only the tasks that it created."""
    if caller.role == "launcher" and not (await admin.registry.get(id)).stored.launched:
        raise await caller.forbidden("may revoke only the tasks that it created")
    async with caller.acting("revoke_task") as log:
        await admin.registry.revoke(id, announce=log)


@router.post("/{id}/reset", responses=may_fail(404, 422))
async def reset_task(id: str, admin: Service, caller: Operator) -> Task:
    """Forget what the task has read, lift its freeze, and take back the origins that a human added."""
    async with caller.acting("reset_task") as log:
        return show(await admin.registry.reset(id, announce=log), admin.registry)
