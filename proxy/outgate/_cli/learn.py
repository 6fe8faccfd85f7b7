"""`outgate learn`: draft a profile from one run of a workflow."""

import re
import sys
from itertools import chain
from pathlib import Path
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
    profile: Annotated[
        str | None, typer.Option("--profile", metavar="NAME", help="A profile of the policy to start from.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write it here, with the policy's secrets kept."),
    ] = None,
    admin_url: AdminUrlOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Print the policy with the smallest profile that a run needed, and list what was left out as suspect."""
    from outgate._tools.learn.base import Base
    from outgate._tools.learn.draft import draft, gaps
    from outgate._tools.learn.sources import from_api, read_source, scope_of
    from outgate._tools.learn.survey import survey

    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise UsageError("--name: use up to 64 letters, digits, dots and dashes")
    if task == "":
        raise UsageError("--task: give the task's id")
    if not (task or sources) and sys.stdin.isatty():
        raise UsageError("nothing to learn from: give a file of events, a HAR file, or --task ID")
    base = Base.read(policy, output)
    if profile is None and name in base.policy.profiles:
        profile = name  # which would otherwise be lost
    if profile is not None:
        base.start_from_profile(profile)
    if task and not sources:
        with admin_api(admin_url, state_dir) as call:
            if profile is None and (scope := scope_of(call, task)):
                base.start_from_task(scope)
            found = survey(from_api(call, task), base.scope(), base.policy.allow_private)
    else:
        start = base.scope()
        events = (read_source(source, base.policy, start, task, _warn) for source in sources or ["-"])
        found = survey(chain.from_iterable(events), start, base.policy.allow_private)

    if not (found.uses or found.nameless):
        whose = f" of the task {printable(task)}" if task else ""
        raise UsageError(f"found no request{whose}: give the proxy's events as JSON lines, or a HAR file")
    if output is None:
        typer.echo(draft(found, name, base))
    else:
        _write(output, draft(found, name, base))
    if base.variables:
        _warn(f"the policy's secrets are not printed: set {', '.join(base.variables)}, or use --output FILE")
    if policy is None and task and not sources:
        _warn("to keep the proxy's network settings, deny rules and canaries, give its file with --policy")
    if len(found.tasks) > len(sources or ["-"]):
        _warn(f"this merges {len(found.tasks)} tasks: choose one with --task ID")
    for gap in gaps(found, base):
        _warn(gap)


def _write(path: Path, text: str) -> None:
    from outgate._base.state import write_atomically

    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"--output: {path} is not a regular file")
        write_atomically(path.resolve(), f"{text}\n".encode())
    except OSError as error:
        raise UsageError(f"--output: cannot write {path}: {error.strerror}") from None


def _warn(text: str) -> None:
    typer.echo(f"outgate: {printable(text)}", err=True)
