"""What the two clients and the command line share: where the admin API is, and what its answers mean."""

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from outgate._base.errors import UsageError
from outgate._base.state import default_state_dir, read_admin_token

PAGE = 1000
_THIS_MACHINE = ("127.0.0.1", "::1", "localhost", "0.0.0.0", "::")


class OutgateError(Exception):
    """The admin API refused a call, or could not be reached."""

    def __init__(self, message: str, status: int | None = None, field: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status. None if there was no answer."""
        self.field = field
        """With status 422, the key that is wrong, such as `origins[0]`."""


def options(
    url: str | None, token: str | None, timeout: float, state_dir: Path | None = None
) -> dict[str, Any]:
    """The arguments of an httpx client for the admin API."""
    url = url or _variable("OUTGATE_ADMIN_URL") or _variable("OUTGATE_ADMIN_LISTEN") or "127.0.0.1:8081"
    try:
        base = httpx.URL(url.strip() if "://" in url else f"http://{url.strip()}")
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host or base.userinfo or (base.port or 0) > 65535:
        raise OutgateError("the admin API's address must look like http://127.0.0.1:8081")
    if token is None:
        token = _variable("OUTGATE_ADMIN_TOKEN") or _variable("OUTGATE_LAUNCHER_TOKEN")
        token = token or _stored_token(base, state_dir)
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise OutgateError("the token is empty, or holds a space or a character that is not ASCII")
    verify = httpx.create_ssl_context(trust_env=base.scheme == "https")
    # Not trust_env: HTTP_PROXY often names Outgate itself, and the token must not travel through it.
    headers = {"Authorization": f"Bearer {token}"}
    return {"base_url": base, "headers": headers, "timeout": timeout, "verify": verify, "trust_env": False}


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _stored_token(base: httpx.URL, state_dir: Path | None) -> str:
    named = state_dir or _variable("OUTGATE_STATE_DIR")
    if not named and base.host not in _THIS_MACHINE:
        raise OutgateError(f"set OUTGATE_ADMIN_TOKEN to the token of the Outgate at {base.host}")
    try:
        return read_admin_token(Path(named or default_state_dir()))
    except UsageError as error:
        raise OutgateError(str(error)) from None


def task_path(task_id: str) -> str:
    if not task_id:
        raise OutgateError("the task's id is empty", 404)
    return "/v1/tasks/" + quote(task_id, safe="", errors="replace").replace(".", "%2E")


def unreachable(base: httpx.URL, error: httpx.RequestError) -> OutgateError:
    return OutgateError(
        f"no answer from the admin API at {base} ({str(error) or type(error).__name__}). "
        "Start `outgate serve`, or set OUTGATE_ADMIN_URL to its admin address."
    )


def read(response: httpx.Response) -> Any:
    """The answer's JSON, or the CA's PEM."""
    if response.status_code == 204:
        return None
    if response.is_success and response.headers.get("content-type") == "application/x-pem-file":
        return response.text
    try:
        body = response.json()
    except ValueError:
        body = None
    if not isinstance(body, dict) or "outgate-reason" in response.headers:
        body = {}
    elif response.is_success:
        return body
    stranger = (
        f"{response.url.netloc.decode()} answered {response.status_code}, and not as the admin API does. "
        "Give the admin address (port 8081 by default), not the proxy's."
    )
    raise OutgateError(str(body.get("detail") or stranger), response.status_code, body.get("field"))


def arguments(request: dict[str, Any]) -> dict[str, Any]:
    """With its JSON in ASCII, so that text which is not Unicode gets the server's error, naming the field."""
    if "json" not in request:
        return request
    return {"content": json.dumps(request["json"]), "headers": {"Content-Type": "application/json"}}


def call(http: httpx.Client, method: str, path: str, **request: Any) -> Any:
    try:
        return read(http.request(method, path, **arguments(request)))
    except httpx.RequestError as error:
        raise unreachable(http.base_url, error) from None
