"""A request's risk class, from its structure and the form that the site served: never from a model's word."""

import re
import tomllib
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from importlib import resources
from itertools import pairwise
from typing import Literal, NamedTuple, Self
from urllib.parse import unquote

from outgate_policies.checks import graphql
from outgate_policies.decode.forms import Field, words
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Url
from outgate_policies.model.rules import Rule

type Risk = Literal[
    "read", "search", "submit", "purchase", "send", "delete", "change_settings", "accept_terms", "upload"
]
HARMLESS: tuple[Risk, ...] = ("read", "search")

_TABLE = tomllib.loads(resources.files(__package__).joinpath("risks.toml").read_text("utf-8"))
_ACTION_FIELDS, _SEARCH_FIELDS, _SEARCH_OPTIONS, _NOUNS, _BINS = (
    frozenset(_TABLE[key]) for key in ("action_fields", "search_fields", "search_options", "nouns", "bins")
)
_FORGERY_TOKEN = re.compile(_TABLE["forgery_token"], re.VERBOSE)
_SEARCH, _READ, _BACKGROUND = (frozenset(_TABLE[key]["actions"]) for key in ("search", "read", "background"))
_EFFECTS: list[tuple[Risk, frozenset[str], frozenset[str]]] = [
    (row["risk"], frozenset(row["actions"]), frozenset(row["fields"])) for row in _TABLE["effects"]
]
_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_READS_TWO_WAYS = re.compile(r"//|;|%2f|%5c", re.IGNORECASE)
_ASKING = _SEARCH | {"get", "fetch"}
_DRAFTS = frozenset({"autosave", "draft", "drafts"})
_DESTINATIONS = frozenset({"to", "target", "dest", "destination"})
_FILE_TYPES = ("image/", "video/", "audio/", "application/pdf", "application/zip")


@dataclass(frozen=True, slots=True)
class RiskRule:
    """One entry of the policy's `risks`. All that it names must match."""

    risk: Risk
    rules: tuple[Rule, ...]
    any_origin: bool = False
    fields: tuple[str, ...] = ()
    """Each is `name` or `name=value`."""

    def matches(self, methods: Iterable[str], url: Url, fields: Sequence[Field]) -> bool:
        """`methods` are the request's own, and any that it claims. Doubt counts towards asking."""
        asks = self.risk not in HARMLESS
        return any(
            (self.any_origin or rule.covers(url.origin))
            and (any if asks else all)(map(rule.admits_method, methods))
            and (rule.admits_path(url.path) or (asks and bool(_READS_TWO_WAYS.search(url.path))))
            for rule in self.rules
        ) and all(_has(wanted, fields, any if asks else all) for wanted in self.fields)


class Offer(NamedTuple):
    """What the site's own form says of a request that was made from it."""

    label: str
    """Of the button that sends it, if that is known."""
    added: Sequence[Field]
    """The fields that the form does not have."""


@dataclass(frozen=True, slots=True)
class _Signs:
    """What the steps of `classify` look at."""

    request: Request
    fields: Sequence[Field]
    method: str
    segments: list[str]
    """The parts of the path that hold a word."""
    in_path: set[str]
    stated: set[str]
    """The words of fields that state an action, such as `do=save`."""
    names: set[str]
    """How the names of the filled fields end."""
    offer: Offer | None

    @classmethod
    def of(cls, request: Request, url: Url, fields: Sequence[Field], offer: Offer | None = None) -> Self:
        method = claimed_method(request, fields)
        segments = [segment for segment in unquote(url.path).split("/") if words(segment)]
        names = {end for f in fields if f.value and f.name.count(".") < 2 for end in _ends(f.name)}
        stated = _terms(_stated_actions(fields))
        if "move" in (in_path := _terms(segments)) | stated and any(map(_leads_to_bin, fields)):
            stated.add("trash")
        return cls(request, fields, method, segments, in_path, stated, names, offer)

    @property
    def body(self) -> list[Field]:
        return [field for field in self.fields if not field.in_query]


