"""`outgate task`: the admin API from a shell."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from outgate._base.errors import UsageError
from outgate._base.terminal import printable
from outgate._cli._admin_api import AdminUrlOption, JsonOption, StateDirOption, admin_api

Id = Annotated[str, typer.Argument(metavar="ID", help="The task's id.")]
Allow = Annotated[
    list[str] | None,
    typer.Option(
        "--allow",
        metavar="RULE",
        help="An origin rule, such as shop.example. Repeat it for more. Together they replace `origins`.",
    ),
]
Profile = Annotated[str | None, typer.Option("--profile", metavar="NAME", help="A profile of the policy.")]
Ttl = Annotated[int | None, typer.Option("--ttl", metavar="SECONDS", help="How long the task lives.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any key of a scope, such as listener=auto. In YAML."),
]
File = Annotated[
    str | None,
    typer.Option("--file", metavar="FILE", help="A scope in YAML or JSON, or - for standard input."),
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Create, list, change and revoke a running proxy's tasks.")
    group.command()(create)
    group.command("list")(list_tasks)
    for command in (show, update, reset, revoke):
        group.command()(command)
    app.add_typer(group, name="task")


def create(
    allow: Allow = None,
    profile: Profile = None,
    ttl: Ttl = None,
    settings: Set = None,
    file: File = None,
    as_json: JsonOption = False,
    admin_url: AdminUrlOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Create a task and print its proxy URL, which is shown only this once."""
    scope = _scope(allow, profile, ttl, settings, file)
    with admin_api(admin_url, state_dir) as call:
        _print(call("POST", "/v1/tasks", json=scope), as_json)


def list_tasks(
    as_json: JsonOption = False, admin_url: AdminUrlOption = None, state_dir: StateDirOption = None
) -> None:
    """List the live tasks, oldest first."""
    with admin_api(admin_url, state_dir) as call:
        answer = call("GET", "/v1/tasks")
    if as_json:
        typer.echo(json.dumps(answer, indent=2))
    elif not answer["tasks"]:
        typer.echo("There is no task. Add one with `outgate task create --allow shop.example`.", err=True)
    else:
        rows = [("ID", "KIND", "STATE", "EXPIRES", "ORIGINS"), *map(_row, answer["tasks"])]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            typer.echo(printable("  ".join(map(str.ljust, row, widths)).rstrip()))


def show(
    task_id: Id,
    as_json: JsonOption = False,
    admin_url: AdminUrlOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Show a task's scope, state and placeholders."""
    with admin_api(admin_url, state_dir) as call:
        _print(call("GET", _path(task_id)), as_json)


def update(
    task_id: Id,
    allow: Allow = None,
    profile: Profile = None,
    ttl: Ttl = None,
    settings: Set = None,
    file: File = None,
    as_json: JsonOption = False,
    admin_url: AdminUrlOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Replace the keys that are given, and count the task's time to live from now."""
    scope = _scope(allow, profile, ttl, settings, file)
    with admin_api(admin_url, state_dir) as call:
        _print(call("PATCH", _path(task_id), json=scope), as_json)


def reset(
    task_id: Id,
    as_json: JsonOption = False,
    admin_url: AdminUrlOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Forget what a task has read, and lift its freeze."""
    with admin_api(admin_url, state_dir) as call:
        task = call("POST", f"{_path(task_id)}/reset")
    typer.echo(json.dumps(task, indent=2) if as_json else f"Reset {task_id}.")


def revoke(
    task_id: Id,
    as_json: JsonOption = False,
    admin_url: AdminUrlOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """End a task and close its connections."""
    with admin_api(admin_url, state_dir) as call:
        call("DELETE", _path(task_id))
    typer.echo(json.dumps({"id": task_id, "revoked": True}) if as_json else f"Revoked {task_id}.")


def _path(task_id: str) -> str:
    from outgate._client.calls import task_path

    return task_path(task_id.strip())


def _scope(
    allow: list[str] | None,
    profile: str | None,
    ttl: int | None,
    settings: list[str] | None,
    file: str | None,
) -> dict[str, Any]:
    scope: dict[str, Any] = {}
    if file:
        try:
            content = sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()
            scope = _keys(content.decode("utf-8-sig"), f"--file {file}")
        except OSError as error:
            raise UsageError(f"--file {file}: {error.strerror}") from None
        except UnicodeError:
            raise UsageError(f"--file {file}: save it as UTF-8") from None
    for setting in settings or ():
        key, equals, value = setting.partition("=")
        if not equals or not key.strip().isidentifier() or not value.strip():
            raise UsageError("--set takes KEY=VALUE, as in taint=alert or 'assets=[cdn.example]'")
        scope |= _keys(f"{key.strip()}: {value}", f"--set {key}")
    flags = {"origins": allow or None, "profile": profile, "ttl_seconds": ttl}
    scope |= {key: value for key, value in flags.items() if value is not None}
    if not scope:
        raise UsageError("give the scope with --allow, --profile, --ttl, --set or --file")
    return scope


def _keys(text: str, where: str) -> dict[str, Any]:
    from outgate._config.document import Document, YamlError

    try:
        keys = Document(text).data
    except YamlError as error:
        raise UsageError(f"{where}, line {error.line}: {error}") from None
    if not isinstance(keys, dict):
        raise UsageError(f"{where}: expected a scope's keys, as in `origins: [shop.example]`")
    return keys


def _state(task: dict[str, Any]) -> str:
    states = {"frozen": task["frozen"], "broken": task["problem"], "paused": task.get("paused")}
    return next((name for name, holds in states.items() if holds), "active")


def _row(task: dict[str, Any]) -> tuple[str, ...]:
    origins = [rule if isinstance(rule, str) else rule["origin"] for rule in task["scope"]["origins"]]
    origins += task["widened"]
    named = ", ".join(origins[:3]) + (f" and {len(origins) - 3} more" if len(origins) > 3 else "")
    return task["id"], task["kind"], _state(task), _expiry(task), named or "none"


def _expiry(task: dict[str, Any]) -> str:
    return f"{task['expires_at'][:19]}Z" if task["expires_at"] else "never"


def _print(task: dict[str, Any], as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(task, indent=2))
        return
    shown = {key: task.get(key) for key in ("id", "token", "proxy_url", "listener_url", "problem")}
    shown |= {"state": _state(task), "expires_at": _expiry(task), "placeholders": task["placeholders"]}
    if "token" not in task:
        shown |= {
            "kind": task["kind"],
            "widened": task["widened"],
            "permitted": task["permitted"],
            **task["scope"],
        }
    for key, value in shown.items():
        if value not in (None, [], {}):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            typer.echo(printable(f"{key}: {text}"))
