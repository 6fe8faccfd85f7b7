"""JSON that is safe to print: one line of printable ASCII, whatever the strings in it hold."""

import json
import re
from typing import Any

import orjson

_UNPRINTABLE = re.compile(r"[^ -~]+")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def encode(document: dict[str, Any] | list[Any]) -> bytes:
    try:
        line = orjson.dumps(document)
        if line.isascii() and b"\x7f" not in line:
            return line
    except TypeError:
        pass
    # Raw C1 and direction characters steer a terminal, and many parsers reject half a surrogate pair.
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"), default=str)
    return _UNPRINTABLE.sub(lambda run: json.dumps(run[0])[1:-1], _SURROGATE.sub("\ufffd", text)).encode()
