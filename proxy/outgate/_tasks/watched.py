"""What is watched in every task: the policy's canaries, and each token that opens Outgate."""

from collections.abc import Mapping

from outgate_policies.leaks import CanarySet, Guarded
from outgate_policies.policy import Policy


class Watched:
    def __init__(self, token_marker: str, own_tokens: Mapping[str, str]) -> None:
        self._own = [Guarded(f"{role} token", token) for role, token in own_tokens.items()]
        self._own.append(Guarded("task token", token_marker))

    def build(self, policy: Policy) -> CanarySet:
        return CanarySet(policy.canaries, [*self._own, *(Guarded("task token", t) for t in _tokens(policy))])

    def differs(self, one: Policy, other: Policy) -> bool:
        return (one.canaries, _tokens(one)) != (other.canaries, _tokens(other))


def _tokens(policy: Policy) -> list[str]:
    return [standing.token for standing in policy.tasks.values()]
