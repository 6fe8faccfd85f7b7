"""What a GraphQL request would change."""

import re
from collections.abc import Sequence

from outgate_policies.decode.forms import Field

_ENVELOPE = frozenset({"query", "variables", "operationName", "extensions", "id", "documentId"})
_TOKEN = re.compile(
    r'"""(?:\\"""|(?!""").)*+(?:""")?|"(?:[^"\\]|\\.)*+"?|#[^\r\n]*+|[A-Za-z_]\w*+|\.\.\.|[{}():]', re.S
)
_DOCUMENT = re.compile(r"(?:\s|#[^\r\n]*+)*+(?:\{|(?:query|mutation|subscription|fragment)\b)")
_LONGEST = 100_000


def is_envelope(body: Sequence[Field]) -> bool:
    """A body that holds a GraphQL request and nothing else, so that no form can pass for one."""
    if not body or any(field.name.partition(".")[0] not in _ENVELOPE for field in body):
        return False
    documents = [field.value for field in body if field.name == "query"]
    return all(map(_DOCUMENT.match, documents)) and (bool(documents) or any(map(_names_operation, body)))


def mutations(body: Sequence[Field]) -> list[str] | None:
    """The names that each mutation calls. None for a stored operation, whose text is not sent."""
    documents = [field.value for field in body if field.name == "query"]
    return [name for text in documents for name in _called(text)] if documents else None


def _names_operation(field: Field) -> bool:
    return field.name == "operationName" or field.name.startswith("extensions.persistedQuery")


def _called(document: str) -> list[str]:
    if len(document) > _LONGEST:
        return ["unknown"] if "mutation" in document else []
    names: list[str] = []
    braces = brackets = 0
    mutating = False
    for token in _TOKEN.findall(document):
        brackets += (token == "(") - (token == ")")
        if brackets or token[0] in '"#)':
            continue
        if token in ("{", "}"):
            braces += 1 if token == "{" else -1
            mutating = mutating and braces > 0
        elif braces == 0:
            mutating = mutating or token == "mutation"
        elif mutating and braces == 1:
            # What stands before a colon is an alias, which the sender may call anything.
            names[-1:] = [] if token == ":" else [*names[-1:], token]
    return names
