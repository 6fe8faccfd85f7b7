"""What is watched in every task: the policy's canaries, and Outgate's own tokens and secrets."""

import re
from collections.abc import Mapping

from outgate_policies.leaks import CanarySet, Guarded
from outgate_policies.leaks.patterns.strength import check_canary
from outgate_policies.policy import Policy

_LEAST = 16


class Watched:
    def __init__(
        self, token_marker: str, own_tokens: Mapping[str, str], secret: bytes, store_password: str | None
    ) -> None:
        self._own = [Guarded(f"{role} token", token) for role, token in own_tokens.items()]
        self._own.append(Guarded("task token", token_marker))
        self._secrets = [
            ("OUTGATE_SECRET", secret.decode(errors="replace")),
            ("store password", store_password),
        ]

    def build(self, policy: Policy) -> CanarySet:
        return CanarySet(policy.canaries, [*self._own, *self._guarded(policy)])

    def differs(self, one: Policy, other: Policy) -> bool:
        return (one.canaries, self._guarded(one)) != (other.canaries, self._guarded(other))

    def _guarded(self, policy: Policy) -> list[Guarded]:
        secrets = [*self._secrets, *(("webhook secret", webhook.secret) for webhook in policy.webhooks)]
        if policy.parent_proxy and policy.parent_proxy.login:
            secrets.append(("parent proxy password", policy.parent_proxy.login.partition(":")[2]))
        # One password may serve a site too, and must still reach it.
        at_home = [each.value for each in policy.credentials.values()]
        at_home += [each.value for each in policy.canaries if each.home]
        return [Guarded("task token", standing.token) for standing in policy.tasks.values()] + [
            Guarded(name, value)
            for name, value in secrets
            if value and _is_odd(value) and not any(value in other for other in at_home)
        ]


def _is_odd(value: str) -> bool:
    """People choose these, and one made of words alone may well be in an honest request."""
    try:
        check_canary(value)
    except ValueError:
        return False
    return sum(map(str.isalnum, value)) >= _LEAST and bool(re.search("[0-9]|[a-z][A-Z]", value))
