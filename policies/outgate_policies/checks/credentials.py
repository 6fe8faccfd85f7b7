"""Puts a credential in place of its placeholder, and the placeholder back in place of an echo."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from html.entities import codepoint2name
from urllib.parse import quote_plus

from outgate_policies.decode.forms import Field, Syntax, boundary_of, declared_syntax, fields_in, words
from outgate_policies.leaks.patterns.sensitive import is_password
from outgate_policies.model.credentials import Credential, Login
from outgate_policies.model.events import REDACTED
from outgate_policies.model.messages import Headers, Request
from outgate_policies.model.origins import Origin

type Grant = tuple[str, Credential]
"""A task's placeholder, and what it stands for."""

_AUTHORISATION = frozenset({"authorization", "x-api-key", "api-key", "x-auth-token", "private-token"})
# A compressed or partial answer could carry the value past the search for echoes.
_HIDES_ECHOES = frozenset({b"accept-encoding", b"range"})
_RANGE = re.compile(r"(?i)bytes=(?:([0-9]{1,18})-([0-9]{0,18})|-(?!0)([0-9]{1,18}))")
_CONTENT_RANGE = re.compile(r"(?i)bytes ([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18})")
_LONGEST_SPELLING = 20
_LEAST_BASE64 = 8
_MOST_FILLED = 8
_CODE_FIELDS = frozenset({"otp", "totp", "otc", "2fa", "mfa", "passcode"})
# A site shows a `promo_code` or a `source_code` to others, so these need the right word before them, or none.
_VAGUE_CODE_FIELDS = frozenset({"code", "token", "pin", "attempt"})
_CODE_KINDS = (
    _CODE_FIELDS
    | {"time", "factor", "step", "verification", "verify", "app", "login", "security", "challenge"}
    | {"auth", "authentication", "authenticator"}
)


def grants_at(
    origin: Origin | None, placeholders: Mapping[str, str], credentials: Mapping[str, Credential]
) -> tuple[Grant, ...]:
    """Every credential of the origin. One that the task was not granted is hidden, but never filled in."""
    return tuple(
        (placeholders.get(name, REDACTED), c) for name, c in credentials.items() if c.origin == origin
    )


def takes(credential: Credential | Login, field: str) -> bool:
    """Whether the credential is filled into a body's field of that name."""
    if is_password(field) or field in credential.fields:
        return True
    if not credential.digits or not (parts := words(re.split(r"[.\[$]", field)[-1])):
        return False
    return parts[-1] in _CODE_FIELDS or (
        parts[-1] in _VAGUE_CODE_FIELDS and _CODE_KINDS.issuperset(parts[-2:-1])
    )


def uses_login(request: Request, logins: Sequence[Login]) -> bool:
    """Whether one of them would be filled in. Outside a live task, any value stands for a placeholder."""
    used: set[str] = set()
    for login in logins:
        stand_ins = [login.placeholder or ""]
        if login.placeholder is None:
            found = fields_in(request.body, declared_syntax(request), boundary_of(request))
            stand_ins = [field.value for field in found if field.value and takes(login, field.name)][:1]
        credential = Credential(login.name, login.origin, "-", login.fields, login.digits)
        fill(request, [(stand_in, credential) for stand_in in stand_ins if stand_in], used=used)
    return bool(used)


def fill(
    request: Request, grants: Sequence[Grant], hidden: Sequence[Grant] = (), used: set[str] | None = None
) -> Request:
    """The request as its origin gets it. A placeholder in any other place than these stays as it is.

    `hidden` is what will be searched for in the answer, and `used` gets the names that were filled in.
    """
    used = set() if used is None else used
    fields = [field for field in request.headers.fields if field[0].lower() not in _HIDES_ECHOES]
    if asked := _range_of(request):
        fields.append((b"Range", _widened(asked, _longest_echo([*grants, *hidden])).encode()))
    grants = [grant for grant in grants if grant[0] != REDACTED]
    if request.method != "TRACE":
        fields = [(name, _fill_header(name.decode().lower(), value, grants, used)) for name, value in fields]
    fields.append((b"Accept-Encoding", b"identity"))
    return replace(request, headers=Headers(fields), body=_fill_body(request, grants, used))


