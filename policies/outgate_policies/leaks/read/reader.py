"""Turning one response into journal entries as it streams."""

import hashlib
import re
from collections.abc import Iterator

from outgate_policies.decode.fold import fold
from outgate_policies.decode.inflate import ContentDecoder, Unreadable, response_codings, slices
from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source, Tag
from outgate_policies.leaks.memory.memory import Draft
from outgate_policies.leaks.patterns.credentials import is_anonymous, is_session
from outgate_policies.leaks.patterns.purpose import is_deliberate
from outgate_policies.leaks.read.accounts import LARGEST_GRANT, note_keys
from outgate_policies.leaks.read.documents import Opener, Part, is_document
from outgate_policies.leaks.read.notes import Notes
from outgate_policies.leaks.read.privacy import Visit
from outgate_policies.leaks.read.said import Said
from outgate_policies.leaks.read.sniff import is_decoration, is_picture, media_of
from outgate_policies.leaks.read.text import LARGEST_FILE, Context, Text
from outgate_policies.model.messages import Response
from outgate_policies.model.rules import site_of

_LARGEST_PIXEL = 128
_LEAST_FILE = 32
_LEAST_PATH = 16
_HTTP_ONLY = re.compile(r"(?i);\s*httponly\b")
_CREDENTIAL_HEADER = re.compile(rb"(?i)auth|token|key|cookie|location")


