"""One-time codes from a TOTP seed, as in RFC 6238."""

import re
from base64 import b32decode
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.twofactor.totp import TOTP

_HASHES: dict[str, type[hashes.SHA1 | hashes.SHA256 | hashes.SHA512]] = {
    "SHA1": hashes.SHA1,
    "SHA256": hashes.SHA256,
    "SHA512": hashes.SHA512,
}
_SHORTEST_KEY = 10


@dataclass(frozen=True, slots=True)
class Seed:
    text: str = field(repr=False)
    """In base32, as a site's settings show it."""
    digits: int = 6
    period: int = 30
    algorithm: str = "SHA1"

    @property
    def key(self) -> bytes:
        return b32decode(self.text + "=" * (-len(self.text) % 8))

    def code_at(self, time: float) -> str:
        totp = TOTP(self.key, self.digits, _HASHES[self.algorithm](), self.period, enforce_key_length=False)
        return totp.generate(int(time)).decode()


def holds_seed(text: str) -> bool:
    """Password managers keep a seed's URI on a further line of the password's entry."""
    return "otpauth://" in text.lower()


def parse_seed(text: str) -> Seed:
    """From base32 in any case and grouping, or an `otpauth://` URI. The ValueError never quotes it."""
    if len(text.strip().splitlines()) > 1:  # a note on the next line would pass for more of the key
        raise ValueError("not a TOTP seed, as it has several lines: give only the line with the key")
    given = {"secret": text}
    try:
        if "://" in text:
            uri = urlsplit(text.strip())
            is_totp = (uri.scheme, uri.netloc.lower()) == ("otpauth", "totp")
            given = {name.lower(): value for name, value in parse_qsl(uri.query) if is_totp}
        seed = Seed(
            re.sub(r"[\s=-]", "", given["secret"]).upper(),
            int(given.get("digits", 6)),
            int(given.get("period", 30)),
            given.get("algorithm", "SHA1").upper(),
        )
        if len(seed.key) >= _SHORTEST_KEY and seed.period > 0 and "encoder" not in given and seed.code_at(0):
            return seed
    except (KeyError, ValueError):
        pass
    raise ValueError(
        "not a TOTP seed: give the base32 key shown beside the site's QR code, or the otpauth://totp/ URI"
    )
