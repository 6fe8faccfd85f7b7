"""The real values of credentials: fetched from commands, turned into one-time codes, and remembered after a
rotation, since a site may still show an earlier one."""

import asyncio
import textwrap
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from outgate_addons.checks.commands import Fetcher
from outgate_addons.ports import Registry
from outgate_policies.checks.codes import parse_seed
from outgate_policies.checks.credentials import Grant
from outgate_policies.model.credentials import Credential
from outgate_policies.model.events import REDACTED
from outgate_policies.model.origins import Origin
from outgate_policies.policy import Policy

_EARLIER_VALUES = 16
_CODE_SECONDS = 600
"""Longer than sites accept a code. Hiding it for good would alter honest numbers that happen to equal it."""


class Broker:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._policy: Policy | None = None
        self._at: dict[Origin | None, list[Credential]] = {}
        self._fetchers: dict[str, Fetcher] = {}
        # By origin and name, each value with the time until which it is hidden, the latest last.
        self._known: dict[Origin | None, dict[tuple[str, bool], dict[str, float]]] = {}
        self._follow_policy()

    def serves(self, origin: Origin | None) -> bool:
        """Whether the origin has a credential, or once had one."""
        if self._registry.policy is not self._policy:
            self._follow_policy()
        return origin in self._known

    async def current(self, origin: Origin | None) -> list[Credential]:
        """Each with the value to fill in now. Raises Unavailable if a command fails."""
        credentials = self._at.get(origin, [])
        if fetchers := {each.name: self._fetchers[each.name] for each in credentials if each.command}:
            values = dict(
                zip(fetchers, await asyncio.gather(*(f.value() for f in fetchers.values())), strict=True)
            )
            credentials = [replace(each, value=values.get(each.name, each.value)) for each in credentials]
        now = time.time()
        return [replace(c, value=parse_seed(c.value).code_at(now)) if c.digits else c for c in credentials]

    def note_sent(self, credentials: Iterable[Credential]) -> None:
        now = time.monotonic()
        for code in (each for each in credentials if each.digits):
            known, key = self._known[code.origin], (code.name, True)
            recent = {value: until for value, until in known.get(key, {}).items() if now < until}
            known[key] = recent | {code.value: now + _CODE_SECONDS}

    def note_refused(self, origin: Origin | None) -> None:
        """The origin did not take a login, so its values may have been rotated since they were fetched."""
        for credential in self._at.get(origin, ()):
            if fetcher := self._fetchers.get(credential.name):
                fetcher.expire()

    def hidden(self, origin: Origin | None, placeholders: Mapping[str, str]) -> tuple[Grant, ...]:
        """All that the origin must not show a task, each with what the task gets instead."""
        if origin is None or not self.serves(origin):
            return ()
        now = time.monotonic()
        codes = {each.name for each in self._at.get(origin, ()) if each.digits}
        return tuple(
            (
                placeholders.get(name, REDACTED) if is_code == (name in codes) else REDACTED,
                Credential(name, origin, value, digits=len(value) * is_code),
            )
            for (name, is_code), values in self._known[origin].items()
            for value, until in values.items()
            if now < until
        )

    def _follow_policy(self) -> None:
        self._policy, self._at, self._fetchers = self._registry.policy, {}, {}
        for credential in self._policy.credentials.values():
            self._at.setdefault(credential.origin, []).append(credential)
            self._known.setdefault(credential.origin, {})
            if credential.command:
                self._fetchers[credential.name] = Fetcher(credential, self._learn)
            else:
                self._learn(credential, credential.value)

    def _learn(self, credential: Credential, value: str) -> None:
        spellings = [value]
        if credential.digits:
            seed = parse_seed(value).text
            grouped = " ".join(textwrap.wrap(seed, 4))  # as a site's settings show it
            spellings = [seed, seed.lower(), grouped, grouped.lower()]
        values = self._known[credential.origin].setdefault((credential.name, False), {})
        for spelling in spellings:
            values.pop(spelling, None)
            values[spelling] = float("inf")
        for oldest in list(values)[: -(_EARLIER_VALUES + 1) * len(spellings)]:
            del values[oldest]