class Reader:
    """Each entry must be applied before the next is asked for, and the chunk released only after the last."""

    def __init__(self, context: Context, response: Response) -> None:
        visit, origin = context.visit, context.visit.url.origin
        self._response = response
        self._type = response.headers.get("content-type")
        self._media = media = media_of(self._type)
        self._is_read = origin not in context.scope.unscanned
        self._is_private = visit.private and self._is_read
        is_asset = is_picture(media) or is_decoration(media) or media.endswith(("script", "svg+xml"))
        source = visit.source(response, is_asset)
        self._context = Context(context.memory, context.scope, context.limit, visit, source)
        # A page's own pictures and scripts must not make every word that is sent back to it suspect.
        self._read = Source(origin, visit.giver) if is_asset and not source.page else source
        self._text = Text(self._context, self._type)
        self._content: ContentDecoder | None = None
        self._began = False
        self._start = b""
        self._size = 0
        self._hash = hashlib.sha256()
        self._document: list[bytes] = []
        self._parts: list[Part] = []
        self.held = 0
        """The bytes of a document that can be read only when it is whole."""

    @property
    def forbids_caching(self) -> bool:
        """What a browser takes from its cache never passes the proxy, so the next task would not know it."""
        is_fixed = self._media.endswith("script") and "immutable" in self._response.headers.get(
            "cache-control"
        )
        return self._is_private and not (is_fixed or is_decoration(self._media))

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """An empty entry is only a chance to let other work run."""
        if not self._began:
            self._began = True
            yield from filter(None, self._head())
        try:
            for count, piece in enumerate(self._pieces(chunk)):
                yield from filter(None, self._piece(piece))
                if count:
                    yield b""
        except Unreadable:
            if self._is_private:
                raise
            self._is_read = False

    def open(self) -> None:
        """Take the held document apart. That is slow, and safe in another thread."""
        data, self._document = b"".join(self._document), []
        if not self._is_private:
            self._hash.update(data)
        self._parts += Opener().parts(self._type, data) if data else ()

    def finish(self) -> Iterator[bytes]:
        yield from () if self._began else self.feed(b"")
        self.open()
        for content_type, data in self._parts:
            text = Text(self._context, content_type)
            yield from map(text.feed, slices(data))
        yield from filter(None, [self._text.finish()])
        if (self._is_private or self.held) and self._size >= _LEAST_FILE and not self._text.is_text:
            draft, fact = Draft(self._context.memory()), Fact.FILE if self._is_private else Fact.PUBLIC_FILE
            draft.note(self._context.source, fact, self._hash.digest())
            yield from filter(None, [draft.pack()])

    def _head(self) -> Iterator[bytes]:
        context, visit, headers = self._context, self._context.visit, self._response.headers
        here, site = Source(visit.url.origin), Source(site_of(visit.url.origin))
        # These are kept past any limit: without them, private text would be taken for public.
        draft = Draft(context.memory())
        if self._is_private:
            draft.note(here, Fact.RECOGNISED if visit.only_recognises(self._response) else Fact.PRIVATE)
        if is_deliberate(visit.request):
            draft.note(site, Fact.OPENED)
        if visit.signs_in:
            draft.note(site, Fact.SIGNED_IN)
        yield draft.pack()

        notes = Notes(context.memory(), context.source, visit.private)
        Said(notes.draft, visit).head(self._response)
        if self._is_read:
            notes.secrets(
                b"\n".join([value for name, value in headers.fields if _CREDENTIAL_HEADER.search(name)])
            )
            if location := headers.get("location").encode("latin-1"):
                notes.tokens([location] * visit.private)
                notes.addresses([location] * (not visit.givers))
        if self._media and not self._media.endswith("json"):
            notes.draft.note(site, Fact.WEBSITE)
        if visit.private and visit.is_third_party:
            notes.draft.note(here, Fact.TRACKS)
        if not visit.private:
            notes.draft.note(site, Fact.ANONYMOUS)
        if self._media in ("text/html", "application/xhtml+xml", "text/css") and self._response.status < 300:
            self._page(notes, visit)
        yield notes.entry(context.limit)
        if self._is_read and "set-cookie" in headers:
            yield self._sessions(here)

    def _sessions(self, here: Source) -> bytes:
        """No script can read an HttpOnly cookie, so only whoever drives the browser could send it elsewhere.

        A session that starts anonymous may be the one that the task signs in to."""
        notes = Notes(self._context.memory(), here, private=True)
        for cookie in self._response.headers.get_all("set-cookie"):
            pair = cookie.partition(";")[0].strip()
            is_telling = is_session(pair) or (self._is_private and not is_anonymous(pair))
            if is_telling and _HTTP_ONLY.search(cookie):
                notes.cookie_tokens(pair.encode("latin-1"))
        return notes.entry(self._context.limit)

    def _page(self, notes: Notes, visit: Visit) -> None:
        """Its scripts and its Referer will repeat its address."""
        here, url = Source(visit.url.origin), str(visit.url)
        # A short path can be taken neither for a token nor for a copy.
        if notes.draft.note(here, Fact.VISITED) or len(fold(visit.url.path.encode())) >= _LEAST_PATH:
            notes.addresses([f"{visit.url.origin}{visit.url.path}".encode()])
        if not notes.draft.memory.private_reads:
            notes.draft.note(here, Fact.LINK, url.encode())
        if visit.private:
            notes.tokens([url.encode()])

    def _pieces(self, chunk: bytes) -> Iterator[bytes]:
        if not chunk or not (self._is_read or self._size <= LARGEST_GRANT):
            return iter(())
        if self._text.is_done and not self._is_private:
            return iter(())
        if is_picture(self._media) or "font" in self._media:
            return iter((chunk,))
        self._content = self._content or ContentDecoder(
            response_codings(self._response.headers.get("content-encoding"))
        )
        return self._content.feed(chunk)

    def _piece(self, piece: bytes) -> Iterator[bytes]:
        context, draft = self._context, Draft(self._context.memory())
        self._size += len(piece)
        self._start += piece[: LARGEST_GRANT - len(self._start)]
        if self._is_private and not is_decoration(self._media):
            self._hash.update(b"" if self._text.is_done else piece)
            could_say_something = self._size > (_LARGEST_PIXEL if is_picture(self._media) else 0)
            if could_say_something and self._read not in draft.memory.private_reads:
                draft.add(Tag.PRIVATE_READ, self._read)
        if self._size <= LARGEST_GRANT and not self._media.endswith(("html", "script", "css")):
            note_keys(draft, context.visit.request, self._start)
            if self._is_private:
                Said(draft, context.visit).tokens(self._start, self._response)
        yield draft.pack()

        if not (self._is_read and piece):
            return
        if not is_document(self._media, self._start):
            yield self._text.feed(piece)
        elif self._size <= LARGEST_FILE[self._is_private]:
            self._document.append(piece if self._document else self._start[: self._size - len(piece)] + piece)
            self.held = self._size
        else:
            self._document, self.held = [], 0
