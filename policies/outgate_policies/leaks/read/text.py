"""Remembering one body, or one part of a document, a chunk at a time."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source
from outgate_policies.leaks.memory.memory import Memory
from outgate_policies.leaks.patterns.links import absolute_links
from outgate_policies.leaks.read.formats import Binary, Json, Plain, Xml
from outgate_policies.leaks.read.html import Html
from outgate_policies.leaks.read.notes import Notes
from outgate_policies.leaks.read.privacy import Visit
from outgate_policies.leaks.read.said import Said
from outgate_policies.leaks.read.sniff import Body, format_of, media_of
from outgate_policies.model.limits import MIB

if TYPE_CHECKING:
    from outgate_policies.model.scope import Scope

LARGEST_FILE = {True: 16 * MIB, False: 2 * MIB}
"""How much of a document or other binary answer is read, by whether it is private."""
_LARGEST_FORM = MIB
_BULK = (Plain, Json, Xml)
"""Of these a public answer is read no further than a file is. Unread public text frees nothing."""
_FORM_TAG = re.compile(rb"(?i)<(/?)form\b")


@dataclass(frozen=True, slots=True)
class Context:
    memory: Callable[[], Memory]
    """Asked anew for each chunk, since a reset replaces it."""
    scope: "Scope"
    limit: int
    visit: Visit
    source: Source


class Text:
    def __init__(self, context: Context, content_type: str) -> None:
        self._context = context
        self._type = content_type
        self._body = Body(content_type)
        self._is_readable = format_of(media_of(content_type), b"") is not None
        self._size = 0
        self._skipped = b""
        self._form = b""
        """The markup since the start of a form that is still open."""
        self._filled: Memory | None = None
        """The memory that had no room for this body."""

    @property
    def is_text(self) -> bool:
        return bool(self._skipped) or not isinstance(self._body.format, Binary | None)

    @property
    def is_done(self) -> bool:
        """Whether the rest of the text would change nothing: it is public, or its source counts as unread."""
        context, is_private = self._context, self._context.visit.private
        if self._filled is context.memory() and (
            not is_private or context.source in context.memory().overflowed
        ):
            return True
        return not is_private and type(self._body.format) in _BULK and self._size > LARGEST_FILE[False]

    def feed(self, data: bytes) -> bytes:
        context, body, is_first = self._context, self._body, not self._size
        self._size += len(data)
        is_enough = isinstance(body.format, Binary) and self._size > LARGEST_FILE[context.visit.private]
        if is_enough or not self._is_readable or self.is_done:
            return b""
        # Most pages that come again come in one piece, so the first is parsed only if more follows.
        seen = self._name(data) if is_first else b""
        if seen and self._was_seen(seen):
            self._skipped = data
            return b""
        data, self._skipped = body.decode(self._skipped + data), b""
        if body.format is None:
            return b""
        window = body.format.advance(data)
        forms = self._closed_forms(data) if isinstance(body.format, Html) else b""
        seen = seen or self._name(window)
        if self._was_seen(seen) and not forms:
            return b""

        found = body.format.extract(window)
        found.add_decoded()
        notes = Notes(context.memory(), context.source, context.visit.private)
        notes.text(found, "" if body.charset.startswith(("utf", "cp1252")) else body.charset)
        said = Said(notes.draft, context.visit)
        said.links({*found.links, *absolute_links(found.source)}, own=self._needs_own_links)
        said.embeds(found.embeds)
        if context.visit.private and not context.visit.is_certain:
            said.third_parties({*found.embeds, *absolute_links(found.script)})
        if forms:
            said.forms(forms)
        # Only links and forms depend on the path that it came from.
        is_placed = found.links or found.embeds or forms or self._form
        entry = notes.entry(context.limit, self._placed(seen) if is_placed else seen)
        self._filled = None if notes.fits else context.memory()
        return entry

    def finish(self) -> bytes:
        if not self._form:
            return b""
        notes = Notes(self._context.memory(), self._context.source, self._context.visit.private)
        Said(notes.draft, self._context.visit).forms(self._form)
        return notes.entry(self._context.limit)

    @property
    def _needs_own_links(self) -> bool:
        """A site's links to itself are many, and matter only when it is held to them."""
        context = self._context
        return context.scope.taint_covers == "everything" or bool(context.memory().private_reads)

    def _name(self, data: bytes) -> bytes:
        """All that decides what is noted of the data, but for its path."""
        manner = f"{self._type} {self._context.visit.private} {self._needs_own_links}"
        return manner.encode() + hashlib.sha256(data).digest()

    def _placed(self, name: bytes) -> bytes:
        return name + self._context.visit.url.path.encode()

    def _was_seen(self, name: bytes) -> bool:
        memory, source = self._context.memory(), self._context.source
        return source in memory.whose(Fact.SEEN, name) or source in memory.whose(
            Fact.SEEN, self._placed(name)
        )

    def _closed_forms(self, data: bytes) -> bytes:
        """Only exemptions come of a form, so it can wait until it is whole."""
        markup, start, closed = self._form + data, 0 if self._form else None, []
        for tag in _FORM_TAG.finditer(markup, max(len(self._form) - 6, 0)):
            if tag[1] and start is not None:
                closed.append(markup[start : tag.start()] + b"</form>")
                start = None
            elif not tag[1] and start is None:
                start = tag.start()
        self._form = b"" if start is None else markup[start : start + _LARGEST_FORM]
        return b"".join(closed)
