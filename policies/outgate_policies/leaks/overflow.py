"""Once a task has read text that was not remembered, only a request with no room for it may pass."""

import re

from outgate_policies.decode.fold import fold
from outgate_policies.leaks.exemptions import Exemptions, Standing
from outgate_policies.leaks.index import SHORT_GRAM
from outgate_policies.leaks.memory import Fact, Memory
from outgate_policies.leaks.parts import Part, without_set_cookies
from outgate_policies.model.messages import Request
from outgate_policies.model.rules import registrable_domain
from outgate_policies.model.verdict import Objection, Reason

FULL = Objection(
    Reason.TAINT_LIMIT,
    "This task has read text that Outgate could not remember, and this request could carry it. "
    "Reset the task.",
)

_STANDARD = re.compile(
    rb"(?i)OPTIONS|CONNECT|DELETE|http/1\.[01]|keep-alive|gzip, deflate(?:, br)?(?:, zstd)?"
)


def could_leak(request: Request, parts: list[Part], memory: Memory, rules: Exemptions) -> bool:
    if not memory.lost and all(rules.belongs(source, Standing()) for source in memory.overflowed):
        return False
    return any(_has_room(request, part, memory, rules) for part in parts)


def _has_room(request: Request, part: Part, memory: Memory, rules: Exemptions) -> bool:
    data = part.data
    if part.coding or len(data) > 4096:
        return True
    if _STANDARD.fullmatch(data) or (part.name and memory.whose(Fact.OWN, part.name + b": " + data)):
        return False
    standing = rules.standing(part.location, part.name, data)
    if standing.visited or standing.vouching:
        return False
    if part.name == b"cookie":
        data = without_set_cookies(data, request, memory)
    if part.location in ("host", "sni") and (origin := request.origin):
        # A domain has to be registered beforehand, so only the labels below it are free to choose.
        domain = origin.host if origin.address else registrable_domain(origin.host) or origin.host
        data = data.lower().removesuffix(b":%d" % origin.port).removesuffix(domain.encode())
    return len(fold(data)) >= SHORT_GRAM
