"""Finding well-known secrets by their shape."""

import re
from collections.abc import Iterator

from outgate_policies.leaks.secret_formats import FORMATS, SecretFormat
from outgate_policies.origins import Origin

_ANY = re.compile("|".join(known.pattern for known in FORMATS).encode())
_EACH = [(known, re.compile(known.pattern.encode())) for known in FORMATS]
_WORD = re.compile(rb"[A-Za-z0-9]{4}")


def secrets_in(data: bytes) -> Iterator[tuple[SecretFormat, bytes]]:
    for match in _ANY.finditer(data):
        start, end = match.span()
        # Inside a long random string, any short prefix turns up by chance.
        if (
            match[0][0] != ord("-")
            and _WORD.fullmatch(data, max(start - 4, 0), start)
            and _WORD.match(data, end)
        ):
            continue
        yield next(known for known, pattern in _EACH if pattern.fullmatch(match[0])), match[0]


def is_issuer(known: SecretFormat, origin: Origin) -> bool:
    return origin.scheme == "https" and f".{origin.host}".endswith(
        tuple(f".{name}" for name in known.issuers)
    )
