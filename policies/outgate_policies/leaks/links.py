"""Links, compared without being parsed: a page has hundreds, and few are ever followed."""

import re
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from outgate_policies.decode.escapes import unbackslash, unentity
from outgate_policies.decode.fold import fold
from outgate_policies.model.origins import Origin, Url

_AUTHORITY = re.compile(rb"//([\w.-]{1,253}(?::\d{1,5})?|\[[0-9a-fA-F:]+\](?::\d+)?)")
_ABSOLUTE = re.compile(_AUTHORITY.pattern + rb"([^\s\"<>\\`]*)")
_ESCAPED = re.compile(rb"\\(?:/|u00[2-3][0-9a-fA-F])")
_LINK_END = re.compile(rb"['#)]")


def absolute_links(source: bytes) -> set[tuple[bytes, bytes]]:
    """The authority, and all that follows it, of each URL in a page's source or text."""
    if b"\\" in source:
        source = _ESCAPED.sub(lambda match: unbackslash(match[0]), source)
    return set(_ABSOLUTE.findall(source))


def hosts_in(text: bytes) -> set[bytes]:
    return {authority_key(authority) for authority in _AUTHORITY.findall(text)}


@lru_cache(maxsize=1024)
def authority_key(authority: bytes) -> bytes:
    return authority.lower().removesuffix(b":443").removesuffix(b":80").rstrip(b".")


@lru_cache(maxsize=1024)
def origin_key(origin: Origin) -> bytes:
    return authority_key(origin.authority.encode())


def link_keys(authority: bytes, rest: bytes) -> set[bytes]:
    """A quote or a bracket may end a link or be part of it, so both readings count."""
    if b"&" in rest:
        rest = unentity(rest)
    if end := _LINK_END.search(rest):
        return {_key(authority, rest[: end.start()]), _key(authority, rest.partition(b"#")[0])}
    return {_key(authority, rest)}


def url_key(url: Url) -> bytes:
    return _key(origin_key(url.origin), (url.path + url.query).encode())


def _key(authority: bytes, target: bytes) -> bytes:
    return authority + b"/" + fold(unquote_to_bytes(target) if b"%" in target else target)
