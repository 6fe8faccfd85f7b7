"""Origin rules: what one says, and which requests it matches. docs/policy.md has the table."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from publicsuffixlist import PSLFILE, PublicSuffixList, encode_idn

from outgate_policies.model.origins import InvalidUrl, Origin, Url, parse_url

type Reach = Literal["exact", "domain", "subdomains", "any"]

_PARTS = re.compile(r"(?:(?P<scheme>[^/]*)://)?(?P<authority>[^/?#]*)(?P<rest>.*)", re.DOTALL)
_HOST_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_METHOD = re.compile(r"[A-Za-z][A-Za-z_-]*")
# Servers disagree on whether `%5c` and `%2f` split a path, and some read `..;` as `..`.
_AMBIGUOUS_PATH = re.compile(
    r"%5c|(?:/|%2f)(?:\.|%2e){2}(?:;|%3b|%2f)|%2f(?:\.|%2e){2}(?:/|\Z)", re.IGNORECASE
)
_ENCODED_SLASH = re.compile(r"%2f", re.IGNORECASE)
_SPELLINGS = 'write it as shop.example, "*.shop.example" or https://shop.example'


class RuleError(ValueError):
    """A rule that cannot mean what it seems to. The message suggests the right spelling."""


@dataclass(frozen=True, slots=True)
class Rule:
    scheme: str
    host: str
    port: int
    reach: Reach
    """`domain` is the host and its subdomains."""
    methods: frozenset[str] | None = None
    paths: tuple[tuple[str, ...], ...] | None = None
    """Each pattern as the decoded text between its stars."""

    @property
    def origin(self) -> Origin:
        """The origin that the rule names, less any wildcard."""
        return Origin(self.scheme, self.host, self.port)

    @property
    def is_narrowed(self) -> bool:
        return self.methods is not None or self.paths is not None

    def covers(self, origin: Origin) -> bool:
        if self.reach == "any":
            return origin.port in (80, 443)
        if origin.port != self.port or origin.scheme != self.scheme:
            return False
        if origin.host == self.host:
            return self.reach != "subdomains"
        return self.reach != "exact" and is_subdomain(origin.host, self.host)

    def admits(self, method: str, url: Url) -> bool:
        return self.covers(url.origin) and self.admits_method(method) and self.admits_path(url.path)

    def admits_method(self, method: str) -> bool:
        return self.methods is None or method in self.methods

    def admits_path(self, path: str) -> bool:
        if self.paths is None:
            return True
        if _AMBIGUOUS_PATH.search(path):
            return False
        decoded = _decoded(path)
        return any(_matches(pieces, decoded) for pieces in self.paths)

    def narrowed(self, methods: Iterable[str] | None, paths: Iterable[str] | None) -> "Rule":
        return replace(
            self,
            methods=self.methods if methods is None else frozenset(map(parse_method, methods)),
            paths=self.paths if paths is None else tuple(map(parse_path, paths)),
        )

    def __str__(self) -> str:
        """The origin part, spelled so that it parses to the same rule."""
        authority = self.origin.authority
        spellings = {"any": "*", "domain": authority, "subdomains": f"{self.scheme}://*.{authority}"}
        return spellings.get(self.reach) or str(self.origin)


class RuleIndex:
    """Finds the rules for an origin in time that does not grow with their number."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_host: dict[str, list[Rule]] = {}
        for rule in rules:
            self._by_host.setdefault(rule.host, []).append(rule)

    def covering(self, origin: Origin) -> list[Rule]:
        # No rule's host is longer, so a huge name costs no more than a long one.
        name = origin.host[-255:]
        found: list[Rule] = []
        while self._by_host:
            if rules := self._by_host.get(name):
                found += [rule for rule in rules if rule.covers(origin)]
            if not name:  # where "*" is filed
                break
            name = name.partition(".")[2]
        return found


@lru_cache(maxsize=8192)
def parse_rule(text: str) -> Rule:
    text = text.strip()
    if text.removesuffix("/") == "*":
        return Rule("https", "", 443, "any")
    scheme, authority = _split(text)
    wildcard = authority.startswith("*.")
    origin = parse_origin(scheme or "https", authority.removeprefix("*."))
    has_no_subdomains = origin.address is not None or registrable_domain(origin.host) is None
    if wildcard and has_no_subdomains:
        kind = "an IP address" if origin.address else "a public suffix, under which anyone can get a name"
        raise RuleError(f"{origin.host} is {kind}, so it takes no wildcard: list each host that you need")
    reach: Reach = "subdomains" if wildcard else "exact" if scheme or has_no_subdomains else "domain"
    return Rule(origin.scheme, origin.host, origin.port, reach)


def parse_origin(scheme: str, authority: str) -> Origin:
    """An origin from a policy. Stricter than a browser, which takes `a,b` or `a..b` for a host."""
    with suppress(ValueError):
        authority = f"[{IPv6Address(authority)}]"
    try:
        if re.search(r"[\s@/\\?#]|:$", authority):
            raise InvalidUrl
        origin = parse_url(f"{scheme}://{authority}/").origin
        if not origin.port or not (origin.address or _HOST_NAME.fullmatch(origin.host)):
            raise InvalidUrl
    except InvalidUrl:
        raise RuleError(f"not a valid host with an optional port from 1 to 65535: {_SPELLINGS}") from None
    # `192.168.1` is no range, `8080` no port, and `010.0.0.1` is octal.
    if isinstance(origin.address, IPv4Address) and authority.partition(":")[0].rstrip(".") != origin.host:
        raise RuleError(f"browsers read this as the address {origin.host}: write that, if you mean it")
    return origin


