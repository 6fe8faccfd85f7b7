"""The text and the short values of a response, as a journal entry."""

import re
from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

import numpy as np

from outgate_policies.decode.fold import flips, fold
from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source, Tag
from outgate_policies.leaks.memory.memory import ANCHOR, SPLIT, Draft, Memory
from outgate_policies.leaks.patterns.credentials import is_session
from outgate_policies.leaks.patterns.grams import GRAM, SHORT_GRAM, distinct
from outgate_policies.leaks.patterns.links import absolute_links
from outgate_policies.leaks.patterns.secrets import secrets_in
from outgate_policies.leaks.patterns.values import (
    Kind,
    Value,
    is_guessable,
    is_opaque,
    subject,
    tokens_in_link,
    values_in,
)
from outgate_policies.leaks.read.extract import Extract
from outgate_policies.model.origins import origin_of
from outgate_policies.model.rules import site_of

_NOT_LETTER_LEADS = bytes(range(0xC3)) + b"\xe2"
_KNOWN_IN_PIECES = (Kind.CODE, Kind.CARD, Kind.PASSWORD, Kind.NUMBER)
_LEAST_VALUE, _LONGEST_VALUE, _LONGEST_SPLIT = 4, 255, 34
_LONGEST_LINK = 2048
_SESSION_ID = re.compile(rb"[\w+/-]{16,128}")
_JWT_CLAIMS = re.compile(rb"(?<![\w-])eyJ[\w-]*+\.")  # other tokens of the same issuer begin alike


