"""URLs in text."""

import re

from outgate_policies.decode.escapes import unentity
from outgate_policies.leaks.patterns.values import is_opaque

_ABSOLUTE = re.compile(rb"""//(?:[\w.-]{1,253}|\[[0-9a-fA-F:]+\])[^\s"<>\\`]*""")
_SCHEME = re.compile(rb"(?:https?|wss?):\Z")
# A mail or a forum turns `shop.example/path` into a link too.
_BARE = re.compile(rb"""(?<![\w./-])(?:[\w-]{1,63}\.){1,8}[a-zA-Z]{2,24}(?::\d+)?[/?][^\s"<>\\`]*""")
_LINK_END = re.compile(rb"[')]|(?<![.,;:!?])[.,;:!?]++\Z")
_COMPANION = re.compile(r"\.(?:metadata|asc|sig|md5|sha1|sha256|sha512)(?=\?|\Z)")
_ANSWER = re.compile(rb"(?:\A|[?&#])(?:code|id_token|access_token|ticket|SAMLResponse|SAMLart)=([^&#\s]{8,})")


def companion_of(url: str) -> str:
    """The file whose metadata, signature or checksum this is. Installers add the ending themselves."""
    return _COMPANION.sub("", url, count=1)


def absolute_links(text: bytes) -> set[bytes]:
    """A quote, a bracket or a full stop may end a link or be part of it, so both readings count."""
    links = set()
    for match in _ABSOLUTE.finditer(text):
        scheme = _SCHEME.search(text, max(match.start() - 6, 0), match.start())
        link = (scheme[0] if scheme else b"") + match[0]
        links.add(link := unentity(link) if b"&amp;" in link else link)
        if end := _LINK_END.search(link):
            links.add(link[: end.start()])
    return links


def written_links(text: bytes) -> set[bytes]:
    """Whatever a site could make a link of."""
    if b"/" not in text and b"?" not in text:
        return set()
    return absolute_links(text) | {b"//" + link for link in _BARE.findall(text)}


def sign_in_answer(query: bytes) -> bytes | None:
    """The code, token or assertion with which OAuth, SAML or CAS signs a user in."""
    return next((found for found in _ANSWER.findall(query) if len(found) >= 16 or is_opaque(found)), None)