def _range_of(request: Request) -> slice | None:
    """The one range that it asks for, as a slice of the file. Any other `Range` gets the whole file."""
    if request.method != "GET" or not (match := _RANGE.fullmatch(request.headers.get("range"))):
        return None
    first, last, tail = match.groups()
    if tail:
        return slice(-int(tail), None)
    if not last:
        return slice(int(first), None)
    return slice(int(first), int(last) + 1) if int(first) <= int(last) else None


def _widened(asked: slice, margin: int) -> str:
    """So that an echo which reaches into the range comes whole, and is found."""
    if asked.start < 0:
        return f"bytes={asked.start - margin}"
    return f"bytes={max(asked.start - margin, 0)}-{asked.stop - 1 + margin if asked.stop else ''}"


def _longest_echo(grants: Sequence[Grant]) -> int:
    return _LONGEST_SPELLING * max((len(credential.value) for _, credential in grants), default=0)


def _fill_header(name: str, value: bytes, grants: Sequence[Grant], used: set[str]) -> bytes:
    scheme, space, given = value.rpartition(b" ")
    for placeholder, credential in grants:
        if name not in _AUTHORISATION and name not in map(str.lower, credential.fields):
            continue
        stand_in, real = placeholder.encode(), credential.value.encode()
        if given == stand_in and not re.search(rb"[\x00\r\n]", real):
            used.add(credential.name)
            return scheme + space + real
        if scheme.lower() == b"basic":
            try:
                login = b64decode(given, validate=True).split(b":", 1)
            except ValueError:
                return value
            used.update([credential.name] * (stand_in in login))
            given = b64encode(b":".join(real if part == stand_in else part for part in login))
    return scheme + space + given


def _fill_body(request: Request, grants: Sequence[Grant], used: set[str]) -> bytes:
    # Only the declared type counts: a pasted text that looks like a login form is still a paste.
    body, syntax = request.body, declared_syntax(request)
    if syntax is None or not grants or "content-encoding" in request.headers:
        return body
    by_placeholder = dict(grants)
    parts: list[bytes] = []
    done, names = 0, []
    for field in fields_in(body, syntax, boundary_of(request)):
        credential = by_placeholder.get(field.value)
        if credential and takes(credential, field.name):
            if not _reads_one_way(request, syntax, field) or len(parts) > 2 * _MOST_FILLED:
                return body
            real = _encode(credential.value, syntax) or field.value.encode()
            if body[slice(*field.span)].isdigit() and re.fullmatch("[1-9][0-9]*", credential.value):
                real = credential.value.encode()  # a JSON number stays one, where it can
            parts += [body[done : field.span[0]], real]
            done = field.span[1]
            names.append(credential.name)
    used.update(names)
    return b"".join([*parts, body[done:]]) if parts else body


def _reads_one_way(request: Request, syntax: Syntax, field: Field) -> bool:
    """Whether every parser takes this for the same field. Otherwise the value might land in a comment."""
    body, kinds = request.body, request.headers.get_all("content-type")
    if len(kinds) > 1 or "content-type" in request.headers.get("connection").lower():
        return False
    if syntax == "form":
        return not re.search(rb'["{<\r\n]', body)
    if syntax == "json":
        try:
            json.loads(body.decode())
        except (ValueError, RecursionError):
            return False
        return True
    delimiter = b"--" + boundary_of(request)
    head = b'%b\r\nContent-Disposition: form-data; name="%b"\r\n' % (delimiter, field.name.encode())
    plain = re.escape(head) + rb"(?:Content-Type: text/plain(?:; charset=[\w-]+)?\r\n)?\r\n\Z"
    before = (b"\r\n" + body[: field.span[0]])[-1024:]
    return bool(
        re.fullmatch(r'(?i)multipart/form-data; ?boundary=("?)[\w.=-]+\1', kinds[0])
        and re.search(rb"\r\n" + plain, before, re.IGNORECASE)
    )


def _encode(value: str, syntax: Syntax) -> bytes | None:
    if syntax == "multipart":
        # It has no escapes, and the client picks the boundary.
        return None if "\n--" in f"\n{value}" else value.encode()
    return (json.dumps(value) if syntax == "json" else quote_plus(value)).encode()


class CutShort(Exception):
    """A partial answer begins or ends where it could hide a piece of a value."""


