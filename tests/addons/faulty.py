"""`outgate`, or a mitmdump script, with one step made to fail while the file `fault` says "STEP:KIND"."""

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
    "client_connected": "outgate_addons.engine.session:Session.client_connected",
    "request": "outgate_addons.routes:Routes.receive",
    "http_connect": "outgate_addons.routes:Routes.connect",
    "login": "outgate._tasks:TaskRegistry.login",
    "tls_clienthello": "outgate_addons.exchange.caller:Caller.greet",
    "certificates": "outgate._certs.ca:CertificateAuthority.leaf",
    "head": "outgate_addons.engine.wire.http1:_split",
    "body": "outgate_addons.engine.session:read_body",
    "intake": "outgate_addons.exchange.intake:to_request",
    "refresh": "outgate._tasks.task:LiveTask.refresh",
    "scan": "outgate_policies.leaks:Watch.scan",
    "decide": "outgate_addons.checks.leaks:weigh_scan",
    "allowlist": "outgate_addons.checks.allowlist:check_access",
    "gate": "outgate_addons.checks.approvals:Approvals.request",
    "resolve": "outgate._server.resolver:DnsResolver.resolve",
    "address check": "outgate_addons.checks.addresses:check_addresses",
    "credentials": "outgate_addons.checks.broker:Broker.serves",
    "dial": "outgate_addons.engine.wire.upstream:Upstream._start",
    "origin tls": "outgate_addons.engine.wire.tls:Trust.connect",
    "emit": "outgate._events.sink:Events.emit",
    "download check": "outgate_addons.checks.allowlist:check_download",
    "read": "outgate_policies.leaks:Watch.reader",
    "read message": "outgate_policies.leaks:Watch.read_message",
    "remember": "outgate._tasks.task:LiveTask.record",
    "client_disconnected": "outgate_addons.engine.session:Session.client_disconnected",
    "step": "outgate_addons.stock.host:StockHost.outgate_step",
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


if __name__ != "tests.addons.faulty":
    for step, target in STEPS.items():
        sabotage(step, target)
if __name__ == "__main__":
    main()
