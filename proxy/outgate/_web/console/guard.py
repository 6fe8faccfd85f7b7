"""What every request to the console must show, and what every answer carries."""

import ipaddress
import os
import re
from collections.abc import Callable

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outgate_policies.model.origins import origin_of

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    # A page's address holds half of the session. With no-referrer, forms would send `Origin: null`.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_UNKNOWN_NAME = (
    "The console does not answer to this host name. Open it by IP address or as localhost, "
    "or add the name to OUTGATE_CONSOLE_HOSTS and restart Outgate."
)
_OTHER_SITE = "The console takes this request only from its own pages."


class Guard:
    def __init__(self, app: ASGIApp, console_url: Callable[[], str | None]) -> None:
        self._app, self._console_url = app, console_url
        named = os.environ.get("OUTGATE_CONSOLE_HOSTS", "").replace(",", " ").split()
        self._names = {"localhost", *(_host(name.rpartition("://")[2].rstrip("/")) for name in named)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app, headers = self._app, Headers(scope=scope)
        if not self._is_ours(_host(headers.get("host", ""))):
            app = PlainTextResponse(_UNKNOWN_NAME, 421)
        elif scope["method"] not in ("GET", "HEAD") and not _is_same_origin(headers):
            app = PlainTextResponse(_OTHER_SITE, 403)
        await app(scope, receive, send_guarded)

    def _is_ours(self, host: str) -> bool:
        """Whoever owns any other name can point it at this port, and their page would then be same-origin."""
        try:
            ipaddress.ip_address(host.strip("[]"))
        except ValueError:
            own = origin_of(self._console_url() or "")
            return host in self._names or (own is not None and host == own.host)
        return True


def _host(authority: str) -> str:
    return re.sub(r":\d*$", "", authority).lower().removesuffix(".")


def _is_same_origin(headers: Headers) -> bool:
    """Not same-site, which takes in every other port. Over plain HTTP a browser may send only Origin."""
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    host = headers.get("host")
    return headers.get("origin") in (f"http://{host}", f"https://{host}")
