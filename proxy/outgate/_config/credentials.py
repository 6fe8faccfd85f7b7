"""A policy's entry for a credential. A command is only noted here: the broker runs it."""

from pathlib import Path

from outgate._config.models import CredentialEntry, parse_exact_origin
from outgate._config.sources import Sources, stamp
from outgate_policies.checks.codes import holds_seed, parse_seed
from outgate_policies.model.credentials import Command, Credential
from outgate_policies.model.scope_errors import KeyPath, ScopeError

_FOR_COMMANDS = ("command_env", "refresh_seconds", "timeout_seconds")
_USUAL_DIGITS = 6


def read_credential(name: str, entry: CredentialEntry, sources: Sources) -> Credential:
    where, origin = ("credentials", name), parse_exact_origin(entry.origin)
    value, digits = sources.optional(entry, "value", where), _USUAL_DIGITS * (entry.type == "totp")
    if entry.value_command:
        if value is not None:
            raise ScopeError((*where, "value_command"), "the value is given in another way too: keep one")
        return Credential(name, origin, "", tuple(entry.fields), digits, _command(entry, sources, where))
    if value is None:
        raise ScopeError(where, "give one of `value`, `value_env`, `value_file` and `value_command`")
    for key in _FOR_COMMANDS:
        if key in entry.model_fields_set:
            raise ScopeError((*where, key), "this key is for `value_command`: take it out")
    if digits:
        try:
            digits = parse_seed(value).digits
        except ValueError as error:
            raise ScopeError((*where, "value"), str(error)) from None
    elif holds_seed(value):
        raise ScopeError(
            where,
            "the value holds a seed, which must never be sent: give the password alone, or add `type: totp`",
        )
    return Credential(name, origin, value, tuple(entry.fields), digits)


def _is_script(program: str, folder: Path) -> bool:
    """Not an interpreter or another compiled program, which the agent may need too."""
    if "/" not in program or not stamp(folder / program):
        return False
    try:
        with (folder / program).open("rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False


def _command(entry: CredentialEntry, sources: Sources, where: KeyPath) -> Command:
    folder = sources.policy.parent
    for index, variable in enumerate(entry.command_env):
        sources.variable(variable, (*where, "command_env", index))
    # A script that it names is a part of the policy: a change reloads, and a confined agent cannot edit it.
    program, *arguments = entry.value_command
    for path in (folder / word for word in [program] * _is_script(program, folder) + arguments):
        if version := stamp(path):
            sources.files.setdefault(path, version)
    return Command(
        tuple(entry.value_command),
        folder,
        tuple(entry.command_env),
        entry.refresh_seconds,
        entry.timeout_seconds,
    )
