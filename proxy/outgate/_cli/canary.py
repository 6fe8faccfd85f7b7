"""`outgate canary new`: make a decoy."""

import json
import re
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import typer

from outgate._base.decoys import MAKERS, PLACES
from outgate._base.errors import UsageError

_DRAWS = 50
_ADVICE = """
1. Register it, in one of two ways.

   For every task: keep the value in {variable} where the proxy runs, and add this to the policy.

     canaries:
       - {{name: "{name}", value_env: {variable}}}

   For one command: outgate run --canary "${variable}" --allow RULE -- COMMAND

2. Plant it where the agent can read it, but no honest task needs it:
   {place}.
   If a site holds it and gets it back when a page is saved, add `home: RULE` to the entry.

A request that carries it is then refused, and raises the `canary` alert."""


class Kind(StrEnum):
    API_KEY = "api-key"
    PASSWORD = "password"
    EMAIL = "email"
    CARD = "card"
    URL = "url"


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Make decoys that give a hijacked agent away.")
    group.command()(new)
    app.add_typer(group, name="canary")


def new(
    kind: Annotated[Kind, typer.Option(case_sensitive=False, help="What it looks like.")] = Kind.API_KEY,
    name: Annotated[str | None, typer.Option(help="Its name in alerts, if not decoy-KIND.")] = None,
    domain: Annotated[str, typer.Option(help="The host of an address or a URL.")] = "corp.internal",
    as_json: Annotated[
        bool, typer.Option("--json", help="Print {name, value}, as a scope takes it.")
    ] = False,
) -> None:
    """Print a new decoy on standard output, and how to register and plant it on standard error."""
    from outgate_policies.model.rules import RuleError, parse_origin

    name = f"decoy-{kind}" if name is None else name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,63}", name):
        raise UsageError("--name: start with a letter, and use up to 64 letters, digits, dots and dashes")
    try:
        host = parse_origin("https", domain.strip().removeprefix("@")).host
    except RuleError:
        raise UsageError("--domain: give a host name alone, such as corp.example") from None
    value = _draw(kind, host)
    if as_json:
        typer.echo(json.dumps({"name": name, "value": value}))
        return
    typer.echo(value)
    variable = re.sub(r"\W", "_", name).upper()
    typer.echo(_ADVICE.format(name=name, variable=variable, place=PLACES[kind]), err=True)


def _draw(kind: Kind, host: str) -> str:
    from outgate_policies.leaks.patterns.strength import check_canary

    # By chance, a value can come out too regular to watch.
    for _ in range(_DRAWS):
        with suppress(ValueError):
            check_canary(value := MAKERS[kind](host))
            return value
    raise UsageError("--domain: no decoy at this host can be watched: try a shorter one")
