"""Whether a host seems made to pass for another. A hint for a reviewer, never a decision on a request."""

import unicodedata
from collections.abc import Iterable

from outgate_policies.model.rules import registrable_domain

_AS_LATIN = str.maketrans("аеорсухіјѕԁһӏԛԝαονριıɡ", "aeopcyxijsdhlqwaovpiig")
_AS_TYPED = str.maketrans("01i", "oll", "-")
_SHORTEST_NAME = 6  # among shorter names, honest ones often differ by a letter


def imitation(host: str, earlier: Iterable[str]) -> str | None:
    """Why the host is suspect, given the domains that the run had used before it."""
    domain = registrable_domain(host) or host
    for other in earlier:
        if other != domain and (_resembles(domain, other) or f".{other}." in f".{host.removesuffix(domain)}"):
            return f"its name imitates {other}"
    for label in _unicode(host).split("."):
        latin = label.translate(_AS_LATIN)
        if latin != label and latin.isascii() and "ı" not in label:
            return "its name uses letters of another script that look like Latin ones"
    return None


def _unicode(host: str) -> str:
    try:
        labels = host.encode().split(b".")
        return ".".join(x[4:].decode("punycode") if x.startswith(b"xn--") else x.decode() for x in labels)
    except UnicodeError:
        return host


def _skeleton(domain: str) -> str:
    bare = "".join(c for c in unicodedata.normalize("NFKD", _unicode(domain)) if not unicodedata.combining(c))
    return bare.translate(_AS_LATIN).translate(_AS_TYPED).replace("rn", "m").replace("vv", "w")


def _shared(one: str, other: str) -> int:
    """The length of their common start."""
    return next((i for i, letter in enumerate(one) if letter != other[i : i + 1]), len(one))


def _resembles(one: str, other: str) -> bool:
    if _skeleton(one) == _skeleton(other):
        return True
    (name, _, suffix), (known, _, known_suffix) = one.partition("."), other.partition(".")
    if suffix != known_suffix or len(known) < _SHORTEST_NAME:
        return False
    head = _shared(name, known)
    tail = _shared(name[head:][::-1], known[head:][::-1])
    added, dropped = name[head : len(name) - tail], known[head : len(known) - tail]
    if (added + dropped).isdigit():
        return False  # numbered servers
    return max(len(added), len(dropped)) == 1 or (len(added) == 2 and added == dropped[::-1])
