"""A run from start to end."""

import asyncio
import signal
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from outgate._base.errors import UsageError
from outgate._base.process import run_process, settle
from outgate._base.sockets import BACKLOG, url_of
from outgate._server.service import Service, serve
from outgate._tools.run import environment
from outgate._tools.run.child import Child
from outgate._tools.run.confine import Confinement, confine
from outgate._tools.run.java import java_variables
from outgate._tools.run.login_relay import add_login
from outgate._tools.run.own_proxy import LEAKED, OwnProxy, ProxyFlags, admin_flags, say
from outgate._tools.run.sandbox import UNLESS_SET, VARIABLES, Sandbox
from outgate._tools.run.secret_commands import with_values_read
from outgate._tools.run.summary import Summary
from outgate_policies.model.scope import ScopeError, ScopeSpec

_WATCH_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class Options:
    command: list[str]
    proxy: ProxyFlags
    listener: bool
    confinement: Confinement | None


def run_command(options: Options) -> int:
    """The exit status. Raises UsageError before the command has started."""
    proxy = OwnProxy(options.proxy)
    proxy.policy = with_values_read(proxy.policy)
    spec = _scope(options, proxy)
    placeholders = environment.placeholder_variables(proxy.scope.credentials)
    inherited, copies = environment.inherited(proxy.policy, options.proxy.state_dir)
    if copies:
        say(f"left out of the command's environment for holding a secret: {', '.join(copies)}")

    with ExitStack() as stack:
        settings = stack.enter_context(proxy.settings("127.0.0.1:0" if proxy.scope.approvals else None))
        # Outside the state folder, which a confined command cannot read.
        ca_file = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outgate-"))) / "ca.pem"
        sandbox = None
        if options.confinement:
            sandbox = confine(options.confinement, options.command, proxy.files, ca_file.parent, say)
        child = stack.enter_context(closing(Child(inherited, sandbox)))
        summary = Summary()

        async def attend() -> int:
            child.take_signals()
            async with serve(settings) as service:
                service.events.subscribe(summary.add)
                ca_file.write_bytes(service.ca.pem)
                variables = await _open_task(service, spec, child, ca_file, placeholders, inherited)
                if service.admin_url:
                    say(f"to answer, use `outgate approvals` with {admin_flags(service)}")
                    say(service.console_line())
                settle()
                if not sandbox:
                    return await child.run(options.command, variables)
                watching = asyncio.create_task(_keep_covered(sandbox, child))
                status = await child.run(options.command, UNLESS_SET | variables | VARIABLES)
                watching.cancel()
                return status

        status = run_process(attend())
        # Only now: the last scans and webhooks end with the service.
        if status not in (126, 127) or summary.requests:
            say(*summary.lines(settings.state_dir))
    if summary.leaks:
        return LEAKED
    if child.had_ctrl_c and status == 128 + signal.SIGINT:
        # A shell leaves its loop or script only if the command died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status


def _scope(options: Options, proxy: OwnProxy) -> ScopeSpec:
    # A profile's own port stands, except that a sandbox could not reach it.
    own_port = proxy.scope.listener
    if (options.listener and not own_port) or (own_port and options.confinement):
        return proxy.spec_with(listener="auto", allow_from=[])
    return proxy.spec


async def _open_task(
    service: Service,
    spec: ScopeSpec,
    child: Child,
    ca_file: Path,
    placeholders: Mapping[str, str],
    inherited: dict[str, str],
) -> dict[str, str]:
    """The command's variables, which lead it to its task."""
    try:
        task, token = await service.registry.create_for_process(spec)
    except ScopeError as error:
        raise UsageError(str(error)) from None
    listener = service.registry.listener_url(task.id)
    address = for_java = listener or service.listen_url
    direct = []

    def with_login(url: str) -> str:
        return url.replace("://", f"://{task.id}:{token}@", 1)

    if child.ports:
        port, java_port = child.ports
        address, for_java = url_of(port), url_of(java_port)
        accept = partial(service.proxy.accept, task.id if listener else None)
        await asyncio.get_running_loop().create_server(accept, sock=port, backlog=BACKLOG)
        await asyncio.start_server(partial(add_login, with_login(service.listen_url)), sock=java_port)
        # Only in a sandbox: elsewhere, loopback has the host's services on it.
        direct = environment.own_loopback(service.registry.policy)
    # A listener needs no login, but takes one: so one URL suits every client.
    variables = inherited | environment.proxy_variables(with_login(address), ca_file, listener=bool(listener))
    variables |= environment.wget_variables(ca_file) | java_variables(for_java, ca_file, direct, inherited)
    if direct:
        variables["no_proxy"] = variables["NO_PROXY"] = ",".join(direct)
    return variables | {variable: task.placeholders[name] for variable, name in placeholders.items()}


async def _keep_covered(sandbox: Sandbox, child: Child) -> None:
    while not (path := sandbox.uncovered()):
        await asyncio.sleep(_WATCH_SECONDS)
    child.kill()
    say(f"{path} was replaced or made from outside and cannot be hidden, so the command was killed")
