"""The text that a reader gets from a response, taken a chunk at a time.

Chunks end anywhere, and what they hold must be remembered at once. So the end of each chunk is read as it
stands, and then again with the start of the next.
"""

import re
from dataclasses import dataclass, field

from outgate_policies.decode.escapes import unbackslash, unentity
from outgate_policies.decode.stretches import texts_in

_OVERLAP = 768
_LONGEST_TAG = 16384
_END = b"\xff"
_INLINE_BREAK = b"\1"

_TAG_REST = rb"""(?:[^>=]++|=\s*+(?:"[^"]*+"?|'[^']*+'?|[^\s>]*+))*+(?:>|\Z)"""
_MARKUP = re.compile(
    rb"(<(?:(?i:script)(?=[\s/>])(?:[^<]++|<(?!/(?i:script)[\s/>]))*+(?:<[^>]*+>?)?"
    rb"|(?i:style)(?=[\s/>])(?:[^<]++|<(?!/(?i:style)[\s/>]))*+(?:<[^>]*+>?)?"
    rb"|/?[a-zA-Z]" + _TAG_REST + rb"|!--(?:-?>|(?:[^-]++|-(?!-!?>))*+(?:--!?>)?)|[!?/][^>]*+>?|\xff))"
)
_RAW_START = re.compile(rb"(?i)<(?:script|style)[\s/>]|<!--")
_OPEN_VALUE = re.compile(rb"""(?:[^=]++|=\s*+(?:"[^"]*+"|'[^']*+'|(?!["'])[^\s>]*+))*+(=\s*+["'])?""")
_INLINE = frozenset(
    b"<" + end + name
    for end in (b"", b"/")
    for name in (b"b>", b"i>", b"u>", b"em>", b"span>", b"strong>", b"mark>", b"wbr>", b"wbr/>", b"small>")
)
_ATTRIBUTE = re.compile(rb"""([^\s=/>]++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s>]++))""")
_HREF = re.compile(rb"""<[aA](?:rea)?\s(?:[^>]*?\s)??(?i:href)\s*=\s*["']?\s*([^"'\s>]{8,})""")
_INPUT = re.compile(rb"<(?:input|INPUT)\s" + _TAG_REST)
_SRCDOC = re.compile(rb'srcdoc="([^"]*)')
_TITLE = re.compile(rb"<(?:title|TITLE)[^<>]{0,200}>([^<]{12,512})")

_HTML_IN_STRING = re.compile(rb"</?[a-zA-Z][a-zA-Z0-9]{0,12}(?:\s+[\w:-]+=[^<>]*+|\s*/?)>")
_JSON_KEY = re.compile(rb'"[^"\\]{0,80}+"\s*+:(?:\s*+(?:-?[\d.]++|true|false|null))?')
_EVENT_FIELD = re.compile(rb"\n(?:data:|(?:id|retry): ?[\w-]{0,40}(?=[\r\n])|event: ?[\w.-]{0,40}(?=[\r\n]))")
_XML_TAG = re.compile(rb"<[/?]?[\w:.-]++((?:\s[^<>]*+)?)/?>|<!\[CDATA\[|\]\]>")
_CUT = re.compile(rb"[\s,>]")


@dataclass(slots=True)
class Extract:
    prose: bytes
    """What a passage may be copied from."""
    contexts: list[bytes]
    """Where to look for short values: the text with its labels, such as JSON's keys."""
    source: bytes
    """Where to look for URLs, scripts and attributes included."""
    hrefs: list[bytes] = field(default_factory=list)
    hidden: list[bytes] = field(default_factory=list)
    title: bytes = b""


