"""A request's risk class, from its structure alone: never from what a model or a page says of it."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import pairwise
from typing import Literal
from urllib.parse import unquote

from outgate_policies.gate.forms import Field, words
from outgate_policies.messages import Request
from outgate_policies.origins import Url
from outgate_policies.rules import Rule

type Risk = Literal[
    "read", "search", "submit", "purchase", "send", "delete", "change_settings", "accept_terms", "upload"
]

_TABLE = tomllib.loads(resources.files(__package__).joinpath("risks.toml").read_text())
_ACTION_FIELDS, _FORGERY_TOKENS, _SEARCH_FIELDS = (
    frozenset(_TABLE[key]) for key in ("action_fields", "forgery_tokens", "search_fields")
)
_SEARCH, _READ, _BACKGROUND = (frozenset(_TABLE[key]["actions"]) for key in ("search", "read", "background"))
_EFFECTS: list[tuple[Risk, frozenset[str], frozenset[str]]] = [
    (row["risk"], frozenset(row["actions"]), frozenset(row["fields"])) for row in _TABLE["effects"]
]
_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_GRAPHQL = re.compile(r"\s*(?:#.*\s*)*(?:\{|(?:query|mutation|subscription|fragment)\b)")
_MUTATION = re.compile(r"\bmutation\b([^{(]{0,200}+)[^{]{0,4000}+\{([^({]{0,200})")
_FILE_TYPES = ("image/", "video/", "audio/", "application/pdf", "application/zip")


@dataclass(frozen=True, slots=True)
class RiskRule:
    """One entry of the policy's `risks`. All that it names must match."""

    risk: Risk
    rules: tuple[Rule, ...]
    any_origin: bool = False
    fields: tuple[str, ...] = ()
    """Each is `name` or `name=value`."""

    def matches(self, method: str, url: Url, fields: Sequence[Field]) -> bool:
        return any(
            (self.any_origin or rule.covers(url.origin))
            and rule.admits_method(method)
            and rule.admits_path(url.path)
            for rule in self.rules
        ) and all(_has(wanted, fields) for wanted in self.fields)


def classify(request: Request, url: Url, fields: Sequence[Field], rules: Iterable[RiskRule] = ()) -> Risk:
    """`fields` are those of the query and the body."""
    method = _method(request, fields)
    for rule in rules:
        if rule.matches(method, url, fields):
            return rule.risk
    if method == "DELETE":
        return "delete"

    segments = [segment for segment in unquote(url.path).split("/") if words(segment)]
    operations = [field.value for field in fields if _is_graphql(field)]
    mutations = [" ".join(found) for text in operations for found in _MUTATION.findall(text)]
    in_path, stated = _terms(segments), _terms([*_stated_actions(fields), *mutations])
    names = {
        end for field in fields if field.value and field.name.count(".") < 2 for end in _ends(field.name)
    }

    if method in ("GET", "HEAD", "OPTIONS"):
        guarded = method == "GET" and names & _FORGERY_TOKENS
        if guarded and _effect(_terms(segments[-2:]) | stated, names) == "delete":
            return "delete"
        return "search" if names & _SEARCH_FIELDS else "read"
    if any(field.filename for field in fields) or request.headers.get("content-type").startswith(_FILE_TYPES):
        return "upload"

    background = is_background(request)
    if not any("mutation" in text for text in operations) or mutations:
        # The most specific word decides: `/orders/search` searches. A harmless field cannot excuse a path
        # that names an effect, since anyone can add a field.
        last = _terms(segments[-1:])
        if not _effect(last | stated, set()) and (harmless := _harmless(last, method, background)):
            return harmless
        if not _effect(in_path, set()):
            if operations and not mutations:
                return "read"
            if not _effect(stated, set()) and (harmless := _harmless(stated | in_path, method, background)):
                return harmless

    if effect := _effect(in_path | stated, names):
        return effect
    if operations or method != "POST":
        return "submit"
    if names & _SEARCH_FIELDS and all(len(field.value) < 200 for field in fields):
        return "search"
    return "read" if background else "submit"


def is_background(request: Request) -> bool:
    headers = request.headers
    if "sec-fetch-dest" in headers:
        return request.is_subresource
    # Plain HTTP has no Sec-Fetch-*, but a browser's navigation still asks for HTML.
    browser = request.is_from_browser and headers.get("user-agent").startswith("Mozilla/")
    return browser and "text/html" not in headers.get("accept")


def _method(request: Request, fields: Sequence[Field]) -> str:
    """Frameworks let a POST stand for a stronger method. It never counts as a weaker one."""
    claimed = [request.headers.get(name) for name in _OVERRIDES]
    claimed += [field.value for field in fields if field.name == "_method"]
    for stronger in ("DELETE", "PUT", "PATCH"):
        if any(claim.strip().upper() == stronger for claim in claimed):
            return stronger
    return request.method.upper()


def _effect(actions: set[str], names: set[str]) -> Risk | None:
    return next((risk for risk, verbs, fields in _EFFECTS if actions & verbs or names & fields), None)


def _harmless(actions: set[str], method: str, background: bool) -> Risk | None:
    if method == "POST" and actions & _SEARCH:
        return "search"
    quiet = background and actions & (_BACKGROUND if method == "POST" else {"autosave", "draft", "drafts"})
    return "read" if quiet or (method == "POST" and actions & _READ) else None


def _stated_actions(fields: Sequence[Field]) -> Iterable[str]:
    for field in fields:
        parts = words(field.name)
        if "".join(parts) in _ACTION_FIELDS and field.name.count(".") < 1:
            yield field.value
        elif len(parts) > 1 and parts[0] in _ACTION_FIELDS and "[" in field.name:
            yield " ".join(parts[1:])  # a button named `do[save]`


def _is_graphql(field: Field) -> bool:
    return field.name == "query" and "{" in field.value and bool(_GRAPHQL.match(field.value[:2000]))


def _terms(texts: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for text in texts:
        parts = words(text)
        found.update(parts, map("".join, pairwise(parts)))
    return found


def _ends(name: str) -> set[str]:
    parts = words(name)
    return {"".join(parts[-count:]) for count in (1, 2, 3)}


def _has(wanted: str, fields: Sequence[Field]) -> bool:
    name, equals, value = wanted.partition("=")
    given = [field.value for field in fields if field.name == name]
    # Every one of a repeated field, since origins differ on which they take.
    return bool(given) and (not equals or all(each == value for each in given))
