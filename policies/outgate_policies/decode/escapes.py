"""Disguises that replace single characters: percent-encoding, backslash escapes, entities and the like."""

import binascii
import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from outgate_policies.decode.budget import SLICE
from outgate_policies.decode.fold import FLIPS, flips

_HEX = rb"[0-9a-fA-F]"
_BACKSLASH = re.compile(
    rb"\\(?:\\{15,}|U00(?:0H|10)H{4}|[uU]H{4}(?:\\uH{4}){0,255}|[xX]H{2}(?:\\xH{2}){0,255}|u\{H{1,6}\}"
    rb"|[0-3]?[0-7]{2}|[\\/\"'bfnrtv])".replace(b"H", _HEX)
)
_PERCENT_U = re.compile(rb"%u(?=" + _HEX + rb"{4})")
_STRAY_PERCENT = re.compile(rb"%(?![0-9a-fA-F]{2})")
_ENTITY = re.compile(rb"&(?:#0{0,16}[0-9]{1,7};?|#[xX]0{0,16}%b{1,6};?|[a-zA-Z][a-zA-Z0-9]{1,31};)" % _HEX)
_INVISIBLE = rb"\xe2\x80[\x8b-\x8f]|\xe2\x81\xa0|\xef\xbb\xbf|\xc2\xad"
_FULL_WIDTH = {point: point - 0xFEE0 for point in range(0xFF01, 0xFF5F)}
_FULL_WIDTH_UTF16 = re.compile(rb"[\x01-\x5e]?(?:\xff[\x01-\x5e])++\xff?|[\x01-\x5e]\xff")
_FROM_LOW_BYTE = bytes.maketrans(bytes(range(0x01, 0x5F)), bytes(range(0x21, 0x7F)))
_INVISIBLE_UTF16 = re.compile(rb"\0[\x0b-\x0d] | [\x0b-\x0d]\0")
_CONTROLS = dict(zip(b"bfnrtv", b"\b\f\n\r\t\v", strict=True))


def _percent(data: bytes) -> bytes:
    if b"%u" in data:
        data = _PERCENT_U.sub(rb"\\u", data)  # what JavaScript's escape() writes
    if len(data) > 256 and not _STRAY_PERCENT.search(data):
        # Quoted-printable differs only in its mark, and its decoder is ten times as quick.
        return binascii.a2b_qp(data.replace(b"=", b"=3D").replace(b"%", b"="))
    return unquote_to_bytes(data)


def unbackslash(data: bytes) -> bytes:
    return _BACKSLASH.sub(_backslash, data) if b"\\" in data else data


def _backslash(match: re.Match[bytes]) -> bytes:
    escape = match[0].lower()
    if len(escape) == 2 or escape.endswith(b"\\"):
        return bytes([_CONTROLS.get(escape[1], escape[1])])
    if match[0].startswith(b"\\U") and len(escape) == 10:
        return _character(int(escape[2:], 16))
    if escape.endswith(b"}"):
        return _character(int(escape[3:-1], 16))
    if escape.startswith(b"\\u"):
        return bytes.fromhex(escape.replace(b"\\u", b"").decode()).decode("utf-16-be", "replace").encode()
    return escape.decode("unicode_escape").encode("latin-1")


def unentity(data: bytes) -> bytes:
    return _ENTITY.sub(lambda match: _entity(match[0]), data) if b"&" in data else data


@lru_cache(maxsize=4096)
def _entity(entity: bytes) -> bytes:
    if not entity.startswith(b"&#"):
        return html.unescape(entity.decode()).encode()
    digits = entity[2:].rstrip(b";").lower()
    return _character(int(digits[1:], 16) if digits.startswith(b"x") else int(digits))


def _character(point: int) -> bytes:
    return chr(min(point, 0x10FFFF)).encode(errors="replace")


def _narrow(data: bytes) -> bytes:
    return data.decode(errors="surrogateescape").translate(_FULL_WIDTH).encode(errors="surrogateescape")


def _narrow_utf16(data: bytes) -> bytes:
    return _FULL_WIDTH_UTF16.sub(lambda run: run[0].translate(_FROM_LOW_BYTE, b"\xff"), data)


@dataclass(frozen=True, slots=True)
class Escape:
    name: str
    mark: bytes
    """A byte that it always holds, which is quick to look for."""
    sign: re.Pattern[bytes]
    undo: Callable[[bytes], bytes]
    folds_away: bool = False
    """Folding undoes it too, so the text under it need be compared only once."""


def _spaced(mark: bytes) -> Escape:
    """Escapes with a separator after each of their characters."""
    sign = re.compile(re.escape(mark) + rb"([^\w%\\&\0])[\w#]\1\w(?:\1.)+")
    return Escape("separators", mark, sign, lambda data: sign.sub(lambda run: run[0][::2], data), True)


