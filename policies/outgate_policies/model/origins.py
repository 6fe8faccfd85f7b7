"""URLs and hosts, parsed as browsers parse them. Nothing else in Outgate takes a URL apart."""

import re
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

import ada_url

type Address = IPv4Address | IPv6Address

DEFAULT_PORTS = {"http": 80, "https": 443}
_SCHEMES = {"http:": "http", "https:": "https", "ws:": "http", "wss:": "https"}
_UP_TO_PATH = re.compile(r"\w{2,5}://[^/?#]{1,300}(?![^/?#])")
_PLAIN_TARGET = re.compile(r"((?:/(?![.%])[\w~!$&()*+,;=:@.%-]*+)++)(\?[\w~!$&()*+,;=:@.%/?-]++)?", re.ASCII)


class InvalidUrl(ValueError):
    """Not a URL that a browser would fetch over HTTP or a WebSocket."""


class Origin(NamedTuple):
    scheme: str
    """`http` or `https`; WebSocket schemes are folded into these."""
    host: str
    """Lower-case ASCII with no trailing dot. An IPv6 address keeps its brackets."""
    port: int

    @property
    def authority(self) -> str:
        return self.host if self.port == DEFAULT_PORTS[self.scheme] else f"{self.host}:{self.port}"

    @property
    def address(self) -> Address | None:
        """The host as an IP address, if it is one."""
        return _literal(self.host)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


@dataclass(frozen=True, slots=True)
class Url:
    origin: Origin
    path: str
    """With dot segments resolved."""
    query: str
    """With its leading `?`, or empty."""

    def __str__(self) -> str:
        return f"{self.origin}{self.path}{self.query}"


def parse_url(text: str, base: str | None = None) -> Url:
    try:
        parts = ada_url.parse_url(
            ada_url.join_url(base, text) if base else text,
            attributes=("protocol", "hostname", "port", "pathname", "search"),
        )
        scheme = _SCHEMES[parts["protocol"]]
    except (ValueError, KeyError):
        raise InvalidUrl("not a valid HTTP or WebSocket URL") from None
    port = int(parts["port"] or DEFAULT_PORTS[scheme])
    return Url(Origin(scheme, parts["hostname"].removesuffix("."), port), parts["pathname"], parts["search"])


def url_at(origin: Origin, target: str) -> Url:
    """The URL for a path and query. Most are written just as parsing would leave them."""
    if plain := _PLAIN_TARGET.fullmatch(target):
        return Url(origin, plain[1], plain[2] or "")
    return parse_url(f"{origin}{target}")


def origin_of(text: str) -> Origin | None:
    """The origin of a URL, if it is one."""
    head = _UP_TO_PATH.match(text)
    return _origin_of(head[0]) if head else None


@lru_cache(maxsize=1024)
def _origin_of(text: str) -> Origin | None:
    try:
        return parse_url(text).origin
    except InvalidUrl:
        return None


def resolve(link: str, base: str) -> str | None:
    """Where a browser would go for a link, spelled as `Url` spells it. Quicker than `parse_url`."""
    try:
        url = ada_url.join_url(base, link).partition("#")[0].removesuffix("?")
    except ValueError:
        return None
    return f"http{url[2:]}" if url.startswith("ws") else url if url.startswith("http") else None


def browser_origin(text: str) -> str | None:
    """The origin as a browser writes it, `wss` and a trailing dot included. None where `parse_url` fails."""
    try:
        parse_url(text)
    except InvalidUrl:
        return None
    return ada_url.parse_url(text, attributes=("origin",))["origin"]


@lru_cache(maxsize=4096)
def _literal(host: str) -> Address | None:
    try:
        return ip_address(host.strip("[]"))
    except ValueError:
        return None
