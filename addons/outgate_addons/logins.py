"""Which task a proxy login belongs to."""

from base64 import b64decode
from functools import lru_cache
from ipaddress import IPv6Address, ip_address

from outgate_addons.accounts import Bucket
from outgate_addons.faults import Refused
from outgate_addons.ports import Registry, Task
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Reason

_HOW = "Send the task's id and token as the proxy's user name and password."
_NO_TASKS = (
    "Outgate has no task yet, so it refuses everything. "
    "Add one with `outgate task create --allow shop.example`, or start it with `--allow shop.example`."
)
TASK_ENDED = "The task has expired or was revoked."


class Logins:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._failures = lru_cache(maxsize=4096)(lambda peer: Bucket())

    async def identify(self, authorization: bytes | None, peer: str) -> Task:
        # A browser sends its login only after a 407, so a missing one is no failure.
        if authorization is not None:
            if task := await self.task_of(authorization):
                return task
            if not self._failures(peer).take(self._registry.policy.limits.failed_logins_per_minute, 60):
                raise Refused(Reason.RATE_LIMITED, "Too many wrong logins came from this address.")
        raise Refused(Reason.AUTH_REQUIRED, _NO_TASKS if self._registry.is_empty else _HOW)

    async def task_of(self, authorization: bytes) -> Task | None:
        login = _basic(authorization)
        return await self._registry.login(*login) if login else None


def may_use_listener(scope: Scope, peer: str) -> bool:
    """Whoever reaches a task's listener is the task, so only loopback may, unless `allow_from` says who."""
    if not scope.listener:
        return False  # a connection may outlive the listener that took it
    address = ip_address(peer)
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    return (
        any(address in network for network in scope.allow_from) if scope.allow_from else address.is_loopback
    )


def _basic(authorization: bytes) -> tuple[str, str] | None:
    scheme, _, encoded = authorization.partition(b" ")
    try:
        task_id, _, token = b64decode(encoded.strip(), validate=True).decode().partition(":")
    except ValueError:
        return None
    return (task_id, token) if scheme.lower() == b"basic" else None
