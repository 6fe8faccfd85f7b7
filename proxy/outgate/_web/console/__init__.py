"""The console: the admin port's pages for people. All but this file is loaded at the first visit."""

import asyncio
from importlib import import_module

from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount, Route
from starlette.types import Receive, Scope, Send

ROOT = "/console"


def mount_console(app: Starlette) -> None:
    """`app.state.admin` is the service that the pages show."""
    console: Starlette | None = None

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal console
        if console is None:
            module = await asyncio.to_thread(import_module, f"{__name__}.app")
            console = module.console_app(app.state.admin)
        await console(scope, receive, send)

    for entrance in ("/", ROOT):
        app.routes.append(Route(entrance, RedirectResponse(f"{ROOT}/"), methods=["GET"]))
    app.routes.append(Mount(ROOT, serve))
