"""`outgate resume`: lifts what `outgate pause` did."""

import typer

from outgate._cli._admin_api import AdminUrlOption, JsonOption, StateDirOption, admin_api
from outgate._cli.pause import report


def register(app: typer.Typer) -> None:
    app.command()(resume)


def resume(
    as_json: JsonOption = False, admin_url: AdminUrlOption = None, state_dir: StateDirOption = None
) -> None:
    """Lift the pause. A task that was frozen stays frozen."""
    with admin_api(admin_url, state_dir) as call:
        report(call("DELETE", "/v1/pause"), as_json)
