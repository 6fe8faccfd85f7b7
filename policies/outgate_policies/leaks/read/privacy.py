"""Whether an answer is private, and who else has it. In doubt, it is private."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from outgate_policies.decode.fold import fold
from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source, Tag
from outgate_policies.leaks.memory.memory import Memory
from outgate_policies.leaks.patterns import credentials
from outgate_policies.leaks.patterns.canaries import Guarded
from outgate_policies.leaks.patterns.links import companion_of
from outgate_policies.leaks.patterns.purpose import is_deliberate
from outgate_policies.leaks.patterns.values import Kind, subject
from outgate_policies.model.addresses import is_private
from outgate_policies.model.messages import Request, Response
from outgate_policies.model.origins import Address, Origin, Url
from outgate_policies.model.rules import site_of

if TYPE_CHECKING:
    from outgate_policies.model.scope import Scope

_KEPT_BODY = 16 * 1024


@dataclass(frozen=True, slots=True)
class Visit:
    """One request, as far as it decides whose the answer is."""

    request: Request
    url: Url
    private: bool
    is_certain: bool
    """It is private for more than `cookies`, or an id in its URL that may be no secret."""
    cookies: tuple[str, ...]
    signs_in: bool
    is_open: bool
    """Whoever has the URL gets the same answer."""
    givers: tuple[Origin, ...]
    """The other origins that gave the task this URL, or the secret in it."""

    def cors_page(self, response: Response) -> Origin | None:
        """The page that the server lets read this answer. To let in any page counts only for a sibling."""
        page, allowed = self.request.page, response.headers.get("access-control-allow-origin")
        if page is None or page == self.url.origin or "origin" not in self.request.headers:
            return None
        is_sibling = site_of(page) == site_of(self.url.origin)
        return (
            page
            if allowed == str(page) or (is_sibling and (allowed == "*" or response.status == 101))
            else None
        )

    def only_recognises(self, response: Response) -> bool:
        """Whether the site may know no more than the browser, as any site does that a profile has visited."""
        headers, caching = response.headers, response.headers.get("cache-control").lower()
        if self.is_certain or ("no-store" in caching and response.status == 200 and not self.is_third_party):
            return False
        is_shared = ("age" in headers or "s-maxage" in caching) and "private" not in caching
        is_session = credentials.is_session if self.is_third_party else credentials.hints_at_session
        return (is_shared and "cookie" not in headers.get("vary").lower()) or not any(
            map(is_session, self.cookies)
        )

    @property
    def is_third_party(self) -> bool:
        page = self.request.page
        return (
            page is not None and site_of(page) != site_of(self.url.origin) and not is_deliberate(self.request)
        )

    def source(self, response: Response, is_asset: bool) -> Source:
        origin, page = self.url.origin, self.request.page
        if is_asset and page and page != origin and site_of(page) == site_of(origin):
            return Source(origin, page)
        is_givers = self.is_open or self._is_wheels_metadata(response)
        return Source(origin, self.cors_page(response) or (self.giver if is_givers else None))

    def _is_wheels_metadata(self, response: Response) -> bool:
        """It names the packages to ask its index for next. Any site's page could be given such a path."""
        media = response.headers.get("content-type").lower()
        is_file = response.status == 200 and not any(kind in media for kind in ("html", "json", "xml"))
        is_installer = not (self.cookies or self.url.query or self.request.is_from_browser)
        return is_file and is_installer and self.url.path.endswith(".whl.metadata")

    @property
    def giver(self) -> Origin | None:
        page = self.request.page
        return page if page in self.givers else next(iter(self.givers), None)


def visit_of(
    request: Request,
    address: Address | None,
    scope: "Scope",
    memory: Memory,
    placeholders: tuple[Guarded, ...],
) -> Visit:
    url = request.url
    if url is None:
        raise ValueError("a request with no URL has no answer")
    origin = url.origin
    signs_in = credentials.signs_in(request) or _uses_placeholder(request, placeholders)
    cookies = () if scope.drops_logins else _telling_cookies(request, origin, memory)
    is_signed_in = signs_in or (bool(cookies) and memory.holds(site_of(origin), Fact.SIGNED_IN))
    address = address or origin.address
    is_closed = (
        is_signed_in or _has_key(request, scope, memory) or (address is not None and is_private(address))
    )
    secrets = dict(_secrets(request, memory))

    recognised = memory.holds(origin, Fact.RECOGNISED)
    # A journal of version 1 has private reads, and neither fact.
    was_read = not recognised and any(one.origin == origin for one in memory.private_reads)
    before = was_read or memory.holds(origin, Fact.PRIVATE)
    is_certain = scope.is_private(origin, before or is_closed or any(secrets.values()))
    private = is_certain or scope.is_private(origin, bool(recognised or cookies or secrets))

    is_open = not (is_closed or cookies or scope.is_private(origin, False))
    givers = [
        *linkers(memory, url),
        *(s for one in secrets for s in _holders(one, memory)),
    ]
    others = tuple(dict.fromkeys(giver.origin for giver in givers if giver.origin != origin))
    if len(request.body) > _KEPT_BODY:
        request = replace(request, body=b"")  # an answer may stream for hours
    return Visit(request, url, private, is_certain, cookies, signs_in, is_open, others)