def _tail(data: bytes) -> bytes:
    """The end of the data, not starting in the middle of a value, which would then pass for another."""
    if len(data) <= _OVERLAP:
        return data
    cut = _CUT.search(data, len(data) - _OVERLAP, len(data) - _OVERLAP // 2)
    return data[cut.start() if cut else -_OVERLAP :]


class Plain:
    """Plain text and CSV; and the base of the formats that need no state beyond the last bytes."""

    def __init__(self) -> None:
        self._before = b"\n"

    def advance(self, data: bytes) -> bytes:
        """Take the next chunk. The result, which the chunk's extract depends on alone, is for `extract`."""
        window = self._before + data
        self._before = _tail(window)
        return window

    def extract(self, window: bytes) -> Extract:
        return Extract(window, [window], window)


class Binary(Plain):
    """A binary message, in Protocol Buffers say, still holds its strings as they are."""

    def extract(self, window: bytes) -> Extract:
        return Extract(b"\n".join(texts_in(window)), [window], window)


class Json(Plain):
    def extract(self, window: bytes) -> Extract:
        source = unentity(unbackslash(window))
        prose = _HTML_IN_STRING.sub(b" ", unentity(unbackslash(_JSON_KEY.sub(b" ", window))))
        return Extract(prose, [_HTML_IN_STRING.sub(b" ", source)], source, _HREF.findall(source))


class Events(Json):
    def extract(self, window: bytes) -> Extract:
        return super().extract(_EVENT_FIELD.sub(b"\n", window))


class Xml(Plain):
    def extract(self, window: bytes) -> Extract:
        parts = _XML_TAG.split(window)
        attributes = _ATTRIBUTE.findall(b" ".join(filter(None, parts[1::2])))
        values = [b"".join(value) for name, *value in attributes if not name.startswith((b"xmlns", b"xsi:"))]
        # Feeds hold HTML, escaped once more.
        prose = unentity(_HTML_IN_STRING.sub(b" ", unentity(b" ".join(parts[::2] + values))))
        source = unentity(window)
        return Extract(prose, [source], source, _HREF.findall(source))


class Html(Plain):
    def __init__(self) -> None:
        super().__init__()
        self._open = b""
        """The start of the tag, comment or script that the last chunk ended in."""
        self._markup_before = b""
        self._text = b""

    def advance(self, data: bytes) -> bytes:
        parts = _MARKUP.split(self._open + data.replace(_END, b"?") + _END)
        window = (self._markup_before if len(self._open) < len(self._markup_before) else self._open) + data
        self._markup_before = _tail(window)
        # Markup that is still open has swallowed the end mark.
        self._open = b"" if parts[-1] else _shortened(parts[-2][:-1])
        parts[-1] = parts[-1][:-1]
        parts[1::2] = [
            _INLINE_BREAK if tag in _INLINE or tag[:6] == b"<span " else b" " for tag in parts[1::2]
        ]
        if self._open:
            parts[-2] = b""
        joined = b"".join(parts)
        words = b" " * joined[:1].isspace() + b" ".join(joined.split()) + b" " * joined[-1:].isspace()
        self._text = super().advance(words[1:] if words[:1] == self._before[-1:] == b" " else words)
        return self._text + _END + window

    def extract(self, window: bytes) -> Extract:
        markup = window[len(self._text) + 1 :]
        text, hidden = unentity(self._text), []
        for tag in _INPUT.findall(markup):
            attributes = {name.lower(): b"".join(value) for name, *value in _ATTRIBUTE.findall(tag[6:])}
            kind, value = attributes.get(b"type", b"").lower(), unentity(attributes.get(b"value", b""))
            if kind == b"hidden":
                hidden.append(value)
            elif value and kind not in (b"checkbox", b"radio", b"submit", b"button"):
                text += b" \n" + value
        # Some webmail shows a message in a frame whose markup is an attribute.
        documents = [unentity(found) for found in _SRCDOC.findall(markup)]
        for document in documents:
            text += b" \n" + unentity(b" ".join(_MARKUP.split(document)[::2]))
        markup = b"\n".join((markup, *documents))
        # Inline tags may split a value, or be all that parts it from the next word.
        contexts = [text.replace(_INLINE_BREAK, b" ")]
        if _SPLIT_VALUE.search(text):
            contexts.append(text.replace(_INLINE_BREAK, b""))
        title = _TITLE.search(markup)
        return Extract(
            text, contexts, markup, _HREF.findall(markup), hidden, unentity(title[1]) if title else b""
        )


_SPLIT_VALUE = re.compile(rb"\x01(?<=[\w@.-]\x01)\x01{0,8}[\w@.-]")


def _shortened(markup: bytes) -> bytes:
    """Open markup, cut down to what decides where it ends."""
    if start := _RAW_START.match(markup):
        if len(markup) <= 64:
            return markup
        closing = re.search(rb"(?i)</%b[\s/]" % start[0][1:-1], markup) if start[0] != b"<!--" else None
        return start[0] + b" " + (closing[0] if closing else markup[-16:])
    if len(markup) <= _LONGEST_TAG:
        return markup
    if not markup[1:].lstrip(b"/")[:1].isalpha():
        return b"<?"
    value = _OPEN_VALUE.match(markup)
    return b"<x x" + (b"=" + value[1][-1:] if value and value[1] else b"=" * markup.rstrip().endswith(b"="))
