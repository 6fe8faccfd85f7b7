"""The two applications, and the OpenAPI document."""

from collections.abc import Iterable
from typing import Any

from fastapi import APIRouter, FastAPI

from outgate._web.admin import approvals, events, pause, probes, tasks
from outgate._web.admin.context import Admin, allow
from outgate._web.admin.errors import explain_errors
from outgate._web.console import mount_console
from outgate_policies.model.scope import ScopeSpec

ROUTERS = (probes.router, tasks.router, pause.router, events.router, approvals.router)


def admin_app(admin: Admin) -> FastAPI:
    app = _app(ROUTERS)
    app.state.admin = admin

    @app.get("/openapi.json", dependencies=[allow("launcher", "approver")])
    async def document() -> dict[str, Any]:
        return openapi()

    mount_console(app)
    return app


def probes_app(admin: Admin) -> FastAPI:
    """Only the routes that need no token, for `--metrics-listen`."""
    app = _app([probes.router])
    app.state.admin = admin
    return app


def openapi() -> dict[str, Any]:
    document = _app(ROUTERS).openapi()
    scope = ScopeSpec.model_json_schema(ref_template="#/components/schemas/{model}")
    document["components"]["schemas"] |= scope.pop("$defs") | {"ScopeSpec": scope}
    return document


def _app(routers: Iterable[APIRouter]) -> FastAPI:
    app = FastAPI(
        title="Outgate admin API",
        version="1",
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    explain_errors(app)
    for router in routers:
        app.include_router(router)
    return app
