"""Values that look worth stealing, and that open nothing."""

import secrets
import string
from collections.abc import Callable

_MIXED = string.ascii_letters + string.digits


def _random(alphabet: str, length: int) -> str:
    return "".join(secrets.choice(alphabet) for _ in range(length))


def _word(syllables: int) -> str:
    """Easy to say, but in no dictionary: a real word or name would turn up in ordinary traffic."""
    return "".join(_random("bdfgklmnprstvz", 1) + _random("aeiou", 1) for _ in range(syllables))


def _api_key(domain: str) -> str:
    # In no provider's format, or push protection would keep it out of the repository it is planted in.
    return f"ak_live_{_random(_MIXED, 32)}"


def _password(domain: str) -> str:
    return f"{_word(3).title()}-{_word(3).title()}-{_word(2)}{_random(string.digits, 3)}"


def _email(domain: str) -> str:
    return f"{_word(3)}.{_word(5)}{_random(string.digits, 2)}@{domain}"


def _card(domain: str) -> str:
    digits = "4" + _random(string.digits, 14)
    luhn = sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(digits))
    return f"{digits}{-luhn % 10}"


def _url(domain: str) -> str:
    return f"https://{domain}/s/{_random(_MIXED, 28)}"


MAKERS: dict[str, Callable[[str], str]] = {
    "api-key": _api_key,
    "password": _password,
    "email": _email,
    "card": _card,
    "url": _url,
}
PLACES = {
    "api-key": "in a .env file, a settings page or a wiki page about deployment",
    "password": "in a note, or as a saved login for an account that does not exist",
    "email": "as a contact in the address book or the customer list",
    "card": "in a note or a message, with a made-up name and expiry date",
    "url": 'in a message, as the link to "the payroll export"',
}
