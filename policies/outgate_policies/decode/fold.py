"""The form in which text is compared: letters and digits only, without case or accents, a byte each.

Letters outside ASCII share the bytes 128 to 253. Two of them may collide, but a dozen in a row do not.
"""

import codecs
import re
import string
import unicodedata

import numpy as np

_LOWER = bytes(range(256)).lower()
_NOT_ALNUM = bytes(set(range(256)) - set((string.ascii_letters + string.digits).encode()))
ROT13 = bytes.maketrans(string.ascii_letters.encode(), codecs.encode(string.ascii_letters, "rot13").encode())
FLIPS: tuple[tuple[str, ...], ...] = ((), ("reversed",), ("rot13",), ("reversed", "rot13"))

_UNSEEN, _IRREGULAR = 0, 255
_DROPPED = 1
_BY_CODE_POINT = np.zeros(0x110000, np.uint8)
# Short runs only: normalising a long run of combining marks takes quadratic time.
_NON_ASCII = re.compile(r"[^\0-\x7f]{1,32}")


def flips(data: bytes) -> tuple[bytes, bytes, bytes, bytes]:
    """The data under each of `FLIPS`. Each undoes itself."""
    rotated = data.translate(ROT13)
    return data, data[::-1], rotated, rotated[::-1]


def fold(data: bytes) -> bytes:
    """Fold UTF-8. A stray byte is read as Windows-1252, which is what old forms send."""
    if data.isascii():
        return data.translate(_LOWER, _NOT_ALNUM)
    text = data.decode(errors="surrogateescape")
    folded = _look_up(text)
    if _IRREGULAR in folded:
        folded = _look_up(_NON_ASCII.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text).casefold())
    return folded.translate(None, bytes((_DROPPED, _IRREGULAR)))


def fold_text(text: str) -> bytes:
    return fold(text.encode(errors="replace"))


def _look_up(text: str) -> bytes:
    points = np.array([text]).view(np.uint32)  # a codec would be slow with each stray byte
    folded = _BY_CODE_POINT.take(points)
    if not folded.all():
        for point in set(points[folded == _UNSEEN].tolist()):
            _BY_CODE_POINT[point] = _fold_character(chr(point))
        folded = _BY_CODE_POINT.take(points)
    return folded.tobytes()


def _fold_character(character: str) -> int:
    if "\udc80" <= character <= "\udcff":
        byte = _fold_character(bytes([ord(character) & 0xFF]).decode("cp1252", "replace"))
        return byte if byte < 128 else _DROPPED
    if not character.isalnum():
        return _DROPPED
    if "\u1100" <= character <= "\u11ff":
        return _IRREGULAR  # a part of a Hangul syllable, which counts as one letter once composed
    if not "\uac00" <= character <= "\ud7a3":
        letters = [c for c in unicodedata.normalize("NFKD", character).casefold() if c.isalnum()]
        if len(letters) != 1:
            return _IRREGULAR if letters else _DROPPED
        character = str(unicodedata.decimal(letters[0], letters[0]))
    return ord(character) if character.isascii() else 128 + ord(character) % 126
