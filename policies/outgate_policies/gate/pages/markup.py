"""One pass over a page's HTML. It builds no tree, whose size a hostile page could make quadratic."""

import re
from collections import Counter
from dataclasses import dataclass, field
from html.parser import HTMLParser

type Attributes = dict[str, str]

_DEEPEST = 256
_MOST_FORMS = 200
_MOST_CONTROLS = 10_000
_EMPTY = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6", "legend"}
_LINES = _HEADINGS | {"tr", "li", "dt", "table", "form", "section", "article", "aside", "address"}
_CELLS = _LINES | {"div", "p", "td", "th", "dd", "br", "hr", "ul", "ol", "dl", "label", "button", "fieldset"}
_ENDED_BY_NEXT = {"p", "li", "dt", "dd", "tr", "td", "th", "option"}
_UNSHOWN = {"script", "style", "title", "template", "noscript", "svg", "select", "textarea", "nav", "button"}
_STRUCK_OUT = ("s", "del")
_PARTS_OF_PAGE = ("main", "article", "section", "aside", "form", "table")
_NOT_DISPLAYED = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)


@dataclass(eq=False, slots=True)
class Element:
    tag: str
    attributes: Attributes
    parent: "Element | None"
    is_shown: bool
    start: int
    end: int | None = None
    """`start` and `end` count the pieces of the page's text."""
    label: str = ""
    """A button's text."""
    heading: "Element | None" = None
    """Of a form: the nearest one before its last control."""
    controls: list["Element"] = field(default_factory=list)
    """Of a form. Those of a `select` are its options."""


class Markup(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self.forms: list[Element] = []
        self.base = ""
        self._open = [Element("", {}, None, True, 0)]
        self._depths = Counter[str]()
        self._form: Element | None = None
        self._button: Element | None = None
        self._heading: Element | None = None
        self._controls: list[tuple[Element, Element | None]] = []
        self._gap = ""
        self.feed(html)
        by_id = {form.attributes.get("id"): form for form in reversed(self.forms)}
        for control, around in self._controls:
            if owner := by_id.get(control.attributes["form"]) if "form" in control.attributes else around:
                owner.controls.append(control)

    def text(self, start: int, end: int | None) -> str:
        """Its cells are parted by ` · `, and its rows and sections by line breaks."""
        lines = (" ".join(line.split()).strip(" ·") for line in "".join(self.pieces[start:end]).split("\n"))
        return "\n".join(filter(None, lines))

    def heading_of(self, form: Element) -> str:
        heading = form.heading
        if heading is None or heading.end is None:
            return ""
        return " ".join(piece[:200] for piece in self.pieces[heading.start : heading.end][:5])[:200]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _ENDED_BY_NEXT and self._open[-1].tag == tag:
            self.handle_endtag(tag)
        if tag == "form" and self._form:
            return  # browsers ignore a form within a form
        attributes, parent = {name: value or "" for name, value in reversed(attrs)}, self._open[-1]
        is_shown = parent.is_shown and not self._hides(tag, attributes)
        element = Element(tag, attributes, parent, is_shown, len(self.pieces))
        self._part(tag)
        self._note(element)
        if tag not in _EMPTY and len(self._open) < _DEEPEST:
            self._open.append(element)
            self._depths[tag] += 1

    def handle_endtag(self, tag: str) -> None:
        if tag == "form":
            self._form = None
        while self._depths[tag]:
            element = self._open.pop()
            element.end = len(self.pieces)
            self._depths[element.tag] -= 1
            if element is self._button:
                self._button = None
            if element.tag == tag:
                break
        if tag in _CELLS:
            self._part("tr" if tag == "tr" else "div")

    def handle_data(self, data: str) -> None:
        text, inner = data.replace("\n", " "), self._open[-1]
        if self._button and inner.tag not in ("script", "style", "title"):
            self._button.label = " ".join(f"{self._button.label} {text}".split())[:200]
        if inner.tag == "option":
            inner.attributes.setdefault("value", " ".join(text.split()))
        if not inner.is_shown:
            return
        if text.strip():
            # `$19<sup>99</sup>` is not $1999.
            if self.pieces and self.pieces[-1][-1].isdigit() and text[0].isdigit():
                self._gap = self._gap or " "
            self.pieces.append(self._gap + text)
            self._gap = ""
        else:
            self._gap = self._gap or " "

    def _note(self, element: Element) -> None:
        tag = element.tag
        if tag == "base":
            self.base = self.base or element.attributes.get("href", "")[:2000]
        elif tag in _HEADINGS and element.is_shown:
            self._heading = element
        elif tag == "option" and self._controls:
            self._controls[-1][0].controls.append(element)
        elif tag == "form":
            self._form = element
            self.forms += [element] * (len(self.forms) < _MOST_FORMS)
        elif tag in ("input", "button", "select", "textarea") and len(self._controls) < _MOST_CONTROLS:
            self._controls.append((element, self._form))
            self._button = element if tag == "button" else self._button
            if self._form:
                self._form.heading = self._heading

    def _hides(self, tag: str, attributes: Attributes) -> bool:
        if tag in ("header", "footer"):  # the site's own, but not those of an order
            return not any(self._depths[part] for part in _PARTS_OF_PAGE)
        is_hidden = "hidden" in attributes or _NOT_DISPLAYED.search(attributes.get("style", ""))
        return (
            tag in _UNSHOWN or tag in _STRUCK_OUT or bool(is_hidden) or attributes.get("role") == "navigation"
        )

    def _part(self, tag: str) -> None:
        if tag in _CELLS and self._gap != "\n":
            is_in_row = self._depths["tr"] and tag not in ("tr", "table")
            self._gap = "\n" if tag in _LINES and not is_in_row else " · "
