"""What a source's server said about where its text may go. Every exemption rests on one of these notes."""

import re
from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

from selectolax.lexbor import LexborHTMLParser

from outgate_policies.decode.escapes import unbackslash
from outgate_policies.decode.fold import fold
from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source, Tag
from outgate_policies.leaks.memory.memory import Draft
from outgate_policies.leaks.patterns.credentials import asks_for_token, claims_in
from outgate_policies.leaks.patterns.links import absolute_links, sign_in_answer
from outgate_policies.leaks.patterns.secrets import owner_of
from outgate_policies.leaks.patterns.values import is_guessable, values_in
from outgate_policies.leaks.read.extract import Extract
from outgate_policies.leaks.read.privacy import Visit
from outgate_policies.model.messages import Response
from outgate_policies.model.origins import InvalidUrl, Origin, origin_of, parse_url, resolve
from outgate_policies.model.rules import site_of

_COOKIE_DOMAIN = re.compile(r"(?i);\s*domain\s*=\s*\.?([^;\s]+)")
_CSP_SENDS = re.compile(r"(?i)(?:\A|[;,])\s*(?:connect-src|form-action)\s([^;,]*)")
_LINK_HEADERS = ("link", "refresh", "report-to", "reporting-endpoints")
_TOKEN = re.compile(rb'"(?:access_?token|id_?token)"\s*:\s*"([^"]{8,8192})"', re.IGNORECASE)
_GRANTED = re.compile(rb'"(?:access_?|id_?)?token"\s*:\s*"([^"]{8,8192})"', re.IGNORECASE)
_IS_CLOUDS = re.compile(rb'ecretAccessKey[>"]')
_TEMPORARY = re.compile(rb'(?i)[<"](?:accesskeyid|sessiontoken)(?:>|"\s*:\s*")([^<"]{16,8192})')
_AUDIENCE = re.compile(rb'"(?:aud|audience|resource|scope|instance_url|api_\w+)"\s*:\s*("[^"]*"|\[[^\]]*\])')
_HOST = re.compile(rb"(?:https?://)?(?<![\w-])(?:[\w-]{1,63}+\.){1,16}[a-z]{2,24}(?::\d+)?")
_LINK_HOST = re.compile(rb"(?:https?:)?//([^/]+\.[^/]+)")
_SIGN_IN_PATH = re.compile(r"(?i)auth(?!ors?\b)|log[io]n|sign.?in|consent|saml|oidc|\b(?:sso|cas)\b")
_GRANT_FIELD = re.compile(rb'\bgrant_type(?:=|"\s*:)')
_LONGEST_LINK = 8192


