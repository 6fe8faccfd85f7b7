"""The console's routes, who may use each, and how a failure is shown."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from outgate._tasks import Conflict, NoSuchTask
from outgate._web.admin.context import Admin
from outgate._web.console import ROOT, actions, links, pages, sessions
from outgate._web.console.guard import Guard
from outgate._web.console.rendering import render
from outgate_addons.ports import Unavailable
from outgate_policies.model.scope import ScopeError

type Handler = Callable[[Request, sessions.Session], Awaitable[Response]]

_STATUSES = {NoSuchTask: 404, Conflict: 409, ScopeError: 422, Unavailable: 503}


def console_app(admin: Admin) -> Starlette:
    app = Starlette(
        routes=[
            Route("/", _login),
            Route("/", actions.sign_in, methods=["POST"]),
            Mount("/static", StaticFiles(packages=[("outgate._web.console", "static")])),
            _signed_in("GET", "", pages.approvals, "approver"),
            _signed_in("GET", "approvals/{id}", pages.approvals, "approver"),
            _signed_in("POST", "approvals/{id}", actions.answer, "approver"),
            _signed_in("POST", "logout", actions.sign_out, "approver"),
            _signed_in("POST", "pause", actions.pause),
            _signed_in("POST", "resume", actions.resume),
            _signed_in("GET", "decisions", pages.decisions),
            _signed_in("GET", "tasks", pages.tasks),
            _signed_in("GET", "tasks/{id}", pages.task),
            _signed_in("POST", "tasks/{id}/revoke", actions.revoke),
            _signed_in("POST", "tasks/{id}/reset", actions.reset),
        ],
        middleware=[Middleware(Guard, lambda: admin.registry.policy.console_url)],
        exception_handlers=dict.fromkeys((HTTPException, *_STATUSES), _explain),
    )
    app.router.redirect_slashes = False
    app.state.admin = admin
    return app


def _signed_in(method: str, path: str, handler: Handler, *roles: str) -> Route:
    """A route for the admin, and for these roles."""

    async def endpoint(request: Request) -> Response:
        session = await sessions.find(request.app.state.admin, request)
        if session is None:
            # A second click on Sign out finds that the first has worked.
            undone = ", so nothing was done" if method == "POST" and path != "logout" else ""
            wanted = links.wanted_by(path, request)
            return render("login.html", 401, notice=f"You are signed out{undone}.", wanted=wanted)
        request.state.home = session.home
        if session.caller.role not in ("admin", *roles):
            raise await session.caller.forbidden("sees only approvals")
        return await handler(request, session)

    return Route(f"/{{key}}/{path}", endpoint, methods=[method])


async def _login(request: Request) -> Response:
    return render("login.html", wanted=links.wanted_in(request.query_params))


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, problem, headers = error.status_code, error.detail, error.headers
        if problem == HTTPStatus(status).phrase:
            problem = "the console has no such page"
    else:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        problem, headers = str(error) or "this task has expired or been revoked", None
    back = getattr(request.state, "home", f"{ROOT}/")
    response = render("problem.html", status, heading=HTTPStatus(status).phrase, problem=problem, back=back)
    response.headers.update(headers or {})
    return response
