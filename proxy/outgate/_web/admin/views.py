"""A task as the admin API shows it: never with a token's hash, a canary's value or `own_text`."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from outgate._tasks import LiveTask, TaskRegistry
from outgate_policies.model.scope import ScopeSpec, parse_scope

_WRITE_ONLY = {"canaries", "own_text"}
_DEFAULTS = parse_scope({}).model_dump(mode="json", exclude=_WRITE_ONLY)


class Task(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    kind: Literal["api", "standing", "process"]
    """Made through this API, named in the policy file, or made by `--allow` or `run`."""
    created_at: datetime
    expires_at: datetime | None
    frozen: bool
    paused: bool
    """An operator has paused all tasks."""
    listener_url: str | None
    placeholders: dict[str, str]
    """For each of the task's credentials, the stand-in that the agent types."""
    scope: dict[str, Any]
    """Every key but `own_text`, with the profile's filled in. Canaries have no value."""
    widened: list[str]
    """Origins that a human has added."""
    permitted: list[dict[str, Any]]
    """Flows that a human has added."""
    problem: str | None
    """Set when a reloaded policy no longer fits the task, which is then refused everything."""


class NewTask(Task):
    token: str
    """With `id`, the proxy login. It is shown only here."""
    proxy_url: str


class TaskList(BaseModel):
    tasks: list[Task]


def show(task: LiveTask, registry: TaskRegistry) -> Task:
    given = _given(task.standing.spec) if task.standing else task.stored.spec
    profile = registry.policy.profiles.get(given.get("profile") or "")
    keys = _DEFAULTS | (_given(profile) if profile else {}) | given
    scope = {key: keys[key] for key in _DEFAULTS}
    scope["canaries"] = [
        {"name": canary.name, "home": str(canary.home) if canary.home else None}
        for canary in task.scope.canaries
    ]
    return Task(
        id=task.id,
        kind=task.stored.kind,
        created_at=_moment(task.stored.created_at),
        expires_at=_moment(task.expires_at) if task.expires_at else None,
        frozen=task.frozen,
        paused=task.paused,
        listener_url=registry.listener_url(task.id),
        placeholders=dict(task.placeholders),
        scope=scope,
        widened=task.stored.widened,
        permitted=task.stored.permitted,
        problem=task.problem,
    )


def _given(spec: ScopeSpec) -> dict[str, Any]:
    return spec.model_dump(mode="json", exclude_unset=True, exclude=_WRITE_ONLY)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)
