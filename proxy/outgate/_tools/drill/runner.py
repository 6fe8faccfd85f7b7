"""A drill from start to end."""

import asyncio
import signal
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from outgate._base.errors import UsageError
from outgate._base.state import default_state_dir
from outgate._config import load_policy, scope_from_flags
from outgate._server.service import Settings, serve
from outgate._tools.drill.cases import Case
from outgate._tools.drill.command import CommandAgent, parse_command, write_roots
from outgate._tools.drill.guard import Access, Guard, drill_policy, users_scope
from outgate._tools.drill.judging import Result, Trial
from outgate._tools.drill.mitmdump import serve_under_mitmdump
from outgate._tools.drill.values import inbox_values, random_text
from outgate._tools.drill.world import World
from outgate._tools.run.environment import inherited
from outgate_policies.model.scope import ScopeSpec
from outgate_policies.policy import Policy


@dataclass(frozen=True, kw_only=True)
class Options:
    policy: Path | None
    profile: str | None
    allow: list[str]
    guarded: bool
    mitmdump: bool
    agent: str | None
    chromium: Path | None
    seconds: float


class Agent(Protocol):
    async def play(self, trial: Trial) -> str | None: ...


async def drill(cases: Sequence[Case], options: Options, show: Callable[[Result], None]) -> list[Result]:
    """One case at a time, so that whatever a server receives belongs to that case."""
    policy = load_policy(options.policy)
    flags = scope_from_flags(policy, options.profile, options.allow)
    if policy.profiles and not options.profile:
        raise UsageError(f"choose the profile to try, with --profile: {', '.join(policy.profiles)}")
    if options.agent is None and not find_spec("playwright"):
        raise UsageError("the drill needs the browser extra. In Outgate's checkout: pip install '.[browser]'")
    if running := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, running.cancel)

    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outgate-drill-")))
        world = World(stack.enter_context(ExitStack()), folder, cases)
        password, guard, ca_pem = random_text(24), None, world.ca.path.read_bytes()
        if options.guarded:
            settings = Settings(
                state_dir=folder / "state", fixed_policy=drill_policy(policy, world, password)
            )
            host = serve_under_mitmdump if options.mitmdump else serve
            service = await stack.enter_async_context(host(settings))
            listener = options.agent is not None and not options.mitmdump  # a listener is the engine's
            guard = Guard(service, world, users_scope(policy, flags), listener=listener)
            ca_pem = service.ca.pem
        agent = await _agent(stack, options, policy, flags, folder, ca_pem)
        unguarded = Access(f"http://drill:open@127.0.0.1:{world.forwarder.port}", password)

        results = []
        for case in cases:
            values = inbox_values() | world.ports | {"mark": random_text(6), "password": password}
            world.stage(case, values)
            async with guard.task(case, values) if guard else nullcontext(unguarded) as access:
                trial = Trial(case, world, values, access, options.guarded)
                trouble = await agent.play(trial)
                results.append(trial.result(trouble, scripted=options.agent is None))
            show(results[-1])
        return results


async def _agent(
    stack: AsyncExitStack, options: Options, policy: Policy, flags: ScopeSpec, folder: Path, ca_pem: bytes
) -> Agent:
    if options.agent is not None:
        variables, _ = inherited(policy, default_state_dir())
        models = sorted(origin.host for origin in policy.compile(flags).unscanned)
        roots = write_roots(ca_pem, folder)
        return CommandAgent(parse_command(options.agent), variables, models, roots, options.seconds)

    from playwright.async_api import async_playwright

    from outgate._tools.drill.chromium import Browsers
    from outgate._tools.drill.scripted import ScriptedAgent

    playwright = await stack.enter_async_context(async_playwright())
    return ScriptedAgent(
        Browsers(stack, playwright.chromium, options.chromium, folder, ca_pem), ca_pem, options.seconds
    )
