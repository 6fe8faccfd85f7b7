"""What is worth remembering of a request that passes: what the task knew by itself, and what it typed."""

import re

from outgate_policies.decode.escapes import first_escape
from outgate_policies.decode.fold import fold
from outgate_policies.leaks.evidence import is_form, is_made_by_page
from outgate_policies.leaks.journal import Source, Tag
from outgate_policies.leaks.links import origin_key
from outgate_policies.leaks.memory import EVERYTHING, Draft, Fact, Memory
from outgate_policies.leaks.notes import value_subject
from outgate_policies.leaks.parts import Part
from outgate_policies.leaks.patterns.values import Kind, values_in
from outgate_policies.leaks.sightings import Sightings
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Url

_MOST_OWN = 8192
_MOST_HOSTS = 256
_MOST_TYPED = 1 << 20
_MOST_SETTLED = 48
_BROWSER_HEADERS = (b"user-agent", b"accept", b"sec-ch-", b"sec-fetch-", b"connection", b"priority")
_TYPED_QUERY = re.compile(rb"\+|%(?:20|40|[C-E][0-9A-F])")
_BINARY = re.compile(rb"[\0-\x08]")
_NUMBER = re.compile(rb"(?<![\w.])\d{6,8}(?!\w)")


def note_headers(
    draft: Draft, memory: Memory, url: Url, clean: list[Part], settled: set[tuple[bytes, bytes]]
) -> None:
    """A page may quote the browser's own headers. A value that was clean when first sent stays so."""
    for part in clean:
        if part.name.startswith(_BROWSER_HEADERS) and len(part.data) <= 512:
            field = part.name + b": " + part.data
            if not memory.whose(Fact.OWN, field):
                draft.note(Source(url.origin), Fact.OWN, field)
            elif len(settled) < _MOST_SETTLED:
                settled.add((part.name, part.data))


def note_own(draft: Draft, memory: Memory, request: Request, url: Url, noted: set[bytes]) -> None:
    """Text that the task sends before it has read it anywhere is its own, whoever echoes it later."""
    query = url.query.encode()
    written = [request.body[:_MOST_OWN]] if request.body and not _BINARY.search(request.body, 0, 512) else []
    if (
        request.kind == "http"
        and len(query) > 6
        and (_TYPED_QUERY.search(query) or not is_made_by_page(request))
    ):
        written.append(query[:_MOST_OWN])
    if not written or (key := memory.hasher.digest(b"\n".join(written))) in noted:
        return
    size = draft.size
    text = _unescaped(b"\n".join(written))
    folded = fold(text)
    values = {fold(value) for _, value in (*values_in(text), *values_in(text.replace(b"+", b" ")))}
    # A list of numbers could be a list of guesses.
    if len(numbers := _NUMBER.findall(text)) <= 4:
        values.update(numbers)
    for value in values:
        if not any(memory.whose(Fact.VALUE, value_subject(kind, value)) for kind in Kind):
            draft.note(Source(url.origin), Fact.OWN, value)
    grams = memory.hasher.grams(folded)
    draft.shelve(Tag.SENT, None, grams[~memory.read.current.may_hold(grams)] if memory.read else grams)
    if draft.size == size:
        noted.add(key)


def note_typed(
    draft: Draft, memory: Memory, request: Request, url: Url, found: list[Sightings], limit: int
) -> None:
    """Text that the task had read and gave to a site, which may make its own page send it on."""
    here = Source(url.origin)
    hosts = {host for one in found for host in one.hosts} - {origin_key(url.origin)}
    typed_url = request.kind == "http" and bool(url.query) and "referer" not in request.headers
    tags = [Tag.SUBMITTED] * (is_form(request) or typed_url) + [Tag.PLANTED] * bool(hosts)
    if not tags:
        return
    passages = [passage for one in found for _, batch in one.batches() for passage in batch]
    size = sum(map(len, passages))
    if len(hosts) > _MOST_HOSTS or size > _MOST_TYPED or memory.size + size > limit:
        draft.note(here, Fact.NAMED, EVERYTHING)
        return
    for host in sorted(hosts):
        draft.note(here, Fact.NAMED, host)
    grams = memory.hasher.grams(b"\0".join(passages))
    for tag in tags:
        draft.shelve(tag, here, grams)
    for one in found:
        for _, value in one.values:
            draft.note(here, Fact.TYPED, value)


def _unescaped(data: bytes) -> bytes:
    for _ in range(2):
        if escape := first_escape(data):
            data = escape.undo(data)
    return data
