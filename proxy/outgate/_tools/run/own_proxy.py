"""What `run`, `browser` and `mcp` share: a proxy of their own with one task, made from the same flags."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from outgate._base.errors import UsageError
from outgate._config import load_policy, scope_from_flags
from outgate._server.service import Service, Settings
from outgate._tools.run.folders import claim_folder, shared_ca
from outgate_policies.model.scope import ScopeSpec, parse_scope
from outgate_policies.policy import Policy

LEAKED = 3
"""The exit status after a request held a canary."""


@dataclass(frozen=True, kw_only=True)
class ProxyFlags:
    policy: Path | None
    profile: str | None
    allow: list[str]
    canaries: list[str] = field(repr=False)
    state_dir: Path
    ca_cert: Path | None
    ca_key: Path | None


class OwnProxy:
    def __init__(self, flags: ProxyFlags) -> None:
        """Reads the policy, and starts nothing. Raises UsageError."""
        self.flags = flags
        self.policy = load_policy(flags.policy)
        self.spec = _spec(flags, self.policy)
        self.scope = scope = self.policy.compile(self.spec)
        if not (scope.origins or scope.assets or scope.unscanned) and scope.enforce:
            say(
                "nothing is allowed, so every request will be refused. Add --allow shop.example, or --profile"
            )

    @property
    def files(self) -> list[Path]:
        """What the agent must never see."""
        return [self.flags.state_dir, *self.policy.files, *filter(None, [self.flags.ca_key])]

    def spec_with(self, **keys: object) -> ScopeSpec:
        return parse_scope(self.spec.model_dump(mode="json", exclude_unset=True) | keys)

    @contextmanager
    def settings(self, admin_listen: str | None) -> Iterator[Settings]:
        """With a state folder that no other run has until the block ends."""
        flags = self.flags
        with claim_folder(flags.state_dir) as folder:
            own_ca = None if flags.ca_cert or flags.ca_key else shared_ca(flags.state_dir)
            yield Settings(
                state_dir=folder,
                # Standing tasks are `serve`'s, and a reload would let the agent widen its own scope.
                # So is `console_url`: that console knows nothing of this proxy's questions.
                fixed_policy=replace(self.policy, tasks={}, console_url=None),
                keeps_pause=False,
                ca_cert=own_ca or flags.ca_cert,
                ca_key=own_ca or flags.ca_key,
                admin_listen=admin_listen,
            )


def admin_flags(service: Service) -> str:
    return shlex.join(["--admin-url", str(service.admin_url), "--state-dir", str(service.state.path)])


def say(*lines: str) -> None:
    with suppress(OSError):  # a closed terminal must not change the exit status
        print("".join(f"outgate: {line}\n" for line in lines), end="", file=sys.stderr, flush=True)


def _spec(flags: ProxyFlags, policy: Policy) -> ScopeSpec:
    given = scope_from_flags(policy, flags.profile, flags.allow).model_dump(mode="json", exclude_unset=True)
    given["canaries"] = []
    for number, value in enumerate(flags.canaries, 1):
        try:
            given["canaries"].append({"name": f"canary-{number}", "value": value})
            policy.compile(parse_scope(given))
        except ValueError as error:
            raise UsageError(f"--canary (value {number}): {getattr(error, 'message', error)}") from None
    return parse_scope(given)
