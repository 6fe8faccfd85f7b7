"""`outgate pause`: the kill switch."""

import json
from typing import Annotated, Any

import typer

from outgate._base.terminal import printable
from outgate._cli._admin_api import AdminUrlOption, JsonOption, StateDirOption, admin_api


def register(app: typer.Typer) -> None:
    app.command()(pause)


def pause(
    status: Annotated[bool, typer.Option("--status", help="Only say whether tasks are paused.")] = False,
    as_json: JsonOption = False,
    admin_url: AdminUrlOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Stop all tasks of a running proxy and its replicas, until `outgate resume`."""
    with admin_api(admin_url, state_dir) as call:
        report(call("GET" if status else "PUT", "/v1/pause"), as_json)


def report(state: dict[str, Any], as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(state))
    elif state["paused"]:
        since = f" since {state['since'][:19].replace('T', ' ')} UTC" if state["since"] else ""
        typer.echo(printable(f"All tasks are paused{since}. `outgate resume` lifts the pause."))
    else:
        typer.echo("Tasks are not paused.")
