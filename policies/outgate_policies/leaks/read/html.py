"""HTML as it streams: its text, its attributes and its scripts. A parser would need the whole page first."""

import re

from outgate_policies.decode.escapes import unentity
from outgate_policies.leaks.read.extract import Extract
from outgate_policies.leaks.read.formats import Plain, Style, tail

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
_SPLIT_VALUE = re.compile(rb"\x01(?<=[\w@.-]\x01)\x01{0,8}[\w@.-]")
_ATTRIBUTE = re.compile(rb"""\s([^\s=/>]++)\s*+=\s*+("[^"]*+|'[^']*+|[^\s>]++)""")
_SHOWN_INPUT = re.compile(
    rb"""(?i)<input(?![^>]*\stype=["']?(?:hidden|checkbox|radio))(?:\s[^>]*?)?\svalue=("[^"]*|'[^']*|[^\s>]*)"""
)
_EMBED = re.compile(rb"""(?i)<(?:script|iframe)(?:\s[^<>]*?)?\ssrc=["']?([^"'\s>]++)""")
_LINKS = frozenset({b"href", b"src", b"action", b"poster", b"xlink:href"})
_NAMES = frozenset({b"class", b"id", b"name", b"for", b"rel", b"type"})
_SHAPES = frozenset({b"d", b"points", b"viewbox", b"transform", b"sizes", b"media", b"integrity", b"nonce"})


class Html(Plain):
    def __init__(self) -> None:
        super().__init__()
        self._open = b""
        """The start of the tag, comment or script that the last chunk ended in."""
        self._text = b""
        self._markup: list[bytes] = []

    def advance(self, data: bytes) -> bytes:
        window = self._open + data.replace(_END, b"?")
        parts = _MARKUP.split(window + _END)
        # Markup that is still open has swallowed the end mark.
        if parts[-1]:
            self._open, parts[-1] = b"", parts[-1][:-1]
        else:
            parts[-2] = parts[-2][:-1]
            self._open = _shortened(parts[-2])
        self._markup = parts[1::2]
        parts[1::2] = map(_in_text, self._markup)
        if self._open:
            parts[-2] = b""
        joined = b"".join(parts)
        words = b" " * joined[:1].isspace() + b" ".join(joined.split()) + b" " * joined[-1:].isspace()
        self._text = super().advance(words[1:] if words[:1] == self._before[-1:] == b" " else words)
        return self._text + _END + window

    def extract(self, window: bytes) -> Extract:
        text = unentity(self._text)
        # Inline tags may split a value, or be all that parts it from the next word.
        found = Extract(prose=[text], visible=[text.replace(_INLINE_BREAK, b" ")])
        if _SPLIT_VALUE.search(text):
            found.visible.append(text.replace(_INLINE_BREAK, b""))
        tags, scripts, styles = [], [], []
        for markup in self._markup:
            start = markup[:6].lower()
            if start == b"<style":
                styles.append(markup)
            elif start.startswith(b"<!--"):
                found.add_string(markup)
                found.data.append(markup)
            elif start == b"<scrip":
                tag, _, script = markup.partition(b">")
                tags.append(tag + b">")
                scripts.append(script)
            elif b"=" in markup:
                tags.append(markup)
        found.embeds = _EMBED.findall(joined := b"".join(tags))
        labelled = []
        for name, quoted in dict.fromkeys(_ATTRIBUTE.findall(joined)):
            name, value = name.lower(), unentity(quoted.lstrip(b"\"'"))
            if name in _LINKS:
                found.links.append(value)
            elif name in _NAMES:
                found.names.append(value)
            elif name.endswith(b"srcset"):
                found.links += value.replace(b", ", b" ").split()
            elif name == b"style":
                styles.append(value)
            elif name.startswith(b"on") or value.startswith((b"{", b"[")):
                scripts.append(value)
            elif name == b"srcdoc":  # some webmail shows a message in a frame whose markup is an attribute
                found.prose.append(shown := unentity(b" ".join(_MARKUP.split(value)[::2])))
                found.visible.append(shown)
                labelled.append(value)
            elif name not in _SHAPES and len(value) >= 4:
                found.add_string(value)
                labelled.append(name + b'="' + value + b'"')
        found.data.append(attributes := b"\0\n".join(labelled))
        found.links += Style().extract(b"\n".join(styles)).links
        found.source = found.visible[-1] + b"\n" + attributes
        found.add_script(b'\n"'.join(scripts))
        return found


def _in_text(markup: bytes) -> bytes:
    if markup in _INLINE or markup[:6] == b"<span ":
        return _INLINE_BREAK
    shown = _SHOWN_INPUT.match(markup) if markup[1:3] in (b"in", b"IN") else None
    return b" " + shown[1].lstrip(b"\"'") + b" " if shown else b" "


def _shortened(markup: bytes) -> bytes:
    """Open markup, cut down to what decides where it ends, and to its last words."""
    if start := _RAW_START.match(markup):
        if len(markup) <= _LONGEST_TAG // 8:
            return markup
        closing = re.search(rb"(?i)</%b[\s/]" % start[0][1:-1], markup) if start[0] != b"<!--" else None
        return start[0] + b" > " + (closing[0] if closing else tail(markup))
    if len(markup) <= _LONGEST_TAG:
        return markup
    if not markup[1:].lstrip(b"/")[:1].isalpha():
        return b"<?"
    value = _OPEN_VALUE.match(markup)
    if value and value[1]:
        return b"<x x=" + value[1][-1:] + tail(markup[value.end() :])
    return b"<x x" + b"=" * markup.rstrip().endswith(b"=")
