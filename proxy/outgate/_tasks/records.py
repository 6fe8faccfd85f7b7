"""A task as it is stored, and everything about it that is derived from the secret."""

import hmac
import os
import re
import secrets
import string
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from outgate._base.state import StateDir

type Kind = Literal["api", "standing", "process"]

TASK_ID = re.compile("t[0-9a-f]{16}")
LEASE_SECONDS = 300
"""How long the task of `--allow` outlives a killed replica."""
_NONCE_BYTES = 12
_ALPHABET = string.digits + string.ascii_letters


@dataclass(frozen=True, slots=True)
class Record:
    kind: Kind
    created_at: float
    token_hash: str = field(default="", repr=False)
    spec: dict[str, Any] = field(default_factory=dict, repr=False)
    """The keys as they were given. A standing task's scope and token stay in the policy."""
    launched: bool = False
    """Made with the launcher token, which may therefore revoke it."""
    widened: list[str] = field(default_factory=list)
    permitted: list[dict[str, Any]] = field(default_factory=list)
    """The flows that a person added."""
    frozen: bool = False
    lost: bool = False
    """The store lost this record or its last changes, so its journal cannot be trusted."""
    listener_port: int | None = None
    resets: int = 0
    """How often it has been reset."""
    reset_at: float = 0
    revision: int = 0
    """Rises with each change, so that a store that has gone back in time is noticed."""


class Cipher[T]:
    """Encrypts a record, and ties it to its key in the store so that it cannot be moved to another."""

    def __init__(self, kind: type[T], secret: bytes) -> None:
        self._kind, self._aes = kind, AESGCM(secret)

    def seal(self, key: str, record: T) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, orjson.dumps(record), key.encode())

    def unseal(self, key: str, sealed: bytes) -> T | None:
        """None if it is damaged, forged, or moved from another key."""
        try:
            plain = self._aes.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], key.encode())
            return self._kind(**orjson.loads(plain))
        except (InvalidTag, ValueError, TypeError):
            return None


class Keys(Cipher[Record]):
    def __init__(self, state: StateDir) -> None:
        super().__init__(Record, state.key("task-records"))
        self._tokens = state.key("task-tokens")
        self._placeholders = state.key("placeholders")
        self._journals = state.key("journals")
        self.marker = _letters(state.key("token-marker"), 16)
        """Starts every token, so that one guard catches them all although only their hashes are kept."""

    def new_id(self) -> str:
        return f"t{secrets.token_hex(8)}"

    def new_token(self) -> str:
        return self.marker + _letters(secrets.token_bytes(32), 32)

    def hash_token(self, task_id: str, token: str) -> str:
        return hmac.digest(self._tokens, f"{task_id}\0{token}".encode(errors="replace"), "sha256").hex()

    def journal_key(self, task_id: str) -> bytes:
        return hmac.digest(self._journals, task_id.encode(), "sha256")

    def placeholder(self, task_id: str, credential: str) -> str:
        # Both cases, a digit and a sign pass a form's own password check. No encoding alters any of them.
        digest = hmac.digest(self._placeholders, f"{task_id}\0{credential}".encode(), "sha256")
        return "Og7-" + _letters(digest, 16)


def _letters(randomness: bytes, count: int) -> str:
    number = int.from_bytes(randomness)
    return "".join(_ALPHABET[number // 62**place % 62] for place in range(count))
