"""What is worth remembering of a request that passes."""

import re
import string
from itertools import chain, islice
from urllib.parse import unquote_to_bytes

from outgate_policies.decode.escapes import first_escape
from outgate_policies.decode.fold import fold, fold_text
from outgate_policies.decode.spans import BASE64_BYTES, byte_class, runs
from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source, Tag
from outgate_policies.leaks.memory.memory import Draft
from outgate_policies.leaks.patterns.grams import GRAM
from outgate_policies.leaks.patterns.links import sign_in_answer
from outgate_policies.leaks.patterns.values import Kind, subject, values_in
from outgate_policies.leaks.read.formats import tail
from outgate_policies.leaks.read.privacy import was_set
from outgate_policies.leaks.scan.destination import Destination
from outgate_policies.leaks.scan.parts import Part, plain_body
from outgate_policies.leaks.scan.sightings import Sightings
from outgate_policies.model.origins import Url, origin_of, resolve
from outgate_policies.model.rules import site_of

_MOST_OWN = 1 << 20
_MOST_WRITTEN = 1 << 16
_TYPED = re.compile(rb"[ +@\x80-\xff]")
_BINARY = re.compile(rb"[\0-\x08]")
_DIGITS = byte_class(string.digits.encode())
_LEAST_BLOB = 512
_BLOCK = 4096
_NUMBER = re.compile(rb"(?<![\w.])\d{6,8}(?!\w)")
_MOST_NUMBERS = 4
_BROWSER_HEADERS = (b"user-agent", b"accept", b"sec-ch-")


def note_own(draft: Draft, to: Destination, url: Url, parts: list[Part]) -> None:
    """Before its first private read, what a task sends is its own: the user's prompt, say."""
    memory, request, here = draft.memory, to.request, Source(url.origin)
    for part in parts:
        if part.name.startswith(_BROWSER_HEADERS) and len(part.data) <= 512:
            if not memory.whose(Fact.OWN, field := part.name + b": " + part.data):
                draft.note(here, Fact.OWN, field)
        elif part.name == b"cookie" and to.scope.taint_covers == "everything":
            for pair in map(bytes.strip, part.data.split(b";")):
                if not was_set(memory, url.origin, pair.decode("latin-1")):
                    draft.note(here, Fact.OWN, b"cookie: " + pair)

    query, body = _unescaped(url.query.encode()), plain_body(request, 8 * _MOST_OWN)
    written = [query] if request.kind == "http" and _TYPED.search(query) else []
    written += [_without_blobs(body)[:_MOST_OWN]] if body and not _BINARY.search(body, 0, 512) else []
    if len(whole := b"\n".join(written)) < 6 or not (
        text := _unescaped(_not_sent_before(draft, here, whole))
    ):
        return
    values = {fold(value) for one in {text, text.replace(b"+", b" ")} for _, value in values_in(one)}
    # A list of numbers could be a list of guesses, and so could what a page made the agent repeat.
    if len(numbers := _few_numbers(text)) <= _MOST_NUMBERS >= len(_few_numbers(whole)):
        values.update(numbers)
    for value in values:
        if not any(memory.whose(Fact.PUBLIC_VALUE, subject(kind, value)) for kind in Kind):
            draft.note(here, Fact.OWN, value)
    grams, shown = memory.hasher.grams(fold(text)), memory.sieves.get(Tag.PUBLIC)
    if shown and len(grams) > _MOST_WRITTEN:
        grams = grams[~shown.current.may_hold(grams)]  # a long prompt is mostly the pages that were read
    draft.shelve(Tag.OWN, None, grams)


def _without_blobs(body: bytes) -> bytes:
    """Less its pictures and other long runs of base64."""
    edges = [0, *chain.from_iterable(runs(body.translate(BASE64_BYTES), _LEAST_BLOB)), len(body)]
    return b" ".join(body[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _not_sent_before(draft: Draft, here: Source, text: bytes) -> bytes:
    """Each call to a model repeats the conversation so far, which need not be noted again."""
    if len(text) <= _BLOCK:
        return text
    for at in range(0, len(text), _BLOCK):
        if not draft.memory.whose(Fact.SEEN, text[at : at + _BLOCK] + b"%d" % at):
            for new in range(at, len(text), _BLOCK):
                draft.note(here, Fact.SEEN, text[new : new + _BLOCK] + b"%d" % new)
            return tail(text[:at]) + text[at:]
    return b""


def _few_numbers(text: bytes) -> list[bytes]:
    """No more than it takes to tell that there are too many."""
    found = (_NUMBER.match(text, start) for start, _ in runs(text.translate(_DIGITS), 6))
    return [number[0] for number in islice(filter(None, found), _MOST_NUMBERS + 1)]


def note_written(draft: Draft, to: Destination, url: Url, seen: list[tuple[Part, Sightings]]) -> None:
    """Afterwards, what it sends must not become a site's own text by being echoed."""
    memory, site, here = draft.memory, Source(site_of(url.origin)), Source(url.origin)
    untyped = []
    for part, found in seen:
        if part.is_in_url and to.givers:
            # The source itself sent this there, so the site has it as rightly as its own text.
            if found.passages or found.values:
                draft.shelve(Tag.HELD, here, memory.hasher.grams(fold(unquote_to_bytes(part.data))))
            for _, value in found.values:
                draft.note(here, Fact.HANDED, value)
            continue
        for _, value in found.values:
            draft.note(site, Fact.WRITTEN, value)
        texts = [passage for _, passages in found.batches() for passage in passages]
        texts += [fold_text(prose.text) for prose in found.prose if not prose.in_address]
        # Text that is typed a key at a time is too short to be found, until it has been echoed.
        text = _unescaped(part.data[:_MOST_WRITTEN]) if part.is_written and not part.coding else b""
        if _TYPED.search(text) and not _BINARY.search(text):
            texts.append(fold(text))
        elif len(folded := fold(text)) >= GRAM:
            untyped.append(folded)
        if texts:
            draft.shelve(Tag.WRITTEN, site, memory.hasher.grams(b"\0".join(texts)))
    if untyped:
        draft.shelve(Tag.WRITTEN, site, memory.private_among(memory.hasher.grams(b"\0".join(untyped))))


def note_links(draft: Draft, to: Destination, url: Url, seen: list[tuple[Part, Sightings]]) -> None:
    """A URL that the agent writes to a site must not come back as that site's link, or as its sign-in."""
    memory, site = draft.memory, Source(site_of(url.origin))
    for part, found in seen:
        for written in found.links:
            link = resolve(written.decode(errors="replace"), "https://site.invalid") or ""
            if not (target := origin_of(link)) or target.host == url.origin.host:
                continue
            if sign_in_answer(written):
                draft.note(site, Fact.NAMED_ANSWER, target.host.encode())
            is_bare = link == f"{target}/" and memory.holds(target, Fact.VISITED)
            is_given = (part.is_in_url and to.givers) or memory.whose(Fact.LINK, link.encode())
            if to.private_reads and not (is_bare or is_given):
                draft.note(site, Fact.NAMED, target.host.encode())


def _unescaped(data: bytes) -> bytes:
    for _ in range(2):
        if escape := first_escape(data):
            data = escape.undo(data)
    return data


def referers(parts: list[Part]) -> list[tuple[Part, Sightings]]:
    """A site may send the browser back to where it says that it came from."""
    return [(part, Sightings(links={part.data})) for part in parts if part.name == b"referer"]
