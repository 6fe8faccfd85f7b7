"""Telling words that someone wrote from the ids, numbers and syntax around them.

Prose is four different words in a row, in any language, or a long run in a script that has no spaces. Words
joined by anything but spaces also occur in names and lists, so those need to read like a sentence.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

LEAST = 20
"""The letters that make prose. A Han, kana or Hangul character counts twice."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# What browsers and HTTP write by themselves. The last three are in the colour profile of a screenshot.
ROUTINE = _set("""
    mozilla compatible msie trident khtml like gecko applewebkit chrome chromium headlesschrome safari
    firefox edg edge microsoft google opera version mobile windows nt win wow macintosh intel mac os x
    linux ubuntu cros android iphone ipad cpu not a brand rv k mon tue wed thu fri sat sun jan feb mar
    apr may jun jul aug sep oct nov dec gmt utc pdf viewer plugin webkit shockwave flash text html xhtml
    xml json css javascript plain image avif webp apng png jpeg jxl svg application signed exchange q v
    b i u gzip deflate br zstd identity keep alive close no cache max age same origin site cross none
    cors navigate document empty script style font iframe frame video audio manifest worker trailers
    bytes active inactive prefetch xmlhttprequest macos en us get mluc xyz srgbxyz
""")
_LITTLE_WORDS = _set("""
    the a an and or but of to in on at by for from with is are was were will be been has have had this
    that these their they when who which it its he she we you not as der die das und ist wird im mit von
    zu den ein eine wenn le la les et est un une des du dans pour que qui el los las y en del con por
    para se il di che e per o os um uma não het een van
""")
_FIELDS = _set("on from to by")  # in GraphQL
_DENSE = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LETTER = r"(?:[^\W\d_]|[\u0300-\u036f\u0591-\u0eff\u1000-\u109f\u1780-\u17ff])"

_SYNTAX = re.compile(
    r"--[\w'()+,./:=?-]{8,80}\r\n(?:(?i:content-)[^\r\n]*\r\n)+"  # the head of a form's part
    r"|GMT[+ -]\d{4}[ +]\([^()]{1,60}\)"  # the name of a time zone, in any language
)
_INLINE_TAG = re.compile(r"</?(?:[biup]|em|span|strong|br|li|div)\b[^<>]{0,200}>")
_PUNCTUATION = re.compile(r'(?<=\w) (?:[/&] |\\?"(?=\w))|(?<=\w)\\?" (?=\w+ )')
_FILE_NAME = re.compile(r'name="([^"]*)')
_SPREAD = re.compile(r"(?<!\w)\w([^\w\s])(?:.\1){15,}.", re.DOTALL)
_RUN = re.compile(r'[^&="<>{}\[\]\\/\0-\x08\x0e-\x1f\ufffd]{10,}')
_GAP = re.compile(r"[\s+]+")
# Many letters fit `_LETTER` in two ways, so giving any back would take exponential time.
_WORD = re.compile(rf"[\W_]*+({_LETTER}{{1,40}}+(?:['’-]{_LETTER}{{1,40}}+){{0,3}}+)[\W_]*+")
_JOINERS = re.compile("[\u200c\u200d]")
_REPEATS = re.compile(r"(\S{1,4}?)\1{2,}")
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}][{_UNSPACED}\u200b]*")  # Khmer parts its words invisibly
_IS_DENSE = re.compile(f"[{_DENSE}]")
_GRAPHQL = re.compile(r"\b(?:query|mutation|subscription|fragment)\b[^{}]{0,2000}\{")
_JOINED = re.compile(
    r"(?<![^\W_])[^\W_]{1,20}+([\W_]{1,4}+)[^\W_]{1,20}+(?:\1[^\W_]{1,20}+){4,}+"
    r"|(?<![\w+/-]{5})(?:[A-Z][a-z]{0,15}+){7,}+(?![\w+/-]{5})"
)
_JOINED_WORD = re.compile(r"[^\W_]+")
_CAPITALISED = re.compile(r"[A-Z][a-z]*")
_IN_ADDRESS = re.compile(r"/[^\s?&=\"/]*+\Z")
_NAMES_A_VALUE = re.compile(r'=|"\s*:')


class Prose(NamedTuple):
    text: str
    words: tuple[str, ...]
    """Those that count, in order."""
    in_address: bool = False
    """It is a slug in a URL's path, as honest addresses have too."""


def weight(word: str) -> int:
    return 2 if _IS_DENSE.match(word) else 1


def prose_in(data: bytes, *, unspaced: bool = True) -> Iterator[Prose]:
    """Without `unspaced`, only words count: noise that is read as UTF-16 is mostly Han."""
    text = _SYNTAX.sub(
        lambda syntax: "\0".join(["", *_FILE_NAME.findall(syntax[0]), ""]), data.decode(errors="replace")
    )
    text = _PUNCTUATION.sub(" ", _INLINE_TAG.sub(" ", text))
    text = _SPREAD.sub(lambda spread: spread[0][::2], text)
    is_graphql = "{" in text and _GRAPHQL.search(text)
    for run in _RUN.finditer(text):
        beside = text[run.start() - 1 : run.start()] + text[run.end() : run.end() + 1]
        if is_graphql and {"{", "}"} & {*beside} and not _LITTLE_WORDS.intersection(run[0].split()) - _FIELDS:
            continue  # a list of fields
        if words := _spaced(run[0]) or (_unspaced(run[0]) if unspaced else ()):
            yield Prose(run[0], words)
    for run in _JOINED.finditer(text):
        if (
            run[1] not in (" ", "+")
            and not _NAMES_A_VALUE.match(text, run.end())
            and (words := _joined(run[0]))
        ):
            before = text[max(run.start() - 512, 0) : run.start()]
            yield Prose(run[0], words, _IN_ADDRESS.search(before) is not None)


def _spaced(run: str) -> tuple[str, ...]:
    tokens = _GAP.split(_JOINERS.sub("", run))
    if len(tokens) < 4:
        return ()
    words = [word[1] for token in tokens if (word := _WORD.fullmatch(token))]
    if " " not in run:  # a plus is also a letter of base64
        words = [word for word in words if word[1:].islower() or word.isupper() or word.lower() == word]
    if len(set(words)) < 4:
        return ()
    counted = tuple(word for word in words if word.lower() not in ROUTINE)
    # The flat colour in a picture decodes to a few letters over and over.
    without_repeats = _REPEATS.sub(r"\1", " ".join(counted)).split()
    return counted if _is_enough(without_repeats) else ()


def _unspaced(run: str) -> tuple[str, ...]:
    words = () if run.isascii() else tuple(_UNSPACED_RUN.findall(run))
    return words if _is_enough(words) else ()


def _joined(run: str) -> tuple[str, ...]:
    tokens = _CAPITALISED.findall(run) if run.isalpha() else _JOINED_WORD.findall(run)
    words = tuple(
        word for word in tokens if word.isalpha() and (word[1:].islower() or len(word) == 1 or run.isupper())
    )
    if len(words) < len(tokens) * 0.7:
        return ()
    little = _LITTLE_WORDS.intersection(word.lower() for word in words)
    letters = sum(map(len, words))
    return words if len(words) >= 6 and len(little) >= 2 and letters >= max(32, 3 * len(words)) else ()


def _is_enough(words: Sequence[str]) -> bool:
    # Noise that happens to inflate repeats a few characters.
    return sum(len(word) * weight(word) for word in words) >= LEAST and len(set("".join(words))) >= 5