def classify(
    request: Request,
    url: Url,
    fields: Sequence[Field],
    rules: Iterable[RiskRule] = (),
    offer: Offer | None = None,
) -> Risk:
    """The seven steps of docs/approvals.md, in order. `fields` are those of the query and the body."""
    signs = _Signs.of(request, url, fields, offer)
    return (
        _by_policy(signs, url, rules)
        or _by_delete_method(signs)
        or _by_safe_method(signs)
        or _by_file(signs)
        or _by_harmless_shape(signs)
        or _by_effect(signs)
        or _by_default(signs)
    )


def is_ruled(request: Request, url: Url, fields: Sequence[Field], rules: Iterable[RiskRule]) -> bool:
    """Whether the policy gives its class."""
    return _by_policy(_Signs.of(request, url, fields), url, rules) is not None


def effects_in(texts: Iterable[str], excused: Set[str] = frozenset()) -> set[Risk]:
    """Every effect that a word of these texts names, as an action or as a field."""
    terms = _terms(texts) - excused
    return {risk for risk, verbs, fields in _EFFECTS if terms & (verbs | fields)}


def labelled_effect(label: str) -> Risk | None:
    """A button named Submit says nothing, and neither does one named Search orders."""
    terms = _terms([label])
    effect = _effect(terms - _NOUNS if _harmless(terms) else terms)
    return None if effect == "submit" else effect


def is_forgery_token(name: str) -> bool:
    """Whether a field or header of this name only proves that the site's own page sent the request."""
    return name == "_token" or bool(_FORGERY_TOKEN.search(" ".join(words(name))))


def states_action(field: Field) -> bool:
    return any(True for _ in _stated_actions([field]))


def called_actions(request: Request) -> list[str]:
    """A header such as `Next-Action` or `SOAPAction` says which procedure to run, whatever the path is."""
    fields = request.headers.fields
    return [value.decode("latin-1") for name, value in fields if name.lower().endswith(b"action")]


def is_telemetry(url: Url) -> bool:
    """By its path alone, which is all that a sender cannot add to."""
    in_path = _terms(unquote(url.path).split("/"))
    return bool(in_path & _BACKGROUND) and not _effect(in_path - _NOUNS)


def _by_policy(signs: _Signs, url: Url, rules: Iterable[RiskRule]) -> Risk | None:
    methods = (signs.request.method, signs.method)
    return next((rule.risk for rule in rules if rule.matches(methods, url, signs.fields)), None)


def _by_delete_method(signs: _Signs) -> Risk | None:
    return "delete" if signs.method == "DELETE" else None


def _by_safe_method(signs: _Signs) -> Risk | None:
    if signs.method not in ("GET", "HEAD", "OPTIONS"):
        return None
    guarded = signs.method == "GET" and _has_token(signs.fields)
    if guarded and _effect(_terms(signs.segments[-2:]) | signs.stated, signs.names) == "delete":
        return "delete"
    return "search" if signs.names & _SEARCH_FIELDS else "read"


def _by_file(signs: _Signs) -> Risk | None:
    is_file = signs.request.headers.get("content-type").startswith(_FILE_TYPES)
    return "upload" if is_file or any(field.filename for field in signs.fields) else None


def _by_harmless_shape(signs: _Signs) -> Risk | None:
    # Anyone can add a harmless word, so none excuses a verb in the path.
    if _effect(signs.in_path - _NOUNS) or called_actions(signs.request) or _labelled_effect(signs):
        return None
    if signs.offer and any(map(states_action, signs.offer.added)):
        return None
    return _as_graphql(signs) or _as_telemetry(signs) or _as_harmless_post(signs)


def _by_effect(signs: _Signs) -> Risk | None:
    own = _effect(signs.in_path | signs.stated | _terms(called_actions(signs.request)), signs.names)
    return own if own not in (None, "submit") else _labelled_effect(signs) or own


def _labelled_effect(signs: _Signs) -> Risk | None:
    return labelled_effect(signs.offer.label) if signs.offer else None


def _by_default(signs: _Signs) -> Risk:
    if signs.method != "POST" or called_actions(signs.request):
        return "submit"
    filled = {"".join(words(f.name)) for f in signs.body if f.value and not is_forgery_token(f.name)}
    if filled & _SEARCH_FIELDS and filled <= _SEARCH_FIELDS | _SEARCH_OPTIONS:
        return "search"
    # A form stays a form when a script sends it, or when the agent says that one did.
    is_form = signs.offer or _has_token(signs.body)
    return "read" if signs.request.is_background and not is_form else "submit"


