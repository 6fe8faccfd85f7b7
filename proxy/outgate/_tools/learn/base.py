"""The policy that a run was recorded under. A draft keeps it whole: the workflow may need any part."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from outgate._base.errors import UsageError
from outgate._config import load_policy, scope_from_flags
from outgate._config.document import Document
from outgate._config.sources import Sources, stamp
from outgate_policies.model.scope import Scope, ScopeError, parse_scope
from outgate_policies.model.scope_errors import KeyPath
from outgate_policies.policy import Policy

type Keys = dict[str, Any]

_SECRETS = ("value", "url", "secret", "token", "headers")
_NAMED_SECTIONS = ("credentials", "profiles", "tasks", "groups")
_OF_ONE_TASK = ("profile", "enforce", "listener", "allow_from", "canaries", "origins", "assets")


@dataclass
class Base:
    policy: Policy = field(default_factory=Policy)
    document: Keys = field(default_factory=dict)
    """The file's keys, as they were written."""
    keys: Keys = field(default_factory=dict)
    """What the learned profile starts from."""
    variables: list[str] = field(default_factory=list)
    """Those that now stand for secrets which the file held."""

    @classmethod
    def read(cls, path: Path | None, output: Path | None) -> "Base":
        if path is None:
            return cls()
        base, sources = cls(load_policy(path)), Sources(path)
        folder = sources.policy.parent
        # Where standard output ends up is not known: it may be another folder, or a log.
        moves = output is None or output.absolute().parent.resolve() != folder.resolve()
        written = Document(sources.read(sources.policy)).data or {}
        base.document = cast(Keys, base._copy(written, (), folder if moves else None, hide=output is None))
        return base

    def start_from_profile(self, name: str) -> None:
        scope_from_flags(self.policy, name, ())
        self.keys = dict(self.document["profiles"][name] or {})
        self.keys.pop("enforce", None)
        for key in ("origins", "assets"):  # what a recording profile admits, to let the run go anywhere
            self.keys[key] = [rule for rule in self.keys.get(key, []) if rule != "*"]

    def start_from_task(self, scope: Keys) -> None:
        """`scope` is as the admin API shows it, so only a profile can supply its canaries and own text."""
        if scope.get("profile") in self.policy.profiles:
            self.start_from_profile(scope["profile"])
        defaults = parse_scope({}).model_dump(mode="json")
        for key, value in scope.items():
            if key in defaults and key not in _OF_ONE_TASK and (value != defaults[key] or key in self.keys):
                self.keys[key] = value

    def scope(self) -> Scope:
        """What the profile permits already."""
        try:
            given = {key: value for key, value in self.keys.items() if key not in ("canaries", "credentials")}
            given["credentials"] = [
                n for n in self.keys.get("credentials", []) if n in self.policy.credentials
            ]
            return self.policy.compile(parse_scope(given))
        except ScopeError as error:
            raise UsageError(f"the task's scope needs its policy ({error}): give --policy FILE") from None

    def _copy(self, node: Any, path: KeyPath, folder: Path | None, *, hide: bool) -> Any:
        key = str(path[-1]) if path else ""
        if isinstance(node, list):
            return [self._copy(part, (*path, at), folder, hide=hide) for at, part in enumerate(node)]
        if isinstance(node, str) and folder and _names_a_file(path, node, folder):
            return str(folder / Path(node).expanduser())
        if not isinstance(node, dict):
            return node
        copied: Keys = {}
        for name, part in node.items():
            if hide and name in _SECRETS and not (len(path) == 1 and key in _NAMED_SECTIONS):
                self.variables.append(re.sub(r"\W", "_", "_".join(map(str, (*path, name)))).upper())
                copied[f"{name}_env"] = self.variables[-1]
            elif part is not None:
                copied[name] = self._copy(part, (*path, name), folder, hide=hide)
        return copied


def _names_a_file(path: KeyPath, text: str, folder: Path) -> bool:
    if path[-2:-1] == ("value_command",):
        is_on_the_path = path[-1] == 0 and "/" not in text
        return not (is_on_the_path or text.startswith("~")) and bool(stamp(folder / text))
    return str(path[-1]).endswith("_file") or path[-1] == "upstream_ca" or path[:2] == ("deny", "lists")
