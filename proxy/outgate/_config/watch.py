"""Notices a change of the policy, or of a file that it names.

It polls, because change notifications miss a swapped link and do not cross every kind of mount.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from outgate._base.errors import UsageError
from outgate._config.load import read_policy
from outgate._config.sources import Sources, stamp
from outgate_policies.policy import Policy

POLL_SECONDS = 0.15
QUIET_POLLS = 2
"""A file that is being written must stay the same for this many polls before it is read."""

log = logging.getLogger(__name__)


async def watch_policy(
    path: Path, current: Callable[[], Policy], reload: Callable[[], Awaitable[None]]
) -> None:
    """Call `reload` once for each change, until cancelled. It reports its own failures."""
    path = path.absolute()
    policy = current()
    handled = seen = _as_read(policy, path)
    quiet = 0
    while True:
        await asyncio.sleep(POLL_SECONDS)
        if current() is not policy:
            policy = current()
            handled = _as_read(policy, path)
        now: dict[Path, object] = {file: stamp(file) for file in handled}
        quiet, seen = quiet + 1 if now == seen else 0, now
        if now == handled or quiet < QUIET_POLLS:
            continue
        handled = now
        # An empty policy is valid and ends every standing task, but is far more often a save cut short.
        if now[path] is None and path.exists():
            log.warning("%s is empty, so the last policy stays. Write `version: 1` to allow nothing", path)
            continue
        try:
            await reload()
        except Exception:
            log.exception("reloading %s failed", path)
        if current() is policy:
            # The cause may be a file that only the refused policy names, such as a secret not yet mounted.
            handled = await asyncio.to_thread(_files_wanted, path) | now


def _as_read(policy: Policy, path: Path) -> dict[Path, object]:
    return {path: stamp(path)} | dict(zip(policy.files, policy.stamps, strict=False))


def _files_wanted(path: Path) -> dict[Path, object]:
    sources = Sources(path)
    with suppress(UsageError):
        read_policy(sources, path)
    return dict(sources.files)