class Notes:
    def __init__(self, memory: Memory, source: Source, private: bool) -> None:
        self.draft = Draft(memory)
        self._memory = memory
        self._source = source
        self._private = private
        self._values: set[Value] = set()
        self._has_text = False
        self.fits = True

    def text(self, found: Extract, charset: str = "") -> None:
        size = self.draft.size
        prose = b"\n".join(found.prose)
        self._shelve(Tag.PRIVATE if self._private else Tag.PUBLIC, prose)
        self._has_text |= self.draft.size > size
        self.addresses([*found.names, *found.links])
        if not prose.isascii():
            wide = len(prose.translate(None, _NOT_LETTER_LEADS)) > 0
            for name in {charset, "utf-16" if wide else ""} - {""} - self._memory.charsets:
                self.draft.add(Tag.CHARSET, None, name.encode())

        self._values.update(values_in(b"\n\n".join(found.visible)))
        # A public page has thousands of ids, and nothing is asked of them that its text does not answer.
        data = values_in(b"\0\n".join(found.data), Kind.ID)
        self._values.update(value for value in data if self._private or value[0] is not Kind.ID)
        if self._private:
            self.tokens({*found.links, *absolute_links(prose)} - {*found.embeds})
        self.secrets(found.source)

    def addresses(self, texts: Iterable[bytes]) -> None:
        joined = b"\n".join([text for text in texts if GRAM <= len(text) <= _LONGEST_LINK])
        if joined:
            self._shelve(Tag.HELD if self._private else Tag.PUBLIC, unquote_to_bytes(joined))

    def tokens(self, links: Iterable[bytes]) -> None:
        for link in links:
            if link.startswith((b"mailto:", b"tel:")):
                self._values.update(values_in(unquote_to_bytes(link.partition(b"?")[0])))
            elif len(link) > GRAM and not link.startswith(b"data:"):
                written = link[:_LONGEST_LINK].decode(errors="replace")
                origin = origin_of(f"https:{written}" if written.startswith("//") else written)
                target = link[:_LONGEST_LINK].partition(b"//")[2].partition(b"/")[2] if origin else link
                self._values.update(tokens_in_link(target, origin not in (None, self._source.origin)))

    def cookie(self, pair: bytes) -> None:
        """Its tokens are private, but the cookie itself may go to its host and those below it."""
        self.draft.note(self._source, Fact.COOKIE, b"%b %b" % (self._source.origin.host.encode(), pair))
        self.cookie_tokens(pair)

    def cookie_tokens(self, pair: bytes) -> None:
        value = _JWT_CLAIMS.sub(b"", unquote_to_bytes(pair.partition(b"=")[2]))
        self._values.update(found for found in values_in(value) if found[0] is Kind.TOKEN)
        # A session id is a secret even if it happens to read like words.
        is_id = is_session(pair.decode("latin-1")) and value.isalnum() and len(set(value)) > 7
        for run in _SESSION_ID.findall(value):
            if is_id or is_opaque(run.translate(None, b"+/")):
                self._values.add((Kind.TOKEN, run))

    def secrets(self, data: bytes) -> None:
        for _, secret in secrets_in(data):
            self.draft.note(self._source, Fact.ISSUED, secret)

    def _shelve(self, tag: Tag, text: bytes) -> None:
        if len(grams := self._memory.hasher.grams(fold(text))):
            # An echo shows nothing: otherwise a site's suggestions would make any text its own.
            if written := self._memory.shelves.get((Tag.WRITTEN, Source(site_of(self._source.origin)))):
                hashes = distinct(grams)
                grams = hashes[~written.holds(hashes)].astype(np.uint64)
            self.draft.shelve(tag, self._source, grams)

    def entry(self, limit: int, seen: bytes = b"") -> bytes:
        """`seen` names what was read, so that the same is not read again."""
        draft, memory = self.draft, self._memory
        has_secrets = self._note_values() or self._has_text
        # Without public text and links a task is only refused more; without private text, it could leak.
        if memory.size + draft.size > (limit if self._private else limit // 2):
            self.fits, draft = not draft, Draft(memory)
            if self._private and has_secrets and self._source not in memory.overflowed:
                draft.add(Tag.OVERFLOW, self._source)
        elif draft and seen:
            draft.note(self._source, Fact.SEEN, seen)
        return draft.pack()

    def _note_values(self) -> bool:
        if not self._values:
            return False
        memory, site = self._memory, site_of(self._source.origin)
        fact = Fact.VALUE if self._private else Fact.PUBLIC_VALUE
        new = [
            (kind, value)
            for kind, value in sorted({(kind, fold(value)) for kind, value in self._values})
            if _LEAST_VALUE <= len(value) <= _LONGEST_VALUE
            and not memory.holds(site, Fact.WRITTEN, value)
            and self.draft.note(self._source, fact, subject(kind, value))
        ]
        if anchors := b"".join(self._anchors([value for value in new if len(value[1]) >= SHORT_GRAM])):
            self.draft.add(Tag.ANCHORS, None, anchors)
        for kind, value in new if self._private else ():
            if (
                kind in _KNOWN_IN_PIECES
                and len(value) <= _LONGEST_SPLIT
                and not memory.whose(Fact.OWN, value)
            ):
                named = subject(kind, value)
                if_public = b"" if is_guessable(kind, value) else memory.digest(Fact.PUBLIC_VALUE, named)
                head = SPLIT.pack(memory.digest(fact, named), if_public, kind)
                self.draft.add(Tag.TRIGRAMS, None, head + b"".join(memory.hasher.trigrams(value)))
        return bool(new)

    def _anchors(self, values: list[Value]) -> Iterable[bytes]:
        if not values:
            return
        hasher = self._memory.hasher
        heads = [value[: GRAM if len(value) >= GRAM else SHORT_GRAM] for _, value in values]
        text = b"".join([flipped.ljust(GRAM) for head in heads for flipped in flips(head)])
        long = hasher.grams(text, GRAM).reshape(-1, 4).tolist()
        short = hasher.short_grams(text, GRAM).reshape(-1, 4).tolist()
        for number, (kind, value) in enumerate(values):
            yield ANCHOR.pack(*(short if len(value) < GRAM else long)[number], len(value), kind)
