"""The private text in one part of a request that its destination does not have. Flows are weighed later."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from outgate_policies.decode.fold import fold_text
from outgate_policies.decode.layers import Names
from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source, Tag
from outgate_policies.leaks.patterns.grams import GRAM, Hashes
from outgate_policies.leaks.patterns.prose import LEAST, Prose, weight
from outgate_policies.leaks.patterns.values import Kind, is_guessable, subject
from outgate_policies.leaks.scan import forms
from outgate_policies.leaks.scan.destination import Destination, cover
from outgate_policies.leaks.scan.parts import Part
from outgate_policies.leaks.scan.search import ALERT, BLOCK
from outgate_policies.leaks.scan.sightings import MOST_PROSE, Sightings
from outgate_policies.model.verdict import Match

_CHANCE = 18
"""In much public text, shorter runs of any sentence are found by chance, so they account for nothing."""
_MOST_ALLOWED = 64
_PADDING = re.compile(rb"(.)\1{11,}")


@dataclass(frozen=True, slots=True)
class Leak:
    source: Source
    match: Match
    names: Names = ()
    folded: bytes = b""
    text: str = ""
    """As it is written, where the folded text does not tell."""
    blocks: bool = True
    excused: bool = False
    """It is no leak after all: the part names a URL that the destination has received."""


class Taint:
    def __init__(self, to: Destination, part: Part, found: Sightings) -> None:
        self._to, self._part, self._found = to, part, found
        self._memory = to.memory
        self._is_given = part.is_in_url and bool(to.givers)
        self._is_deliberate = part.is_written and to.is_deliberate
        self._form = forms.own_form(to, part)
        self._allowed: list[bytes] = []

    def leaks(self) -> Iterator[Leak]:
        for (kind, value), names in self._found.values.items():
            leaks = [replace(leak, names=names, folded=value) for leak in self._value(kind, value)]
            if not leaks and len(self._allowed) < _MOST_ALLOWED:
                self._allowed.append(value)
            yield from leaks
        if self._is_given:
            return
        for names, passages in self._found.batches():
            yield from self._passages(b"\0".join(passages), names)
        suspects = [
            one for one in self._to.foreign if self._found.prose and self._to.holds_back(Tag.PRIVATE, one)
        ]
        if suspects and (leak := self._words(suspects[0])):
            yield from (replace(leak, source=source) for source in suspects)

    def _value(self, kind: Kind, value: bytes) -> Iterator[Leak]:
        to, memory = self._to, self._memory
        if value in to.own.folded or memory.whose(Fact.OWN, value):
            return
        is_private = to.holds_back if kind in (Kind.ID, Kind.TOKEN) else to.is_private
        holders = [
            (source, is_private(tag, source))
            for tag, fact in ((Tag.PRIVATE, Fact.VALUE), (Tag.PUBLIC, Fact.PUBLIC_VALUE))
            for source in memory.whose(fact, subject(kind, value))
        ]
        private = [source for source, kept in holders if kept]
        if self._form and (own := [source for source in private if source.origin == to.origin]):
            if self._form.exposes(kind, value):
                yield Leak(own[0], "own_form", blocks=self._form.is_public)
            private = [source for source in private if source not in own]
        foreign = [source for source in private if not to.has(source)]
        guessable, at_home = is_guessable(kind, value), any(to.has(source) for source, _ in holders)
        if guessable:
            foreign = [source for source in foreign if not (self._is_given and source.origin in to.givers)]
        elif self._is_given or at_home or to.was_handed(value) or self._is_known(value, public=False):
            return
        elif not all(kept for _, kept in holders) or self._is_known(value):
            foreign = []
        elif kind is Kind.ID:
            foreign = [source for source in foreign if not to.is_embedded_by(source)]

        names_user = kind is Kind.EMAIL and forms.names_the_user(to.request, self._part, value)
        is_back = self._was_received(value)
        for source in foreign:
            yield Leak(
                source, "code" if kind is Kind.CODE else "copy", blocks=not names_user, excused=is_back
            )
        if self._is_deliberate and not (foreign or at_home or self._is_given or names_user):
            yield from (Leak(source, "public_copy", blocks=False) for source, kept in holders if not kept)

    def _is_known(self, value: bytes, *, public: bool = True) -> bool:
        return len(value) >= GRAM and all(
            self._to.known(self._to.hashes(value), least=len(value), public=public)
        )

    def _was_received(self, value: bytes) -> bool:
        return forms.names_a_page(self._to, self._part) and self._memory.holds(
            self._to.site, Fact.WRITTEN, value
        )

    def _received(self, mask: bytearray, hashes: Hashes) -> bytearray:
        """The mask, and also what the destination got in a URL, if that is what this part repeats."""
        if self._to.site is None or not forms.names_a_page(self._to, self._part):
            return mask
        cover(more := mask.copy(), [self._memory.shelves.get((Tag.WRITTEN, Source(self._to.site)))], hashes)
        return more

    def _passages(self, text: bytes, names: Names) -> Iterator[Leak]:
        """A passage is judged by those of its characters that nothing accounts for."""
        to, hashes = self._to, self._to.hashes(text)
        masks: dict[Match, bytearray] = {}
        for tag, source in self._memory.shown:
            is_private = to.holds_back(tag, source)
            match: Match = "copy" if is_private else "public_copy"
            if self._form and is_private and source.origin == to.origin:
                match = "own_form"
            elif to.has(source) or not (is_private or self._is_deliberate):
                continue
            if not (spans := self._memory.shelves[tag, source].spans(hashes, ALERT)):
                continue
            mask = masks.get(match) or masks.setdefault(match, self._known(match, text, hashes))
            count, start, end = max((mask.count(0, start, end), start, end) for start, end in spans)
            is_refusable = match == "copy" or (
                match == "own_form" and bool(self._form and self._form.is_public)
            )
            if count >= (ALERT if is_refusable else BLOCK):
                is_back = self._received(mask, hashes).count(0, start, end) < ALERT
                yield Leak(
                    source, match, names, text[start:end], "", is_refusable and count >= BLOCK, is_back
                )

    def _known(self, match: Match, text: bytes, hashes: Hashes) -> bytearray:
        mask = self._to.known(
            hashes, least=ALERT, public=match != "public_copy", own_site=match != "own_form"
        )
        if self._form and match == "own_form":
            self._form.cover(mask, hashes)
        # A page has its pictures resized, say, by a site whose scripts it runs.
        embedders = [one for one in self._to.foreign if self._to.is_embedded_by(one)]
        cover(mask, [self._memory.shelves.get((Tag.HELD, one)) for one in embedders], hashes, ALERT)
        # One character over and over is nobody's text: a tar file pads with zeros, and so does a git push.
        for run in _PADDING.finditer(text):
            mask[run.start() : run.end()] = b"\1" * len(run[0])
        # A long token is a passage too, but it has been judged as a token.
        for value in self._allowed:
            if (at := text.find(value)) >= 0:
                mask[at : at + len(value)] = b"\1" * len(value)
        return mask

    def _words(self, source: Source) -> Leak | None:
        """The worst of the prose that nobody showed."""
        request, worst = self._to.request, None
        for prose, names in self._found.prose.items():
            is_slug = prose.in_address and (self._part.location != "body" or request.is_background)
            if (is_slug and self._part.name == b"referer") or (unknown := self._unknown(prose)) is None:
                continue
            # Nothing of a sign-in is kept for a person to see: it may be a passphrase.
            is_everyday = forms.is_everyday(request, self._part, prose)
            text = "" if is_everyday else prose.text.strip()
            leak = Leak(source, "words", names, b"", text, not (is_slug or is_everyday), not unknown)
            if leak.blocks and not leak.excused:
                return leak
            worst = leak if worst is None or worst.excused else worst
        if self._found.prose_size > MOST_PROSE:
            return Leak(source, "words")
        return worst

    def _unknown(self, prose: Prose) -> bool | None:
        """None if it is accounted for, and False if the destination has it only from an earlier URL."""
        folded = fold_text(prose.text)
        if len(folded) < GRAM:
            return None if folded in self._to.own.folded else True
        hashes = self._to.hashes(folded)
        mask = self._to.known(hashes, least=min(_CHANCE // weight(prose.words[0]), len(folded)))
        if _letters(prose, folded, mask) < LEAST:
            return None
        return _letters(prose, folded, self._received(mask, hashes)) >= LEAST


def _letters(prose: Prose, folded: bytes, mask: bytearray) -> int:
    """How many letters of its words are not accounted for."""
    count = at = 0
    for word in prose.words if 0 in mask else ():
        letters = fold_text(word)
        start = max(folded.find(letters, at), at)
        at = start + len(letters)
        if (count := count + mask.count(0, start, at) * weight(word)) >= LEAST:
            break
    return count
