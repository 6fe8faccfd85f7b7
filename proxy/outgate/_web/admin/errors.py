"""Every failure as one shape of JSON. None repeats what was sent, which may be a secret."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.routing import Match

from outgate._tasks import Conflict, NoSuchTask, TooManyTasks
from outgate_addons.ports import Unavailable
from outgate_policies.model.scope_errors import ScopeError, name_field

_MEANINGS = {
    401: "The token is missing or wrong.",
    403: "This token may not do that.",
    404: "It does not exist, or it has ended.",
    408: "The body did not arrive in time.",
    409: "It cannot be changed: it is a standing task, or an approval that has its answer.",
    413: "The body is larger than 1 MiB.",
    422: "The request is invalid. `field` says where.",
    429: "Too many wrong tokens from this address, or too many live tasks.",
    503: "The store or the audit log cannot be used. Try again.",
}


class Problem(BaseModel):
    detail: str
    field: str | None = None


def may_fail(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`, for the OpenAPI document."""
    return {status: {"model": Problem, "description": _MEANINGS[status]} for status in statuses}


def _answer(
    status: int, detail: str, field: str = "", headers: Mapping[str, str] | None = None
) -> JSONResponse:
    return JSONResponse({"detail": detail, "field": field or None}, status, headers)


def _methods(request: Request) -> str:
    """Starlette names only those of the first route that has the path."""

    def takes(method: str) -> bool:
        scope = {**request.scope, "method": method}
        return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)

    return ", ".join(filter(takes, ("GET", "POST", "PATCH", "DELETE")))


async def _explain(request: Request, error: Exception) -> JSONResponse:
    match error:
        case ScopeError():
            return _answer(422, str(error), error.field)
        case RequestValidationError():
            first = error.errors()[0]
            field = name_field(tuple(first["loc"][1:]))
            return _answer(422, f"{field}: {first['msg']}", field)
        case HTTPException(status_code=405):
            return _answer(405, "this route takes another method", headers={"Allow": _methods(request)})
        case HTTPException():
            return _answer(error.status_code, error.detail, headers=error.headers)
        case NoSuchTask():
            return _answer(404, "no live task has this id: it may have expired or been revoked")
        case Conflict():
            return _answer(409, str(error))
        case TooManyTasks():
            return _answer(429, str(error))
        case Unavailable():
            return _answer(503, str(error), headers={"Retry-After": "1"})
    return _answer(500, HTTPStatus(500).phrase)


def explain_errors(app: FastAPI) -> None:
    ours = (ScopeError, NoSuchTask, Conflict, TooManyTasks, Unavailable)
    for kind in (*ours, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _explain)
