"""What the policy denies to every task. A rule that allows errs narrow, and one that denies errs wide."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from outgate_policies.model.origins import DEFAULT_PORTS, Origin
from outgate_policies.model.rules import Rule, RuleError, parse_rule, registrable_domain

_ANY_PORT = 0


@dataclass(frozen=True, slots=True)
class DenyList:
    """Hosts that are denied with all of their subdomains, on every port."""

    name: str
    digest: bytes = field(repr=False)
    """Stands for `hosts` when a reload compares every task's scope with the one before."""
    hosts: frozenset[str] = field(compare=False, repr=False)


class Denials:
    """Finds what denies an origin in one look-up for each label of its host, however much is denied."""

    def __init__(self, rules: Iterable[Rule] = (), lists: Iterable[DenyList] = ()) -> None:
        self.rules, self.lists = tuple(map(_widened, rules)), tuple(lists)
        self._hosts = frozenset[str]().union(*(each.hosts for each in self.lists))
        self._by_host: dict[str, list[Rule]] = {}
        for rule in self.rules:
            self._by_host.setdefault(rule.host, []).append(rule)

    def __len__(self) -> int:
        return len(self.rules) + len(self._hosts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Denials) and (self.rules, self.lists) == (other.rules, other.lists)

    def __hash__(self) -> int:
        return hash(self.lists)

    def covering(self, origin: Origin) -> Iterator[DenyList | Rule]:
        """Unlike a rule that allows, each reaches across public suffixes."""
        # No entry is longer, so a huge name costs no more than a long one.
        name, is_whole = origin.host.rstrip(".")[-255:], True
        while True:
            if name in self._hosts:
                yield next(each for each in self.lists if name in each.hosts)
            for rule in self._by_host.get(name, ()):
                if rule.port in (_ANY_PORT, origin.port) and rule.reach != (
                    "subdomains" if is_whole else "exact"
                ):
                    yield rule
            if not name:  # where "*" is filed
                return
            name, is_whole = name.partition(".")[2], False


def parse_denied(text: str) -> Rule:
    """As `parse_rule`, but a wildcard may stand on a public suffix, as in `*.github.io`."""
    try:
        return parse_rule(text)
    except RuleError:
        if text.strip().replace(".", "").replace("/", "", 1).isdigit() and "/" in text:
            raise RuleError("a deny rule names one host or address, and no range") from None
        if "*." not in text or (rule := parse_rule(text.replace("*.", "", 1))).origin.address:
            raise
        if rule.reach != "exact" or registrable_domain(rule.host) or text.partition("*.")[0][-1:].isalnum():
            raise
        return replace(rule, reach="subdomains")


def lowered(path: str) -> str:
    """A decoded path has a character for each byte. A server may take those for UTF-8 or for Latin-1."""
    text = path.encode("latin-1", "replace").decode(errors="surrogateescape")
    return text.casefold().encode(errors="surrogateescape").decode("latin-1").lower()


def _widened(rule: Rule) -> Rule:
    """Both schemes, every port unless it names an unusual one, and paths in any case."""
    is_suffix = rule.reach == "exact" and not rule.origin.address and not registrable_domain(rule.host)
    return replace(
        rule,
        port=_ANY_PORT if rule.port == DEFAULT_PORTS[rule.scheme] else rule.port,
        reach="domain" if is_suffix else rule.reach,
        paths=rule.paths
        and tuple(
            tuple(lowered(piece.replace("\N{DIVISION SLASH}", "/")) for piece in path) for path in rule.paths
        ),
    )


NOTHING = Denials()
