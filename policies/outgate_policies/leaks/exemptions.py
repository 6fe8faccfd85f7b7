"""Which of the text in a request may go where the request is going. None of this applies to a canary.

Each rule names text that the destination has, or that a page would send it anyway. A passage is judged by
the characters that no rule covers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from outgate_policies.decode.fold import fold_text
from outgate_policies.decode.spans import Span
from outgate_policies.leaks.evidence import header_url, is_made_by_page, page_of, says_only
from outgate_policies.leaks.index import GRAM, Hashes
from outgate_policies.leaks.journal import Source, Tag
from outgate_policies.leaks.links import origin_key, url_key
from outgate_policies.leaks.memory import EVERYTHING, Fact, Memory
from outgate_policies.leaks.notes import value_subject
from outgate_policies.leaks.own_text import OwnText
from outgate_policies.leaks.patterns.secret_formats import SecretFormat
from outgate_policies.leaks.patterns.secrets import is_issuer
from outgate_policies.leaks.patterns.values import Kind
from outgate_policies.leaks.search import ALERT
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin, Url

if TYPE_CHECKING:
    from outgate_policies.model.scope import Scope


@dataclass(frozen=True, slots=True)
class Standing:
    """The grounds on which one part of a request may carry text."""

    vouching: frozenset[Origin] = frozenset()
    """Origins that wrote this part themselves, in a link. What they showed is theirs to send."""
    visited: bool = False
    """It is a Referer, and the task was on that page."""
    public: bool = False
    """It is submitted to a public form, where the destination's own text is a leak too."""


