"""The admin API's three tokens, and the count of wrong ones."""

import hashlib
import hmac
import os
import re
import time
from collections import Counter
from collections.abc import Mapping

from outgate._base.errors import UsageError

_ADDRESSES = 1000


def own_tokens(admin_token: str, environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The tokens by role: `admin`, and `launcher` and `approver` where their variables are set."""
    tokens = {"admin": admin_token}
    for role in ("launcher", "approver"):
        variable = f"OUTGATE_{role.upper()}_TOKEN"
        if not (token := environment.get(variable, "").strip()):
            continue
        if not re.fullmatch(r"[!-~]{16,}", token):
            raise UsageError(
                f"{variable} needs at least 16 characters of printable ASCII, with no spaces. "
                "`openssl rand -hex 32` makes one."
            )
        if token in tokens.values():
            raise UsageError(f"{variable} is the same as another of the admin API's tokens. Give it its own.")
        tokens[role] = token
    return tokens


def role_of(token: str, tokens: Mapping[str, str]) -> str | None:
    given = _digest(token)
    roles = [role for role, own in tokens.items() if hmac.compare_digest(given, _digest(own))]
    return roles[0] if roles else None


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Failures:
    """Wrong tokens from each address, in the minute that began with the first of them."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._until = 0.0

    def add(self, address: str) -> int:
        if time.monotonic() > self._until:
            self._counts, self._until = Counter(), time.monotonic() + 60
        if address not in self._counts and len(self._counts) >= _ADDRESSES:
            address = "any other"
        self._counts[address] += 1
        return self._counts[address]
