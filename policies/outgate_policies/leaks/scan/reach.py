"""Requests that are refused whatever they seem to hold: text can be encrypted, or may not be remembered."""

import re
from collections.abc import Iterator

from outgate_policies.decode.fold import fold
from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.patterns.grams import SHORT_GRAM
from outgate_policies.leaks.patterns.prose import ROUTINE
from outgate_policies.leaks.read.privacy import was_set
from outgate_policies.leaks.scan.destination import Destination
from outgate_policies.leaks.scan.parts import Part
from outgate_policies.leaks.scan.taint import Leak
from outgate_policies.model.origins import origin_of
from outgate_policies.model.rules import site_of
from outgate_policies.model.verdict import Objection, Reason

_FULL = Objection(
    Reason.TAINT_LIMIT,
    "This task has read more private text than limits.remembered_bytes, and this request could carry it. "
    "Reset the task.",
)
_LOST = Objection(
    Reason.TAINT_LIMIT,
    "This task has read text that Outgate could not remember, and this request could carry it. "
    "Reset the task.",
)
_LETTERS = re.compile(r"[a-z]+")
_CHECKSUM = re.compile(rb"sha(?:1|256|384|512)-[A-Za-z0-9+/]{27,86}={0,2}")
_QUALITY = re.compile(rb";\s*q=[01](?:\.\d)?")
_BROWSERS_OWN = re.compile(
    rb"user-agent|accept.*|sec-(?:ch|fetch)-.*|(?:proxy-)?connection|priority|cache-control|pragma|te|range"
    rb"|(?:sec-)?purpose"
)
_NEVER_SENT = (b"if-none-match", b"if-modified-since", b"proxy-authorization")
_MOST_DIGITS = 4


def out_of_reach(to: Destination, parts: list[Part]) -> Iterator[tuple[Leak, Part]]:
    """After a private read: the open web, and under `everything` any request that no page gave."""
    request, covers = to.request, to.scope.taint_covers
    sends_nothing = request.kind == "connect" or (request.field_on_page is not None and not request.extras)
    if not to.foreign or covers == "copies" or sends_nothing or (to.is_named and covers == "words"):
        return
    room = next((part for part in parts if not part.is_in_url and _has_room(to, part)), None)
    if request.method not in ("GET", "HEAD"):
        room = room or Part("method", b"")
    for source in to.foreign:
        # Any page could offer a link for each letter, so on the open web only the source's own links count.
        is_given = bool(to.givers) if to.is_named else not to.givers.isdisjoint(source)
        if room or not is_given:
            yield Leak(source, "everything" if to.is_named else "open_web"), room or Part("url", b"")


def past_limit(to: Destination, parts: list[Part]) -> Objection | None:
    """Once a task has read text that was not remembered, only a request with no room for it may pass."""
    memory = to.memory
    unknown = memory.lost or not all(
        to.has(source) or to.is_invited(source) or any(flow.only is None for flow in to.flows(source))
        for source in memory.overflowed
        if to.scope.is_private(source.origin, True)
    )
    if unknown and any(_has_room(to, part, SHORT_GRAM) for part in parts):
        return _LOST if memory.lost else _FULL
    return None


def is_routine(to: Destination, part: Part) -> bool:
    """Whether it is a header that the task sent before its first private read, or that any browser sends."""
    if not part.name:
        return False
    if to.memory.whose(Fact.OWN, part.name + b": " + part.data):
        return True
    if not _BROWSERS_OWN.fullmatch(part.name) or len(part.data) > 256:
        return False
    text = _QUALITY.sub(b"", part.data).decode("latin-1").lower()
    return ROUTINE.issuperset(_LETTERS.findall(text)) and sum(map(str.isdigit, text)) <= _MOST_DIGITS


def unknown_cookies(to: Destination, header: bytes) -> bytes:
    """A `Cookie` header less the cookies that were set for the destination, or that it got before."""
    memory, origin = to.memory, to.origin
    return b";".join(
        pair
        for pair in header.split(b";")
        if not (origin and was_set(memory, origin, pair.strip().decode("latin-1")))
        and not memory.holds(origin, Fact.OWN, b"cookie: " + pair.strip())
    )


def without_link(to: Destination, header: bytes) -> bytes:
    """A header less the link that is being followed, and any checksum that the link's giver showed.

    npm repeats both when it fetches a package."""
    memory = to.memory
    shelves = [memory.shelves[key] for key in memory.shown if key[1].origin in to.givers]
    hashes = to.hashes(fold(header) if _CHECKSUM.fullmatch(header) else b"")
    if len(hashes) and any(shelf.holds(hashes).all() for shelf in shelves):
        return b""
    return header.replace(str(to.request.url).encode(), b"")


def _has_room(to: Destination, part: Part, least: int = 1) -> bool:
    data, origin = part.data, to.origin
    if part.coding or len(data) > 4096:
        return True
    if (
        (part.is_in_url and to.givers)
        or is_routine(to, part)
        or (part.name in _NEVER_SENT and not to.request.body)
    ):
        return False
    if part.name in (b"referer", b"origin") and (page := origin_of(text := data.decode("latin-1"))):
        is_bare = text.removesuffix("/") == str(page) and to.memory.holds(page, Fact.VISITED)
        return not (is_bare or to.memory.whose(Fact.LINK, data))
    if part.name == b"cookie":
        data = unknown_cookies(to, data)
    if part.location in ("host", "sni") and origin:
        # A domain has to be registered beforehand, so only the labels below it are free to choose.
        data = data.lower().removesuffix(b":%d" % origin.port).removesuffix(site_of(origin).host.encode())
    if part.location == "alpn" or (part.location == "header" and not part.name):
        return not ROUTINE.issuperset(_LETTERS.findall(data.decode("latin-1").lower()))
    return len(fold(data)) >= least
