"""The steps on the way to an action, which ask nobody: signing in, a preview, a basket and an address.

An agent must not be able to dress a purchase up as one of these. So nothing that it can add to a request
counts in the request's favour, and all of it can count against. A step is known in one of two ways:

- The origin served this very form, and its button is named as the step. The request is that form, with
  nothing added and no hidden value changed.
- For a script's request, the whole path is the step's, and so is every field's name.
"""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import resources
from itertools import chain
from typing import Literal
from urllib.parse import unquote

from outgate_policies.checks import risks
from outgate_policies.decode.forms import (
    Field,
    as_multipart,
    body_fields,
    boundary_of,
    declared_syntax,
    query_fields,
    words,
)
from outgate_policies.gate.contents import with_nothings
from outgate_policies.gate.pages import Seen, Served
from outgate_policies.gate.pages.cookies import logins_in
from outgate_policies.gate.pages.forms import is_plain, may_be_added, may_change
from outgate_policies.leaks.patterns.sensitive import is_password
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Url

type Step = Literal["sign_in", "preview", "basket", "address"]

_BY_SCRIPT: tuple[Step, ...] = ("sign_in", "basket", "address")
_TABLE = tomllib.loads(resources.files(__package__).joinpath("steps.toml").read_text("utf-8"))
_PATTERNS = {
    (step, key): re.compile(
        (f"{_TABLE['prefix']}{pattern}{_TABLE['suffix']}" if key.endswith("path") else pattern).replace(
            "{word}", _TABLE["basket"]["word"]
        )
    )
    for step in (*_BY_SCRIPT, "preview")
    for key, pattern in _TABLE[step].items()
}
_SAFE = ("GET", "HEAD", "OPTIONS")
_AMBIGUOUS = re.compile(r"//|;|\\|%2[ef]|%5c|%00", re.IGNORECASE)
_SIGN_IN = re.compile(r"(?:log|sign)[-_]?(?:in|on)(?:\.\w+)?/?$", re.IGNORECASE)
_CAPTCHA = re.compile(r"captcha|turnstile", re.IGNORECASE)
_ASSET = re.compile(r"\.(?:js|css|svg|png|gif|jpe?g|webp|woff2?)$")
_ALTERS = re.compile(r"add|remove|delete|update|change|clear|\d:\d")
_NO_FILE = b'; filename=""\r\nContent-Type: application/octet-stream'
_LONGEST_BEACON = 16 << 10
_LONGEST_NAME = 200
"""`words` reads only the end of a longer one."""
_STAGES = frozenset({"step", "stage", "mode", "type", "option", "options"})
_ROUTING_HEADER = re.compile(rb"(?:original|rewrite)-ur[il]", re.IGNORECASE)
_CHARSET = re.compile(r"charset=(?!\"?utf-8)", re.IGNORECASE)


def recognise(
    request: Request, url: Url, fields: Sequence[Field], seen: Seen
) -> tuple[Served | None, Step | None]:
    """The form that a request was made from, and the step that it is. `fields` must be all that it has."""
    forms = seen.forms_for(request.method, url, fields)
    if not forms:
        return None, _step_of(request, url, fields, None)
    best, *others = forms
    if not (step := _step_of(request, url, fields, best)):
        return best, None
    # The origin may take it for another form at that address, and ignore the fields that it does not expect.
    for other in others:
        if other.misfit == best.misfit:
            if not _step_of(request, url, fields, other):
                return other, None
        elif other.is_pressed and not other.is_altered and not _may_be_labelled(other, step):
            return other, None
    return best, step


