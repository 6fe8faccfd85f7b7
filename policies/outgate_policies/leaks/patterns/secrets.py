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
# What stands on both sides of a match in the middle of a long random string: letters, or lines of base64.
_RANDOM = {4: re.compile(rb"[A-Za-z0-9]{4}"), 48: re.compile(rb"[\w+/\r\n-]{48}")}


def secrets_in(data: bytes) -> Iterator[tuple[SecretFormat, bytes]]:
    for match in _ANY.finditer(data) if len(data) < 1024 else _matches(data):
        start, end = match.span()
        # Inside a long random string, any short prefix turns up by chance.
        if not any(
            side.fullmatch(data, max(start - size, 0), start) and side.match(data, end)
            for size, side in _RANDOM.items()
        ):
            yield next(known for known, pattern in _EACH if pattern.fullmatch(match[0])), match[0]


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
