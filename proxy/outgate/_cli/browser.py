"""`outgate browser`."""

from typing import Annotated

import typer

from outgate._cli import _own_proxy as own
from outgate._cli._options import AllowOption, PolicyOption, ProfileOption


def register(app: typer.Typer) -> None:
    app.command()(browser)


def browser(
    policy: PolicyOption = None,
    profile: ProfileOption = None,
    allow: AllowOption = None,
    canary: own.CanaryOption = None,
    storage_state: own.StorageStateOption = None,
    ttl: own.TtlOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON, with cdp_url.")] = False,
    listen: Annotated[
        str, typer.Option(envvar="OUTGATE_CDP_LISTEN", metavar="ADDR", help="The CDP URL's address.")
    ] = "127.0.0.1:0",
    admin_listen: own.AdminListenOption = "127.0.0.1:0",
    chromium: own.ChromiumOption = None,
    confine: own.ConfineOption = True,
    state_dir: own.StateDirOption = None,
    ca_cert: own.CaCertOption = None,
    ca_key: own.CaKeyOption = None,
) -> None:
    """Start a confined, throwaway Chromium behind a proxy of its own, and print its CDP URL."""
    from outgate._tools.cdp.command import serve_browser
    from outgate._tools.cdp.session import Options

    options = Options(
        proxy=own.proxy_flags(policy, profile, allow, canary, state_dir, ca_cert, ca_key),
        chromium=chromium,
        confine=confine,
        storage_state=storage_state and own.expanded(storage_state),
        ttl_seconds=ttl,
        admin_listen=admin_listen,
        listen=listen,
    )
    raise typer.Exit(serve_browser(options, as_json=as_json))
