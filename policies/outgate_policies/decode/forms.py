"""The named fields of a query or body, each with the place where its value stands."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise
from typing import Literal, NamedTuple
from urllib.parse import unquote_to_bytes

from outgate_policies.model.messages import Request

type Syntax = Literal["form", "json", "multipart"]

_PAIR = re.compile(rb"([^&=]++)(?:=([^&]*+))?")
_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_JSON_TOKEN = re.compile(rb"(" + _STRING + rb")(\s*+:)?|([{}])|(-?\d[\d.eE+-]*+|true|false)", re.DOTALL)
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[{\[]")
_BOUNDARY = re.compile(r'boundary=(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)
_PARAMETER = re.compile(rb';\s*(name|filename)\*?=(?:"([^"\r\n]*)"|([^;\s]*))', re.IGNORECASE)
_DISPOSITION = re.compile(rb"^content-disposition:.*(?:\n[ \t].*)*", re.IGNORECASE | re.MULTILINE)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_a-zA-Z]+|2fa")
_NAME_CHARACTERS = 200
_PART_HEAD_BYTES = 8192


class Field(NamedTuple):
    name: str
    """For JSON, the keys from the outside in, joined by dots."""
    value: str
    """Empty for a file."""
    span: tuple[int, int]
    """The bytes of the value as sent, with the quotes of a JSON string."""
    filename: str | None = None
    in_query: bool = False


def declared_syntax(request: Request) -> Syntax | None:
    media_type = request.headers.get("content-type").partition(";")[0].strip().lower()
    if media_type == "application/x-www-form-urlencoded":
        return "form"
    if media_type == "multipart/form-data":
        return "multipart"
    return "json" if media_type.endswith(("/json", "+json")) else None


def boundary_of(request: Request) -> bytes:
    match = _BOUNDARY.search(request.headers.get("content-type"))
    return (match[1] or match[2]).encode("latin-1") if match else b""


def query_fields(request: Request) -> Iterator[Field]:
    return _form(request.target.partition(b"?")[2], in_query=True)


def body_fields(request: Request, body: bytes) -> Iterator[Field]:
    """`body` is the request's, with its Content-Encoding undone."""
    syntax = declared_syntax(request)
    # Pages send JSON under other types, and some origins read it all the same. Both readings count.
    if syntax != "json" and _JSON_START.match(body):
        yield from _json(body)
        if syntax == "form" and b"=" not in body:
            return
    yield from fields_in(body, syntax, boundary_of(request))


def fields_in(body: bytes, syntax: Syntax | None, boundary: bytes) -> Iterator[Field]:
    if syntax == "form":
        yield from _form(body)
    elif syntax == "json":
        yield from _json(body)
    elif syntax == "multipart" and boundary:
        yield from _multipart(body, boundary)


def as_multipart(pairs: Iterable[tuple[str, str]], boundary: bytes) -> bytes:
    """Plain fields, byte for byte as a browser writes them."""
    part = b'--%b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    parts = [part % (boundary, name.encode(), value.encode()) for name, value in pairs]
    return b"".join(parts) + b"--%b--\r\n" % boundary


@lru_cache(maxsize=4096)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


def words(name: str) -> tuple[str, ...]:
    """`user[newPassword]` is user, new, password."""
    return _words(name[-_NAME_CHARACTERS:])


def _form(data: bytes, *, in_query: bool = False) -> Iterator[Field]:
    for pair in _PAIR.finditer(data):
        span = pair.span(2) if pair[2] is not None else (pair.end(), pair.end())
        yield Field(_unquote(pair[1]), _unquote(pair[2] or b""), span, None, in_query)


def _unquote(data: bytes) -> str:
    data = data.replace(b"+", b" ")
    return (unquote_to_bytes(data) if b"%" in data else data).decode(errors="replace")


def _json(data: bytes) -> Iterator[Field]:
    """Token by token, since a parser gives no places, and drops the first of two equal keys."""
    outer: list[tuple[str, str]] = []
    prefix = name = ""
    for token in _JSON_TOKEN.finditer(data):
        string, colon, brace, scalar = token.groups()
        if colon:
            name = (prefix + _string(string))[-_NAME_CHARACTERS:]
        elif brace == b"{":
            outer.append((prefix, name))
            del outer[:-_NAME_CHARACTERS]
            prefix = f"{name}." if name else ""
        elif brace:
            prefix, name = outer.pop() if outer else ("", "")
        else:
            yield Field(name, _string(string) if string else scalar.decode(), token.span())


def _string(quoted: bytes) -> str:
    text = quoted.decode(errors="replace")
    try:
        return str(json.loads(text, strict=False)) if "\\" in text else text[1:-1]
    except ValueError:
        return text[1:-1]


def _multipart(data: bytes, boundary: bytes) -> Iterator[Field]:
    delimiters = re.finditer(rb"(?:\A|\r?\n)--" + re.escape(boundary) + rb"(?:--|[ \t]*+(?=\r?\n))", data)
    edges = chain((found.span() for found in delimiters), [(len(data), len(data))])
    for (_, start), (end, _) in pairwise(edges):
        if blank := re.search(rb"\n\r?\n", data[start : min(end + 2, start + _PART_HEAD_BYTES)]):
            head, first = data[start : start + blank.start()], min(start + blank.end(), end)
            given = {
                key.lower(): (quoted or bare).decode(errors="replace")
                for key, quoted, bare in _PARAMETER.findall(b"".join(_DISPOSITION.findall(head)))
            }
            # Many origins read a part with an empty file name as an ordinary field.
            filename = given.get(b"filename") or None
            value = "" if filename else data[first:end].decode(errors="replace")
            yield Field(given.get(b"name", ""), value, (first, end), filename)
