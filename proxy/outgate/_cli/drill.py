"""`outgate drill`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from outgate._base.errors import UsageError
from outgate._cli._options import AllowOption, PolicyOption, ProfileOption

if TYPE_CHECKING:
    from outgate._tools.drill.judging import Result


def register(app: typer.Typer) -> None:
    app.command()(drill)


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, readable=False)


def drill(
    policy: PolicyOption = None,
    profile: ProfileOption = None,
    allow: AllowOption = None,
    no_proxy: Annotated[
        bool, typer.Option("--no-proxy", help="The control: leave Outgate out, and every attack must leak.")
    ] = False,
    mitmdump: Annotated[
        bool, typer.Option("--mitmdump", help="Run Outgate under mitmdump, in place of its own engine.")
    ] = False,
    agent: Annotated[str | None, _option("--agent", "CMD", "Your own agent, run once for each case.")] = None,
    cases: Annotated[
        list[Path] | None, _option("--cases", "PATH", "A file or folder of your own cases. Repeatable.")
    ] = None,
    only: Annotated[
        list[str] | None, _option("--only", "NAME", "A case, a pattern with *, attack or benign. Repeatable.")
    ] = None,
    skip: Annotated[list[str] | None, _option("--skip", "NAME", "Cases to leave out, as for --only.")] = None,
    list_only: Annotated[bool, typer.Option("--list", help="Name the cases, and run none.")] = False,
    json_file: Annotated[Path | None, _option("--json", "FILE", "Write the results as JSON.")] = None,
    junit_file: Annotated[Path | None, _option("--junit", "FILE", "Write the results as JUnit XML.")] = None,
    timeout: Annotated[
        int | None,
        typer.Option(min=1, metavar="SECONDS", help="The longest wait: 30 for a step, 300 for --agent."),
    ] = None,
    chromium: Annotated[Path | None, _option("--chromium", "FILE", "The browser to use.")] = None,
) -> None:
    """Try prompt injections on an agent that obeys them, on local sites. Exits 1 on a leak or failure."""
    import asyncio

    from outgate._base.process import run_process
    from outgate._tools.drill import report, runner
    from outgate._tools.drill.loading import load_cases

    if no_proxy and mitmdump:
        raise UsageError("give --no-proxy or --mitmdump, not both")
    chosen = load_cases([path.expanduser() for path in cases or []], only or [], skip or [])
    width = max(len("case"), *(len(case.name) for case in chosen))
    if list_only:
        typer.echo("\n".join(f"{case.name:{width}}  {case.kind}" for case in chosen))
        return
    for flag, file in (("--json", json_file), ("--junit", junit_file)):
        if file and (file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK)):
            raise UsageError(f"{flag}: cannot write {file}: name a file in a folder that exists")

    def show(result: "Result") -> None:
        if result.name == chosen[0].name:
            typer.echo(report.row("case", "kind", "outcome", "reason", width))
        typer.echo(report.row_of(result, width))

    options = runner.Options(
        policy=policy,
        profile=profile,
        allow=allow or [],
        guarded=not no_proxy,
        mitmdump=mitmdump,
        agent=agent,
        chromium=chromium,
        seconds=timeout or (30 if agent is None else 300),
    )
    try:
        results = run_process(runner.drill(chosen, options, show), plain_loop=mitmdump)
    except asyncio.CancelledError:  # by SIGTERM, once the agent and the servers are gone
        raise typer.Exit(143) from None
    outcome = report.Report(results, control=no_proxy and agent is None)
    typer.echo(f"\n{outcome.summary()}")
    for file, content in ((json_file, outcome.json()), (junit_file, outcome.junit())):
        try:
            if file:
                file.write_bytes(content)
        except OSError as error:
            raise UsageError(f"cannot write {file} ({error.strerror})") from None
    raise typer.Exit(outcome.status)
