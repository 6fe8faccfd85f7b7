"""Fields that hold a card number, a one-time code or a password."""

import re

from outgate_policies.gate.forms import Field, words

_DIGITS = re.compile(r"(?<![\w.-])[2-6]\d{3}(?:[ -]?\d){9,15}(?![\w-]|\.\d)")
_ISSUED = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6[0245])\d{14,17}",
    re.ASCII,
)
_CARD_WORDS = frozenset({"card", "cc", "pan", "ccnum", "cardnumber", "creditcard", "ccnumber", "cardno"})
_IDENTIFIERS = frozenset({"id", "ids", "uid", "ts", "time", "timestamp", "nonce", "sku", "ean", "tracking"})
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
_HIDDEN = _PASSWORDS | _CODE_WORDS | {"cvv", "cvc", "csc", "pin", "secret", "token", "csrf", "sectok", "key"}


def card_in(field: Field, *, typed: bool) -> str | None:
    """The digits of a card number. One long number in ten passes Luhn's check, so outside a form that
    someone `typed` into, the field's name must speak of a card too."""
    if len(field.value) < 13:
        return None
    parts = words(field.name)
    if _CARD_WORDS.isdisjoint(parts) and (not typed or not _IDENTIFIERS.isdisjoint(parts[-1:])):
        return None
    return next(filter(None, (_card(run[0]) for run in _DIGITS.finditer(field.value))), None)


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


def is_hidden(field: Field) -> bool:
    """Whether an approver is better off not seeing the value. It errs towards hiding."""
    parts = words(field.name)
    return parts == ("p",) or not _HIDDEN.isdisjoint(parts) or parts[-2:] == ("security", "code")


def mask_cards(text: str) -> str:
    return _DIGITS.sub(lambda run: f"[card ending {card[-4:]}]" if (card := _card(run[0])) else run[0], text)


def _card(run: str) -> str | None:
    digits = [int(character) for character in run if character.isdecimal()]
    total = sum(digits[-1::-2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
    number = "".join(map(str, digits))
    return number if total % 10 == 0 and _ISSUED.fullmatch(number) else None
