"""The words in which a person is asked. Outgate's own words never mix with a page's unmarked."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from outgate_policies.checks.risks import Risk, called_actions, states_action
from outgate_policies.decode.forms import Field, words
from outgate_policies.gate.contents import Contents
from outgate_policies.gate.masks import Masks
from outgate_policies.gate.pages import Served
from outgate_policies.gate.steps import Step
from outgate_policies.gate.text import quoted
from outgate_policies.gate.totals import names_currency, names_total, total_in_fields
from outgate_policies.model.origins import Origin, Url
from outgate_policies.model.verdict import Finding, Match

SHOWN_FIELDS = 200
SHOWN_NAME = 200
SHOWN_VALUE = 600
"""Every value gets this many characters, and the longer ones share `_SHOWN_BEYOND`."""
_SHOWN_BEYOND = 100_000
_IN_SUMMARY = 200
_VERBS: dict[Risk | Step, str] = {
    "read": "Send a request to",
    "search": "Search at",
    "submit": "Submit the form at",
    "purchase": "Submit the form at",
    "send": "Send a message at",
    "delete": "Delete something at",
    "change_settings": "Change settings at",
    "accept_terms": "Accept terms at",
    "upload": "Upload to",
    "sign_in": "Sign in at",
    "preview": "Ask for a preview at",
    "basket": "Change the basket at",
    "address": "Give an address at",
}
_RECIPIENTS = frozenset({"to", "cc", "bcc", "recipient", "recipients"})
_OF_RECIPIENTS = _RECIPIENTS | {"message", "mail", "email", "address", "addresses", "list", "data"}
_SENDERS = frozenset({"from", "sender", "reply", "replyto", "followupto", "references", "msgid"})
_BODIES = frozenset({"body", "message", "text", "html", "content", "comment", "reply"})
_ADDRESS = re.compile(r"[^\s@]@[\w-]+\.\w")
_SUBJECT = re.compile(r"u?ids?|key|name|title|subject|path|file|filename|page|folder|mailbox|mbox|target")
"""How the names end of fields that say what is acted on."""


class Quote(NamedTuple):
    """Text from the request or the page, already masked. Nothing in it is invisible but a line break."""

    label: str
    text: str


def place(origin: Origin) -> str:
    """Always in Punycode, where a look-alike cannot pass for the real name."""
    name = origin.authority if origin.scheme == "https" else str(origin)
    return f"{name} (an international name, which may imitate another)" if "xn--" in origin.host else name


def origin_of_text(match: Match | None, source: Origin | None) -> str:
    """Outgate knows a copy for one. Of other words it knows only when they were written."""
    where = place(source) if source else "another origin"
    if match == "words":
        return f"words that no page showed, written after the task read {where}"
    return f"public text from {where}" if match == "public_copy" else f"text read on {where}"


class Prompt:
    """The summary and the quotes for one request."""

    def __init__(
        self, contents: Contents, url: Url, tainted: Sequence[Finding] = (), served: Served | None = None
    ) -> None:
        self._contents, self._url, self._tainted = contents, url, tainted
        self._served = None if served is None or served.is_altered else served
        self._is_altered = bool(served and served.is_altered)
        self._fields = fields = contents.for_a_person()
        self._filled = [field for field in fields if field.value or field.filename]
        self._masks = Masks(fields, (found.text for found in tainted))
        self._spare, self._left_out = _SHOWN_BEYOND, 0

    def widening(self) -> tuple[str, list[Quote]]:
        quotes = [self._request(), *self._field_quotes()]
        summary = f"Let the task visit {place(self._url.origin)}, which is outside its scope"
        return ". ".join([summary, *self._warnings()]), quotes

    def action(self, risk: Risk, step: Step | None = None) -> tuple[str, list[Quote]]:
        quotes = [self._request(), *self._taint_quotes(), *self._page_quotes(), *self._field_quotes()]
        sentences = [self._headline(risk, step), *self._of_page(risk), *self._of_taint(), *self._warnings()]
        return ". ".join(sentences), quotes

    def _headline(self, risk: Risk, step: Step | None) -> str:
        contents, fields, request = self._contents, self._fields, self._contents.request
        verb = _VERBS[step or risk]
        if risk == "submit" and called_actions(request) and not self._served:
            verb = "Run an action whose effect Outgate cannot tell at"
        facts = [f"card ending {contents.card[-4:]}"] if contents.card else []
        facts += ["a one-time code"] if contents.has_code else []
        total = None if contents.unread or self._has_own_sum() else total_in_fields(fields)
        facts += [f"total {total}"] if total else []
        facts += [f"the file {self._short(field.filename, 80)}" for field in fields if field.filename][:3]
        headline = f"{verb} {place(self._url.origin)}" + (f" with {', '.join(facts)}" if facts else "")
        recipients = [f for f in self._filled if risk == "send" and _names_recipient(f.name)]
        if recipients:
            named = ", ".join(self._masks.value(field, _IN_SUMMARY).strip(" ,;") for field in recipients[:5])
            headline += f" to {quoted(named)}"
            if len(recipients) > 5:
                headline += " and others"
            elif contents.unread or any(map(self._may_name_another, self._filled)):
                headline += " and perhaps others"
        if facts:
            return headline
        details = [f"{request.method} {self._short(self._url.path, 120)}", *self._telling_fields()]
        if self._served and self._served.label:
            details.append(f"button {self._short(self._served.label, 80)}")
        return f"{headline}: {', '.join(details)}"

    def _has_own_sum(self) -> bool:
        """A site ignores a `total` that its form never had, so the agent could write any."""
        if not (served := self._served):
            return self._is_altered
        hidden = [name for name in served.edited if served.form.controls[name].kind == "hidden"]
        own = [*hidden, *(field.name for field in served.added)]
        if any(names_total(name) or names_currency(name) for name in own):
            return True
        # A sum that the site filled in is as old as its page.
        is_typed = any(map(names_total, served.edited))
        return not is_typed and (served.reprices or not served.shows_order)

    def _may_name_another(self, field: Field) -> bool:
        """An address under an unknown name. Running text, such as a quoted reply, is no list of them."""
        parts = words(field.name)
        if _names_recipient(field.name) or not _ADDRESS.search(field.value):
            return False
        if self._masks.hides(field) or not _RECIPIENTS.isdisjoint(parts[:1]) or {"cc", "bcc"} & {*parts}:
            return True
        if "\n" in field.value.strip():
            return _BODIES.isdisjoint(parts[-1:])
        return _SENDERS.isdisjoint(parts) or parts[-1] not in _SENDERS | _OF_RECIPIENTS

    def _telling_fields(self) -> list[str]:
        """Many sites take every action at one path, and tell them apart by such fields."""
        shown = [field for field in self._filled if not self._masks.hides(field)]
        actions = [field for field in shown if states_action(field)]
        subjects = [field for field in shown if _names_subject(field.name)]
        pairs = (
            f"{self._masks.text(f.name, 40)}={self._masks.value(f, 60)}" for f in actions[:3] + subjects[:3]
        )
        return list(dict.fromkeys(map(quoted, pairs)))

    def _of_page(self, risk: Risk) -> Iterator[str]:
        served = self._served
        if self._is_altered:
            yield "Take care: its hidden fields are not as the site served them"
        if served and risk == "purchase":
            if served.total:
                author = served.page.url.origin
                page = "Its page" if author == self._url.origin else f"A page at {place(author)}"
                yield f"{page} said {self._short(served.total, 80)}"
            elif not served.is_current:
                yield "Take care: the task may have changed the order since it loaded the form's page"
            elif not served.is_same_session:
                yield "Take care: it has other cookies than the form's page had, so its order may be another"

    def _of_taint(self) -> Iterator[str]:
        for what, match, text in self._texts()[:3]:
            if match in ("open_web", "everything"):
                yield f"It could hold {what}"
            else:
                yield f"It holds {what}" + (f": {self._short(text, _IN_SUMMARY)}" if text else "")

    def _warnings(self) -> Iterator[str]:
        """Call it after the quotes are made."""
        shown = self._filled[:SHOWN_FIELDS]
        sums = [field for field in self._filled if names_total(field.name)]
        if len({field.value for field in sums}) > 1 and not total_in_fields(self._fields):
            yield "Take care: its fields give more than one sum"
        if any(map(self._masks.covers_a_copy, shown)):
            yield "Take care: another field repeats its password or code, and is masked too"
        if more := len(self._filled) - len(shown) + self._contents.unread:
            yield f"{more} of its fields are not shown"
        if self._left_out:
            yield f"{self._left_out} characters of its text are not shown"

    def _request(self) -> Quote:
        return Quote("Request", f"{self._contents.request.method} {self._long(self._url.path)}")

    def _taint_quotes(self) -> list[Quote]:
        return [
            Quote(what[0].upper() + what[1:], self._masks.text(text, _SHOWN_BEYOND // 10))
            for what, _, text in self._texts()
            if text
        ]

    def _page_quotes(self) -> Iterator[Quote]:
        if not (served := self._served):
            return
        if text := served.form.words:
            when = "" if served.is_current else ", though the task may have changed things since"
            when = when or ("" if served.is_same_session else ", though for other cookies")
            label = f"The site's words around this form, as {place(served.page.url.origin)} sent them{when}"
            yield Quote(label, self._masks.text(text, len(text) + SHOWN_VALUE))
        if served.added:
            names = ", ".join(dict.fromkeys(field.name for field in served.added))
            yield Quote("Fields that the site's form did not have", self._masks.text(names, SHOWN_VALUE))

    def _field_quotes(self) -> Iterator[Quote]:
        masks, body = self._masks, self._contents.body
        for action in called_actions(self._contents.request)[:3]:
            yield Quote("Action named in a header", masks.text(action, SHOWN_NAME))
        for field in self._filled[:SHOWN_FIELDS]:
            label = "File" if field.filename else "Query" if field.in_query else "Field"
            limit = self._room(0 if masks.hides(field) else len(field.filename or field.value))
            yield Quote(label, f"{masks.text(field.name, SHOWN_NAME)} = {masks.value(field, limit)}")
        if empty := [field.name for field in self._fields if not (field.value or field.filename)]:
            yield Quote("Empty fields", self._long(", ".join(empty)))
        if body and all(field.in_query for field in self._fields) and not self._contents.unread:
            try:
                text = self._long(body.decode())
            except UnicodeDecodeError:
                text = masks.text(body[:4096].decode(errors="replace"), SHOWN_VALUE)
            yield Quote(f"Body of {len(body)} bytes", text)

    def _texts(self) -> list[tuple[str, Match | None, str]]:
        texts = []
        for source, match, text in dict.fromkeys((f.source, f.match, f.text) for f in self._tainted):
            spaced = text.replace("+", " ")  # as the origin will read the form
            is_in_form = any(spaced in field.value for field in self._fields)
            texts.append((origin_of_text(match, source), match, spaced if is_in_form else text))
        return texts

    def _short(self, text: str, limit: int) -> str:
        return quoted(self._masks.text(text, limit))

    def _long(self, text: str) -> str:
        return self._masks.text(text, self._room(len(text)))

    def _room(self, length: int) -> int:
        """How many characters a text of this length may take."""
        room = SHOWN_VALUE + self._spare
        self._spare -= min(self._spare, max(0, length - SHOWN_VALUE))
        self._left_out += max(0, length - room)
        return room


def _names_subject(name: str) -> bool:
    parts = words(name)
    return 0 < len(parts) <= 2 and bool(_SUBJECT.fullmatch(parts[-1]))


def _names_recipient(name: str) -> bool:
    """`toRecipients.emailAddress.address` does, and `reply_to` does not."""
    parts = set(words(name))
    return bool(parts & _RECIPIENTS) and parts <= _OF_RECIPIENTS
