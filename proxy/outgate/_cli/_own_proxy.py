"""The flags of the commands that start a proxy of their own: `run`, `browser` and `mcp`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from outgate._tools.run.own_proxy import ProxyFlags


def path_option(flag: str, metavar: str, text: str, variable: str | None = None) -> Any:
    return typer.Option(flag, envvar=variable, metavar=metavar, help=text, readable=False)


def expanded(path: Path) -> Path:
    """No shell expands the tilde in `--show=~/.aws`, or in an MCP host's settings."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (never raises)


CanaryOption = Annotated[
    list[str] | None,
    typer.Option("--canary", metavar="VALUE", help="A decoy that must never leave. Repeatable."),
]
StateDirOption = Annotated[
    Path | None, path_option("--state-dir", "DIR", "Holds the CA and the runs' logs.", "OUTGATE_STATE_DIR")
]
CaCertOption = Annotated[
    Path | None, path_option("--ca-cert", "FILE", "Your own CA or intermediate.", "OUTGATE_CA_CERT")
]
CaKeyOption = Annotated[
    Path | None, path_option("--ca-key", "FILE", "The key of --ca-cert.", "OUTGATE_CA_KEY")
]

# These are for the two that start a browser.
StorageStateOption = Annotated[
    Path | None, path_option("--storage-state", "FILE", "Start signed in, from Playwright's storage state.")
]
TtlOption = Annotated[
    int | None,
    typer.Option("--ttl", metavar="SECONDS", min=1, help="End the task and the browser after this long."),
]
ChromiumOption = Annotated[
    str | None,
    typer.Option("--chromium", envvar="OUTGATE_CHROMIUM", metavar="FILE", help="The browser to start."),
]
ConfineOption = Annotated[
    bool,
    typer.Option(
        "--confine/--no-confine",
        help="Leave the browser no way out but the proxy, and none of your files (Linux).",
    ),
]
AdminListenOption = Annotated[
    str, typer.Option("--admin-listen", metavar="ADDR", help="The admin API and the console.")
]


def proxy_flags(
    policy: Path | None,
    profile: str | None,
    allow: list[str] | None,
    canary: list[str] | None,
    state_dir: Path | None,
    ca_cert: Path | None,
    ca_key: Path | None,
) -> "ProxyFlags":
    from outgate._base.state import default_state_dir
    from outgate._tools.run.own_proxy import ProxyFlags

    return ProxyFlags(
        policy=policy and expanded(policy),
        profile=profile,
        allow=allow or [],
        canaries=canary or [],
        state_dir=expanded(state_dir or default_state_dir()).absolute(),
        ca_cert=ca_cert and expanded(ca_cert),
        ca_key=ca_key and expanded(ca_key),
    )
