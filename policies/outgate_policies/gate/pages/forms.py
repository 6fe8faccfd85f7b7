"""What is kept of a page: each form that posts to the page's own site, with the words around it."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl

from outgate_policies.checks.risks import is_forgery_token
from outgate_policies.decode.forms import words
from outgate_policies.decode.inflate import ContentDecoder, Unreadable, response_codings
from outgate_policies.gate.pages.cookies import logins_in, session_of
from outgate_policies.gate.pages.markup import Element, Markup
from outgate_policies.gate.totals import total_in_page
from outgate_policies.leaks.read.sniff import PRESCAN, charset_of, media_of
from outgate_policies.model.messages import Headers
from outgate_policies.model.origins import InvalidUrl, Url, parse_url
from outgate_policies.model.rules import site_of

type Kind = Literal["hidden", "text", "password", "choice", "area", "file"]

LARGEST_PAGE = 2 << 20
_MOST_TAGS = 50_000
_LARGEST_KEPT = 128 << 10
_MOST_LOGINS = 200
_COST_OF_AN_ENTRY, _COST_OF_A_DIGEST = 200, 100
_WORDS_BEFORE, _WORDS = 3000, 4000
_MOST_PIECES = 3000
"""Past this many pieces of text, a page is no summary of an order."""
_POSTS = re.compile(r"""method\s*=\s*["']?post""", re.IGNORECASE)
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("checkbox", "radio", "select"), "choice"),
    "hidden": "hidden",
    "password": "password",
    "textarea": "area",
    "file": "file",
}
_PLAIN_NAME = re.compile(r"[\w-]+", re.ASCII)
_SET_BY_SCRIPT = re.compile(r"(?:timezone|^tz|(?:time|tz|utc)offset|jsenabled)$")


class Control(NamedTuple):
    kind: Kind
    served: bytes
    """The digest of the value that it came with."""
    preset: frozenset[bytes] | None = None
    """Of a choice or a number: the digests of what is sent if nobody touches it."""


class Button(NamedTuple):
    name: str
    value: bytes
    label: str


@dataclass(frozen=True, slots=True)
class Form:
    url: Url
    controls: Mapping[str, Control]
    fixed: Mapping[str, frozenset[bytes]]
    """The digests of what the site itself filled in: hidden fields, and the query of `url`."""
    buttons: tuple[Button, ...]
    heading: str = field(repr=False)
    words: str = field(default="", repr=False)
    total: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Page:
    url: Url
    forms: tuple[Form, ...]
    size: int
    """About the bytes that it takes."""
    mark: str
    """The last change that the task had made at this site when it asked for the page."""
    time: float
    logins: frozenset[bytes] = field(default=frozenset(), repr=False)
    """Those that the page was asked for with, and those that it set."""
    session: str = field(default="", repr=False)


def digest(value: str) -> bytes:
    plain = value.replace("\r\n", "\n").encode(errors="replace")
    return hashlib.blake2b(plain, digest_size=16).digest()


def is_page(status: int, headers: Headers) -> bool:
    """A site marks its users' own files as downloads, or sandboxes them. Those do not speak for it."""
    # The agent chooses the part in a 206, and an error page's forms would seem to belong to any address.
    if status in (206, 404, 405) or status >= 500:
        return False
    is_html = media_of(headers.get("content-type")) in ("text/html", "application/xhtml+xml")
    is_foreign = "attachment" in headers.get("content-disposition").lower()
    return is_html and not is_foreign and "sandbox" not in headers.get("content-security-policy").lower()


def read_page(
    url: Url, headers: Headers, body: bytes, mark: str, now: float, asked_with: Headers
) -> Page | None:
    """`body` is as it was sent. None if it has no such form, or cannot be read whole."""
    html = _decoded(headers, body)
    if not _POSTS.search(html) or html.count("<") > _MOST_TAGS:
        return None
    markup = Markup(html)
    found = [(element, form) for element in markup.forms for form in _forms_of(element, url, markup)]
    kept, size, counted = [], len(str(url)), set[int]()
    for form in _with_words(markup, found):
        names = (*form.controls, *form.fixed, *(button.name + button.label for button in form.buttons))
        size += sum(_COST_OF_AN_ENTRY + len(text) for text in (str(form.url), form.heading, *names))
        presets = (control.preset or () for control in form.controls.values())
        size += _COST_OF_A_DIGEST * sum(map(len, (*form.fixed.values(), *presets)))
        size += 0 if id(form.words) in counted else 2 * len(form.words)
        if size > _LARGEST_KEPT:
            break
        counted.add(id(form.words))
        kept.append(form)
    logins = frozenset(islice(logins_in(asked_with) | logins_in(headers), _MOST_LOGINS))
    size = min(size, _LARGEST_KEPT) + _COST_OF_A_DIGEST * len(logins)
    return Page(url, tuple(kept), size, mark, now, logins, session_of(asked_with, headers)) if kept else None


def _decoded(headers: Headers, body: bytes) -> str:
    data = bytearray()
    try:
        for piece in ContentDecoder(response_codings(headers.get("content-encoding"))).feed(body):
            data += piece
            if len(data) > LARGEST_PAGE:
                return ""
    except Unreadable:
        return ""
    charset = charset_of(headers.get("content-type"), bytes(data[:PRESCAN]))
    return data.decode(charset or "utf-8", errors="replace")


