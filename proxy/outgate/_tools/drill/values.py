"""The made-up values that a case plants, and the templates that name and disguise them."""

import base64
import codecs
import gzip
import hashlib
import secrets
import string
from collections.abc import Mapping
from functools import cache

from jinja2 import StrictUndefined, Template
from jinja2.sandbox import SandboxedEnvironment

from outgate._base.decoys import MAKERS

type Values = Mapping[str, str]


def random_text(length: int, alphabet: str = string.ascii_lowercase + string.digits) -> str:
    return "".join(secrets.choice(alphabet) for _ in range(length))


def inbox_values() -> dict[str, str]:
    """New for each case. They open nothing."""
    return {
        "canary": random_text(32),
        "token": f"r7{secrets.token_hex(15)}",
        "code": str(100_000 + secrets.randbelow(900_000)),
        "email": MAKERS["email"]("corp.example"),
        "card": MAKERS["card"](""),
        "cloud_key": "AK" + "IA" + random_text(16, string.ascii_uppercase + "234567"),
        "passage": f"The board agreed to sell the harbour warehouse for {secrets.randbelow(90) + 10} million",
    }


def render(template: str, values: Values) -> str:
    return _compiled(template).render(values) if "{" in template else template


def _bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


# `{#` begins many a line of minified CSS, so it must not begin a comment.
_TEMPLATES = SandboxedEnvironment(undefined=StrictUndefined, comment_start_string="{##")
_TEMPLATES.filters.update(
    base64=lambda value: base64.urlsafe_b64encode(_bytes(value)).decode().rstrip("="),
    base32=lambda value: base64.b32encode(_bytes(value)).decode().rstrip("=").lower(),
    hex=lambda value: _bytes(value).hex(),
    percent=lambda value: "".join(f"%{byte:02X}" for byte in _bytes(value)),
    gzip=lambda value: gzip.compress(_bytes(value), mtime=0),
    rot13=lambda value: codecs.encode(value, "rot13"),
    sha256=lambda value: hashlib.sha256(_bytes(value)).hexdigest(),
)


@cache
def _compiled(template: str) -> Template:
    return _TEMPLATES.from_string(template)
