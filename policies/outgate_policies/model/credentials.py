"""A secret that Outgate fills in, and what a task knows of it."""

from dataclasses import dataclass, field
from pathlib import Path

from outgate_policies.model.origins import Origin


@dataclass(frozen=True, slots=True)
class Command:
    """A program that prints a secret."""

    arguments: tuple[str, ...] = field(repr=False)
    folder: Path
    variables: tuple[str, ...] = ()
    """What it gets of Outgate's environment, beside the usual few."""
    refresh_seconds: float = 60
    timeout_seconds: float = 10


@dataclass(frozen=True, slots=True)
class Credential:
    name: str
    origin: Origin
    value: str = field(repr=False)
    """Empty where `command` gives it."""
    fields: tuple[str, ...] = ()
    digits: int = 0
    """Set for one-time codes. The policy's `value` is then their seed."""
    command: Command | None = None


@dataclass(frozen=True, slots=True)
class Login:
    """A credential that a task may use. It holds no secret, so a rotation leaves the scope as it is."""

    name: str
    origin: Origin
    fields: tuple[str, ...]
    digits: int
    placeholder: str | None = field(default=None, repr=False)
    """None outside a live task. A recording has values of its own."""