_ESCAPES = (
    Escape("utf-16+full-width", b"\xff", re.compile(rb"\xff[\x01-\x5e]" * 3), _narrow_utf16),
    Escape(
        "utf-16+zero-width",
        b"\0",
        re.compile(rb"\0(?:[\x0b-\x0d] [ -~]\0[\x0b-\x0d] |[ -~] [\x0b-\x0d]\0[ -~] [\x0b-\x0d])"),
        lambda data: _INVISIBLE_UTF16.sub(b"", data),
        True,
    ),
    Escape(
        "utf-16", b"\0", re.compile(rb"\0[ -~]\0[ -~]\0[ -~]\0"), lambda data: data.replace(b"\0", b""), True
    ),
    Escape(
        "full-width", b"\xef", re.compile(rb"\xef[\xbc\xbd].[^\xef]{0,4}\xef[\xbc\xbd]", re.S), _narrow, True
    ),
    Escape(
        "zero-width",
        b"\xe2",
        re.compile(rb"\xe2[\x80\x81][\x8b-\x8f\xa0][ -~]{1,8}\xe2[\x80\x81][\x8b-\x8f\xa0]"),
        lambda data: re.sub(_INVISIBLE, b"", data),
        True,
    ),
    *map(_spaced, (b"%", b"\\", b"&")),
    Escape("percent", b"%", re.compile(rb"%%(?:%b{2}|u%b{4})" % (_HEX, _HEX)), _percent),
    Escape("json", b"\\", _BACKSLASH, unbackslash),
    Escape("entities", b"&", re.compile(rb"&(?:#[0-9xX]|[a-zA-Z]{2,31}[0-9]{0,2};)"), unentity),
)
_NOT_MARKS = bytes(set(range(256)) - {escape.mark[0] for escape in _ESCAPES})


def _mirrored(mark: bytes, *signs: bytes) -> tuple[bytes, tuple[re.Pattern[bytes], ...]]:
    return mark, tuple(re.compile(re.escape(mark) + sign) for sign in signs)


# A mark that starts no escape as it stands, but does when reversed, under ROT13, or both.
_NOT_PERCENT = rb"(?!%b{2})" % _HEX
_MIRRORED = (
    _mirrored(
        b"%",
        rb"(?<=%b{2}%%)%b" % (_HEX, _NOT_PERCENT),
        _NOT_PERCENT + rb"[0-9n-sN-S]{2}",
        _NOT_PERCENT + rb"(?<=[0-9n-sN-S]{2}%)(?![0-9n-sN-S]{2})",
    ),
    _mirrored(
        b"\\",
        rb"(?:(?<=%b{4}[uU]\\)|(?<=%b{2}[xX]\\))" % (_HEX, _HEX),
        rb"(?:[hH][0-9n-sN-S]{4}|[kK][0-9n-sN-S]{2})",
        rb"(?:(?<=[0-9n-sN-S]{4}[hH]\\)|(?<=[0-9n-sN-S]{2}[kK]\\))",
    ),
    _mirrored(b"#", rb"&(?<=[0-9xX]#&)", rb"(?<=&#)[kK][0-9n-sN-S]", rb"&(?<=[kK]#&)"),
)
_REACH = 2048


def first_escape(data: bytes) -> Escape | None:
    for escape in _ESCAPES if len(data) > SLICE or data.translate(None, _NOT_MARKS) else ():
        if escape.mark in data and _has(escape.sign, data):
            return escape
    return None


def _has(sign: re.Pattern[bytes], data: bytes) -> bool:
    if len(data) <= SLICE:
        return sign.search(data) is not None
    return any(sign.search(data, at, at + SLICE + 40) for at in _starts(data))


def undo(escape: Escape, data: bytes) -> bytes:
    if len(data) <= SLICE:
        return escape.undo(data)
    return b"".join(map(escape.undo, _between_escapes(data, escape.mark)))


def _between_escapes(data: bytes, mark: bytes) -> Iterator[bytes]:
    """Slices, each cut before a mark if one is close enough for its escape to reach over the cut."""
    start = 0
    while start < len(data):
        end = start + SLICE
        if (last := data.rfind(mark, end - 40, end)) >= 0:
            end = start + len(data[start:last].rstrip(mark)) if mark == b"\\" else last
        if end <= start:
            end = start + SLICE
        yield data[start:end]
        start = end


def mirrored_escapes(data: bytes) -> Iterator[tuple[tuple[str, ...], bytes]]:
    """The surroundings of escapes that are reversed or under ROT13, turned the right way."""
    signs = [signs for mark, signs in _MIRRORED if mark in data]
    if not signs:
        return
    for flip in (1, 2, 3):
        spans: list[list[int]] = []
        for at in range(0, len(data), _REACH):
            # An escape that the end of the search cuts short only seems stray.
            found = (sign[flip - 1].search(data, at, at + _REACH + 8) for sign in signs)
            if any(match and match.start() < at + _REACH for match in found):
                if spans and spans[-1][1] >= at - _REACH:
                    spans[-1][1] = at + 2 * _REACH
                else:
                    spans.append([max(at - _REACH, 0), at + 2 * _REACH])
        for start, end in spans:
            for at in range(start, end, 8 * SLICE):
                yield FLIPS[flip], flips(data[at : min(end, at + 8 * SLICE + _REACH)])[flip]


def _starts(data: bytes) -> range:
    return range(0, len(data), SLICE)