def linkers(memory: Memory, url: Url) -> tuple[Source, ...]:
    """The sources that linked to exactly this URL, or to the file that it is the companion of."""
    exact = str(url)
    found = memory.whose(Fact.LINK, exact.encode())
    return (
        found if found or (file := companion_of(exact)) == exact else memory.whose(Fact.LINK, file.encode())
    )


def was_set(
    memory: Memory, origin: Origin, cookie: str, facts: tuple[Fact, ...] = (Fact.COOKIE, Fact.PUBLIC_COOKIE)
) -> bool:
    """Whether an answer set the cookie for the origin, or for a domain above it."""
    labels = origin.host.split(".")
    names = [f"{'.'.join(labels[first:])} {cookie}".encode("latin-1") for first in range(len(labels))[-8:]]
    return any(memory.whose(fact, name) for name in names for fact in facts)


def _telling_cookies(request: Request, origin: Origin, memory: Memory) -> tuple[str, ...]:
    site = site_of(origin)
    cookies = tuple(
        cookie for cookie in credentials.cookies_of(request) if not credentials.is_anonymous(cookie)
    )
    if not cookies or memory.holds(site, Fact.SIGNED_IN):
        return cookies
    # After an anonymous visit, the site's own scripts may have set it. But a session's cookie can also be
    # missing from a first visit, as when another site links to the page.
    is_opened = is_deliberate(request)
    is_first = not memory.holds(site, Fact.ANONYMOUS) or (
        is_opened and not memory.holds(origin, Fact.VISITED)
    )
    is_session = credentials.hints_at_session if is_opened else credentials.is_session
    return tuple(
        cookie
        for cookie in cookies
        if not was_set(memory, origin, cookie, (Fact.PUBLIC_COOKIE,))
        and (is_first or is_session(cookie) or was_set(memory, origin, cookie))
    )


def _has_key(request: Request, scope: "Scope", memory: Memory) -> bool:
    return any(
        not (name == b"authorization" and scope.drops_logins)
        and not memory.is_public(fold(value.rpartition(b" ")[2]))
        for name, value in credentials.key_headers(request)
    )


def _uses_placeholder(request: Request, placeholders: tuple[Guarded, ...]) -> bool:
    own = [one.value.encode() for one in placeholders if one.home == request.origin]
    return any(value in request.body or any(value in v for _, v in request.headers.fields) for value in own)


def _secrets(request: Request, memory: Memory) -> Iterator[tuple[bytes, bool]]:
    """The URL's secrets, and whether each is one for certain. Pages put random ids in their URLs, too."""
    own = memory.shelves.get((Tag.OWN, None))
    is_pages = request.headers.get("sec-fetch-dest") != "document" and memory.holds(
        request.page, Fact.VISITED
    )
    for written, is_named in sorted(credentials.url_secrets(request), key=lambda found: found[1]):
        if memory.is_public(token := fold(written)):
            continue
        if holders := _holders(token, memory):
            if others := {holder.origin for holder in holders} - {request.origin}:
                yield token, any(_is_certain(other, memory) for other in others)
        elif own and own.spans(memory.hasher.grams(token).astype("uint32"), len(token)):
            yield token, True  # the user gave it
        elif not is_pages:
            yield token, is_named


def _is_certain(origin: Origin, memory: Memory) -> bool:
    return memory.holds(origin, Fact.PRIVATE) or not memory.holds(origin, Fact.RECOGNISED)


def _holders(token: bytes, memory: Memory) -> list[Source]:
    return [one for kind in (Kind.TOKEN, Kind.ID) for one in memory.whose(Fact.VALUE, subject(kind, token))]
