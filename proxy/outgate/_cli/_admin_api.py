"""What the commands that call the admin API have in common."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from outgate._base.errors import UsageError
from outgate._base.terminal import printable

AdminUrlOption = Annotated[
    str | None,
    typer.Option(
        "--admin-url",
        envvar="OUTGATE_ADMIN_URL",
        metavar="URL",
        help="The admin API, if not http://127.0.0.1:8081.",
    ),
]
StateDirOption = Annotated[
    Path | None,
    typer.Option(
        "--state-dir",
        envvar="OUTGATE_STATE_DIR",
        metavar="DIR",
        readable=False,
        help="Where to find the admin token, if OUTGATE_ADMIN_TOKEN is not set.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the admin API's answer as JSON.")]


@contextmanager
def admin_api(
    url: str | None, state_dir: Path | None, token: str | None = None
) -> Iterator[Callable[..., Any]]:
    """Gives `call(method, path, json=...)`. Bad input exits with status 2, other failures with 1."""
    import httpx

    from outgate._client.calls import OutgateError, call, options

    try:
        settings = options(url, token, 30, state_dir)
    except OutgateError as error:
        raise UsageError(str(error)) from None
    try:
        with httpx.Client(**settings) as http:
            yield partial(call, http)
    except OutgateError as error:
        hint = ". Set OUTGATE_ADMIN_TOKEN, or name the proxy's --state-dir." if error.status == 401 else ""
        typer.echo(f"outgate: {printable(str(error))}{hint}", err=True)
        raise typer.Exit(2 if error.status in (413, 422) else 1) from None
