"""A request's risk class, from its structure alone: never from what a model or a page says of it."""

import re
import tomllib
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from importlib import resources
from itertools import pairwise
from typing import Literal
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

_TABLE = tomllib.loads(resources.files(__package__).joinpath("risks.toml").read_text())
_ACTION_FIELDS, _FORGERY_TOKENS, _SEARCH_FIELDS, _SEARCH_OPTIONS, _NOUNS = (
    frozenset(_TABLE[key])
    for key in ("action_fields", "forgery_tokens", "search_fields", "search_options", "nouns")
)
_SEARCH, _READ, _BACKGROUND = (frozenset(_TABLE[key]["actions"]) for key in ("search", "read", "background"))
_EFFECTS: list[tuple[Risk, frozenset[str], frozenset[str]]] = [
    (row["risk"], frozenset(row["actions"]), frozenset(row["fields"])) for row in _TABLE["effects"]
]
_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_READS_TWO_WAYS = re.compile(r"//|;|%2f|%5c", re.IGNORECASE)
_ASKING = _SEARCH | {"get", "fetch"}
_DRAFTS = frozenset({"autosave", "draft", "drafts"})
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


def classify(request: Request, url: Url, fields: Sequence[Field], rules: Iterable[RiskRule] = ()) -> Risk:
    """`fields` are those of the query and the body."""
    method = claimed_method(request, fields)
    for rule in rules:
        if rule.matches((request.method, method), url, fields):
            return rule.risk
    if method == "DELETE":
        return "delete"

    segments = [segment for segment in unquote(url.path).split("/") if words(segment)]
    in_path, stated = _terms(segments), _terms(_stated_actions(fields))
    names = {end for f in fields if f.value and f.name.count(".") < 2 for end in _ends(f.name)}
    if method in ("GET", "HEAD", "OPTIONS"):
        guarded = method == "GET" and names & _FORGERY_TOKENS
        if guarded and _effect(_terms(segments[-2:]) | stated, names) == "delete":
            return "delete"
        return "search" if names & _SEARCH_FIELDS else "read"
    if any(field.filename for field in fields) or request.headers.get("content-type").startswith(_FILE_TYPES):
        return "upload"

    # Anyone can add a harmless word, so none excuses a verb in the path.
    background, body = request.is_background, [field for field in fields if not field.in_query]
    if not _effect(in_path - _NOUNS):
        if graphql.is_envelope(body):
            in_query = _effect(
                _terms(_stated_actions([f for f in fields if f.in_query and f.name != "operationName"]))
            )
            return in_query or _of_graphql(graphql.mutations(body), stated, background)
        quiet = (_BACKGROUND if method == "POST" else _DRAFTS) if background else frozenset()
        # A beacon that reports `add_to_cart` adds nothing to a cart.
        where = _terms(segments[-1:]) if in_path & _NOUNS else in_path
        if where & quiet and not _effect(where) and _effect(stated) != "delete":
            return "read"
        if method == "POST" and not _effect(stated):
            if harmless := _harmless({"".join(words(segment)) for segment in segments[-1:]}):
                return harmless
            asks_for = {words(segment)[0] for segment in segments[-1:]} & _ASKING  # as in `/getPrices`
            if not _effect(in_path, names) and (
                harmless := "read" if stated & quiet else _harmless(stated | asks_for)
            ):
                return harmless

    if effect := _effect(in_path | stated, names):
        return effect
    if method != "POST":
        return "submit"
    filled = {"".join(words(field.name)) for field in body if field.value}
    if filled & _SEARCH_FIELDS and filled <= _SEARCH_FIELDS | _SEARCH_OPTIONS | _FORGERY_TOKENS:
        return "search"
    return "read" if background else "submit"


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
