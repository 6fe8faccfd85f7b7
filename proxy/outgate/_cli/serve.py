"""`outgate serve`."""

import asyncio
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from outgate._cli._options import AllowOption, PolicyOption

if TYPE_CHECKING:
    from outgate._server.service import Service, Settings
    from outgate_policies.model.scope import Scope


def _option(flag: str, metavar: str, text: str) -> Any:
    variable = "OUTGATE_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, envvar=variable, metavar=metavar, help=text, readable=False)


def register(app: typer.Typer) -> None:
    app.command()(serve)


def serve(
    policy: PolicyOption = None,
    listen: Annotated[str, _option("--listen", "ADDR", "The proxy port.")] = "127.0.0.1:8080",
    admin_listen: Annotated[str, _option("--admin-listen", "ADDR", "The admin API.")] = "127.0.0.1:8081",
    metrics_listen: Annotated[
        str | None, _option("--metrics-listen", "ADDR", "A port for the routes that need no token.")
    ] = None,
    advertise_url: Annotated[
        str | None, _option("--advertise-url", "URL", "The proxy's address as clients reach it.")
    ] = None,
    state_dir: Annotated[
        Path | None, _option("--state-dir", "DIR", "Holds the CA, the store and the audit log.")
    ] = None,
    store: Annotated[str | None, _option("--store", "URL", "redis:// or rediss://, for replicas.")] = None,
    ca_cert: Annotated[Path | None, _option("--ca-cert", "FILE", "Your own CA or intermediate.")] = None,
    ca_key: Annotated[Path | None, _option("--ca-key", "FILE", "The key of --ca-cert.")] = None,
    allow: AllowOption = None,
    script: Annotated[
        list[Path] | None,
        typer.Option("--script", "-s", metavar="FILE", help="A mitmproxy addon of your own. Repeatable."),
    ] = None,
    options: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="An option of such an addon.")
    ] = None,
) -> None:
    """Run the proxy. Events go to standard output, and everything else to standard error."""
    from outgate._base.process import run_process
    from outgate._base.state import default_state_dir
    from outgate._server.service import Settings

    settings = Settings(
        state_dir=state_dir or default_state_dir(),
        policy=policy,
        listen=listen,
        admin_listen=admin_listen,
        metrics_listen=metrics_listen,
        advertise_url=advertise_url,
        store=store,
        ca_cert=ca_cert,
        ca_key=ca_key,
        out=sys.stdout.buffer,
        scripts=script or (),
        script_options=options or (),
    )
    run_process(_serve(settings, allow or []))


async def _serve(settings: "Settings", allow: list[str]) -> None:
    from outgate._base.errors import UsageError
    from outgate._base.process import settle
    from outgate._config import scope_from_flags
    from outgate._server.service import serve
    from outgate_addons.ports import Unavailable

    stop, hangup = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGHUP, hangup.set)

    async def reload_on_hangup(service: "Service") -> None:
        while await hangup.wait():
            hangup.clear()
            await service.reload()

    async with serve(settings) as service:
        lines = service.greeting()
        if allow:
            spec = scope_from_flags(service.registry.policy, None, allow)
            try:
                task, token = await service.registry.create_for_process(spec)
            except Unavailable as error:
                raise UsageError(f"cannot make the task of --allow: {error}. Start without it.") from None
            lines += _how_to_use(service, service.proxy_url(task.id, token), task.scope)
        elif service.registry.is_empty:
            lines.append(
                "there is no task yet, so every request is refused. "
                "Add one with `outgate task create --allow shop.example`, or start with --allow shop.example"
            )
        settle()
        typer.echo("\n".join(f"outgate: {line}" for line in lines), err=True)
        reloading = asyncio.create_task(reload_on_hangup(service))
        await stop.wait()
        reloading.cancel()


def _how_to_use(service: "Service", proxy_url: str, scope: "Scope") -> list[str]:
    named = [f"{rule.origin}/" for rule in scope.origins if rule.reach in ("exact", "domain")]
    url = named[0] if named else "https://example.com/"
    curl = ["curl", "--proxy", proxy_url, "--noproxy", "", "--cacert", str(service.ca.path), url]
    return [f"proxy URL: {proxy_url}", f"try: {shlex.join(curl)}"]
