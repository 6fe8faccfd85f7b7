"""What a part of a response holds, sorted by how it is remembered."""

import re
from binascii import a2b_base64
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes

from outgate_policies.decode.escapes import unbackslash, unentity
from outgate_policies.decode.spans import BASE64_BYTES, matches_at, runs
from outgate_policies.decode.stretches import texts_in

MARKUP_IN_STRING = re.compile(rb"</?[a-zA-Z][a-zA-Z0-9]{0,12}(?:\s+[\w:-]+=[^<>]*+|\s*/?)>")

_CODE_SIGNS = b"{}()[];="
_QUOTES = bytes.maketrans(b"'`", b'""')
_APOSTROPHE = re.compile(rb"'(?<=[a-zA-Z]')(?=[a-z])")
_NAMED_LITERAL = re.compile(
    rb"(?i)(?:code|otp|pin|pass\w{0,40}|phone|mobile|ssn|number)\"?\s*+[:=]\s*+(?:\"[^\"]{4,64}\"|\d{4,19}\b(?<!000))"
)
_BASE64 = re.compile(rb"(?<![\w+/-])(?=[\w+/-]{0,20}[A-Z])[\w+/-]{11,}+(?:\r?\n[\w+/-]{4,}+)*+")
_LEAST_BASE64 = 11
_PICTURE = re.compile(rb"(?:image|font|video|audio)/[\w.+;=-]{1,40};base64,[\w+/]*+")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_ESCAPED = re.compile(rb"[^\s%]{0,200}+(?:%[0-9A-Fa-f]{2}[^\s%]{0,200}+)++")
_IS_TEXT = re.compile(rb"[ -~\t\r\n]*")


@dataclass(slots=True)
class Extract:
    prose: list[bytes] = field(default_factory=list)
    """What a passage may be copied from."""
    names: list[bytes] = field(default_factory=list)
    """Identifiers, class names and the like. A private source's are no secret, but for the values in them."""
    links: list[bytes] = field(default_factory=list)
    """URLs as they are written, relative ones too."""
    embeds: list[bytes] = field(default_factory=list)
    """The URLs of its frames and scripts."""
    script: bytes = b""
    visible: list[bytes] = field(default_factory=list)
    """Where to look for short values: text that a person sees."""
    data: list[bytes] = field(default_factory=list)
    """The same for what scripts work with, beside its labels, such as JSON's keys."""
    source: bytes = b""
    """Where to look for absolute URLs, well-known secrets and base64."""

    def add_string(self, string: bytes) -> None:
        if b" " in string or not string.isascii():
            self.prose.append(string := MARKUP_IN_STRING.sub(b" ", string))
        elif string.startswith((b"/", b"http")):
            self.links.append(string)
        else:
            self.names.append(string)

    def add_script(self, script: bytes) -> None:
        """Its string literals. A chunk may start inside one, so whatever lies between any two quotes counts,
        unless it is thick with punctuation."""
        if not script:
            return
        script = unbackslash(unbackslash(script))  # JSON inside a literal is escaped twice
        self.script = script
        self.source += b"\n" + script
        script = _APOSTROPHE.sub("’".encode(), script).translate(_QUOTES)
        strings = [
            unentity(string) for string in script.split(b'"') if len(string) >= 6 and _is_literal(string)
        ]
        for string in strings:
            self.add_string(string)
        self.data += [MARKUP_IN_STRING.sub(b" ", b'"\0\n"'.join(strings)), *_NAMED_LITERAL.findall(script)]

    def add_decoded(self) -> None:
        """What it holds in base64 or percent-encoding, which a script undoes before anybody sees it."""
        texts, binary = [], []
        source = _PICTURE.sub(b"", self.source) if b";base64," in self.source else self.source
        starts = (start for start, _ in runs(source.translate(BASE64_BYTES), _LEAST_BASE64))
        for number, found in enumerate(matches_at(_BASE64, source, starts)):
            run = found[0].translate(_FROM_URL_SAFE, b"\r\n")
            for start in range(4 if number == 0 else 1):  # the first may have begun in an earlier chunk
                with suppress(ValueError):
                    data = a2b_base64(run[start : len(run) - ((len(run) - start) % 4 == 1)] + b"==")
                    if _IS_TEXT.fullmatch(data):
                        texts.append(data)
                    elif len(data) >= 16:
                        binary.append(data)
        if text := b"\n".join([*texts, *(texts_in(b"\xff".join(binary)) if binary else ())]):
            self.prose.append(MARKUP_IN_STRING.sub(b" ", unentity(unbackslash(text))))
            self.data.append(self.prose[-1])
        if b"%" in (joined := b"\n".join([*self.prose, *self.names])):
            plain = [unquote_to_bytes(string) for string in _ESCAPED.findall(joined)]
            for string in plain:
                self.add_string(string)
            self.data += plain


def _is_literal(string: bytes) -> bool:
    signs = len(string) - len(string.translate(None, _CODE_SIGNS))
    return signs * 12 <= len(string) or string.startswith((b"/", b"http")) or string.endswith(b"=")
