"""`outgate run`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from outgate._base.errors import UsageError
from outgate._cli._options import AllowOption, PolicyOption, ProfileOption


def register(app: typer.Typer) -> None:
    # Whatever follows the command's name is the command's, even without `--`.
    app.command(context_settings={"allow_interspersed_args": False})(run)


def _path(flag: str, metavar: str, text: str, variable: str | None = None) -> Any:
    return typer.Option(flag, envvar=variable, metavar=metavar, help=text, readable=False)


def _expanded(paths: list[Path] | None) -> list[Path]:
    return [Path(os.path.expanduser(path)) for path in paths or []]  # noqa: PTH111 (never raises)


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD [ARG]...", help="The command to run.")],
    policy: PolicyOption = None,
    profile: ProfileOption = None,
    allow: AllowOption = None,
    canary: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="A decoy that must never leave. Repeatable.")
    ] = None,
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
        _path("--writable", "PATH", "Writable, in place of the working folder. Repeatable."),
    ] = None,
    hide: Annotated[list[Path] | None, _path("--hide", "PATH", "Hide this too. Repeatable.")] = None,
    show: Annotated[
        list[Path] | None, _path("--show", "PATH", "Reveal a hidden path, such as ~/.aws. Repeatable.")
    ] = None,
    state_dir: Annotated[
        Path | None, _path("--state-dir", "DIR", "Holds the CA and the runs' logs.", "OUTGATE_STATE_DIR")
    ] = None,
    ca_cert: Annotated[
        Path | None, _path("--ca-cert", "FILE", "Your own CA or intermediate.", "OUTGATE_CA_CERT")
    ] = None,
    ca_key: Annotated[
        Path | None, _path("--ca-key", "FILE", "The key of --ca-cert.", "OUTGATE_CA_KEY")
    ] = None,
) -> None:
    """Run a command confined to a proxy of its own. Exits with its status, or 3 after a canary leak."""
    from outgate._base.state import default_state_dir
    from outgate._tools.run.confine import Confinement
    from outgate._tools.run.runner import Options, run_command

    if (writable or hide or show) and not confine:
        raise UsageError("--writable, --hide and --show do nothing with --no-confine: leave it or them out.")
    confinement = Confinement(writable=_expanded(writable), hide=_expanded(hide), show=_expanded(show))
    options = Options(
        command=command,
        policy=policy,
        profile=profile,
        allow=allow or [],
        canaries=canary or [],
        listener=listener,
        confinement=confinement if confine else None,
        state_dir=(state_dir or default_state_dir()).expanduser().absolute(),
        ca_cert=ca_cert,
        ca_key=ca_key,
    )
    raise typer.Exit(run_command(options))
