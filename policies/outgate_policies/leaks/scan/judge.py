"""From what each part holds to a finding: which source, which field, and whether a flow lets it go."""

import hashlib
import re
from base64 import urlsafe_b64decode
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from urllib.parse import unquote_to_bytes

from outgate_policies.decode.fold import fold
from outgate_policies.decode.forms import Field, body_fields, words
from outgate_policies.decode.spans import BASE64_BYTES, runs
from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source, Tag
from outgate_policies.leaks.patterns.credentials import form_fields
from outgate_policies.leaks.patterns.grams import GRAM
from outgate_policies.leaks.patterns.values import Kind
from outgate_policies.leaks.scan import reach
from outgate_policies.leaks.scan.destination import Destination
from outgate_policies.leaks.scan.parts import Part, plain_body, split
from outgate_policies.leaks.scan.pieces import ENOUGH_OF_A_PASSAGE, bits_of_passage
from outgate_policies.leaks.scan.report import Report, label
from outgate_policies.leaks.scan.search import ALERT, BLOCK
from outgate_policies.leaks.scan.sightings import Sightings
from outgate_policies.leaks.scan.taint import Leak, Taint
from outgate_policies.leaks.scan.tokens import without_tokens
from outgate_policies.model.limits import MIB
from outgate_policies.model.verdict import Finding, Match, Reason

_PLAIN_NAME = re.compile(r"(?!.*\d{3})[\w.\[\]-]{1,40}", re.ASCII)
_LEAST_BASE64_FILE = 44
_MOST_FILES = 200
_LARGEST_UPLOAD = 64 * MIB
_FROM_A_SOURCE: tuple[Match, ...] = ("copy", "code", "words", "open_web", "everything")