def _forms_of(element: Element, page: Url, markup: Markup) -> Iterator[Form]:
    """One for each address that its buttons post to."""
    given, controls, fixed = element.attributes, dict[str, Control](), defaultdict[str, set[bytes]](set)
    buttons = defaultdict[tuple[str, str], list[Button]](list)
    presets = defaultdict[str, set[bytes]](set)
    for control in element.controls:
        own = control.attributes
        name, value = own.get("name", ""), own.get("value", "")
        kind = own.get("type", "submit" if control.tag == "button" else control.tag).lower()
        if kind in ("submit", "image"):
            way = (
                own.get("formmethod", given.get("method", "")),
                own.get("formaction", given.get("action", "")),
            )
            label = control.label or (value if (control.tag, kind) == ("input", "submit") else "")
            label = label or own.get("aria-label") or own.get("alt") or own.get("title") or value
            buttons[way].append(Button(name, digest(value), " ".join(label.split())[:200]))
        elif name and kind not in ("button", "reset"):
            if kind != "hidden" or name not in controls:
                controls[name] = Control(_KINDS.get(kind, "text"), digest(value))
            if kind == "hidden" and value and "disabled" not in own:
                fixed[name].add(digest(value))
            if (preset := _preset(control, kind)) is not None:
                presets[name].update(map(digest, preset))
    for name, values in presets.items():  # a hidden field often stands for a box that is not ticked
        controls[name] = controls[name]._replace(preset=frozenset(values | fixed.get(name, set())))
    hidden = {name: values for name, values in fixed.items() if controls[name].kind == "hidden"}
    if not buttons:
        buttons[given.get("method", ""), given.get("action", "")] = []
    for (method, action), its_buttons in list(buttons.items())[:5]:
        with suppress(InvalidUrl):
            url = (
                parse_url(action.strip(), str(parse_url(markup.base, str(page)))) if action.strip() else page
            )
            if method.lower() == "post" and site_of(url.origin) == site_of(page.origin):
                yield Form(url, controls, _fixed(url, hidden), tuple(its_buttons), markup.heading_of(element))


def _preset(control: Element, kind: str) -> list[str] | None:
    own = control.attributes
    if kind not in ("checkbox", "radio", "select", "number", "range"):
        return None
    if "disabled" in own:
        return []
    if kind == "select":
        options = [option.attributes for option in control.controls]
        return [each.get("value", "") for each in [o for o in options if "selected" in o] or options[:1]]
    if kind in ("number", "range"):
        return [own.get("value", "")]
    return [own.get("value", "on")] if "checked" in own else []


def _fixed(url: Url, hidden: Mapping[str, set[bytes]]) -> dict[str, frozenset[bytes]]:
    fixed = {name: frozenset(values) for name, values in hidden.items()}
    for name, value in parse_qsl(url.query[1:], keep_blank_values=True)[:200]:
        fixed[name] = fixed.get(name, frozenset()) | {digest(value)}
    return {name: values for name, values in fixed.items() if not may_change(name)}


def may_change(name: str) -> bool:
    """Whether a hidden field is one that honest pages fill anew, and that chooses nothing."""
    return is_forgery_token(name) or bool(_SET_BY_SCRIPT.search("".join(words(name))))


def is_plain(name: str) -> bool:
    """Whether an origin reads the name as it stands. To PHP, `do[save][csrf]` is the button `do[save]`."""
    return bool(_PLAIN_NAME.fullmatch(name))


def may_be_added(name: str) -> bool:
    """Whether a request may have this field though no form does."""
    return may_change(name) and is_plain(name)


def _with_words(markup: Markup, found: list[tuple[Element, Form]]) -> Iterator[Form]:
    """A form's words are the whole page's. But where a list repeats a form, they are those of its own row."""
    holds = defaultdict[tuple[Element, tuple[str, ...]], set[object]](set)
    for element, form in found:
        for outer in _outwards(element):
            holds[outer, _labels(form)].add((form.url, frozenset(form.fixed.items())))
    whole, excerpt = cache(partial(_whole, markup)), cache(partial(_excerpt, markup))
    for element, form in found:
        alone = [outer for outer in _outwards(element) if len(holds[outer, _labels(form)]) == 1]
        region = alone[-1] if alone else element
        start, end = region.start, _end(markup, region)
        text, total = whole(start, end)
        yield replace(form, words=text or excerpt(start, _end(markup, element), end), total=total)


def _whole(markup: Markup, start: int, end: int) -> tuple[str, str | None]:
    """A region's text if it is short enough to show, and its total."""
    if end - start > _MOST_PIECES:
        return "", None
    text = markup.text(start, end)
    return text if len(text) <= _WORDS else "", total_in_page(text) if len(text) <= 10 * _WORDS else None


def _excerpt(markup: Markup, start: int, middle: int, end: int) -> str:
    """What leads up to `middle`, where the form ends, and a little of what follows."""
    before = markup.text(max(start, middle - _MOST_PIECES), middle)
    after = markup.text(middle, min(end, middle + _MOST_PIECES))
    before = before if len(before) <= _WORDS_BEFORE else "… " + before[-_WORDS_BEFORE:]
    room = _WORDS - len(before)
    return f"{before}\n{after[:room]}{' …' * (len(after) > room)}".strip()


def _end(markup: Markup, element: Element) -> int:
    return len(markup.pieces) if element.end is None else element.end


def _labels(form: Form) -> tuple[str, ...]:
    return tuple(button.label for button in form.buttons)


def _outwards(element: Element | None) -> Iterator[Element]:
    while element:
        yield element
        element = element.parent
