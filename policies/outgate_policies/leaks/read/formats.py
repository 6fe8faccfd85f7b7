"""The text that an agent can get from a response, taken a chunk at a time.

Chunks end anywhere, and what they hold must be remembered at once. So the end of each chunk is read as it
stands, and then again with the start of the next.
"""

import re

from outgate_policies.decode.escapes import unbackslash, unentity
from outgate_policies.decode.stretches import texts_in
from outgate_policies.leaks.read.extract import MARKUP_IN_STRING, Extract

_OVERLAP = 768
_CUT = re.compile(rb"[\s,>]")
_JSON_KEY = re.compile(rb'"[^"\\]{0,80}+"\s*+:(?:\s*+(?:-?[\d.]++|true|false|null))?')
_JSON_ADDRESS = re.compile(rb'"((?:https?:)?/[^"\s]*+)"')
_EVENT_FIELD = re.compile(rb"\n(?:data:|(?:id|retry): ?[\w-]{0,40}(?=[\r\n])|event: ?[\w.-]{0,40}(?=[\r\n]))")
_XML_TAG = re.compile(rb"<[/?]?[\w:.-]++((?:\s[^<>]*+)?)/?>|<!\[CDATA\[|\]\]>")
_XML_VALUE = re.compile(rb"""\s(?!xmlns|xsi:)[\w:.-]++\s*+=\s*+["']([^"']*+)""")
_CSS_ADDRESS = re.compile(rb"""(?:url\(|@import(?=\s*+["']))\s*+["']?(?!data:)([^"')\s]{1,2048})""")
_HREF = re.compile(rb"""\b(?:href|src)=["']?([^"'\s>]++)""")


def tail(data: bytes) -> bytes:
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
        self._before = tail(window)
        return window

    def extract(self, window: bytes) -> Extract:
        return Extract(prose=[window], visible=[window], source=window)


class Binary(Plain):
    """A binary answer, in Protocol Buffers say, still holds its strings as they are."""

    def extract(self, window: bytes) -> Extract:
        text = b"\n".join(texts_in(window, wide=True))
        text = text.replace(b"\0", b"")  # what is left of UTF-16
        return Extract(prose=[text], data=[text], source=text)


class Json(Plain):
    def extract(self, window: bytes) -> Extract:
        source = unentity(unbackslash(window))
        strings = _JSON_ADDRESS.split(unentity(unbackslash(_JSON_KEY.sub(b" ", window))))
        return Extract(
            prose=[MARKUP_IN_STRING.sub(b" ", b" ".join(strings[::2]))],
            data=[MARKUP_IN_STRING.sub(b" ", source)],
            links=strings[1::2] + _HREF.findall(source),
            source=source,
        )


class Events(Json):
    def extract(self, window: bytes) -> Extract:
        return super().extract(_EVENT_FIELD.sub(b"\n", window))


class Xml(Plain):
    def extract(self, window: bytes) -> Extract:
        parts = _XML_TAG.split(window)
        values = _XML_VALUE.findall(b"".join(filter(None, parts[1::2])))
        # Feeds hold HTML, escaped once more.
        prose = unentity(MARKUP_IN_STRING.sub(b" ", unentity(b" ".join(parts[::2] + values))))
        source = unentity(window)
        return Extract(prose=[prose], data=[source], links=_HREF.findall(source), source=source)


class Script(Plain):
    def extract(self, window: bytes) -> Extract:
        found = Extract()
        found.add_script(window)
        return found


class Style(Plain):
    def extract(self, window: bytes) -> Extract:
        return Extract(links=_CSS_ADDRESS.findall(window))