def _has_token(fields: Iterable[Field]) -> bool:
    return any(field.value and is_forgery_token(field.name) for field in fields)


def _leads_to_bin(field: Field) -> bool:
    is_destination = not _DESTINATIONS.isdisjoint(words(field.name))
    return is_destination and not _BINS.isdisjoint(words(field.value)[-2:])


def _as_graphql(signs: _Signs) -> Risk | None:
    """A GraphQL request is settled here, mutation or not: the names of its fields say nothing."""
    if not graphql.is_envelope(body := signs.body):
        return None
    query = [field for field in signs.fields if field.in_query and field.name != "operationName"]
    in_query = _effect(_terms(_stated_actions(query)))
    return in_query or _of_graphql(graphql.mutations(body), signs.stated, signs.request.is_background)


def _as_telemetry(signs: _Signs) -> Risk | None:
    """A beacon that reports `add_to_cart` adds nothing to a cart."""
    where = _terms(signs.segments[-1:]) if signs.in_path & _NOUNS else signs.in_path
    is_quiet = where & _quiet_words(signs) and not _effect(where)
    return "read" if is_quiet and _effect(signs.stated) != "delete" else None


def _as_harmless_post(signs: _Signs) -> Risk | None:
    if signs.method != "POST" or _effect(signs.stated):
        return None
    last = words(signs.segments[-1]) if signs.segments else []
    if by_path := _harmless({"".join(last)}):
        return by_path
    if _effect(signs.in_path, signs.names):
        return None
    if signs.stated & _quiet_words(signs):
        return "read"
    asks_for = _ASKING.intersection(last[:1])  # as in `/getPrices`
    return _harmless(signs.stated | asks_for)


def _quiet_words(signs: _Signs) -> frozenset[str]:
    """The words for what a page sends by itself."""
    if not signs.request.is_background:
        return frozenset()
    return _BACKGROUND if signs.method == "POST" else _DRAFTS


def _of_graphql(mutations: list[str] | None, stated: set[str], background: bool) -> Risk:
    if mutations is None:  # only its name is known, and `ProductReviews` reviews nothing
        return _effect(stated - _NOUNS) or ("read" if background else "submit")
    if effect := _effect(_terms(mutations)) or (_effect(stated - _NOUNS) if mutations else None):
        return effect
    return "read" if all(background and _terms([name]) & _BACKGROUND for name in mutations) else "submit"


def claimed_method(request: Request, fields: Iterable[Field]) -> str:
    """Frameworks let a POST stand for a stronger method. It never counts as a weaker one."""
    claimed = [request.headers.get(name) for name in _OVERRIDES]
    claimed += [field.value for field in fields if field.name == "_method"]
    for stronger in ("DELETE", "PUT", "PATCH"):
        if any(claim.strip().upper() == stronger for claim in claimed):
            return stronger
    return request.method.upper()


def _effect(actions: Set[str], names: Set[str] = frozenset()) -> Risk | None:
    return next((risk for risk, verbs, fields in _EFFECTS if actions & verbs or names & fields), None)


def _harmless(actions: set[str]) -> Risk | None:
    return "search" if actions & _SEARCH else "read" if actions & _READ else None


def _stated_actions(fields: Sequence[Field]) -> Iterable[str]:
    for field in fields:
        parts = words(field.name)
        if "".join(parts) in _ACTION_FIELDS and field.name.count(".") < 1:
            yield field.value
        elif len(parts) > 1 and parts[0] in _ACTION_FIELDS and "[" in field.name:
            yield " ".join(parts[1:])  # a button named `do[save]`


def _terms(texts: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for text in texts:
        parts = words(text)
        found.update(parts, map("".join, pairwise(parts)))
    return found


def _ends(name: str) -> set[str]:
    parts = words(name)
    return {"".join(parts[-count:]) for count in (1, 2, 3)}


def _has(wanted: str, fields: Sequence[Field], enough: Callable[[Iterable[bool]], bool]) -> bool:
    """Origins differ on which of a repeated field they take, hence `enough`."""
    name, equals, value = wanted.partition("=")
    given = [field.value for field in fields if field.name == name]
    return bool(given) and (not equals or enough(each == value for each in given))
