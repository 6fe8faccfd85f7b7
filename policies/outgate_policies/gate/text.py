"""Text from a request or a page, made fit to show: what is seen is what is there."""

import re
import unicodedata

MASK = "••••"
_FOLD_CHARACTERS, _FOLD_LINES = 1000, 30
_INVISIBLE_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"
_NOT_PLAIN = re.compile(r"[^ -~]")
_LINE_BREAK = re.compile(r"\r?\n")
_QUOTES = re.compile('[“”„‟"″＂〝〞❝❞ˮ]')


def visible(text: str, limit: int = 600) -> str:
    """On one line, with control, direction and zero-width characters spelled out."""
    return _NOT_PLAIN.sub(_spelled, text[:limit]) + _rest(text, limit)


def readable(text: str, limit: int) -> str:
    """The same, but a line break stays one."""
    lines = _LINE_BREAK.split(text[:limit])
    return "\n".join(visible(line, limit) for line in lines) + _rest(text, limit)


def quoted(text: str) -> str:
    """For a summary. The text cannot close its own quotation marks, or seem to."""
    return "“" + _QUOTES.sub("'", text).replace("\n", " ↵ ") + "”"


def fold(text: str) -> tuple[str, str]:
    """What is shown at first, and what is left for reading on."""
    start = "\n".join(text[:_FOLD_CHARACTERS].split("\n")[:_FOLD_LINES])
    return start, text[len(start) :].removeprefix("\n")


def _rest(text: str, limit: int) -> str:
    return f"… [{len(text) - limit} more characters]" if len(text) > limit else ""


def _spelled(found: re.Match[str]) -> str:
    character = found[0]
    selector = "\ufe00" <= character <= "\ufe0f" or "\U000e0100" <= character <= "\U000e01ef"
    invisible = unicodedata.category(character)[0] in "CZ" or selector or character in _INVISIBLE_LETTERS
    return f"<U+{ord(character):04X}>" if invisible else character
