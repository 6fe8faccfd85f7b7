"""Loads the operator's mitmproxy scripts into a `Master` that is never run, and so forwards nothing."""

import logging
import runpy
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

from mitmproxy import addonmanager, hooks, http
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.master import Master

from outgate_addons.checks.users import UserAddons

_CALLED = {"load", "configure", "running", "done"}
_ON_FLOWS = {"requestheaders", "request", "responseheaders", "response", "websocket_message"}
_log = logging.getLogger("outgate")


@asynccontextmanager
async def load_scripts(
    paths: Sequence[Path], options: Sequence[str], failure: Callable[[str], Exception]
) -> AsyncIterator[UserAddons]:
    """Raises `failure` if one does not load, since it may be there to refuse something."""
    master, doing = Master(None), ""
    scripts: list[object] = []
    Proxyserver().load(addonmanager.Loader(master))  # stock addons read its options
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    logging.getLogger("httpx").setLevel(logging.WARNING)  # it would log a webhook's secret URL

    async def invoke(hook: hooks.Hook) -> None:
        for script in scripts:
            await master.addons.invoke_addon(script, hook)

    async def invoke_on_flow(name: str, flow: http.HTTPFlow) -> None:
        await invoke(hooks.all_hooks[name](flow))

    # Standard output carries events alone.
    with redirect_stdout(sys.stderr):
        try:
            for path in paths:
                doing = f"--script {path}"
                sys.path.append(str(path.resolve().parent))
                script = SimpleNamespace(**runpy.run_path(str(path)) | {"name": str(path)})
                scripts.append(master.addons.register(script))
            doing = "--set"
            master.options.set(*options)
            doing = "an addon failed to start"
            await invoke(hooks.ConfigureHook(set(master.options.keys())))
            await invoke(hooks.RunningHook())
        except Exception as error:
            raise failure(f"{doing}: {type(error).__name__}: {error}") from None
        addons = list(addonmanager.traverse(scripts))
        used = {name for name in hooks.all_hooks for addon in addons if callable(getattr(addon, name, None))}
        if unused := used - _CALLED - _ON_FLOWS:
            _log.warning("these hooks of your addons are never called: %s", ", ".join(sorted(unused)))
        try:
            yield UserAddons(invoke_on_flow, read_bodies="response" in used)
        finally:
            with addonmanager.safecall():
                await invoke(hooks.DoneHook())
            await master.done()