def parse_method(text: str) -> str:
    if not _METHOD.fullmatch(text.strip()):
        raise RuleError("not a method: list each one, as in [GET, POST], or leave `methods` out for all")
    return text.strip().upper()


def parse_path(text: str) -> tuple[str, ...]:
    text = text.strip()
    if not text.startswith(("/", "*")):
        raise RuleError('a path starts with a slash, as in "/docs/*"')
    if "?" in text or "#" in text:
        raise RuleError('a path rule sees no query or fragment, and "*" is its only wildcard')
    if "\\" in text or _AMBIGUOUS_PATH.search(text):
        raise RuleError("a path with a backslash, `..;` or `..%2f` never matches: use plain slashes")
    if not text.isprintable() or {".", ".."} & set(unquote(text).split("/")):
        raise RuleError("a path with a dot segment or a control character never matches: take it out")
    return tuple(_decoded(piece.encode().decode("latin-1")) for piece in text.split("*"))


def _decoded(path: str) -> str:
    """An encoded slash, as in npm's `/@scope%2fname`, stays unlike a plain one. So it matches only a star or
    itself, and the rule holds whichever way the server reads it."""
    return "\N{DIVISION SLASH}".join(unquote(piece, "latin-1") for piece in _ENCODED_SLASH.split(path))


def is_subdomain(host: str, parent: str) -> bool:
    """Whether `host` is under `parent` with no public suffix, and so no other owner, between them."""
    if not host.endswith(f".{parent}") or len(host) > 253:
        return False
    return registrable_domain(host) == registrable_domain(parent)


@lru_cache(maxsize=4096)
def registrable_domain(host: str) -> str | None:
    """The public suffix and one more label; None for a public suffix or a single label."""
    domain: str | None = _suffixes().privatesuffix(host)
    return domain


@lru_cache(maxsize=4096)
def site_of(origin: Origin) -> Origin:
    """One value for all the origins of an owner, such as www.shop.example and api.shop.example."""
    return Origin(
        "site", origin.host if origin.address else registrable_domain(origin.host) or origin.host, 0
    )


def is_listed_suffix(host: str) -> bool:
    """True for `com` or `github.io`, but not for a label such as `internal` that no registry runs."""
    return bool(_suffixes().publicsuffix(host, accept_unknown=False) == host)


@cache
def _suffixes() -> PublicSuffixList:
    # The library would put all 10,000 rules through IDNA, which takes a fifth of a second.
    rules = Path(PSLFILE).read_text("utf-8").splitlines()
    encoded = [encode_idn(rule) for rule in rules if not (rule.isascii() or rule.startswith("//"))]
    return PublicSuffixList(rules + encoded, accept_encoded_idn=False)


def _split(text: str) -> tuple[str, str]:
    """The scheme, which may be empty, and the authority of a rule that holds nothing else."""
    if not text:
        raise RuleError(f"a rule cannot be empty: {_SPELLINGS}")
    if "@" in text:  # never quoted: it may be a password
        raise RuleError(f"a rule holds no login or e-mail address: {_SPELLINGS}")
    if re.search(r"[\u2010-\u201f\u00ab\u00bb]", text):  # valid in a host, but never meant
        raise RuleError("a rule holds no typographic quote or dash: type plain ones")
    if re.search(r"[\s,;]", text):
        raise RuleError("a rule holds no space or comma: give each host as a rule of its own")
    parts = _PARTS.match(text)
    assert parts
    scheme, authority, rest = parts["scheme"], parts["authority"], parts["rest"]
    if scheme is not None and scheme.lower() not in ("http", "https", "ws", "wss"):
        host = _shown(authority)
        raise RuleError(
            f"the scheme is https or http, with no wildcard: write https://{host} or http://{host}"
        )
    if authority.lower() in ("http:", "https:", "http", "https", "") and rest:
        raise RuleError(f"the scheme is mistyped or the host is missing: {_SPELLINGS}")
    if authority.startswith("."):
        host = _shown(authority.lstrip("."))
        raise RuleError(f'write {host} for the host and its subdomains, or "*.{host}" for subdomains only')
    if "*" in authority.removeprefix("*."):
        raise RuleError(
            'a wildcard is the whole first label, as in "*.shop.example", or the whole rule, "*". '
            "Name each port"
        )
    if rest not in ("", "/"):
        if scheme is None and re.fullmatch(r"[\d.]+/\d+|[\da-f]*:[\da-f:]+/\d+", text):
            raise RuleError("a rule names one address: ranges belong in network.allow_private")
        origin = f"{scheme}://{_shown(authority)}" if scheme else _shown(authority)
        path = rest if re.fullmatch(r"/[a-z/*._-]{1,40}", rest) else "/docs/*"
        raise RuleError(
            f'a rule holds no path or query: write "{origin}", or {{origin: "{origin}", paths: ["{path}"]}}'
        )
    return scheme or "", authority


def _shown(authority: str) -> str:
    return authority if re.fullmatch(r"(\*\.)?[\w.:\[\]-]{1,260}", authority) else "shop.example"


def _matches(pieces: tuple[str, ...], path: str) -> bool:
    """Glob matching with no backtracking: the earliest place for each piece is always the best."""
    if len(pieces) == 1:
        return path == pieces[0]
    first, *middle, last = pieces
    start, end = len(first), len(path) - len(last)
    if start > end or not path.startswith(first) or not path.endswith(last):
        return False
    for piece in middle:
        start = path.find(piece, start, end)
        if start < 0:
            return False
        start += len(piece)
    return True
