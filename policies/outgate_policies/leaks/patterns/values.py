"""Short values in what a task reads, which matter even though they are too short to be a passage."""

import re
import string
from collections.abc import Iterator
from enum import IntEnum
from urllib.parse import unquote_to_bytes

from outgate_policies.decode.spans import byte_class, runs
from outgate_policies.leaks.patterns.labelled import OTHER_CODES, labelled_values


class Kind(IntEnum):
    CODE = 1
    """A one-time code."""
    CARD = 2
    EMAIL = 3
    TOKEN = 4
    """An opaque string that a reader sees, or one in a link that may open something."""
    ID = 5
    """An opaque string that a page's scripts work with."""
    PASSWORD = 6
    """A password, a PIN or a recovery code."""
    NUMBER = 7
    """An IBAN, a phone number or a national id."""


type Value = tuple[Kind, bytes]

_LABELS = {"code": Kind.CODE, "password": Kind.PASSWORD, "number": Kind.NUMBER}
_CUES = re.compile(
    r"""code|\bpin\b|otp|\b[2m]fa\b|\bm?tan\b|one.?time|verif|passw|token|confirm|authenti|two.?factor|security
      |kennwort|bestätig|einmal|vérif|usage\ unique|mot\ de\ passe|c[oó]digo|clave|contraseña|senha|codice|код
      |コード|認証|確認|暗証|パスワード|ワンタイム|验证|驗證|校验码|动态码|动态密码|密码|密碼|确认码|安全码|代码|인증|코드""",
    re.VERBOSE,
)
_CUE_BEFORE, _CUE_AFTER = 160, 90
_NUMBER_BYTES = byte_class(b"0123456789 -")
_CODE = re.compile(
    rb"(?<![\w#.,/+=])(?<!\d-)"
    rb"(?:\d{6,8}|\d{3,4}[ -]\d{3,4}|\d(?: +\d){5,7}|\d\d(?:[ -]\d\d){2,3})"
    rb"(?![\w/]|[.,:-]\d)"
)
_DATE = re.compile(rb"(?:19|20)\d\d(?:[ -](?:19|20)\d\d|[01]\d[0-3]\d)")
_CARD = re.compile(
    rb"(?<![\w.])(?=([2-6]\d{12,18}|[2-6]\d{3}(?:[ -]+\d{4}){3}"
    rb"|3\d{3}[ -]+\d{6}[ -]+\d{4,5})(?!\w))"
)
_CARD_ISSUERS = re.compile(rb"4.{15}(?:...)?|(?:5[1-5]|2[2-7]|35).{14}|3[47].{13}|3[0689].{12}|6.{15,18}")
_LOCAL_PART = re.compile(rb"[\w.+%'-]{1,64}")
_DOMAIN = re.compile(
    rb"(?:[a-zA-Z0-9-]{1,63}\.){1,8}"
    rb"(?!(?:png|jpe?g|gif|webp|svg|avif|js|css)\b)[a-zA-Z]{2,24}"
)
_TOKEN_BYTES = byte_class((string.ascii_letters + string.digits + "_-").encode())
_UUID = re.compile(rb"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_CHANGE = re.compile(rb"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[a-zA-Z])")
_WORDS = re.compile(rb"[A-Z]?(?=[a-z]{0,3}[aeiouy])[a-z]{3,}")
_HEX = re.compile(rb"[0-9a-f]+|[0-9A-F]+")
_OPENS = re.compile(
    rb"(?i)token|reset|recover|verif|confirm|activat|invit|magic|auth|log-?in|sign-?in|passw|secret|session|ticket"
    rb"|[?&#](?:code|key|otp|sig)"
)
_NAMED_SECRET = re.compile(rb"(?i)[?&#][\w.-]{0,24}(?:token|code|ticket|otp|secret|key)=([\w.~+/-]{8,512})")
_LEAST_TOKEN, _LONGEST_TOKEN = 16, 128
_OTHER_FORMS = re.compile(
    "[\u00a0\u2007\u2009\u202f\u2010-\u2013\uff0d\uff10-\uff19\uff20\u00ad\u200b-\u200d\u2060]"
)
_PLAIN_FORMS = {
    **dict.fromkeys("\u00a0\u2007\u2009\u202f", " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\uff0d", "-"),
    **dict(zip("０１２３４５６７８９＠", "0123456789@", strict=True)),
}


def subject(kind: Kind, folded: bytes) -> bytes:
    """A value as the memory's facts name it."""
    return bytes([kind]) + folded


def is_guessable(kind: Kind, folded: bytes) -> bool:
    """A site could show every one of these, so that it shows this one proves nothing."""
    return kind is Kind.CARD or len(folded) < 6 or (folded.isdigit() and len(folded) <= 8)


