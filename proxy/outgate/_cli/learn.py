"""`outgate learn`: draft a profile from one run of a workflow."""

import re
import sys
from itertools import chain
from typing import Annotated

import typer

from outgate._base.errors import UsageError
from outgate._base.terminal import printable
from outgate._cli._admin_api import AdminUrlOption, StateDirOption, admin_api
from outgate._cli._options import PolicyOption


def register(app: typer.Typer) -> None:
    app.command()(learn)


def learn(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE... | -]", help="Events, the audit log or its folder, or HAR files."),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option("--task", metavar="ID", help="Only this task. With no file, ask the admin API for it."),
    ] = None,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The profile's name.")] = "learned",
    policy: PolicyOption = None,
    admin_url: AdminUrlOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Print the smallest profile that a run needed, and list what was left out as suspect."""
    from outgate._config import load_policy
    from outgate._tools.learn.draft import draft
    from outgate._tools.learn.sources import from_api, read_source
    from outgate._tools.learn.survey import survey

    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise UsageError("--name: use up to 64 letters, digits, dots and dashes")
    if task == "":
        raise UsageError("--task: give the task's id")
    if task and not sources:
        with admin_api(admin_url, state_dir) as call:
            found = survey(from_api(call, task))
    elif not sources and sys.stdin.isatty():
        raise UsageError("nothing to learn from: give a file of events, a HAR file, or --task ID")
    else:
        loaded = load_policy(policy)
        found = survey(chain.from_iterable(read_source(s, loaded, task, _warn) for s in sources or ["-"]))

    if not (found.uses or found.nameless):
        whose = f" of the task {printable(task)}" if task else ""
        raise UsageError(f"found no request{whose}: give the proxy's events as JSON lines, or a HAR file")
    typer.echo(draft(found, name))
    if len(found.tasks) > len(sources or ["-"]):
        _warn(f"this merges {len(found.tasks)} tasks: choose one with --task ID")
    if suspects := sum(bool(use.doubts) for use in found.uses.values()) + len(found.nameless):
        _warn(f"left out {suspects} as suspect: see the end of the profile")


def _warn(text: str) -> None:
    typer.echo(f"outgate: {printable(text)}", err=True)
