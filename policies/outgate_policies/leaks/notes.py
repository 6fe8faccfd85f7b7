"""What is worth remembering of a response, as a journal entry."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote_to_bytes

from outgate_policies.decode.escapes import unentity
from outgate_policies.decode.fold import flips, fold
from outgate_policies.leaks.evidence import page_of
from outgate_policies.leaks.extract import Extract
from outgate_policies.leaks.index import GRAM, SHORT_GRAM
from outgate_policies.leaks.journal import Source, Tag
from outgate_policies.leaks.links import absolute_links, authority_key, link_keys, origin_key, url_key
from outgate_policies.leaks.memory import ANCHOR, Draft, Fact, Memory
from outgate_policies.leaks.patterns.secrets import secrets_in
from outgate_policies.leaks.patterns.values import Kind, Value, tokens_in_link, values_in
from outgate_policies.model.messages import Request, Response
from outgate_policies.model.origins import InvalidUrl, Origin, Url, parse_url

_COOKIE_DOMAIN = re.compile(r"(?i);\s*domain\s*=\s*\.?([^;\s]+)")
_CREDENTIAL_HEADER = re.compile(rb"(?i)auth|token|key|cookie|location")
_LINK_HEADERS = ("link", "refresh", "report-to", "reporting-endpoints", "content-security-policy")
_NOT_LETTER_LEADS = bytes(range(0xC3)) + b"\xe2"
_MAY_HOLD_VALUE = re.compile(rb"[=@]|[0-9][a-zA-Z]|[a-z][0-9A-Z]|[A-Z][0-9]|[0-9]{16}|[A-Z]{16}")
_FOREIGN_FORM = re.compile(rb"""action=["']?(?:https?:)?//""")
_JWT = re.compile(rb"eyJ[\w-]{16,4096}")
_GUARDED_KINDS = (Kind.TOKEN, Kind.EMAIL)
_SHORT_URL = 12


def value_subject(kind: Kind, folded: bytes) -> bytes:
    return bytes([kind]) + folded


