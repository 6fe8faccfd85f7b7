"""The credentials that were filled in, in the forms in which a site may show them again."""

import base64
import html
import json
import re
from collections.abc import Iterator

from outgate.browser._text import without_invisible

_SHORTEST_FRAGMENT = 8


class Secrets:
    def __init__(self) -> None:
        self._patterns: dict[str, re.Pattern[str]] = {}

    def add(self, value: str) -> None:
        for form in (value.strip(), *_in_base64(value.encode())):
            if without_invisible(form).strip():
                # Layout may break it over lines.
                self._patterns[form] = re.compile(r"\s*+".join(map(_spellings, form)), re.IGNORECASE)

    def hide(self, text: str) -> str:
        for form in sorted(self._patterns, key=len, reverse=True):
            text = self._patterns[form].sub("[credential]", text)
        return text


def _spellings(character: str) -> str:
    """Each character by itself, since no two encoders escape the same ones."""
    percent = "".join(f"%{byte:02X}" for byte in character.encode())
    forms = {percent, html.escape(character), json.dumps(character)[1:-1], character.replace(" ", "+")}
    shown = without_invisible(character).strip()
    choices = sorted({form for form in forms if form.strip()}, key=len, reverse=True)
    return f"(?:{'|'.join(map(re.escape, choices))}){'' if shown else '?'}"


def _in_base64(value: bytes) -> Iterator[str]:
    """Alone, and at each of the three places that it can take in a longer text, such as a Basic login."""
    yield base64.b64encode(value).decode().rstrip("=")
    for before, first in enumerate((0, 2, 3)):
        fragment = base64.b64encode(bytes(before) + value)[first : (before + len(value)) * 4 // 3]
        if len(fragment) >= _SHORTEST_FRAGMENT:
            yield fragment.decode()
