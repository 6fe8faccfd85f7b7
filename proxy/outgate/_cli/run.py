"""`outgate run`."""

from pathlib import Path
from typing import Annotated

import typer

from outgate._base.errors import UsageError
from outgate._cli import _own_proxy as own
from outgate._cli._options import AllowOption, PolicyOption, ProfileOption


def register(app: typer.Typer) -> None:
    # Whatever follows the command's name is the command's, even without `--`.
    app.command(context_settings={"allow_interspersed_args": False})(run)


def _expanded(paths: list[Path] | None) -> list[Path]:
    return list(map(own.expanded, paths or []))


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD [ARG]...", help="The command to run.")],
    policy: PolicyOption = None,
    profile: ProfileOption = None,
    allow: AllowOption = None,
    canary: own.CanaryOption = None,
    listener: Annotated[
        bool, typer.Option("--listener", help="Ask for no proxy login, which Chromium cannot send.")
    ] = False,
    confine: Annotated[
        bool,
        typer.Option(
            "--confine/--no-confine",
            help="Leave the command no way out but the proxy, and hide your credentials from it (Linux).",
        ),
    ] = True,
    writable: Annotated[
        list[Path] | None,
        own.path_option("--writable", "PATH", "Writable, in place of the working folder. Repeatable."),
    ] = None,
    hide: Annotated[
        list[Path] | None, own.path_option("--hide", "PATH", "Hide this too. Repeatable.")
    ] = None,
    show: Annotated[
        list[Path] | None,
        own.path_option("--show", "PATH", "Reveal a hidden path, such as ~/.aws. Repeatable."),
    ] = None,
    state_dir: own.StateDirOption = None,
    ca_cert: own.CaCertOption = None,
    ca_key: own.CaKeyOption = None,
) -> None:
    """Run a command confined to a proxy of its own. Exits with its status, or 3 after a canary leak."""
    from outgate._tools.run.confine import Confinement
    from outgate._tools.run.runner import Options, run_command

    if (writable or hide or show) and not confine:
        raise UsageError("--writable, --hide and --show do nothing with --no-confine: leave it or them out.")
    confinement = Confinement(writable=_expanded(writable), hide=_expanded(hide), show=_expanded(show))
    options = Options(
        command=command,
        proxy=own.proxy_flags(policy, profile, allow, canary, state_dir, ca_cert, ca_key),
        listener=listener,
        confinement=confinement if confine else None,
    )
    raise typer.Exit(run_command(options))
