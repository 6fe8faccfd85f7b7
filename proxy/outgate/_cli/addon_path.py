"""`outgate addon-path`."""

from importlib import resources

import typer


def register(app: typer.Typer) -> None:
    app.command("addon-path")(addon_path)


def addon_path() -> None:
    """Print the script that runs Outgate under `mitmdump -s` or `mitmweb -s`."""
    typer.echo(resources.files("outgate._server.script") / "outgate_addon.py")
