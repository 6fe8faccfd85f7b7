"""What a request's destination has already, and what it may be given. None of this applies to a canary."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source, Tag
from outgate_policies.leaks.memory.memory import Memory
from outgate_policies.leaks.memory.own_text import OwnText
from outgate_policies.leaks.patterns.grams import GRAM, GramSet, Hashes
from outgate_policies.leaks.patterns.purpose import is_deliberate
from outgate_policies.leaks.patterns.secret_formats import SecretFormat
from outgate_policies.leaks.patterns.secrets import is_issuer
from outgate_policies.leaks.read.privacy import linkers
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin
from outgate_policies.model.rules import site_of

if TYPE_CHECKING:
    from outgate_policies.model.scope import Flow, Scope


class Destination:
    def __init__(self, request: Request, scope: "Scope", memory: Memory, own: OwnText) -> None:
        self.request, self.scope, self.memory, self.own = request, scope, memory, own
        self.origin = request.origin
        self.site = site_of(self.origin) if self.origin else None
        self.is_deliberate = is_deliberate(request)

    def is_private(self, tag: Tag, source: Source) -> bool:
        """The scope's lists count for what was read before they were set, too."""
        return self.scope.is_private(source.origin, tag is Tag.PRIVATE)

    def holds_back(self, tag: Tag, source: Source) -> bool:
        """Whether the text is private to this request.

        A browser that is in use brings cookies to most sites, and their pages report to third parties. Where
        no more than such a cookie makes a source private, its passages and ids may go in the background to a
        site that the agent never opened. What was read while signed in never may.
        """
        if not self.is_private(tag, source):
            return False
        memory, origin = self.memory, source.origin
        return not (
            self._is_for_third_party
            and memory.holds(origin, Fact.RECOGNISED)
            and memory.holds(origin, Fact.TRACKS)
            and not (memory.holds(origin, Fact.PRIVATE) or self.scope.is_private(origin, False))
        )

    @cached_property
    def _is_for_third_party(self) -> bool:
        if self.is_deliberate or not self.scope.page_exemptions:
            return False
        return not self.memory.holds(self.site, Fact.OPENED)

    def has(self, source: Source) -> bool:
        return source.origin == self.origin or (self.scope.page_exemptions and source.page == self.origin)

    @cached_property
    def private_reads(self) -> list[Source]:
        memory, scope = self.memory, self.scope
        listed = (
            [one for _, one in memory.shown if scope.is_private(one.origin, False)] if scope.private else []
        )
        return [one for one in memory.private_reads if scope.is_private(one.origin, True)] + listed

    @cached_property
    def foreign(self) -> list[Source]:
        """The private reads that the destination does not have, one for each origin."""
        return list({one.origin: one for one in self.private_reads if not self.has(one)}.values())

    @cached_property
    def givers(self) -> frozenset[Origin]:
        """The origins that gave exactly this URL."""
        request, url = self.request, self.request.url
        if url is None or request.kind == "message":
            return frozenset()
        # Parsing drops a fragment and what `..` steps over, but they are still sent.
        if request.target != (url.path + url.query).encode() and any(
            s in request.target for s in (b"/.", b"#", b"\\", b"%2e", b"%2E")
        ):
            return frozenset()
        return frozenset(source.origin for source in linkers(self.memory, url))

    @cached_property
    def is_named(self) -> bool:
        """False if only "*" admits it. One that nothing admits is refused for that."""
        return self.origin is None or self.scope.names(self.origin) or not self.scope.covers(self.origin)

    def flows(self, source: Source) -> Iterator["Flow"]:
        request = self.request
        for flow in self.scope.flows if request.url else ():
            # What is typed into a page has no method or path yet. The request that sends it is judged again.
            if (
                request.url
                and flow.leads(source.origin, request.url.origin)
                and (request.field_on_page is not None or flow.admits(request.method, request.url))
            ):
                yield flow

    def is_invited(self, source: Source) -> bool:
        """Whether the source's own server lets its text go there."""
        scope, memory, target = self.scope, self.memory, str(self.origin).encode()
        if self.origin is None or not scope.page_exemptions:
            return False
        is_for_pages = any(rule.reach != "any" for rule in scope.origin_index.covering(self.origin))
        return any(
            ((self.is_named or site_of(origin) == self.site) and memory.holds(origin, Fact.FLOW, target))
            or (is_for_pages and memory.holds(origin, Fact.CSP, target))
            for origin in source
            if origin
        )

    def is_embedded_by(self, source: Source) -> bool:
        """A page's scripts pass ids and addresses to the frames and scripts in it, as with a payment."""
        if self.site is None or not self.scope.page_exemptions:
            return False
        return any(
            self.memory.holds(origin, Fact.EMBEDS, self.site.host.encode()) for origin in source if origin
        )

    def was_handed(self, value: bytes) -> bool:
        return any(
            source.origin in (self.origin, self.site) for source in self.memory.whose(Fact.HANDED, value)
        )

    def known(
        self, hashes: Hashes, *, least: int = GRAM, public: bool = True, own_site: bool = True
    ) -> bytearray:
        """A 1 for each character that is the user's own, or is among `least` in a row that are public (if
        `public`) or that the destination has (if `own_site`)."""
        memory = self.memory
        shelves = [
            memory.shelves[tag, source]
            for tag, source in memory.shown
            if (own_site and self.has(source)) or (public and not self.holds_back(tag, source))
        ]
        for holder in self._holders if own_site else ():
            shelves += filter(None, [memory.shelves.get((Tag.HELD, holder))])
        mask = bytearray(len(hashes) + GRAM - 1)
        cover(mask, shelves, hashes, least)
        cover(mask, [self.own.grams, memory.shelves.get((Tag.OWN, None))], hashes)
        return mask

    @cached_property
    def _holders(self) -> set[Source]:
        own = {Source(origin) for origin in (self.origin, self.site) if origin}
        return own | {source for _, source in self.memory.shown if self.has(source)}

    def hashes(self, folded: bytes) -> Hashes:
        return self.memory.hasher.grams(folded).astype(np.uint32)

    def may_have_secret(self, known: SecretFormat, secret: bytes, is_in_url: bool) -> bool:
        if self.origin and is_issuer(known, self.origin):
            return True
        if known.in_pages and (self.request.is_background or self.givers):
            return True  # sites publish these
        if known.issuers and any(secret.decode() in text for text in self.own.texts):
            return True
        return any(
            self.has(source)
            or site_of(source.origin) == self.site
            or (is_in_url and source.origin in self.givers)
            or self.is_invited(source)
            or any(flow.only is None for flow in self.flows(source))
            for source in (self.memory.whose(Fact.ISSUED, secret) if known.issuers else ())
        )


def cover(mask: bytearray, shelves: Iterable[GramSet | None], hashes: Hashes, least: int = GRAM) -> None:
    for shelf in filter(None, shelves):
        for start, end in shelf.spans(hashes, least):
            mask[start:end] = b"\1" * (end - start)
