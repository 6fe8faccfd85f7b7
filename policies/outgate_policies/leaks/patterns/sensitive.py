"""Fields that hold a card number, a one-time code or a password."""

import re
from collections.abc import Iterator

from outgate_policies.decode.forms import Field, words

# Looks ahead, since a card may start within a longer run of digits, or be followed by its expiry date.
_DIGITS = re.compile(r"(?<![\w.-])(?=([2-6]\d{3}(?:[ -]?\d){9,15}))")
_RUNS_ON = re.compile(r"\w|[.-]\w")
_GROUPED = re.compile(r"\d{4}([ -])\d{4,6}\1\d{4}")
_ISSUED = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6[0245])\d{14,17}",
    re.ASCII,
)
_CARD_WORDS = frozenset({"card", "cc", "pan", "ccnum", "cardnumber", "creditcard", "ccnumber", "cardno"})
_IDENTIFIERS = frozenset(
    {"id", "ids", "uid", "ts", "time", "timestamp", "nonce", "sku", "ean", "tracking", "order"}
)
_CODE = re.compile(r"\d(?:[ -]?\d){3,7}")
_CODE_WORDS = frozenset({"otp", "totp", "hotp", "2fa", "mfa", "tan", "passcode", "onetimecode", "twofactor"})
_CODE_KINDS = frozenset(
    {"time", "factor", "verification", "verify", "sms", "auth", "authentication", "authenticator", "login"}
    | {"confirmation", "security", "challenge"}
)
_PASSWORDS = frozenset(
    {"password", "passwd", "pass", "pwd", "pw", "passphrase", "passwort", "kennwort", "senha"}
)
_REPEATS = frozenset({"confirm", "confirmation", "repeat", "again"})


def card_in(field: Field, *, typed: bool) -> str | None:
    """The digits of a card number. One long number in ten passes Luhn's check, so outside a form that
    someone `typed` into, the field's name or its groups must show a card too."""
    if len(field.value) < 13:
        return None
    parts = words(field.name)
    named = not _CARD_WORDS.isdisjoint(parts) or parts[-1:] == ("number",)
    if _is_identifier(parts) or not (named or typed or _GROUPED.search(field.value)):
        return None
    return next((card for _, _, card in _cards(field.value)), None)


def _is_identifier(parts: tuple[str, ...]) -> bool:
    return not _IDENTIFIERS.isdisjoint(parts[-2:-1] if parts[-1:] == ("number",) else parts[-1:])


def is_code(field: Field, *, typed: bool) -> bool:
    value = field.value.strip()
    if not _CODE.fullmatch(value):
        return False
    parts = words(field.name)
    if not _CODE_WORDS.isdisjoint((*parts, "".join(parts))):
        return True
    if parts[-1:] not in (("code",), ("pin",), ("password",)):
        return False
    return len(value) >= 6 and (typed if parts == ("code",) else not _CODE_KINDS.isdisjoint(parts[-2:-1]))


def is_password(name: str) -> bool:
    """By the name's last word: `password_hint` is shown to people, so it is no password field."""
    parts = [part for part in words(name) if part not in _REPEATS]
    return bool(parts) and parts[-1] in _PASSWORDS


def mask_cards(text: str) -> str:
    parts, done = [], 0
    for start, end, card in _cards(text):
        parts += [text[done:start], f"[card ending {card[-4:]}]"]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _cards(text: str) -> Iterator[tuple[int, int, str]]:
    for run in _DIGITS.finditer(text):
        start = run.start(1)
        for end in range(run.end(1), start + 12, -1):
            if (
                text[end - 1].isdecimal()
                and not _RUNS_ON.match(text, end)
                and (card := _card(text[start:end]))
            ):
                yield start, end, card
                break


def _card(run: str) -> str | None:
    digits = [int(character) for character in run if character.isdecimal()]
    total = sum(digits[-1::-2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
    number = "".join(map(str, digits))
    return number if total % 10 == 0 and _ISSUED.fullmatch(number) else None
