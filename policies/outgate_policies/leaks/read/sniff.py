"""The format and the charset of a body, as a browser would take them."""

import codecs
import re
from functools import lru_cache

import webencodings

from outgate_policies.leaks.read.formats import Binary, Events, Json, Plain, Script, Style, Xml
from outgate_policies.leaks.read.html import Html

PRESCAN = 1024
_CHARSET = re.compile(r"""(?i)charset\s*=\s*["']?([\w:.-]+)""")
_DECLARED = re.compile(
    rb"""(?i)<(?:meta\s[^>]*?charset|\?xml\s[^>]*?encoding)\s*=\s*["']?([\w:.-]+)["'\s/>;]"""
)
_MARKS = {codecs.BOM_UTF8: "", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_LOOKS_LIKE_JSON = re.compile(rb'(?:\xef\xbb\xbf)?[\s\d]*(?:\{\s*"|\[\s*["{\[\d]|")')
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a]")


@lru_cache(maxsize=256)
def media_of(content_type: str) -> str:
    """Of several types, a browser takes the last."""
    types = (content_type.rpartition(",")[2], content_type)
    return next((media for one in types if "/" in (media := one.partition(";")[0].strip().lower())), "")


def is_picture(media: str) -> bool:
    """Or a film or a sound: what only a model can read."""
    return media.startswith(("image/", "video/", "audio/")) and "svg" not in media


def is_decoration(media: str) -> bool:
    return media in ("text/css", "application/wasm") or "font" in media


def format_of(media: str, start: bytes) -> type[Plain] | None:
    if media in ("text/html", "application/xhtml+xml", "image/svg+xml"):
        return Html
    if media == "text/css":
        return Style
    if is_picture(media) or is_decoration(media):
        return None
    if media == "text/event-stream":
        return Events
    if "json" in media or _LOOKS_LIKE_JSON.match(start):
        return Json
    if media.endswith("script") or media == "text/x-component":
        return Script
    if media.endswith(("/xml", "+xml")):
        return Xml
    if media.startswith("text/") or start.startswith(tuple(_MARKS)):
        return Plain
    if start.lstrip().startswith(b"<"):
        return Html
    return Binary if _CONTROL.search(start) or "proto" in media else Plain


def charset_of(content_type: str, start: bytes) -> str:
    """The name of a codec, or nothing for bytes that can be folded as they are."""
    for mark, name in _MARKS.items():
        if start.startswith(mark):
            return name
    label = _CHARSET.search(content_type)
    encoding = webencodings.lookup(label[1]) if label else None
    if not encoding and media_of(content_type).endswith("ml") and (declared := _DECLARED.search(start)):
        encoding = webencodings.lookup(declared[1].decode())
        if encoding and encoding.name.startswith("utf-16"):
            return ""  # a declaration that could be read as ASCII is not in UTF-16
    if not encoding or encoding.name in ("utf-8", "replacement", "x-user-defined"):
        return ""
    return "gb18030" if encoding.name == "gbk" else str(encoding.codec_info.name)


class Body:
    """One body as it streams. What its first bytes say of it may change as more arrive."""

    def __init__(self, content_type: str) -> None:
        self._type = content_type
        self.start = b""
        self.format: Plain | None = None
        self.charset = ""
        self._decoder: codecs.IncrementalDecoder | None = None

    def decode(self, data: bytes) -> bytes:
        """The data in UTF-8, from the very start if `format` has just been replaced."""
        if len(self.start) < PRESCAN:
            whole = self.start + data
            self.start = whole[:PRESCAN]
            kind, charset = format_of(media_of(self._type), self.start), charset_of(self._type, self.start)
            if kind and (type(self.format) is not kind or charset != self.charset):
                self.format, self.charset, data = kind(), charset, whole
                self._decoder = codecs.getincrementaldecoder(charset)("replace") if charset else None
        return self._decoder.decode(data).encode(errors="replace") if self._decoder else data
