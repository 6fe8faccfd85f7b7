"""`outgate demo`."""

import typer


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo() -> None:
    """Watch Outgate stop a prompt injection. Runs offline, on sites that it starts itself."""
    from outgate._base.process import run_process
    from outgate._tools.demo.story import play

    if not run_process(play()):
        raise typer.Exit(1)
