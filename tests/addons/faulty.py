"""`outgate`, with one step made to fail while the file `fault` in its folder says "STEP:KIND"."""

import asyncio
import inspect
import pkgutil
import time
from contextlib import suppress
from pathlib import Path

from outgate._cli import main
from outgate_policies.leaks import Heavy

MESSAGE = "an error that quotes the request"
STEPS = {
    "client_connected": "outgate_addons.session:Session.client_connected",
    "request": "outgate_addons.session:Session.request",
    "http_connect": "outgate_addons.session:Session.http_connect",
    "login": "outgate._tasks:TaskRegistry.login",
    "tls_clienthello": "outgate_addons.session:Session.tls_clienthello",
    "certificates": "outgate._certs.ca:CertificateAuthority.leaf",
    "head": "outgate_addons.mitm.http1:_split",
    "body": "outgate_addons.session:read_body",
    "intake": "outgate_addons.intake:to_request",
    "refresh": "outgate._tasks.task:LiveTask.refresh",
    "scan": "outgate_policies.leaks:Watch.scan",
    "decide": "outgate_addons.inspector:decide",
    "gate": "outgate_addons.gate:Gate.review",
    "resolve": "outgate._server.resolver:DnsResolver.resolve",
    "address check": "outgate_addons.routing:check_addresses",
    "dial": "outgate_addons.mitm.upstream:Upstream._start",
    "origin tls": "outgate_addons.mitm:Trust.connect",
    "emit": "outgate._events.sink:Events.emit",
    "download check": "outgate_addons.gateway:check_download",
    "read": "outgate_policies.leaks:Watch.reader",
    "read message": "outgate_policies.leaks:Watch.read_message",
    "remember": "outgate._tasks.task:LiveTask.record",
    "client_disconnected": "outgate_addons.session:Session.client_disconnected",
}


def hangs(step):
    """Raises, if that is the step's fault."""
    with suppress(FileNotFoundError):
        named, _, kind = Path("fault").read_text().partition(":")
        if named == step:
            Path("struck").touch()
            if kind != "hang":
                raise {"exception": RuntimeError, "cancelled": asyncio.CancelledError}[kind](MESSAGE)
            return True
    return False


def sabotage(step, target):
    module, _, path = target.partition(":")
    owner, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner}")
    original = getattr(owner, name)

    async def waiting(*arguments, **options):
        if hangs(step):
            await asyncio.Event().wait()
        return await original(*arguments, **options)

    def plain(*arguments, **options):
        endless = step == "scan" and arguments[1].body == b"endless"
        while hangs("slow scan" if endless else step):
            if options.get("quick"):
                raise Heavy  # a long scan is one in a worker thread
            time.sleep(0.02)
        return original(*arguments, **options)

    setattr(owner, name, waiting if inspect.iscoroutinefunction(original) else plain)


if __name__ == "__main__":
    for step, target in STEPS.items():
        sabotage(step, target)
    main()
