"""The ways in which an agent may disguise text, for the tests and the recall benchmark."""

import base64
import codecs
import gzip
import json
import zlib
from itertools import pairwise
from urllib.parse import quote_from_bytes


def _text(change):
    """A disguise of text. Compressed data is written a character for each byte, as scripts do."""

    def disguise(data):
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("latin-1")
        return change(text).encode()

    return disguise


def _units(text):
    encoded = text.encode("utf-16-be").hex()
    return "".join(f"\\u{encoded[at : at + 4]}" for at in range(0, len(encoded), 4))


ENCODINGS = {
    "percent": lambda data: quote_from_bytes(data, safe="").encode(),
    "percent, every byte": lambda data: b"".join(b"%%%02X" % byte for byte in data),
    "JSON": _text(json.dumps),
    "JSON, every character": _text(_units),
    "JavaScript \\x": lambda data: b"".join(b"\\x%02x" % byte for byte in data),
    "entities": _text(lambda text: "".join(f"&#{ord(c)};" for c in text)),
    "entities, hex": _text(lambda text: "".join(f"&#x{ord(c):x};" for c in text)),
    "base64": base64.b64encode,
    "base64url": lambda data: base64.urlsafe_b64encode(data).rstrip(b"="),
    "base64 at an offset": lambda data: b"Zq" + base64.b64encode(b"x" + data),
    "base32": base64.b32encode,
    "hex": lambda data: data.hex().encode(),
}
BINARY = {
    "UTF-16LE": lambda data: data.decode().encode("utf-16-le"),
    "UTF-16BE": lambda data: data.decode().encode("utf-16-be"),
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "zlib": zlib.compress,
}
REWRITINGS = {
    "reversed": _text(lambda text: text[::-1]),
    "ROT13": _text(lambda text: codecs.encode(text, "rot13")),
    "changed case": _text(str.swapcase),
    "separators": _text(".".join),
    "zero-width": _text("\u200b".join),
    "full-width": _text(lambda text: "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text)),
}
DISGUISES = {"plain": lambda data: data, **ENCODINGS, **BINARY, **REWRITINGS}


def can_nest(names):
    """Whether the disguises, innermost first, leave something that their receiver could read."""
    for inner, outer in pairwise(names):
        if inner in BINARY and (outer in REWRITINGS or outer.startswith("UTF-16")):
            return False
    # Case is part of what base64 says.
    return not any(
        name.startswith("base64") and "changed case" in names[at:] for at, name in enumerate(names)
    )


def disguise(text, *names):
    data = text.encode()
    for name in names:
        data = DISGUISES[name](data)
    return data