def may_alter_order(request: Request, url: Url) -> bool:
    """Whether what the site's pages have said of an order may be untrue after this request."""
    path = unquote(url.path).lower()
    in_path = _has("basket", "word", path) and not _ASSET.search(path)
    query = unquote(url.query).lower()
    if request.method not in _SAFE:
        # Some shops take `add-to-cart=7` at any path. A beacon has such words in its values.
        fields = body_fields(request, request.body) if declared_syntax(request) != "json" else ()
        names = (field.name for field in chain(query_fields(request), fields))
        is_long = len(request.body) > _LONGEST_BEACON
        return (
            in_path or is_long or not risks.is_telemetry(url) or any(_has("basket", "word", n) for n in names)
        )
    if in_path or _has("basket", "word", query):
        return bool(_ALTERS.search(path + query))
    return "quantity=" in query or "qty=" in query


def _step_of(request: Request, url: Url, fields: Sequence[Field], served: Served | None) -> Step | None:
    if not _reads_one_way(request, url, fields):
        return None
    every = with_nothings(request, request.body, fields)
    step = _by_form(request, url, served) if served else _by_path(request, url, every)
    if step is None or (served and len(every) > len(fields)):
        return None
    # With no button, an origin does whatever it does by default.
    if served and step != "sign_in" and not served.is_pressed and _by_path(request, url, every) != step:
        return None
    return None if _says_more(step, url, fields, served) else step


def _says_more(step: Step, url: Url, fields: Sequence[Field], served: Served | None) -> bool:
    """Whether any of its words names an effect that is not the step's own."""
    excused = set(_TABLE["excused"][step])
    if step == "basket" and _has("basket", "word", url.path):
        excused.update(_TABLE["excused"]["at_basket"])
    stated = [unquote(url.path), *(field.name for field in fields if field.in_query)]
    stated += [f.value for f in fields if risks.states_action(f) or _STAGES.intersection(words(f.name)[-1:])]
    others = [field.name for field in fields if field.value or _is_button(field, served)]
    if served:
        chosen = {name for name in served.edited if served.form.controls[name].kind in ("choice", "hidden")}
        others += [field.value for field in fields if field.name in chosen and not may_change(field.name)]
    if served and step == "sign_in":  # "Sign in to pay"
        heading = served.form.heading
        stated += served.labels + [heading] * _is("sign_in", "label", _plain(heading))
    of_editor = _TABLE["excused"]["in_editor"] if step == "preview" else []
    beyond = risks.effects_in(others, excused.union(of_editor)) - {"submit"}
    return bool(beyond or risks.effects_in(stated, excused))


def _reads_one_way(request: Request, url: Url, fields: Sequence[Field]) -> bool:
    """Whether the origin will take it for the same request as we do."""
    if request.target != (url.path + url.query).encode() or _AMBIGUOUS.search(url.path):
        return False
    if risks.called_actions(request) or risks.claimed_method(request, fields) != request.method:
        return False
    # Some servers and frameworks route by such a header.
    names = [name.lower() for name, _ in request.headers.fields]
    if any(map(_ROUTING_HEADER.search, names)) or names.count(b"content-type") > 1:
        return False
    if "content-encoding" in request.headers or any(field.filename for field in fields):
        return False
    syntax, pairs = declared_syntax(request), [(f.name, f.value) for f in fields if not f.in_query]
    if syntax == "multipart":
        written = as_multipart(pairs, boundary_of(request))
        return request.body.replace(_NO_FILE, b"") == written
    # Some origins also part fields at a semicolon.
    if b";" in (request.body if syntax == "form" else b"") or ";" in url.query:
        return False
    return not request.body or bool(
        syntax and pairs and not _CHARSET.search(request.headers.get("content-type"))
    )