def values_in(text: bytes, opaque: Kind = Kind.TOKEN) -> Iterator[Value]:
    """The short values in text that a reader gets. Opaque strings are given the kind `opaque`."""
    if not text:
        return
    if not text.isascii():
        text = _OTHER_FORMS.sub(lambda m: _PLAIN_FORMS.get(m[0], ""), text.decode(errors="replace")).encode()
    labelled = [
        (_LABELS[label], value.encode()) for label, value in labelled_values(text.decode(errors="replace"))
    ]
    yield from labelled
    # A PIN or half a phone number is no one-time code, so a flow for codes must not let it go.
    lasting = {value for kind, value in labelled if kind is Kind.PASSWORD}
    numbers = b" ".join(value for kind, value in labelled if kind is Kind.NUMBER)
    for kind, value in _numbers(text):
        if kind is Kind.CARD or not (value in lasting or (len(value) > 6 and value in numbers)):
            yield kind, value
    yield from _addresses(text)
    yield from ((opaque, token) for token in dict.fromkeys(_candidates(text)) if is_opaque(token))


def tokens_in_link(link: bytes, foreign: bool) -> Iterator[Value]:
    """A site's links to its own pages are full of ids, so there a token needs a word that marks it."""
    if b"%" in link:
        link = unquote_to_bytes(link)
    candidates = list(_candidates(link))
    if not (candidates or b"=" in link):
        return
    opens = _OPENS.search(link) is not None
    for token in candidates:
        if is_opaque(token) or (opens and len(_WORDS.sub(b"", token).strip(b"_-")) > len(token) * 0.6):
            yield Kind.TOKEN if opens or foreign else Kind.ID, token
    if opens:
        for token in _NAMED_SECRET.findall(link):
            if _CHANGE.search(token) or (len(token) >= _LEAST_TOKEN and token.isalnum()):
                yield Kind.TOKEN, token[:_LONGEST_TOKEN]


def _numbers(text: bytes) -> Iterator[Value]:
    for start, end in runs(text.translate(_NUMBER_BYTES), 6):
        if len(text[start:end].translate(None, b" -")) < 6:
            continue
        for match in _CARD.finditer(text, start, end + 1) if end - start >= 13 else ():
            digits = match[1].translate(None, b" -")
            if _CARD_ISSUERS.fullmatch(digits) and _passes_luhn(digits):
                yield Kind.CARD, digits
        for match in _CODE.finditer(text, start, end + 2):
            digits = match[0].translate(None, b" -")
            if len(set(digits)) > 1 and not _DATE.fullmatch(match[0]) and _has_cue(text, *match.span()):
                yield Kind.CODE, digits


def _has_cue(text: bytes, start: int, end: int) -> bool:
    near = text[max(start - _CUE_BEFORE, 0) : end + _CUE_AFTER].decode(errors="ignore").lower()
    return bool(_CUES.search(near) and _CUES.search(OTHER_CODES.sub("", near)))


def _passes_luhn(digits: bytes) -> bool:
    doubled = digits[-2::-2].translate(bytes.maketrans(b"0123456789", b"0246813579"))
    return sum(digit - ord("0") for digit in digits[::-2] + doubled) % 10 == 0


def _addresses(text: bytes) -> Iterator[Value]:
    at = 0
    while (at := text.find(b"@", at + 1)) > 0:
        domain = _DOMAIN.match(text, at + 1)
        local = domain and _LOCAL_PART.match(text[max(at - 64, 0) : at][::-1])
        if domain and local:
            yield Kind.EMAIL, local[0][::-1] + b"@" + domain[0]


def _candidates(text: bytes) -> Iterator[bytes]:
    for start, end in runs(text.translate(_TOKEN_BYTES), _LEAST_TOKEN):
        yield text[start : min(end, start + _LONGEST_TOKEN)]


def is_opaque(token: bytes) -> bool:
    """Whether it looks random, unlike a slug, a file name, a product's name or words run together."""
    changes = len(_CHANGE.findall(token))
    if not changes:
        return False
    if _HEX.fullmatch(token) or _UUID.search(token):
        return True
    parts = token.replace(b"_", b"-").split(b"-")
    if len(parts) > 1 and any(len(part) >= _LEAST_TOKEN and is_opaque(part) for part in parts):
        return True
    wordy = sum(len(word) for word in _WORDS.findall(token) if len(word) > 3) / len(token)
    if len(parts) == 1:
        return changes >= 2 and wordy < 0.35 + 1.5 * changes / len(token)
    return changes >= 1 + len(parts) and wordy < 0.15 + 1.5 * changes / len(token)
