"""Reading a response as a browser would, and turning it into journal entries as it streams."""

import codecs
import hashlib
import re
from collections.abc import Callable, Iterator
from functools import lru_cache

import webencodings

from outgate_policies.decode.inflate import ContentDecoder, codings
from outgate_policies.leaks.evidence import is_made_by_page
from outgate_policies.leaks.extract import Binary, Events, Html, Json, Plain, Xml
from outgate_policies.leaks.journal import Source
from outgate_policies.leaks.memory import Fact, Memory
from outgate_policies.leaks.notes import Notes, source_of
from outgate_policies.leaks.patterns.values import Kind
from outgate_policies.model.messages import Request, Response

_PRESCAN = 1024
_CHARSET = re.compile(r"""(?i)charset\s*=\s*["']?([\w:.-]+)""")
_DECLARED = re.compile(
    rb"""(?i)<(?:meta\s[^>]*?charset|\?xml\s[^>]*?encoding)\s*=\s*["']?([\w:.-]+)["'\s/>;]"""
)
_MARKS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))
_LOOKS_LIKE_JSON = re.compile(rb'(?:\xef\xbb\xbf)?[\s\d]*(?:\{\s*"|\[\s*["{\[\d]|")')
_BINARY = re.compile(rb"[\0-\x08\x0e-\x1a]")
_SNIFFED = ("", "text/plain", "unknown/unknown", "application/unknown", "*/*")
_OTHER_TEXT = ("csv", "yaml", "toml", "x-www-form-urlencoded", "rfc822", "graphql")


@lru_cache(maxsize=256)
def _format(media: str, shown: bool) -> type[Plain] | None:
    """`shown` is for a response that the browser displays, rather than runs or draws."""
    if media in ("text/html", "application/xhtml+xml"):
        return Html
    if media == "text/event-stream":
        return Events
    if "json" in media:
        return Json
    if media.endswith(("/css", "script", "/svg+xml")) and not shown:
        return None
    if media.endswith(("/xml", "+xml")):
        return Xml
    return (
        Plain
        if media in _SNIFFED or media.startswith("text/") or media.endswith((*_OTHER_TEXT, "script"))
        else None
    )


class Reader:
    """Each entry must be applied before the next is asked for, and the chunk released only after the last."""

    def __init__(
        self,
        memory: Callable[[], Memory],
        limit: int,
        request: Request,
        response: Response | None,
        skip: bool,
    ) -> None:
        """Without a response, it reads one WebSocket message."""
        self._memory = memory
        self._limit = limit
        self._request = request
        self._response = None if skip else response
        self._type = response.headers.get("content-type") if response else ""
        self._media = self._type.rpartition(",")[2].partition(";")[0].strip().lower()
        if "/" not in self._media:
            self._media = self._type.partition(";")[0].strip().lower() if "/" in self._type else ""
        self._is_message = response is None
        self._format = _format(self._media, request.headers.get("sec-fetch-dest") in ("document", "iframe"))
        self.wants_body = self._format is not None and not skip and request.url is not None
        self._source: Source | None = (
            source_of(request, request.url.origin, response) if request.url else None
        )
        self._codings = codings(response.headers.get("content-encoding")) if response else []
        self._content: ContentDecoder | None = None
        self._start = b""
        self._skipped = b""
        self._guess: tuple[type[Plain] | None, str] | None = None
        self._text: Plain | None = None
        self._decoder: codecs.IncrementalDecoder | None = None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        response, self._response = self._response, None
        if response and self._request.url and self._source:
            notes = Notes(self._memory(), self._source, self._limit)
            # A style sheet is the Referer of the fonts and images that it names.
            is_page = self._media == "text/css" or (self.wants_body and not is_made_by_page(self._request))
            notes.head(self._request, self._request.url, response, is_page)
            if entry := notes.entry():
                yield entry
        if not (chunk and self.wants_body):
            return
        self._content = self._content or ContentDecoder(self._codings)
        for count, piece in enumerate(self._content.feed(chunk)):
            if (entry := self._read(piece) if piece else b"") or count:
                yield entry

    def finish(self) -> Iterator[bytes]:
        """No text is ever held back, so only a head that was never fed is left to read."""
        return self.feed(b"")

    def _read(self, data: bytes) -> bytes:
        first = b""
        if not self._start and not self._skipped and self._source:
            # Most pages that come again come in one piece, so it is parsed only if more follows.
            first = self._type.encode("latin-1") + hashlib.sha256(data).digest()
            if self._source in self._memory().whose(Fact.SEEN, first):
                self._skipped = data
                return b""
        data, self._skipped = self._skipped + data, b""
        if len(self._start) < _PRESCAN:
            # What the first bytes say of the format may change as more arrive; then they are read again.
            start = self._start + data
            self._start = start[:_PRESCAN]
            if (guess := (self._sniff(), self._charset())) != self._guess:
                self._guess, data = guess, start
                self._text = guess[0]() if guess[0] else None
                self._decoder = codecs.getincrementaldecoder(guess[1])("replace") if guess[1] else None
        if not (self._text and self._source and self._guess):
            return b""
        window = self._text.advance(
            self._decoder.decode(data).encode(errors="replace") if self._decoder else data
        )
        memory = self._memory()
        seen = first or self._media.encode("latin-1") + hashlib.sha256(window).digest()
        if self._source in memory.whose(Fact.SEEN, seen):
            return b""
        for_scripts = isinstance(self._text, Json | Xml) or self._is_message or self._request.is_subresource
        opaque = Kind.ID if for_scripts and not isinstance(self._text, Html) else Kind.TOKEN
        charset = self._guess[1]
        notes = Notes(memory, self._source, self._limit)
        notes.body(
            self._text.extract(window), opaque, "" if charset.startswith(("utf", "cp1252")) else charset
        )
        return notes.entry(seen)

    def _sniff(self) -> type[Plain] | None:
        if self._media not in _SNIFFED:
            return self._format
        if _LOOKS_LIKE_JSON.match(self._start):
            return Json
        if self._media == "text/plain":
            return Plain
        if self._start.lstrip().startswith(b"<"):
            return Html
        is_binary = _BINARY.search(self._start) and not self._start.startswith(
            tuple(mark for mark, _ in _MARKS)
        )
        if not is_binary:
            return Plain
        return Binary if self._is_message else None

    def _charset(self) -> str:
        """The name of a codec, or nothing for bytes that can be folded as they are."""
        for mark, name in _MARKS:
            if self._start.startswith(mark):
                return "" if name == "utf-8" else name
        label = _CHARSET.search(self._type)
        encoding = webencodings.lookup(label[1]) if label else None
        if not encoding and self._format in (Html, Xml) and (declared := _DECLARED.search(self._start)):
            encoding = webencodings.lookup(declared[1].decode())
            if encoding and encoding.name.startswith("utf-16"):
                return ""  # a declaration that could be read as ASCII is not in UTF-16
        if not encoding or encoding.name in ("utf-8", "replacement", "x-user-defined"):
            return ""
        return "gb18030" if encoding.name == "gbk" else str(encoding.codec_info.name)