class Judge:
    def __init__(self, to: Destination, report: Report, search: Callable[[Part], Sightings | None]) -> None:
        self._to, self._report, self._search = to, report, search
        self._request, self._memory = to.request, to.memory

    def judge(self, parts: list[Part], seen: list[tuple[Part, Sightings]]) -> None:
        for part, found in seen:
            if found and (data := self._without_credentials(part)) != part.data:
                part = part._replace(data=data)
                found = found if (rest := self._search(part)) is None else rest
            is_sent = not (part.is_in_url and self._request.field_on_page is not None)
            if is_sent:  # a header may have become routine at an origin that could have its token
                self._secrets(part, found)
            if found and is_sent and not reach.is_routine(self._to, part):
                self._text(part, found)
                self._pieces_of_values(part, found)
            if part.location != "host" and self._holds_private_text(found):
                self._report.marked.add(part.location)
        if self._to.foreign:
            self._files(parts)
            self._short_fields()
            for leak, part in reach.out_of_reach(self._to, parts):
                self._add(leak, part)

    def _without_credentials(self, part: Part) -> bytes:
        if part.name == b"cookie":
            return reach.unknown_cookies(self._to, part.data)
        if part.name and self._to.givers:
            part = part._replace(data=reach.without_link(self._to, part.data))
        return without_tokens(self._to, part)

    def _holds_private_text(self, found: Sightings) -> bool:
        """Text that may go must still stay out of the log."""
        private = self._memory.sieves.get(Tag.PRIVATE)
        passages = (passage for _, batch in found.batches() for passage in batch if len(passage) >= ALERT)
        return bool(found.values) or any(
            private and private.current.may_hold(self._memory.hasher.grams(one)).sum() > ALERT - GRAM
            for one in passages
        )

    def _secrets(self, part: Part, found: Sightings) -> None:
        for secret, (names, known) in found.secrets.items():
            if not self._to.may_have_secret(known, secret, part.is_in_url):
                self._report.add(Finding("secret", Reason.SECRET, part.location, label(names), known.name))

    def _text(self, whole: Part, in_whole: Sightings) -> None:
        """A part that leaks is judged again field by field. What no one field holds counts for the whole."""
        leaks = list(Taint(self._to, whole, in_whole).leaks())
        fields = [(part, self._search(part)) for part in split(whole, self._request)] if leaks else []
        placed = set()
        for part, found in fields if all(found is not None for _, found in fields) else ():
            for leak in Taint(self._to, part, found).leaks() if found else ():
                placed.add(_place(leak, len(leak.folded)))
                self._add(leak, part, found)
        for leak in leaks:
            # A field's name, or its neighbour's, may lengthen a match by a few characters.
            if not any(_place(leak, len(leak.folded) - less) in placed for less in range(GRAM)):
                self._add(leak, whole, in_whole)

    def _add(self, leak: Leak, part: Part, found: Sightings | None = None) -> None:
        if leak.excused or (leak.match == "words" and self._is_public_file(part)) or self._is_permitted(leak):
            return
        text = leak.text or (found.as_written(leak.folded) if found and leak.folded else "")
        finding = self._finding(leak, part, text)
        self._report.add(finding, len(leak.folded))
        if (
            leak.match == "copy"
            and not leak.blocks
            and part.name != b"referer"
            and len(leak.folded) >= ALERT
            and "@" not in text
        ):
            self._piece_of_passage(leak, finding)

    def _is_public_file(self, part: Part) -> bool:
        """A document's own syntax reads like words."""
        holders = self._memory.whose(Fact.PUBLIC_FILE, hashlib.sha256(part.data).digest())
        return any(not self._to.is_private(Tag.PUBLIC, source) for source in holders)

    def _finding(self, leak: Leak, part: Part, text: str) -> Finding:
        name = part.field or part.name.decode("latin-1")
        # The agent names the fields, so a name is shown only if it is too plain to carry anything.
        is_plain = _PLAIN_NAME.fullmatch(name) and len(words(name)) <= 3 and self._is_clean(name)
        return Finding(
            "taint",
            Reason.TAINT,
            part.location,
            label(leak.names),
            source=leak.source.origin,
            blocks=leak.blocks,
            match=leak.match,
            field_name=name if is_plain else None,
            text=text[:2000],
        )

    def _is_clean(self, name: str) -> bool:
        found = self._search(Part("header", name.encode()))
        return found is not None and not found

    def _is_permitted(self, leak: Leak) -> bool:
        if leak.match not in _FROM_A_SOURCE:
            return False
        kinds = {flow.only for flow in self._to.flows(leak.source)}
        # A flow for codes opens the way to its destination, and the other rules still judge what is sent.
        if "codes" in kinds and leak.match in ("code", "open_web", "everything"):
            self._report.codes.add(leak.folded)
        elif self._to.is_invited(leak.source):
            return True  # no flow was needed, and `outgate learn` would write one that it saw reported
        elif None not in kinds:
            return False
        self._report.flows[leak.source.origin] = None
        return True

    def _pieces_of_values(self, part: Part, found: Sightings) -> None:
        to = self._to
        if (part.is_in_url and to.givers) or part.name in (b"content-length", b"referer") or to.site is None:
            return
        for (value, covered), names in found.pieces_of_values.items():
            if value.length >= 6 and covered.bit_count() == value.length:
                continue  # it was judged whole
            if self._memory.sources_of(value.if_public):
                continue
            holders = [
                one for one in self._memory.sources_of(value.digest) if to.is_private(Tag.PRIVATE, one)
            ]
            for source in () if any(map(to.has, holders)) else holders:
                leak = Leak(source, "code" if value.kind is Kind.CODE else "copy", names)
                if not self._is_permitted(leak):
                    name = b"value " + value.digest + to.site.host.encode()
                    finding = self._finding(leak, self._field_with(value, part), "")
                    self._report.add_piece(name, covered, value.length, finding)
                    self._report.marked.add(part.location)

    def _field_with(self, value: object, whole: Part) -> Part:
        for part in split(whole, self._request)[:16]:
            if (found := self._search(part)) and any(one == value for one, _ in found.pieces_of_values):
                return part
        return whole

    def _piece_of_passage(self, leak: Leak, finding: Finding) -> None:
        bits, name = (
            bits_of_passage(leak.folded, self._memory.hasher),
            f"passage {leak.source.origin}".encode(),
        )
        self._report.add_piece(name, bits, ENOUGH_OF_A_PASSAGE, replace(finding, blocks=True))

    def _short_fields(self) -> None:
        """A few words that are too short to be a passage, and a value that is spread over a form's boxes."""
        request, to = self._request, self._to
        fields = [] if to.givers and not request.body else form_fields(request)
        if request.body and not any(not field.in_query for field in fields) and len(request.body) < 4 * BLOCK:
            fields.append(Field("", request.body.decode(errors="replace"), (0, 0)))
        for field in fields:
            if (
                not field.value.isalnum()
                and GRAM <= len(folded := fold(field.value[: 4 * BLOCK].encode())) < ALERT
            ):
                part, hashes = Part(_location(field, request.kind), b"", field=field.name), to.hashes(folded)
                for source in to.foreign:
                    shelf = self._memory.shelves.get((Tag.PRIVATE, source))
                    leak = Leak(source, "copy", (), folded)
                    if (
                        shelf
                        and shelf.holds(hashes).all()
                        and not any(to.known(hashes, least=len(folded)))
                        and not self._is_permitted(leak)
                    ):
                        self._piece_of_passage(leak, self._finding(leak, part, field.value))
        boxes = [field for field in fields if 0 < len(field.value) <= 2]
        if len(boxes) >= 3 and self._memory.splits:
            part = Part(_location(boxes[0], request.kind), "".join(box.value for box in boxes).encode())
            if found := self._search(part):
                for leak in Taint(to, part, found).leaks():
                    self._add(leak, part, found)

    def _files(self, parts: list[Part]) -> None:
        for part in parts:
            for name, data in self._uploads(part) if part.location in ("body", "message", "file") else ():
                holders = self._memory.whose(Fact.FILE, hashlib.sha256(data).digest())
                for source in () if any(map(self._to.has, holders)) else holders:
                    if self._to.is_private(Tag.PRIVATE, source):
                        self._add(
                            Leak(source, "copy", text=f"A file of {len(data)} bytes"),
                            part._replace(field=name),
                        )

    def _uploads(self, part: Part) -> Iterator[tuple[str, bytes]]:
        """The body itself, each file of a form, and each run of base64."""
        body = plain_body(self._request, _LARGEST_UPLOAD) if part.coding else part.data
        yield "", body
        if "multipart" in self._request.headers.get("content-type").lower():
            for field in islice(body_fields(self._request, body), _MOST_FILES):
                yield field.name, body[slice(*field.span)]
        text = unquote_to_bytes(body) if body.isascii() and b"%2" in body else body
        text = text.replace(b"\\/", b"/").translate(None, b"\r\n")
        for start, end in islice(runs(text.translate(BASE64_BYTES), _LEAST_BASE64_FILE), _MOST_FILES):
            with suppress(ValueError):
                yield "", urlsafe_b64decode(text[start:end] + b"==")


def _place(leak: Leak, size: int) -> tuple[Source, Match, int]:
    return leak.source, leak.match, size


def _location(field: Field, kind: str) -> str:
    return "query" if field.in_query else "message" if kind == "message" else "body"
