"""YAML text to plain data, remembering the line of each part.

A scalar stays the text that was typed unless its key takes a number or a flag. YAML's own guessing would turn
the card number 0412345670123456 into another number, `1:30` into 90 and a host called `no` into false.
No message quotes the file, since any line may hold a secret.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from outgate_policies.model.scope_errors import LEFT_EMPTY, KeyPath, name_field

MAX_DEPTH = 24
MAX_ALIASED_NODES = 500_000

_FLAG_KEYS = {"enforce", "page_exemptions", "approvals", "downloads", "service_workers", "listener"}
_NUMBER_KEYS = {"version", "ttl_seconds", "refresh_seconds", "timeout_seconds"}
# Taking one of these for absent, when its entries are commented out, would widen the scope.
_NARROWING_KEYS = {"methods", "paths", "profile", "only"}
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULLS = {"", "~", "null", "Null", "NULL"}
_NUMBER = re.compile(r"-?[0-9][0-9_]{0,24}(\.[0-9]{1,24})?")
_PASTED = {
    r"^```": "a Markdown fence: take it out",
    r"^[^#\n]*[\u00a0\u200b\u202f\u3000]": "a no-break or other special space: type a plain one",
    r"^[^#\n]*[\u2018\u2019\u201c\u201d]": "curly quotes: type straight ones",
}


class YamlError(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class _Node:
    line: int
    value: "str | list[_Node] | dict[str, _Node]"
    plain: bool = False
    """A scalar with no quotes."""
    size: int = 1
    """Nodes in and under it, with aliases spelled out."""


class Document:
    def __init__(self, text: str) -> None:
        self._anchors: dict[str, _Node] = {}
        self._aliased = 0
        self._events: Iterator[yaml.Event] = yaml.parse(text, yaml.CSafeLoader)
        try:
            self._root = self._read_stream()
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error, text) from None
        except yaml.reader.ReaderError as error:
            line = text.encode().count(b"\n", 0, error.position) + 1
            raise YamlError(line, "a control character: take it out, and save the file as UTF-8") from None
        self.data = _to_data(self._root, ())

    def line_of(self, path: KeyPath) -> int:
        """The line of the last part of the path that the file has."""
        node = self._root
        for key in path:
            if isinstance(node.value, list) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
            elif isinstance(node.value, dict) and isinstance(key, str):
                given = [name for name in (key, f"{key}_env", f"{key}_file") if name in node.value]
                if not given:
                    break
                node = node.value[given[0]]
        return node.line

    def _read_stream(self) -> _Node:
        root = _Node(1, "", plain=True)
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._read(next(self._events), 0)
                if root.value and node.value:
                    raise YamlError(_line(event), "a policy is one YAML document: take out this `---`")
                root = root if root.value else node
        return root

    def _read(self, event: yaml.Event, depth: int) -> _Node:
        line = _line(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor, line)
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise YamlError(
                line, "YAML tags are not supported: put quotes round a value that starts with `!`"
            )
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(line, event.value, not event.style and not event.tag)
        elif depth > MAX_DEPTH:
            raise YamlError(
                line, f"nested more than {MAX_DEPTH} deep: check the brackets and the indentation"
            )
        else:
            parts = []
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                parts.append(self._read(inner, depth + 1))
            value = parts if isinstance(event, yaml.SequenceStartEvent) else _pair_up(parts)
            node = _Node(line, value, size=1 + sum(part.size for part in parts))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str | None, line: int) -> _Node:
        if anchor not in self._anchors:
            raise YamlError(line, "no such YAML anchor: put quotes round a value that starts with `*`")
        node = self._anchors[anchor]
        self._aliased += node.size
        if self._aliased > MAX_ALIASED_NODES:
            raise YamlError(
                line, f"aliases expand to over {MAX_ALIASED_NODES:,} values: use `groups` instead"
            )
        return _Node(line, node.value, node.plain, node.size)


def pasting_hint(text: str) -> str:
    """A sentence to add to any error: these come with text from a web page, and are hard to see."""
    for pattern, what in _PASTED.items():
        if found := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            return f". Line {line} has {what}"
    return ""


def _pair_up(parts: list[_Node]) -> dict[str, _Node]:
    given: dict[str, _Node] = {}
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        if not isinstance(key.value, str):
            raise YamlError(key.line, "a key must be text: put quotes round a value that has brackets")
        if first := given.get(key.value):
            name = f"`{name_field((key.value,))}`" if value.value != "" else "this key"
            raise YamlError(key.line, f"{name} is repeated: it is on line {first.line} too. Merge the two")
        value.line = key.line
        given[key.value] = value
    if merged := given.pop("<<", None):
        for source in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(source.value, dict):
                raise YamlError(merged.line, "`<<` takes an alias of a mapping, or a list of them")
            given = source.value | given
    return given


def _to_data(node: _Node, path: KeyPath) -> object:
    value = node.value
    if len(path) > MAX_DEPTH:
        raise YamlError(node.line, f"nested more than {MAX_DEPTH} deep: check the aliases")
    if isinstance(value, dict):
        return {key: _to_data(part, (*path, key)) for key, part in value.items()}
    if isinstance(value, list):
        return [_to_data(part, (*path, index)) for index, part in enumerate(value)]
    if not node.plain and (path, value) != (("version",), "1"):
        return value
    if value in _NULLS:
        if path and path[-1] in _NARROWING_KEYS:
            raise YamlError(node.line, f"{name_field(path)}: {LEFT_EMPTY}")
        return None
    if path and path[-1] in _FLAG_KEYS:
        return _FLAGS.get(value.lower(), value)
    if path and (path[-1] in _NUMBER_KEYS or path[0] == "limits") and (number := _NUMBER.fullmatch(value)):
        return (float if number[1] else int)(value.replace("_", ""))
    return value


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> YamlError:
    lines = re.split("\r\n|[\r\n\x85\u2028\u2029]", text)
    mark = error.problem_mark
    number = min(mark.line, len(lines) - 1) if mark else 0
    line, context = lines[number], error.context or ""
    if "alias" in context:
        rule = re.search(r"(?:^\s*-|[\[,]|(?:origins?|from|to|home):)\s*(\*\.[a-z0-9.-]+\.[a-z]+)\b", line)
        advice = (
            f'put quotes round a value that starts with `*`, as in "{rule[1] if rule else "*.shop.example"}"'
        )
    elif re.match(r" *\t", line):
        advice = "indent with spaces, not tabs"
    elif error.context_mark and error.context_mark.line != number:
        advice = f"check the indentation, brackets and quotes from line {error.context_mark.line + 1} on"
    else:
        advice = "check the indentation, and put quotes round a value that has punctuation"
    # libyaml's wording is fixed: unlike the pure-Python parser's, it holds nothing of the file.
    return YamlError(number + 1, f"not valid YAML ({error.problem}): {advice}")