class Exemptions:
    def __init__(self, request: Request, scope: "Scope", memory: Memory, own: OwnText) -> None:
        self._request = request
        self._scope = scope
        self._memory = memory
        self._own = own
        self._target = request.origin
        self._authority = origin_key(request.url.origin) if request.url else b""
        self._from = page_of(request) if scope.page_exemptions else None
        self._page = self._from if is_made_by_page(request) else None
        # A page also puts ids in the URLs of its frames and of the pages that it sends the browser to.
        is_led = request.method == "GET" and "sec-fetch-dest" in request.headers
        self._leading = self._from if is_led else self._page

    @cached_property
    def linked_by(self) -> frozenset[Origin]:
        """The origins that linked to exactly this URL."""
        url = self._request.url
        return self._origins(Fact.LINK, url_key(url)) if url else frozenset()

    def standing(self, location: str, name: bytes, data: bytes) -> Standing:
        url = self._request.url
        if url is None:
            return Standing()
        if location in ("host", "sni", "authority", "connect"):
            return Standing(self.linked_by | self._origins(Fact.HOST, self._authority))
        if name in (b"referer", b"origin") and (page := header_url(data.decode("latin-1"))):
            return Standing(visited=says_only(data, str(page)) and self._was_on(page))
        submits = self._request.kind == "message" or self._request.method not in ("GET", "HEAD", "OPTIONS")
        is_public = any(rule.admits(self._request.method, url) for rule in self._scope.public_forms)
        if submits and is_public and location in ("body", "message", "query"):
            return Standing(public=True)
        if not says_only(self._request.target, url.path + url.query):
            return Standing()
        if location == "path" and url.query:
            # Scripts add parameters to links; the path is still the one that was linked.
            return Standing(self.linked_by | self._origins(Fact.LINK, url_key(replace(url, query=""))))
        return Standing(self.linked_by) if location in ("path", "query") else Standing()

    def _was_on(self, page: Url) -> bool:
        memory = self._memory
        if len(page.path + page.query) == 1:
            return memory.holds(page.origin, Fact.HOST, origin_key(page.origin))
        # An agent that writes its own headers can visit any URL first, so then a site must have written it.
        return memory.holds(page.origin, Fact.VISITED, url_key(page)) and (
            self._scope.page_exemptions or bool(memory.whose(Fact.LINK, url_key(page)))
        )

    def _origins(self, fact: Fact, subject: bytes) -> frozenset[Origin]:
        return frozenset(source.origin for source in self._memory.whose(fact, subject))

    def belongs(self, source: Source, standing: Standing) -> bool:
        """Whether the destination has the source's text, or is allowed it."""
        if self._target is None:
            return False
        if source.origin == self._target or (self._scope.page_exemptions and source.page == self._target):
            return not standing.public
        return self._scope.may_flow(source.origin, self._target)

    def _relays(self, standing: Standing) -> frozenset[Origin]:
        """The origins on whose behalf this part is sent."""
        if standing.public:
            return frozenset()
        relays = standing.vouching | {self._page} if self._page else standing.vouching
        return frozenset(
            origin for origin in relays if not self._memory.holds(origin, Fact.NAMED, EVERYTHING)
        )

    def _is_relayed(self, source: Source, relays: frozenset[Origin]) -> bool:
        return source.origin in relays or (self._page in relays and source.page == self._page)

    def foreign_passages(
        self, text: bytes, standing: Standing, allowed: list[bytes]
    ) -> Iterator[tuple[Origin, int, bytes]]:
        """For each other source of the text: the most characters of one passage that no rule covers."""
        memory = self._memory
        hashes = memory.hasher.grams(text).astype(np.uint32)
        shown = {one: found for one in memory.sources if (found := self._spans(Tag.READ, one, hashes, ALERT))}
        foreign = [source for source in shown if not self.belongs(source, standing)]
        if not foreign:
            return

        relays = self._relays(standing)
        free = bytearray(len(text))
        if standing.visited:
            _fill(free, [(0, len(text))], 1)
        for source, spans in shown.items():
            if self._is_relayed(source, relays) and not standing.public:
                _fill(free, spans, 1)
        # What the agent typed into a page is not that page's to send on, as in a Markdown image.
        senders = [
            Source(origin)
            for origin in (relays | {page_of(self._request)} if standing.visited else relays)
            if origin
        ]
        for sender in senders:
            _fill(free, self._spans(Tag.SUBMITTED, sender, hashes, ALERT), 0)
        # A page's title and URL go to its frames and share buttons as well as to its analytics.
        if self._from and not standing.public:
            senders.append(Source(self._from))
        for sender in senders:
            _fill(free, self._spans(Tag.ADDRESS, sender, hashes), 1)
        for sender in senders:
            if memory.holds(sender.origin, Fact.NAMED, self._authority):
                _fill(free, self._spans(Tag.PLANTED, sender, hashes, ALERT), 0)

        for source, spans in shown.items():
            if source not in foreign:
                _fill(free, spans, 1)
        if self._target and not standing.public:
            _fill(free, self._spans(Tag.ADDRESS, Source(self._target), hashes, ALERT), 1)
        # A long token is a passage too, but it has been judged as a token.
        _fill(free, [(at, at + len(one)) for one in allowed if (at := text.find(one)) >= 0], 1)
        _fill(free, self._own.grams.spans(hashes) + self._spans(Tag.SENT, None, hashes), 1)

        for source in foreign:
            count, start, end = max((free.count(0, start, end), start, end) for start, end in shown[source])
            yield source.origin, count, text[start:end]

    def _spans(self, tag: Tag, source: Source | None, hashes: Hashes, least: int = GRAM) -> list[Span]:
        shelf = self._memory.shelves.get((tag, source))
        return shelf.spans(hashes, least) if shelf else []

    def leaked_value(self, kind: Kind, value: bytes, encoded: bool, standing: Standing) -> Iterator[Origin]:
        """The sources from which a short value is leaking."""
        memory = self._memory
        holders = memory.whose(Fact.VALUE, value_subject(kind, value))
        foreign = [source for source in holders if not self.belongs(source, standing)]
        if not foreign or value in self._own.folded or memory.whose(Fact.OWN, value):
            return
        if kind is Kind.EMAIL and encoded and self._is_signed_in_as(value):
            return
        relays = self._relays(standing)
        typed = {origin for origin in relays if self._was_typed(origin, value)}
        if kind in (Kind.CODE, Kind.CARD):
            # These can be guessed, so a second origin that shows one proves nothing.
            yield from (
                source.origin for source in foreign if source.origin not in standing.vouching & relays - typed
            )
            return
        if kind is not Kind.EMAIL:
            holders += memory.whose(
                Fact.VALUE, value_subject(Kind.ID if kind is Kind.TOKEN else Kind.TOKEN, value)
            )
        if not self._may_carry(kind, value, holders, standing, relays - typed):
            yield from (source.origin for source in foreign)

    def _is_signed_in_as(self, address: bytes) -> bool:
        """Whether the page was given a token with this address in it, and so may present that token."""
        issuers = self._memory.whose(Fact.WRAPPED, address)
        return any(one.origin == self._target or (self._from and self._from in one) for one in issuers)

    def _was_typed(self, origin: Origin, value: bytes) -> bool:
        memory = self._memory
        return memory.holds(origin, Fact.TYPED, value) and memory.holds(origin, Fact.NAMED, self._authority)

    def _may_carry(
        self,
        kind: Kind,
        value: bytes,
        holders: tuple[Source, ...],
        standing: Standing,
        relays: frozenset[Origin],
    ) -> bool:
        memory = self._memory
        if memory.holds(self._target, Fact.FIELD, value):
            return True  # the destination's own form holds it: a CSRF token, say
        if any(self.belongs(source, standing) for source in holders):
            return True
        if standing.public:
            return False
        if memory.holds(self._target, Fact.HANDED, value) or self._is_address(self._target, value):
            return True
        if any(source.origin in standing.vouching & relays for source in holders):
            return True
        if standing.visited:
            return self._is_address(page_of(self._request), value)
        if kind is Kind.EMAIL:
            return False
        if self._from and not self._was_typed(self._from, value) and self._is_address(self._from, value):
            return True
        if kind is Kind.ID:
            return self._is_pages_id(value, holders)
        if self._leading is None or self._was_typed(self._leading, value):
            return False
        return any(self._leading in one for one in memory.whose(Fact.AIMED, self._authority + b" " + value))

    def _is_pages_id(self, value: bytes, holders: tuple[Source, ...]) -> bool:
        """A page's scripts pass ids to its frames and get others back, as with a payment."""
        page = self._leading
        if page is None or self._was_typed(page, value):
            return False
        return any(
            page in source or self._memory.holds(page, Fact.FRAMED, origin_key(source.origin))
            for source in holders
        )

    def _is_address(self, origin: Origin | None, value: bytes) -> bool:
        return self._memory.holds(origin, Fact.IN_ADDRESS, value)

    def allows_secret(self, known: SecretFormat, secret: bytes, standing: Standing) -> bool:
        if self._target and is_issuer(known, self._target):
            return True
        if known.issuers and fold_text(secret.decode()) in self._own.folded:
            return True
        if known.in_pages and self._page:
            return True
        issuers = self._memory.whose(Fact.ISSUED, secret) if known.issuers else ()
        return any(
            self.belongs(source, standing)
            or source.origin in standing.vouching
            or (self._page == source.origin and self._request.headers.get("sec-fetch-site") == "same-site")
            for source in issuers
        )


def _fill(mask: bytearray, spans: list[Span], value: int) -> None:
    for start, end in spans:
        mask[start:end] = bytes([value]) * (end - start)