def _by_form(request: Request, url: Url, served: Served) -> Step | None:
    form = served.form
    if url != form.url or url.origin != served.page.url.origin or served.is_altered or not served.labels:
        return None
    if not all(_CAPTCHA.search(field.name) and is_plain(field.name) for field in served.added):
        return None
    # A form with no action posts to its page's address, where the agent can put another of its buttons.
    buttons = tuple(f"{button.name}[" for button in form.buttons if button not in served.pressed)
    if any(f"{field.name}[".startswith(buttons) for field in query_fields(request)):
        return None
    kinds = [control.kind for control in form.controls.values()]
    # A hidden field that came empty is the agent's to fill, like any other.
    free = [name for name in served.edited if not may_change(name)]
    if any(risks.states_action(Field(name, "", (0, 0))) for name in free):
        return None
    labelled = partial(_is_labelled, served)
    if kinds.count("password") <= 1 and kinds.count("text") <= 2 and "area" not in kinds:
        # The heading may be that of a box further up the page, so the fields must agree with it.
        texts = [" ".join(words(name)) for name, control in form.controls.items() if control.kind == "text"]
        names_a_user = bool(texts) and all(_has("sign_in", "user", text) for text in texts)
        is_headed = names_a_user and _is("sign_in", "label", _plain(form.heading))
        if labelled("sign_in", "label") or (is_headed and labelled("sign_in", "plain_label")):
            return None if _may_be_a_wall(request, url, served) else "sign_in"
    # Only a button that is sent can tell the origin not to save.
    if labelled("preview", "label") and all(button.name for button in served.pressed):
        return "preview"
    is_basket = _is("basket", "form_path", url.path.lower())
    if labelled("basket", "label") or (is_basket and labelled("basket", "label", "plain_label")):
        # A page's own "Buy now" may be a script that fills a hidden field.
        filled = [name for name in free if form.controls[name].kind == "hidden"]
        return "basket" if _are_of("basket", filled) else None
    is_in_checkout = _has("address", "within", url.path) and _has("address", "word", url.path)
    shown = [name for name, control in form.controls.items() if control.kind != "hidden"]
    if is_in_checkout and labelled("address", "label") and _are_of("address", [*shown, *free]):
        return "address"
    return None


def _may_be_a_wall(request: Request, url: Url, served: Served) -> bool:
    """To a stranger, a site may show its sign-in form at any address. Sent with a login, it acts there."""
    if url.path != served.page.url.path or _SIGN_IN.search(url.path):
        return False
    if url.query != served.page.url.query and _SIGN_IN.search(url.query):
        return False
    return not logins_in(request.headers) <= served.page.logins


def _may_be_labelled(served: Served, step: Step) -> bool:
    return _is_labelled(served, step, *(key for key in ("label", "plain_label") if (step, key) in _PATTERNS))


def _is_labelled(served: Served, step: Step, *keys: str) -> bool:
    return all(any(_is(step, key, _plain(label)) for key in keys) for label in served.labels)


def _by_path(request: Request, url: Url, fields: Sequence[Field]) -> Step | None:
    names = [field.name for field in fields if not may_be_added(field.name)]
    for step in _BY_SCRIPT:
        methods = ("POST", "PUT", "PATCH", "DELETE") if step == "basket" else ("POST",)
        if request.method in methods and _is(step, "path", url.path.lower()) and _are_of(step, names):
            if step == "address" and declared_syntax(request) != "json":
                return None  # a checkout's last form may be at such a path too, and only its button tells
            # `/sessions` is also where a site books an appointment.
            has_password = any(map(is_password, names))
            return step if has_password or "session" not in url.path.lower() else None
    return None


def _is_button(field: Field, served: Served | None) -> bool:
    return served is None or field.name not in served.form.controls


def _are_of(step: Step, names: Iterable[str]) -> bool:
    return all(
        len(name) <= _LONGEST_NAME and words(name) and all(_is(step, "fields", word) for word in words(name))
        for name in names
    )


def _has(step: Step, key: str, text: str) -> bool:
    return any(_is(step, key, word) for word in re.findall(r"[a-z]+", text.lower()))


def _is(step: Step, key: str, text: str) -> bool:
    return bool(_PATTERNS[step, key].fullmatch(text))


def _plain(label: str) -> str:
    return " ".join(re.findall(r"\w+", label.lower()))