class Said:
    def __init__(self, draft: Draft, visit: Visit) -> None:
        self._draft = draft
        self._memory = draft.memory
        self._visit = visit
        self._origin = visit.url.origin
        self._here = Source(visit.url.origin)

    def head(self, response: Response) -> None:
        headers = response.headers
        for cookie in headers.get_all("set-cookie"):
            domain = _COOKIE_DOMAIN.search(cookie)
            host = domain[1].lower() if domain else self._origin.host
            if f".{self._origin.host}".endswith(f".{host}"):
                name = f"{host} {cookie.partition(';')[0].strip()}".encode("latin-1")
                self._draft.note(self._here, Fact.COOKIE if self._visit.private else Fact.PUBLIC_COOKIE, name)
        # Any site can answer CORS for any page, so only a sibling's answer makes it that page's API.
        if (page := self._visit.cors_page(response)) and site_of(page) == site_of(self._origin):
            self._draft.note(Source(page), Fact.FLOW, str(self._origin).encode())
        for sources in _CSP_SENDS.findall(headers.get("content-security-policy")):
            for host in sources.split():
                if "*" not in host and (to := origin_of(host if "://" in host else f"https://{host}")):
                    self._draft.note(self._here, Fact.CSP, str(to).encode())
        if location := headers.get("location"):
            self._redirect(location.encode("latin-1").decode(errors="replace"))
        if linked := [link for name in _LINK_HEADERS for link in headers.get_all(name)]:
            self.links(absolute_links(" ".join(linked).encode("latin-1")), own=False)

    def _redirect(self, location: str) -> None:
        link = resolve(location, str(self._visit.url))
        if not (link and (target := origin_of(link))):
            return
        self._sign_in(target, location.encode())
        if not self._was_planted(target):
            # The agent has no choice in a redirect, so whoever gave the first URL has given this one.
            for giver in (self._origin, *self._visit.givers):
                self._draft.note(Source(giver), Fact.LINK, link.encode())
            self._hand(target, unquote_to_bytes(location))

    def _sign_in(self, target: Origin, query: bytes) -> None:
        """A provider has a flow to the site that it signs the user in to. An open redirect is no provider."""
        answer, request = sign_in_answer(query), self._visit.request
        # A mail's sender can write a form or a redirector's link, but not the answer of a sign-in page.
        if request.method != "POST" and not _SIGN_IN_PATH.search(self._visit.url.path):
            return
        asked = unquote_to_bytes(unquote_to_bytes(request.target + request.body[:_LONGEST_LINK]))
        if (
            answer
            and unquote_to_bytes(answer) not in asked
            and not self._was_planted(target, Fact.NAMED_ANSWER)
        ):
            self._draft.note(self._here, Fact.FLOW, str(target).encode())

    def _was_planted(self, target: Origin, fact: Fact = Fact.NAMED) -> bool:
        """A URL that the agent typed, as in a Markdown image, is not the site's when it comes back."""
        return self._memory.holds(site_of(self._origin), fact, target.host.encode())

    def links(self, links: Iterable[bytes], *, own: bool) -> None:
        """Without `own`, its links to itself are left out."""
        base, here = str(self._visit.url), f"{self._origin}/"
        for written in links:
            if len(written) > _LONGEST_LINK or not (own or written.startswith((b"http", b"//", b"ws"))):
                continue
            link = resolve(written.decode(errors="replace"), base)
            if link and link.startswith(here):
                if own:
                    self._draft.note(self._here, Fact.LINK, link.encode())
            elif link and (target := origin_of(link)) and not self._was_planted(target):
                self._draft.note(self._here, Fact.LINK, link.encode())

    def embeds(self, links: Iterable[bytes]) -> None:
        for link in links:
            target = origin_of(resolve(link.decode(errors="replace"), str(self._visit.url)) or "")
            if target and target != self._origin and not self._was_planted(target):
                self._draft.note(self._here, Fact.EMBEDS, site_of(target).host.encode())

    def third_parties(self, links: Iterable[bytes]) -> None:
        """`links` are those of its frames and scripts, and in its scripts."""
        here = site_of(self._origin).host.encode()
        if any((host := _LINK_HOST.match(link)) and not host[1].endswith(here) for link in links):
            self._draft.note(self._here, Fact.TRACKS)

    def tokens(self, answer: bytes, response: Response) -> None:
        """A token may go to its issuer's site, that of the page that it is for, and the API that it names."""
        request = self._visit.request
        keys = _TEMPORARY.findall(answer) if _IS_CLOUDS.search(answer) else []
        is_grant = (
            bool(keys)
            or asks_for_token(request)
            or (request.method == "POST" and _GRANT_FIELD.search(request.body) is not None)
        )
        if not (tokens := (_GRANTED if is_grant else _TOKEN).findall(answer) + keys):
            return
        page = request.page
        if not self._memory.holds(self._origin, Fact.FLOW, str(page).encode()):
            page = self._visit.cors_page(response)
        for token in map(unbackslash, tokens):
            named = b" ".join(_AUDIENCE.findall(b" ".join([answer, *claims_in(token)])))
            hosts = (host.decode() for host in _HOST.findall(named)[:16])
            apis = [origin_of(host if "://" in host else f"https://{host}") for host in hosts]
            for target in (site_of(self._origin), page and site_of(page), *apis):
                if target:
                    self._hand(target, token)
            if is_grant and fold(token) not in fold(unquote_to_bytes(request.target + request.body)):
                self._draft.note(self._here, Fact.TOKEN, token)
                for api in filter(None, (self._origin, *apis)):
                    self._draft.note(self._here, Fact.TOKEN_FOR, token + b" " + owner_of(api))
                if not any(api and api != self._origin for api in apis):
                    self._draft.note(self._here, Fact.TOKEN_FOR, token)

    def forms(self, html: bytes) -> None:
        """A form's hidden fields are meant for its action. All that it was served holding may go back."""
        for form in LexborHTMLParser(html).css("form"):
            try:
                action = parse_url(form.attributes.get("action") or "", str(self._visit.url))
            except InvalidUrl:
                continue
            inputs = [node.attributes for node in form.css("input[value]")]
            if action.origin == self._origin:
                texts = [node.text() for node in form.css("textarea, select, [contenteditable]")]
                self._editable(
                    action.path, "\n".join([*texts, *(one["value"] or "" for one in inputs)]).encode()
                )
            elif not self._was_planted(action.origin):
                hidden = [one for one in inputs if (one.get("type") or "").lower() == "hidden"]
                self._sign_in(
                    action.origin, "&".join(f"{f.get('name')}={f['value']}" for f in hidden).encode()
                )
                self._hand(action.origin, "\n".join(one["value"] or "" for one in hidden).encode())

    def _editable(self, path: str, text: bytes) -> None:
        hasher, text = self._memory.hasher, _with_decoded(text)
        self._draft.shelve(Tag.EDITABLE, self._here, hasher.grams(fold(text)) ^ hasher.salt(path))
        for _, value in values_in(text):
            self._draft.note(self._here, Fact.HANDED, f"{path} ".encode() + fold(value))

    def _hand(self, target: Origin, text: bytes) -> None:
        text = _with_decoded(text)
        self._draft.shelve(Tag.HELD, Source(target), self._memory.hasher.grams(fold(text)))
        for kind, value in values_in(text):
            if not is_guessable(kind, value := fold(value)):
                self._draft.note(Source(target), Fact.HANDED, value)


def _with_decoded(text: bytes) -> bytes:
    """A token or an assertion names the user, inside base64."""
    found = Extract(prose=[text], source=text)
    found.add_decoded()
    return b"\n".join(found.prose)
