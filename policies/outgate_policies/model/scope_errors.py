"""Errors in a scope or a policy, worded for the person who wrote it. None repeats a secret."""

import re
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

type KeyPath = tuple[str | int, ...]

AS_TEXT, AS_MAPPING = "<text>", "<mapping>"
"""Tags for the two forms of a rule, which pydantic adds to an error's path."""

LEFT_EMPTY = "this is left empty: give it a value, or take it out"

_KEY = re.compile(r"[\w.-]{1,64}")
_MAPPING = "expected keys and values, as in {key: value}"
_LIST = "expected a list, as in [first, second]"
_WORDING = {
    "missing": "this key is required",
    "model_type": _MAPPING,
    "model_attributes_type": _MAPPING,
    "dict_type": _MAPPING,
    "list_type": _LIST,
    "tuple_type": _LIST,
    "string_type": "expected text: put it in quotes",
    "bool_type": "expected true or false, without quotes",
    "int_type": "expected a whole number, without quotes or a unit",
    "float_type": "expected a number, without quotes or a unit",
    "too_short": "an empty list here matches nothing: add an entry",
}


class ScopeError(ValueError):
    def __init__(self, path: KeyPath | str, message: str) -> None:
        self.path: KeyPath = (path,) if isinstance(path, str) else path
        self.field = name_field(self.path)
        self.message = message
        super().__init__(f"{self.field}: {message}" if self.field else message)

    def under(self, *parents: str | int) -> "ScopeError":
        return ScopeError((*parents, *self.path), self.message)


def name_field(path: KeyPath) -> str:
    steps = (
        f"[{key}]" if isinstance(key, int) else f".{key if _KEY.fullmatch(key) else '?'}" for key in path
    )
    return "".join(steps).removeprefix(".")


def unknown(kind: str, name: str, known: list[str]) -> str:
    """The message for a name that nothing defines."""
    shown = f" `{name}`" if _KEY.fullmatch(name) else ""
    if nearest := get_close_matches(name[:64], known, 1, 0.5):
        return f"unknown {kind}{shown}: did you mean `{nearest[0]}`?"
    choices = f"it has {', '.join(known[:10])}" if known else f"define it under `{kind}s`"
    return f"the policy has no {kind}{shown}: {choices}"


def explain(error: ValidationError, model: type[BaseModel]) -> ScopeError:
    """The first thing to mend. A mistyped key goes first, as it is also why another is missing."""
    problem = min(error.errors(include_url=False), key=lambda each: each["type"] != "extra_forbidden")
    path = tuple(key for key in problem["loc"] if key not in (AS_TEXT, AS_MAPPING, "[key]"))
    if problem["type"] == "extra_forbidden":
        return _unknown_key(path, problem["input"], model)
    if problem["input"] is None:
        return ScopeError(path, LEFT_EMPTY)
    message = problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    return ScopeError(path, _WORDING.get(problem["type"], message))


def _unknown_key(path: KeyPath, value: object, model: type[BaseModel]) -> ScopeError:
    key, valid = str(path[-1]), _keys_at(model, path[:-1])
    if key == "group" and "paths" in valid:
        return ScopeError(path, 'write a group with no space after the colon, as in "group:fonts"')
    close = get_close_matches(key[:64].lower(), valid, 1)
    # An unquoted secret with a comma in it turns into a key that has no value.
    if not _KEY.fullmatch(key) or (value is None and not close):
        advice = "put a space after each key's colon, and quotes round a value that has a comma"
        return ScopeError(path[:-1], f"unknown key: {advice}. The keys here are {', '.join(valid)}")
    if close:
        return ScopeError(path, f"unknown key: did you mean `{close[0]}`?")
    nearest = get_close_matches(key, valid, 1, 0)[0]
    return ScopeError(path, f"unknown key: the nearest is `{nearest}`, out of {', '.join(valid)}")


def _keys_at(model: type[BaseModel], path: KeyPath) -> list[str]:
    fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    if not path:
        return list(fields)
    inner, depth = _model_in(fields[str(path[0])], 1) or (model, len(path))
    return _keys_at(inner, path[depth:])


def _model_in(annotation: Any, depth: int) -> tuple[type[BaseModel], int] | None:
    """The model inside an annotation, and how many steps of a path lead to it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, depth
    depth += getattr(annotation, "__origin__", None) in (list, dict)
    return next(filter(None, (_model_in(argument, depth) for argument in get_args(annotation))), None)
