"""Finding the form that a request was made from. `Referer` plays no part, since the agent writes it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote

from outgate_policies.checks.risks import Offer, labelled_effect, states_action
from outgate_policies.decode.forms import Field, words
from outgate_policies.gate.pages.forms import Button, Form, Page, digest, may_be_added
from outgate_policies.gate.totals import names_money, names_quantity
from outgate_policies.model.origins import Url

_MOST_PAGES = 32
_MOST_BYTES = 512 << 10
_SECONDS = 3600
_FREE_OF_CHARGE = frozenset(
    {"terms", "tos", "agb", "agree", "accept", "consent", "privacy", "newsletter"}
    | {"card", "cc", "cvv", "cvc", "exp", "expiry", "expiration"}
)

type _Values = Mapping[str, set[bytes]]


@dataclass(frozen=True, slots=True)
class Served:
    page: Page
    form: Form
    pressed: tuple[Button, ...]
    """The buttons that could have sent the request."""
    added: tuple[Field, ...]
    """The request's fields that the form does not have."""
    edited: frozenset[str]
    """The controls whose values are not those that they came with."""
    is_altered: bool
    """A value that the site fixed has been changed, so the page's words are about something else."""
    is_current: bool
    """The task has changed nothing at this site since it asked for the page."""
    is_pressed: bool
    """One of its buttons, as a browser sends it, gives this request."""
    is_same_session: bool
    """The request has the cookies that the page left the browser with."""
    reprices: bool
    """A quantity, a sum or a choice is not as it came, and may cost more."""

    @property
    def shows_order(self) -> bool:
        """Whether the page's words are, as far as is known, about this request's order."""
        return self.is_current and self.is_same_session and not self.is_altered

    @property
    def misfit(self) -> tuple[bool, int]:
        return self.is_altered, len(self.added)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(button.label for button in self.pressed if button.label))

    @property
    def label(self) -> str:
        """Empty unless it is known which button it was."""
        return self.labels[0] if len(self.labels) == 1 else ""

    @property
    def offer(self) -> Offer:
        return Offer(self.label, self.added)

    @property
    def total(self) -> str | None:
        """The page's total, while nothing suggests that it no longer holds."""
        return self.form.total if self.shows_order and not (self.added or self.reprices) else None


class Seen(NamedTuple):
    """What a task has been served, newest first."""

    pages: tuple[Page, ...] = ()
    mark: str = ""
    """The last change that the task has made at the request's site."""
    session: str | None = None
    """The request's. The browser kit describes a form with no cookies, and its real request comes later."""

    def forms_for(self, method: str, url: Url, fields: Sequence[Field]) -> list[Served]:
        """Those that the origin may take it for: the best fit first, and of equals the newest."""
        if method != "POST" or not self.pages:
            return []
        values = defaultdict[str, set[bytes]](set)
        for field in fields:
            values[field.name].add(digest(field.value))
        place = _place(url)
        there = [(page, form) for page in self.pages for form in page.forms if _place(form.url) == place]
        fitting = [pair for pair in there if _fits(pair[1], fields, values)]
        fitting = fitting or [pair for pair in there if _claims(pair[1], values)]
        return sorted((self._served(*pair, fields, values) for pair in fitting), key=lambda one: one.misfit)

    def _served(self, page: Page, form: Form, fields: Sequence[Field], values: _Values) -> Served:
        named = [button for button in form.buttons if button.value in values.get(button.name, ())]
        # A script may send a form with no button at all.
        pressed = named or [button for button in form.buttons if not button.name] or form.buttons
        offered = {(button.name, button.value) for button in named}
        added = tuple(
            field
            for field in fields
            if not (field.name in form.controls or field.name in form.fixed or may_be_added(field.name))
            and (field.name, digest(field.value)) not in offered
        )
        sent = form.controls.keys() & values.keys()
        edited = frozenset(name for name in sent if values[name] != {form.controls[name].served})
        is_altered = any(values.get(name) != set(served) for name, served in form.fixed.items())
        is_current, is_pressed = page.mark == self.mark, bool(named) or not all(b.name for b in pressed)
        facts = (is_altered, is_current, is_pressed, self.session in (None, page.session))
        return Served(page, form, tuple(pressed), added, edited, *facts, _reprices(form, values, edited))


def _reprices(form: Form, values: _Values, edited: frozenset[str]) -> bool:
    for name, control in form.controls.items():
        if control.preset is None:
            if name in edited and (names_quantity(name) or names_money(name)):
                return True
        elif values.get(name, set()) != control.preset and _FREE_OF_CHARGE.isdisjoint(words(name)):
            return True
    return False


def with_page(pages: tuple[Page, ...], page: Page | None, now: float) -> tuple[Page, ...]:
    """The pages that are kept once this one is added."""
    kept, size = [], 0
    for each in (page, *pages[: _MOST_PAGES - 1]) if page else pages:
        size += each.size
        if size <= _MOST_BYTES and now - each.time < _SECONDS:
            kept.append(each)
    return tuple(kept)


def _place(url: Url) -> tuple[object, str]:
    return url.origin, unquote(url.path).rstrip("/")


def _fits(form: Form, fields: Sequence[Field], values: _Values) -> bool:
    """It has all that a browser would send, or else nothing that the form lacks."""
    known = {*form.controls, *(button.name for button in form.buttons)}
    in_body = {field.name for field in fields if not field.in_query}
    if not form.fixed.keys() <= values.keys():
        return bool(in_body) and in_body <= known
    always_sent = {name for name, control in form.controls.items() if control.kind != "choice"}
    return bool(always_sent and always_sent <= values.keys()) or in_body <= known


def _claims(form: Form, values: _Values) -> bool:
    """Whether its address is the site's place for an effect, whatever fields are sent there.

    Not so where a query or a field chooses among many actions, and this request chooses another.
    """
    choosers = [name for name in form.fixed if states_action(Field(name, "", (0, 0)))]
    if form.url.query or any(
        name in values and form.fixed[name].isdisjoint(values[name]) for name in choosers
    ):
        return False
    return bool(form.buttons) and all(labelled_effect(button.label) for button in form.buttons)