class Echoes:
    """Replaces real values in one response, wherever its chunks are cut."""

    def __init__(self, grants: tuple[Grant, ...]) -> None:
        self.search_for(grants)
        self._held = b""
        self._part: range | None = None
        self._position = self._end = 0

    def search_for(self, grants: tuple[Grant, ...]) -> None:
        """A stream may outlast a rotation, so this can change between two chunks."""
        self._pattern, self._stand_ins = _search_for(grants)
        self._longest = _longest_echo(grants)
        self._one_line = not any("\n" in credential.value for _, credential in grants)
        self.grants = grants

    def narrow(self, request: Request, content_range: str) -> tuple[range, int]:
        """Release only the range that was asked for, out of a wider one. Gives it, and the file's size."""
        if not (match := _CONTENT_RANGE.fullmatch(content_range)):
            raise CutShort
        start, last, size = map(int, match.groups())
        self._position, self._end = start, last + 1
        asked = range(size)[_range_of(request) or slice(None)]
        # Within `_longest` of a cut, a piece of an echo would go unnoticed.
        stop = asked.stop if self._end == size else min(asked.stop, self._end - self._longest)
        if asked and (start > max(asked.start - self._longest, 0) or stop <= asked.start):
            raise CutShort
        if stop < size and not _range_of(request):  # it was asked for in some way that cannot be widened
            raise CutShort
        self._part = range(asked.start, stop)
        return self._part, size

    def replace(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda match: self._stand_ins[(match.lastindex or 1) - 1], data)

    def replace_in(self, fields: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        return [(self.replace(name), self.replace(value)) for name, value in fields]

    def feed(self, chunk: bytes, *, last: bool) -> bytes:
        """What may be released. The end of an unfinished line is held, since it may begin a value."""
        data = self._held + chunk
        cut = len(data) if last else max(len(data) - self._longest, 0)
        if self._one_line:
            cut = max(cut, data.rfind(b"\n") + 1)
        for match in self._pattern.finditer(data, max(cut - self._longest, 0)):
            if match.start() < cut < match.end():
                cut = match.end()
        self._held = data[cut:]
        if self._part is None:
            return self.replace(data[:cut])
        start, self._position = self._position, self._position + cut
        if last and self._position != self._end:
            raise CutShort
        # A placeholder has another length, and would move every byte after it.
        masked = self._pattern.sub(lambda match: b"*" * len(match[0]), data[:cut])
        return masked[max(self._part.start - start, 0) : max(self._part.stop - start, 0)]


@lru_cache(maxsize=256)
def _search_for(grants: tuple[Grant, ...]) -> tuple[re.Pattern[bytes], list[bytes]]:
    patterns, stand_ins = [], []
    for placeholder, credential in sorted(grants, key=lambda grant: -len(grant[1].value)):
        spelled = "".join(map(_spellings, credential.value))
        # A code within a longer number is a coincidence, unless an escape such as `%20` stands before it.
        patterns.append(rf"(?:(?<![0-9])|(?<=%..)){spelled}(?![0-9])" if credential.digits else spelled)
        stand_ins.append(placeholder.encode())
        # As in an echoed Basic login, where the value may start at any of three alignments.
        for offset in range(3):
            if len(real := _base64_core(credential.value, offset)) >= _LEAST_BASE64:
                patterns.append(real.replace("+", "[+-]").replace("/", r"(?:\\?/|_)"))
                stand_ins.append(_base64_core(placeholder, offset).encode())
    return re.compile("|".join(f"({pattern})" for pattern in patterns).encode() or b"(?!)"), stand_ins


def _spellings(character: str) -> str:
    """One character as HTML, JSON, JavaScript or a URL may write it."""
    if character.isascii() and character.isalnum():
        return character
    point, units = ord(character), character.encode("utf-16-be").hex(" ", 2).split()
    escapes = [
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode()),
        "".join(rf"\\u{unit}" for unit in units),
        rf"\\x{point:02x}",
        f"&#0{{0,3}}{point};",
        f"&#x0{{0,3}}{point:x};",
        f"&{codepoint2name.get(point, 'apos' if character == "'" else '#')};",
    ]
    literal = [json.dumps(character)[1:-1], "\\" + character, character, *(["+"] if character == " " else [])]
    latin1 = [rf"\x{point:02x}"] if 127 < point < 256 else []
    return f"(?:(?i:{'|'.join(escapes)})|{'|'.join([*map(re.escape, dict.fromkeys(literal)), *latin1])})"


def _base64_core(value: str, offset: int) -> str:
    """The characters that depend on the value alone, when `offset` bytes stand before it."""
    size = offset + len(value.encode())
    return b64encode(bytes(offset) + value.encode()).decode()[(offset * 8 + 5) // 6 : size * 8 // 6]
