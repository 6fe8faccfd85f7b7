"""`outgate audit verify`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from outgate._base.errors import UsageError


def verify(
    state_dir: Annotated[
        Path | None, typer.Option(envvar="OUTGATE_STATE_DIR", metavar="DIR", help="The proxy's state folder.")
    ] = None,
    anchor: Annotated[
        str | None,
        typer.Option(metavar="SEQ:MAC", help="An anchor from an earlier check. The log must still hold it."),
    ] = None,
) -> None:
    """Check that no line was edited, removed, inserted or moved. Exits 0 if sound, 1 if tampered with."""
    from outgate._base.state import default_state_dir, read_key
    from outgate._events.audit import verify as checking
    from outgate._events.audit.format import KEY_PURPOSE, LEAKS_FOLDER, LEAKS_KEY_PURPOSE

    state = (state_dir or default_state_dir()).expanduser()
    try:
        report = checking.verify(state, read_key(state, KEY_PURPOSE), _parse_anchor(anchor))
        if any((leaks := state / LEAKS_FOLDER).glob("audit*")):
            report.include(LEAKS_FOLDER, checking.verify(leaks, read_key(state, LEAKS_KEY_PURPOSE)))
    except OSError as error:
        raise UsageError(f"cannot read {error.filename or state}: {error.strerror}.") from None
    for note in report.notes:
        typer.echo(f"note: {note}")
    for problem in report.problems:
        typer.echo(f"problem: {problem}")
    if hidden := report.problem_count - len(report.problems):
        typer.echo(f"and {hidden} more")
    if report.problem_count:
        typer.echo("The audit log was tampered with.")
        raise typer.Exit(1)
    typer.echo(f"The audit log is sound: {_count(report.lines, 'line')} in {_count(report.files, 'file')}.")
    if report.anchor:
        typer.echo(f"anchor: {report.anchor}")


def _parse_anchor(text: str | None) -> tuple[int, str] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(?:anchor: *)?([1-9][0-9]{0,17}):([0-9a-f]{32})", text.strip())
    if not found:
        raise UsageError("--anchor: give the SEQ:MAC that an earlier `outgate audit verify` printed.")
    return int(found[1]), found[2]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def register(app: typer.Typer) -> None:
    audit = typer.Typer(no_args_is_help=True, help="Work with the audit log.")
    audit.command()(verify)
    app.add_typer(audit, name="audit")
