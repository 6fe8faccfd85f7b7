"""What a request or one of its fields is for. The agent names the fields, so the most that
follows from a name is an alert in place of a refusal, and only for a few words."""

import re
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from outgate_policies.decode.fold import fold
from outgate_policies.decode.forms import declared_syntax, words
from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source, Tag
from outgate_policies.leaks.patterns.credentials import signs_in
from outgate_policies.leaks.patterns.grams import Hashes
from outgate_policies.leaks.patterns.prose import Prose
from outgate_policies.leaks.patterns.purpose import READS, submits
from outgate_policies.leaks.patterns.sensitive import is_password
from outgate_policies.leaks.patterns.values import Kind
from outgate_policies.leaks.scan.destination import Destination, cover
from outgate_policies.leaks.scan.parts import Part
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Url, origin_of

_SEARCH_FIELD = re.compile(r"[qsk]|[op]q|n?kw|wd|params|search.*|.*(?:search|query|keywords?|terms?)")
_SEARCH_PATH = re.compile(
    r"(?i)/(?:html|lite|index\.\w+)?/?|.*(?:search|quer[yi]|suggest|complete|lookup|find|graphql)[^/]{0,200}/?"
)
_SEARCH_PAGE = re.compile(r"(?i)search|suche|recherche|buscar")
_SEARCH_IN_URL = re.compile(r"[?&]([\w.-]{1,40})=([^&]*)")
_USER_FIELD = re.compile(r"u|.*(?:user|login|mail|identifier|account|name).*")
_ADDRESS_FIELD = re.compile(
    r".*(?:address|street|strasse|adresse|company|organi[sz]ation)(?:line|name)?|.*line"
)
_PAGE_FIELD = re.compile(r"next|.*(?:redirect|return|continue|referr?er|url|uri).*")
_LONGEST_SEARCH, _LONGEST_PASSWORD, _MOST_ADDRESS_WORDS = 200, 128, 10
_ESCAPED = 12
"""The most bytes that one character takes in a URL."""


def is_everyday(request: Request, part: Part, prose: Prose) -> bool:
    """Whether the words are a search, a sign-in or a postal address, which honest work cannot do without."""
    name = "".join(words(part.field))
    if part.name == b"referer":
        fields = _SEARCH_IN_URL.findall(unquote_to_bytes(part.data).decode(errors="replace"))
        return any(_is_search("".join(words(name)), prose) and prose.text in value for name, value in fields)
    size = len(unquote_to_bytes(part.data[: _ESCAPED * _LONGEST_SEARCH + 1]).decode(errors="replace"))
    if size <= _LONGEST_SEARCH and b"{" not in part.data and _searches(request, part, prose):
        return True
    if is_password(part.field) or name == "p":
        return size <= _LONGEST_PASSWORD and (request.field_on_page is not None or signs_in(request))
    capitals = sum(not word[0].islower() for word in prose.words)
    is_short = size <= _LONGEST_PASSWORD and len(prose.words) <= min(_MOST_ADDRESS_WORDS, capitals + 3)
    return is_short and _ADDRESS_FIELD.fullmatch(name) is not None


def _searches(request: Request, part: Part, prose: Prose) -> bool:
    path, names = request.url.path if request.url else "", words(part.field)
    is_named = any(_is_search(name, prose) for name in ("".join(names), *names[-1:]))
    if request.method in READS:
        return is_named or (part.is_in_url and _SEARCH_PAGE.search(path) is not None)
    return is_named and _SEARCH_PATH.fullmatch(path) is not None


def _is_search(name: str, prose: Prose) -> bool:
    return len(prose.text) <= _LONGEST_SEARCH and _SEARCH_FIELD.fullmatch(name) is not None


def names_the_user(request: Request, part: Part, address: bytes) -> bool:
    """Whether the e-mail address is all that stands in the user's field of a sign-in."""
    is_alone = fold(unquote_to_bytes(part.data)) == address and _USER_FIELD.fullmatch(
        "".join(words(part.field))
    )
    return bool(is_alone) and (request.field_on_page is not None or signs_in(request))


def names_a_page(to: Destination, part: Part) -> bool:
    """Whether it is the address of one of the destination's own pages: a Referer, or where to go next."""
    if part.name != b"referer" and not _PAGE_FIELD.fullmatch("".join(words(part.field))):
        return False
    address = unquote_to_bytes(part.data).strip(b'"').decode(errors="replace")
    return address.startswith("/") or origin_of(address) == to.origin


@dataclass(frozen=True, slots=True)
class OwnForm:
    """A submission in which the destination's own private text counts too: others may get to read it."""

    to: Destination
    url: Url
    is_public: bool

    def exposes(self, kind: Kind, value: bytes) -> bool:
        if kind is Kind.ID or (kind in (Kind.EMAIL, Kind.TOKEN, Kind.CODE) and not self.is_public):
            return False  # a recipient, a form's own token, or a code that is entered where it was shown
        return not self.to.memory.holds(self.url.origin, Fact.HANDED, f"{self.url.path} ".encode() + value)

    def cover(self, mask: bytearray, hashes: Hashes) -> None:
        """Mark what the form was served holding, as an editor's is."""
        memory = self.to.memory
        salted = (hashes ^ memory.hasher.salt(self.url.path)).astype(hashes.dtype)
        cover(mask, [memory.shelves.get((Tag.EDITABLE, Source(self.url.origin)))], salted)


def own_form(to: Destination, part: Part) -> OwnForm | None:
    request, url = to.request, to.request.url
    if url is None or part.location not in ("body", "message", "query"):
        return None
    if request.method in READS and request.kind != "message":
        return None
    is_public = any(rule.admits(request.method, url) for rule in to.scope.public_forms)
    is_form = request.kind == "http" and (
        declared_syntax(request) in ("form", "multipart") or submits(request)
    )
    return OwnForm(to, url, is_public) if is_public or is_form else None
