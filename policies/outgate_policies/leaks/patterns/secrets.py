"""Finding well-known secrets by their shape."""

import re
from collections.abc import Iterator

import numpy as np

from outgate_policies.decode.spans import matches_at
from outgate_policies.leaks.patterns.secret_formats import FORMATS, SecretFormat
from outgate_policies.model.origins import Origin
from outgate_policies.model.rules import site_of

_PREFIXES = [(known, prefix) for known in FORMATS for prefix in known.prefixes.split()]
_EACH = [(known, re.compile((re.escape(prefix) + known.rest).encode())) for known, prefix in _PREFIXES]
_ANY = re.compile(b"|".join(pattern.pattern for _, pattern in _EACH))
_STARTS = np.array(sorted({int.from_bytes(prefix[:3].encode(), "little") for _, prefix in _PREFIXES}))
_FIRST_PAIRS = np.zeros(1 << 16, np.bool_)
_FIRST_PAIRS[_STARTS & 0xFFFF] = True
_WORD = re.compile(rb"[A-Za-z0-9]{4}")
_SIDE = 48
_BASE64 = re.compile(rb"[A-Za-z0-9+/\r\n]++|[\w-]++")  # only the standard alphabet is cut into lines
_SHORT_LINE = re.compile(rb"\n.{0,59}\n")
_MIXED_CASE = re.compile(rb"(?=(?:[^A-Z]*+[A-Z]){6})(?:[^a-z]*+[a-z]){6}")


def secrets_in(data: bytes) -> Iterator[tuple[SecretFormat, bytes]]:
    for match in _ANY.finditer(data) if len(data) < 1024 else _matches(data):
        if not _is_chance(data, *match.span()):
            yield next(known for known, pattern in _EACH if pattern.fullmatch(match[0])), match[0]


def _is_chance(data: bytes, start: int, end: int) -> bool:
    """Any short prefix turns up inside a long random string. A key among hashes is not in one."""
    is_flat = len(set(data[start:end])) < 7  # zeros are AAAA in base64
    if (is_flat or _WORD.fullmatch(data, max(start - 4, 0), start)) and _WORD.match(data, end):
        return True
    around = data[max(start - _SIDE, 0) : end + _SIDE]
    return (
        len(around) == end - start + 2 * _SIDE
        and bool(_BASE64.fullmatch(around) and not _SHORT_LINE.search(around))
        and all(map(_MIXED_CASE.match, (around[:_SIDE], around[-_SIDE:])))
    )


def _matches(data: bytes) -> Iterator[re.Match[bytes]]:
    """The pattern's matches, tried only where a prefix starts, which is ten times as quick."""
    places = _FIRST_PAIRS.take(np.ndarray(len(data) - 3, "<u2", data, 0, (1,))).nonzero()[0]
    starts = np.ndarray(len(data) - 3, "<u4", data, 0, (1,))[places] & 0xFFFFFF
    return matches_at(
        _ANY, data, places[_STARTS.take(_STARTS.searchsorted(starts), mode="clip") == starts].tolist()
    )


def is_issuer(known: SecretFormat, origin: Origin) -> bool:
    domains = tuple(f".{name}" for name in known.issuers.split())
    return origin.scheme == "https" and f".{origin.host}".endswith(domains)


def owner_of(origin: Origin) -> bytes:
    """Its site, or all the domains of a well-known issuer, whose APIs are spread over many sites."""
    issuers = (known.issuers for known in FORMATS if is_issuer(known, origin))
    return next(issuers, site_of(origin).host).encode()
