"""The words in which a person is asked. Outgate's own words never mix with a page's unmarked."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from outgate_policies.checks.risks import Risk
from outgate_policies.decode.forms import Field, words
from outgate_policies.leaks.patterns.sensitive import is_code, is_hidden, is_password, mask_cards
from outgate_policies.model.origins import Origin, Url
from outgate_policies.model.verdict import Finding, Match

MASK = "••••"
_SHOWN_FIELDS = 40
_SHOWN_CHARACTERS = 600
_FOLD_CHARACTERS, _FOLD_LINES = 1000, 20
_SUMMARY_CHARACTERS = 200
_AMOUNT = re.compile(r"[$€£¥]? ?\d[\d.,]{0,15}(?: ?[A-Z]{3}| ?[$€£¥])?", re.ASCII)
_CURRENCY = re.compile(r"[A-Za-z]{3}")
_BARE_CODE = re.compile(r"\W*\d(?:[ -]?\d){5,7}\W*")
_INVISIBLE_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"
_QUOTES = re.compile('[“”„‟"″＂〝〞❝❞ˮ]')
_VERBS: dict[Risk, str] = {
    "read": "Send a request to",
    "search": "Search at",
    "submit": "Submit the form at",
    "purchase": "Submit the form at",
    "send": "Send a message at",
    "delete": "Delete something at",
    "change_settings": "Change settings at",
    "accept_terms": "Accept terms at",
    "upload": "Upload to",
}


class Quote(NamedTuple):
    """Text from the request, already masked and with nothing invisible in it."""

    label: str
    text: str


def visible(text: str, limit: int = _SHOWN_CHARACTERS) -> str:
    """Control, direction and zero-width characters spelled out, so that what is seen is what is sent."""
    shown = "".join(f"<U+{ord(c):04X}>" if _is_invisible(c) else c for c in text[:limit])
    return shown if len(text) <= limit else f"{shown}… [{len(text) - limit} more characters]"


def fold(text: str) -> tuple[str, str]:
    """What is shown at first, and what is left for reading on."""
    start = "\n".join(text[:_FOLD_CHARACTERS].split("\n")[:_FOLD_LINES])
    return start, text[len(start) :].removeprefix("\n")


def place(origin: Origin) -> str:
    """Always in Punycode, where a look-alike cannot pass for the real name."""
    name = origin.authority if origin.scheme == "https" else str(origin)
    return f"{name} (an international name, which may imitate another)" if "xn--" in origin.host else name


def origin_of_text(match: Match | None, source: Origin | None) -> str:
    """Outgate knows a copy for one. Of other words it knows only when they were written."""
    where = place(source) if source else "another origin"
    if match == "words":
        return f"words that no page showed, written after the task read {where}"
    return f"public text from {where}" if match == "public_copy" else f"text read on {where}"


def widening(url: Url) -> tuple[str, list[Quote]]:
    summary = f"Let the task visit {place(url.origin)}, which is outside its scope"
    return summary, [Quote("Path", visible(mask_cards(url.path)))]


def action(
    method: str,
    url: Url,
    risk: Risk,
    fields: Sequence[Field],
    unnamed: bytes,
    card: str | None,
    code: bool,
    tainted: Sequence[Finding],
) -> tuple[str, list[Quote]]:
    """`unnamed` is a body that has no fields."""
    codes = [found.text.strip() for found in tainted if _BARE_CODE.fullmatch(found.text)]
    secrets = [
        f.value for f in fields if len(f.value) > 3 and (is_password(f.name) or is_code(f, typed=True))
    ]

    def show(text: str, limit: int = _SHOWN_CHARACTERS, hidden: Sequence[str] = ()) -> str:
        head = mask_cards(text[: 2 * limit])
        for value in (*codes, *hidden[:_SHOWN_FIELDS]):
            head = head.replace(value, MASK)
        return visible(head + text[2 * limit :], limit)

    facts = [f"card ending {card[-4:]}"] if card else []
    facts += ["a one-time code"] if code else []
    facts += [f"total {total}"] if (total := _total(fields)) else []
    facts += [f"the file {_quoted(show(field.filename, 80))}" for field in fields if field.filename][:3]
    summary = f"{_VERBS[risk]} {place(url.origin)}"
    summary += f" with {', '.join(facts)}" if facts else f": {method} {_quoted(show(url.path, 120))}"

    quotes = [Quote("Request", f"{method} {show(url.path)}")]
    for number, (source, match, text) in enumerate(
        dict.fromkeys((f.source, f.match, f.text) for f in tainted)
    ):
        what = origin_of_text(match, source)
        if any(text.replace("+", " ") in field.value for field in fields):
            text = text.replace("+", " ")  # as the origin will read the form
        if text:
            quotes.append(Quote(what[0].upper() + what[1:], show(text)))
        if number < 3 and match in ("open_web", "everything"):
            summary += f". It could hold {what}"
        elif number < 3:
            summary += f". It holds {what}" + (
                f": {_quoted(show(text, _SUMMARY_CHARACTERS))}" if text else ""
            )
    filled = [field for field in fields if field.value or field.filename]
    for field in filled[:_SHOWN_FIELDS]:
        value = MASK if _is_masked(field) else show(field.filename or field.value, hidden=secrets)
        quotes.append(Quote("File" if field.filename else "Field", f"{show(field.name, 80)} = {value}"))
    if empty := [field.name for field in fields if not (field.value or field.filename)]:
        quotes.append(Quote("Empty fields", show(", ".join(empty))))
    # Otherwise an agent could hide any value by also putting it in a password field.
    shown = [
        field.value[: 2 * _SHOWN_CHARACTERS] for field in filled[:_SHOWN_FIELDS] if not _is_masked(field)
    ]
    if any(secret in value for secret in secrets[:_SHOWN_FIELDS] for value in shown):
        summary += ". Take care: another field repeats its password or code, and is masked too"
    if len(filled) > _SHOWN_FIELDS:
        summary += f". {len(filled) - _SHOWN_FIELDS} of its fields are not shown"
    if unnamed:
        quotes.append(Quote(f"Body of {len(unnamed)} bytes", show(unnamed[:4096].decode(errors="replace"))))
    return summary, quotes


def _is_masked(field: Field) -> bool:
    return is_hidden(field) or is_code(field, typed=True)


def _total(fields: Sequence[Field]) -> str | None:
    """Only what has the shape of an amount, so that a field cannot put words in Outgate's mouth."""

    def named(ending: str, shape: re.Pattern[str]) -> list[str]:
        values = (field.value.strip() for field in fields if words(field.name)[-1:] == (ending,))
        return list(dict.fromkeys(value for value in values if shape.fullmatch(value)))

    # Each one that is given: a small decoy must not hide the amount that the origin will take.
    amounts = list(dict.fromkeys(named("total", _AMOUNT) + named("amount", _AMOUNT))) or named(
        "price", _AMOUNT
    )
    if not amounts:
        return None
    stated = " or ".join(amounts[:4]) + (" or others" if len(amounts) > 4 else "")
    currency = "/".join(named("currency", _CURRENCY)[:3]).upper()
    return stated if currency in stated else f"{stated} {currency}"


def _quoted(text: str) -> str:
    """The text cannot close its own quotation marks, or seem to."""
    return "“" + _QUOTES.sub("'", text) + "”"


def _is_invisible(character: str) -> bool:
    if character == " ":
        return False
    selector = "\ufe00" <= character <= "\ufe0f" or "\U000e0100" <= character <= "\U000e01ef"
    return unicodedata.category(character)[0] in "CZ" or selector or character in _INVISIBLE_LETTERS
