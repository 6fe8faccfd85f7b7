"""The flags that give a command its policy and scope."""

from pathlib import Path
from typing import Annotated

import typer

PolicyOption = Annotated[
    Path | None,
    typer.Option(
        "--policy", envvar="OUTGATE_POLICY", metavar="FILE", readable=False, help="The policy file."
    ),
]
ProfileOption = Annotated[
    str | None,
    typer.Option("--profile", envvar="OUTGATE_PROFILE", metavar="NAME", help="A profile of the policy."),
]
AllowOption = Annotated[
    list[str] | None,
    typer.Option(
        "--allow",
        envvar="OUTGATE_ALLOW",
        metavar="RULE",
        help="An origin rule, such as shop.example. Repeat it for more; in the variable, put spaces between.",
    ),
]
