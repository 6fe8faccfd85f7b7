"""The `outgate` command. Each subcommand is a module here with a `register(app)` function."""

import gc
import sys
from importlib import import_module, metadata
from typing import Annotated

import typer

from outgate._base.errors import UsageError

_COMMANDS = (
    "serve",
    "run",
    "browser",
    "mcp",
    "task",
    "pause",
    "resume",
    "check",
    "trust",
    "canary",
    "approvals",
    "replay",
    "learn",
    "audit",
    "demo",
    "drill",
    "doctor",
    "addon-path",
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"outgate {metadata.version('outgate')}")
        raise typer.Exit


def build_app(only: str | None = None) -> typer.Typer:
    # Typer's own tracebacks print local variables, which here would be tokens and canaries.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def outgate(
        version: Annotated[
            bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
        ] = False,
    ) -> None:
        """An egress proxy for AI browser agents."""

    # Loading one command keeps the others' imports out of its start-up time and memory.
    for name in [only] if only in _COMMANDS else _COMMANDS:
        import_module(f"{__name__}.{name.replace('-', '_')}").register(app)
    return app


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects and next to no garbage
    try:
        build_app(next(iter(sys.argv[1:]), None))(prog_name="outgate")
    except UsageError as error:
        typer.echo(f"outgate: {error}", err=True)
        sys.exit(2)
