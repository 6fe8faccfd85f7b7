"""`outgate replay`: try a policy on recorded traffic."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from outgate._base.errors import UsageError
from outgate._cli._options import AllowOption, PolicyOption, ProfileOption

if TYPE_CHECKING:
    from outgate._tools.har import Entry
    from outgate._tools.replay import Outcome


def register(app: typer.Typer) -> None:
    app.command()(replay)


def replay(
    files: Annotated[
        list[Path], typer.Argument(metavar="HAR...", readable=False, help="Recordings: plain, gzip or zip.")
    ],
    policy: PolicyOption = None,
    profile: ProfileOption = None,
    allow: AllowOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print an event for each entry.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 on a refusal, and 2 if bodies are missing.")
    ] = False,
) -> None:
    """Run recorded traffic through the proxy's decisions, with no network use. Each file is one task."""
    from outgate._config import load_policy, scope_from_flags
    from outgate._tools.har import read_har
    from outgate._tools.replay import Player
    from outgate._tools.replay.summary import summarise
    from outgate_policies.leaks import CanarySet

    loaded = load_policy(policy)
    scope = loaded.compile(scope_from_flags(loaded, profile, allow)) if profile or allow else None
    if scope is None and not as_json:
        typer.echo("No --profile or --allow, so only canaries, taint and secrets are judged.")
    canaries, status = CanarySet(loaded.canaries), 0
    for number, path in enumerate(files, 1):
        try:
            entries = read_har(path)
        except UsageError as error:
            typer.echo(f"outgate: {error}", err=True)
            status = 2
            continue
        if not any(entry.body or entry.messages for entry in entries):
            typer.echo(
                f"outgate: {path}: no response's content was saved, so no copied text can show", err=True
            )
            if strict and (not entries or scope is None or scope.taint == "block"):
                status = 2
        outcomes = Player(loaded, scope, canaries, f"replay-{number}").play(entries)
        played = list(_with_progress(outcomes, entries, f"{number} of {len(files)}"))
        if strict and not all(outcome.verdict.passes for outcome in played):
            status = max(status, 1)
        events = [outcome.event for outcome in played]
        if not as_json:
            typer.echo("\n" * (number > 1 or scope is None) + "\n".join(summarise(str(path), events)))
            continue
        for event in events:
            if event.type == "request" or event.decision != "allow":
                typer.echo(json.dumps({**event.to_json(), "file": str(path)}))
    raise typer.Exit(status)


def _with_progress(outcomes: "Iterable[Outcome]", entries: "list[Entry]", label: str) -> "Iterable[Outcome]":
    if not sys.stderr.isatty():
        return outcomes
    from rich.console import Console
    from rich.progress import track

    total = sum(1 + sum(message.from_client for message in entry.messages) for entry in entries)
    return track(outcomes, f"Replaying {label}", total, console=Console(stderr=True), transient=True)
