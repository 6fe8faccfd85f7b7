"""`outgate mcp`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from outgate._base.errors import UsageError
from outgate._cli import _own_proxy as own
from outgate._cli._options import AllowOption, PolicyOption, ProfileOption


def register(app: typer.Typer) -> None:
    app.command()(mcp)


def mcp(
    policy: PolicyOption = None,
    profile: ProfileOption = None,
    allow: AllowOption = None,
    canary: own.CanaryOption = None,
    storage_state: own.StorageStateOption = None,
    upload: Annotated[
        list[Path] | None,
        own.path_option("--upload", "PATH", "Let the model upload this file, or this folder's. Repeatable."),
    ] = None,
    ttl: own.TtlOption = None,
    admin_listen: own.AdminListenOption = "127.0.0.1:0",
    chromium: own.ChromiumOption = None,
    confine: own.ConfineOption = True,
    state_dir: own.StateDirOption = None,
    ca_cert: own.CaCertOption = None,
    ca_key: own.CaKeyOption = None,
) -> None:
    """Serve a confined browser's tools to an MCP host, on standard input and output."""
    if not (find_spec("mcp") and find_spec("playwright")):
        raise UsageError("this command needs the mcp extra. In Outgate's checkout: pip install '.[mcp]'")
    from outgate._tools.cdp.session import Options
    from outgate._tools.mcp.server import serve_mcp

    options = Options(
        proxy=own.proxy_flags(policy, profile, allow, canary, state_dir, ca_cert, ca_key),
        chromium=chromium,
        confine=confine,
        storage_state=storage_state and own.expanded(storage_state),
        ttl_seconds=ttl,
        admin_listen=admin_listen,
    )
    raise typer.Exit(serve_mcp(options, list(map(own.expanded, upload or []))))
