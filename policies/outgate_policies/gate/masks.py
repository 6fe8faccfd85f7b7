"""What an approver is not shown. A mask must never hide what the request acts on."""

import re
from collections.abc import Iterable, Sequence

from outgate_policies.checks.risks import is_forgery_token
from outgate_policies.decode.forms import Field, words
from outgate_policies.gate.text import MASK, readable
from outgate_policies.leaks.patterns.sensitive import card_in, is_code, is_password, mask_cards

_MOST_SECRETS = 40
_MARGIN = 600
"""A secret that begins in the part that is shown is masked, though it ends after it."""
_FEW_DIGITS = re.compile(r"\s*\d{3,12}\s*")
_BARE_CODE = re.compile(r"\W*\d(?:[ -]?\d){5,7}\W*")
_OPAQUE = re.compile(r"(?:Bearer )?\S+")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?=.*[^\W_]{16})[\w-]+", re.ASCII)
# These match the words of a name, run together.
_CARD_CODE = re.compile(
    r"cvv|cvc|ccv|cvn|cvd|(?:^|card)(?:csc|cv)|cryptogram|(?:card|security|verification)(?:code|value|no)"
    r"|cardverification|seccode|kartenpr"
)
_SECRET = re.compile(
    r"(?:token|secret|authorization|assertion|samlresponse|verifier|(?:recovery|backup)code|sess(?:ion)?id"
    r"|(?<!an)nonce|(?:api|access|secret|auth|session|licen[cs]e|app|signing|encryption)key)$"
)
_CODE_WORDS = frozenset({"otp", "totp", "hotp", "2fa", "mfa", "tan", "passcode"})
_CARD_WORDS = frozenset({"card", "cc", "expiry", "exp", "amex"})


class Masks:
    """For the fields of one request. `tainted` are the private texts that it holds."""

    def __init__(self, fields: Sequence[Field], tainted: Iterable[str] = ()) -> None:
        self._codes = [text.strip() for text in tainted if _BARE_CODE.fullmatch(text)]
        self._is_payment = any(
            not _CARD_WORDS.isdisjoint(words(field.name)) or card_in(field, typed=True) for field in fields
        )
        self._secrets = [
            field.value
            for field in fields
            if len(field.value) > 3 and (is_password(field.name) or is_code(field, typed=True))
        ][:_MOST_SECRETS]

    def text(self, text: str, limit: int, also: Sequence[str] = ()) -> str:
        head = mask_cards(text[: limit + _MARGIN])
        for value in (*self._codes, *also):
            head = head.replace(value, MASK)
        return readable(head + text[limit + _MARGIN :], limit)

    def value(self, field: Field, limit: int) -> str:
        if not self.hides(field):
            return self.text(field.filename or field.value, limit, self._secrets)
        # So that a long text cannot leave unnoticed under a secret's name.
        return MASK + (f" [{len(field.value)} characters]" if len(field.value) > 200 else "")

    def hides(self, field: Field) -> bool:
        parts = words(field.name)
        name, value = "".join(parts), field.value
        if field.filename or value in ("true", "false", "null", "[]", "{}"):
            return False
        if is_password(field.name) or is_code(field, typed=True) or name.endswith("privatekey"):
            return True
        if _FEW_DIGITS.fullmatch(value) and self._names_a_number(parts):
            return True
        if parts == ("p",):  # a password in a form, but a page's number in an address
            return not field.in_query
        if parts[-1:] == ("key",) and _RANDOM.fullmatch(value[:_MARGIN]):
            return True
        is_secret = is_forgery_token(field.name) or _SECRET.search(name) or _CODE_WORDS & set(parts[-2:])
        return bool(is_secret and _OPAQUE.fullmatch(value))

    def covers_a_copy(self, field: Field) -> bool:
        """Otherwise an agent could hide any value by also putting it in a password field."""
        return any(secret in field.value for secret in self._secrets) and not self.hides(field)

    def _names_a_number(self, parts: tuple[str, ...]) -> bool:
        # Away from a card, `cid` is more often the id of a customer or a comment.
        is_cid = parts[-1:] == ("cid",) and self._is_payment
        return is_cid or "pin" in parts[-2:] or "csc" in parts or bool(_CARD_CODE.search("".join(parts)))
