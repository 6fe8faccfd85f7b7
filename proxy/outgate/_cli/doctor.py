"""`outgate doctor`."""

from pathlib import Path
from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    proxy: Annotated[
        str | None, typer.Option(metavar="URL", help="The task's proxy URL, if not that in https_proxy.")
    ] = None,
    admin_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The admin API, which must be out of reach.")
    ] = None,
    probe: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST:PORT", help="A server of yours that must be out of reach. Repeatable."),
    ] = None,
    state_dir: Annotated[
        Path | None,
        typer.Option(envvar="OUTGATE_STATE_DIR", metavar="DIR", readable=False, help="The proxy's folder."),
    ] = None,
    ca_key: Annotated[
        Path | None,
        typer.Option(envvar="OUTGATE_CA_KEY", metavar="FILE", readable=False, help="Your own CA's key."),
    ] = None,
    allow_skips: Annotated[
        bool, typer.Option("--allow-skips", help="Exit 0 even if checks are skipped.")
    ] = False,
) -> None:
    """Check the set-up from where the agent runs. Exits 1 if a check fails, and 2 if one is skipped."""
    from itertools import chain

    from outgate._base.terminal import printable
    from outgate._tools.doctor import way_in, ways_round
    from outgate._tools.doctor.results import parse_address

    # Every argument is checked before anything is contacted.
    admin = None if admin_url is None else parse_address(admin_url, "--admin-url")
    probes = [parse_address(text, "--probe") for text in probe or []]
    results = chain(
        way_in.check_proxy(None if proxy is None else parse_address(proxy, "--proxy")),
        ways_round.check_variables(),
        ways_round.check_files(state_dir, ca_key),
        ways_round.check_admin(admin),
        ways_round.check_probes(probes),
    )
    failures = skips = 0
    for result in results:
        failures += result.status == "FAIL"
        skips += result.status == "skip"
        typer.echo(f"{result.status:<5} {result.check}: {printable(result.finding)}")
        if result.remedy:
            typer.echo(f"      {printable(result.remedy)}")
    typer.echo(f"Failed checks: {failures}." if failures else "No check failed.")
    if failures:
        raise typer.Exit(1)
    if skips and not allow_skips:
        typer.echo(f"Skipped checks: {skips}. Give them what they need, or add --allow-skips.")
        raise typer.Exit(2)
