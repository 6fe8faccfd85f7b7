"""The way to an origin that a request was cleared for."""

from base64 import b64encode
from dataclasses import dataclass

from outgate_addons.engine.wire.tls import Trust
from outgate_addons.exchange.faults import Refused
from outgate_addons.exchange.head import Fields
from outgate_policies.model.origins import Address, Origin
from outgate_policies.model.verdict import Reason
from outgate_policies.policy import ParentProxy


@dataclass(frozen=True, slots=True)
class Route:
    origin: Origin
    addresses: tuple[Address, ...]
    """The checked addresses. Empty only when a parent proxy resolves the name."""
    trust: Trust
    parent: ParentProxy | None = None
    http2: bool = False
    websocket: bool = False

    @property
    def is_relayed(self) -> bool:
        """The parent gets the request itself, as parents expect for plain HTTP, and not a tunnel."""
        return bool(
            self.parent and not self.addresses and self.origin.scheme == "http" and not self.websocket
        )


def origin_failure(detail: str, status: int | None = None) -> Refused:
    return Refused(Reason.UPSTREAM_FAILURE, detail, status)


def parent_login(parent: ParentProxy | None) -> Fields:
    if parent and parent.login:
        return [(b"Proxy-Authorization", b"Basic " + b64encode(parent.login.encode()))]
    return []