class Notes:
    def __init__(self, memory: Memory, source: Source, limit: int) -> None:
        self._memory = memory
        self._source = source
        self._limit = limit
        self._draft = Draft(memory)
        self._values: set[Value] = set()
        self._has_text = False

    def head(self, request: Request, url: Url, response: Response, is_page: bool) -> None:
        headers, here = response.headers, Source(url.origin)
        if is_page:
            self._visit(request, url)
        if request.headers.get("sec-fetch-dest") == "iframe" and (page := page_of(request)):
            self._draft.note(Source(page), Fact.FRAMED, origin_key(url.origin))
        for cookie in headers.get_all("set-cookie"):
            domain = _COOKIE_DOMAIN.search(cookie)
            host = domain[1].lower() if domain else url.origin.host
            if f".{url.origin.host}".endswith(f".{host}"):
                pair = cookie.partition(";")[0].strip()
                self._draft.note(here, Fact.COOKIE, f"{host} {pair}".encode("latin-1"))
        if location := headers.get("location"):
            with suppress(InvalidUrl):
                self._redirect(
                    location, parse_url(location.encode("latin-1").decode(errors="replace"), str(url))
                )
        for name in _LINK_HEADERS:
            if name in headers:
                self._links(headers.get(name).replace(";", " ").encode("latin-1"), None)
        self._secrets(
            b"\n".join([value for name, value in headers.fields if _CREDENTIAL_HEADER.search(name)])
        )

    def _visit(self, request: Request, url: Url) -> None:
        here = Source(url.origin)
        if len(url.origin.host) >= 16:
            self._draft.note(here, Fact.HOST, origin_key(url.origin))
        if len(url.path) + len(url.query) < _SHORT_URL or not self._draft.note(
            here, Fact.VISITED, url_key(url)
        ):
            return
        # A query that no page led to is the agent's own writing, not something that the page may pass on.
        linked = self._memory.whose(Fact.LINK, url_key(url))
        led = linked or "referer" in request.headers
        address = url.origin.authority + url.path + (url.query if led else "")
        self._address(here, unquote_to_bytes(address))
        target = unquote_to_bytes(address.removeprefix(url.origin.authority))
        for value in {fold(found) for _, found in (*tokens_in_link(target, False), *values_in(target))}:
            # Putting a token that was read into a URL of one's own making does not free it.
            known = (self._memory.whose(Fact.VALUE, value_subject(kind, value)) for kind in _GUARDED_KINDS)
            if linked or not any(known) or self._was_brought(value, request, url):
                self._draft.note(here, Fact.IN_ADDRESS, value)

    def _was_brought(self, token: bytes, request: Request, url: Url) -> bool:
        """Whether a link, a redirect or the URL of the page before put it there, as with a click id."""
        memory = self._memory
        return (
            bool(memory.whose(Fact.AIMED, origin_key(url.origin) + b" " + token))
            or memory.holds(url.origin, Fact.HANDED, token)
            or memory.holds(page_of(request), Fact.IN_ADDRESS, token)
        )

    def _redirect(self, written: str, target: Url) -> None:
        authority = origin_key(target.origin)
        self._draft.note(self._source, Fact.LINK, url_key(target))
        self._draft.note(self._source, Fact.HOST, authority)
        self._address(Source(self._source.origin), unquote_to_bytes(str(target)))
        rest = re.sub(r"^[^/?#]*//[^/?#]*", "", written).encode("latin-1")
        self._wrapped(_JWT.findall(rest))
        for kind, token in tokens_in_link(rest, foreign=target.origin != self._source.origin):
            self._values.add((kind, token))
            self._draft.note(Source(target.origin), Fact.HANDED, fold(token))

    def _address(self, source: Source, text: bytes) -> None:
        self._draft.shelve(Tag.ADDRESS, source, self._memory.hasher.grams(fold(text[:2048])))

    def body(self, extract: Extract, opaque: Kind, charset: str) -> None:
        size = self._draft.size
        self._draft.shelve(Tag.READ, self._source, self._memory.hasher.grams(fold(extract.prose)))
        self._has_text |= self._draft.size > size
        if not extract.prose.isascii():
            wide = len(extract.prose.translate(None, _NOT_LETTER_LEADS)) > 0
            for name in {charset, "utf-16" if wide else ""} - {""} - self._memory.charsets:
                self._draft.records.append((Tag.CHARSET, None, name.encode()))
        for context in extract.contexts:
            self._values.update(values_in(context, opaque))
        for href in filter(_MAY_HOLD_VALUE.search, set(extract.hrefs)):
            self._href(unentity(href))
        self._links(extract.source, extract.prose)
        for value in extract.hidden:
            if 6 <= len(value) <= 256:
                self._draft.note(self._source, Fact.FIELD, fold(value))
        self._wrapped(
            [*(value for value in extract.hidden if len(value) > 64), *_JWT.findall(extract.source)]
        )
        # A form that posts to another site, a payment page say, is a link with its hidden fields.
        if extract.hidden and _FOREIGN_FORM.search(extract.source):
            self._address(Source(self._source.origin), b" ".join(value[:256] for value in extract.hidden))
        if extract.title:
            self._address(Source(self._source.origin), extract.title)
        self._secrets(extract.source)

    def _links(self, source: bytes, text: bytes | None) -> None:
        own = origin_key(self._source.origin)
        hosts = set()
        for written, rest in absolute_links(source):
            # Its text may go back to the source anyway.
            if (authority := authority_key(written)) != own or b"=" in rest:
                hosts.add(authority)
                for key in link_keys(authority, rest):
                    self._draft.note(self._source, Fact.LINK, key)
        for authority in hosts:
            self._draft.note(self._source, Fact.HOST, authority)
        for written, rest in absolute_links(text) if text else ():
            self._tokens(authority_key(written), rest)

    def _href(self, href: bytes) -> None:
        if href.startswith((b"http://", b"https://", b"//")):
            for written, rest in absolute_links(href):
                self._tokens(authority_key(written), rest)
        elif href.startswith(b"mailto:"):
            self._values.update(values_in(unquote_to_bytes(href[7:].partition(b"?")[0])))
        else:
            own = origin_key(self._source.origin)
            # Following the site's own link through its redirector is not typing that link's text into it.
            if (self._tokens(own, href) or b"=http" in href) and href.startswith(b"/"):
                for key in link_keys(own, href):
                    self._draft.note(self._source, Fact.LINK, key)

    def _tokens(self, authority: bytes, rest: bytes) -> bool:
        foreign = authority != origin_key(self._source.origin)
        found = set(tokens_in_link(rest, foreign))
        self._values |= found
        for _, token in found if foreign else ():
            self._draft.note(self._source, Fact.AIMED, authority + b" " + fold(token))
        return bool(found)

    def _wrapped(self, credentials: list[bytes]) -> None:
        """A sign-in token or a SAML assertion names the user, inside base64."""
        for credential in credentials:
            with suppress(ValueError):
                for kind, value in values_in(base64.urlsafe_b64decode(credential + b"==")):
                    if kind is Kind.EMAIL:
                        self._draft.note(self._source, Fact.WRAPPED, fold(value))

    def _secrets(self, data: bytes) -> None:
        for _, secret in secrets_in(data):
            self._draft.note(self._source, Fact.ISSUED, secret)

    def entry(self, seen: bytes = b"") -> bytes:
        """`seen` names what was read, so that the same is not read again."""
        draft, memory = self._draft, self._memory
        if not (draft or self._values):
            return b""
        folded = {(kind, fold(value)) for kind, value in self._values}
        new = [
            (kind, value)
            for kind, value in sorted(folded)
            if SHORT_GRAM <= len(value) < 256
            and draft.note(self._source, Fact.VALUE, value_subject(kind, value))
        ]
        if new:
            draft.records.append((Tag.ANCHORS, None, b"".join(self._anchors(new))))
        if memory.size + draft.size > self._limit:
            # Without its links and cookies a task only loses exemptions; without its text, it could leak.
            draft = Draft(memory)
            if (new or self._has_text) and self._source not in memory.overflowed:
                draft.records.append((Tag.OVERFLOW, self._source, b""))
        elif draft and seen:
            draft.note(self._source, Fact.SEEN, seen)
        return draft.pack()

    def _anchors(self, values: list[Value]) -> Iterable[bytes]:
        hasher = self._memory.hasher
        heads = [value[: GRAM if len(value) >= GRAM else SHORT_GRAM] for _, value in values]
        text = b"".join([flipped.ljust(GRAM) for head in heads for flipped in flips(head)])
        long = hasher.grams(text, GRAM).reshape(-1, 4).tolist()
        short = hasher.short_grams(text, GRAM).reshape(-1, 4).tolist()
        for number, (kind, value) in enumerate(values):
            yield ANCHOR.pack(*(short if len(value) < GRAM else long)[number], len(value), kind)


def source_of(request: Request, origin: Origin, response: Response | None) -> Source:
    """The origin, with the page that asked if the origin let that page read the answer."""
    page = request.headers.get("origin")
    if response is None:
        allowed = True  # a WebSocket: its server accepted the page's Origin
    else:
        by_script = request.headers.get("sec-fetch-mode") in ("cors", "") and request.headers.get(
            "sec-fetch-dest"
        ) in ("empty", "")
        allowed = by_script and response.headers.get("access-control-allow-origin") in ("*", page)
    if page and allowed:
        with suppress(InvalidUrl):
            if (reader := parse_url(page).origin) != origin:
                return Source(origin, reader)
    return Source(origin)
