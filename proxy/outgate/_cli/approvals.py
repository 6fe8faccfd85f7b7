"""`outgate approvals`: being the person on call, in a terminal."""

import json
import os
import select
import shutil
import sys
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from outgate._base.errors import UsageError
from outgate._base.terminal import printable
from outgate._cli._admin_api import AdminUrlOption, JsonOption, StateDirOption, admin_api
from outgate_policies.checks.flows import in_words
from outgate_policies.gate.text import fold

Id = Annotated[str, typer.Argument(metavar="ID", help="The approval's id, from `outgate approvals list`.")]
type Call = Callable[..., Any]
type Approval = dict[str, Any]

_POLL_SECONDS = 1
_DEAF_SECONDS = 0.8
_ANSWERS = {b"y": "approve", b"yes": "approve", b"n": "deny", b"no": "deny", b"s": "skip", b"skip": "skip"}
_DONE = {"approve": "Approved", "flow": "Approved, and permitted the flow of", "deny": "Denied"}


def register(app: typer.Typer) -> None:
    group = typer.Typer()
    group.callback(invoke_without_command=True)(approvals)
    group.command("list")(list_approvals)
    group.command()(approve)
    group.command()(deny)
    app.add_typer(group, name="approvals")


def approvals(
    context: typer.Context, admin_url: AdminUrlOption = None, state_dir: StateDirOption = None
) -> None:
    """Wait for held requests, show each and ask. Uses OUTGATE_APPROVER_TOKEN, or else the admin token."""
    if command := context.invoked_subcommand:
        if any(
            getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"
            for name in context.params
        ):
            raise UsageError(f"put the options after `{command}`")
        return
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError(
            "asking needs a terminal. In a script, use `outgate approvals list`, `approve` and `deny`."
        )
    with _api(admin_url, state_dir) as call, suppress(KeyboardInterrupt, EOFError):
        _be_on_call(call)
    typer.echo()


def list_approvals(
    as_json: JsonOption = False, admin_url: AdminUrlOption = None, state_dir: StateDirOption = None
) -> None:
    """Show what is waiting in full, oldest first."""
    with _api(admin_url, state_dir) as call:
        waiting = _pending(call)
    if as_json:
        typer.echo(json.dumps({"approvals": waiting}, indent=2))
    elif not waiting:
        typer.echo("Nothing is waiting.", err=True)
    else:
        for approval in waiting:
            _show(approval, whole=True)


def approve(
    approval_id: Id,
    flow: Annotated[
        bool, typer.Option("--flow", help="Also permit its flow for the rest of the task.")
    ] = False,
    as_json: JsonOption = False,
    admin_url: AdminUrlOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Release one held request, or add its origin to the task."""
    with _api(admin_url, state_dir) as call:
        _answer(call, approval_id, "flow" if flow else "approve", as_json)


def deny(
    approval_id: Id,
    as_json: JsonOption = False,
    admin_url: AdminUrlOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Refuse one held request, and its repeats."""
    with _api(admin_url, state_dir) as call:
        _answer(call, approval_id, "deny", as_json)


@contextmanager
def _api(url: str | None, state_dir: Path | None) -> Iterator[Call]:
    from outgate._client.calls import OutgateError

    token = os.environ.get("OUTGATE_APPROVER_TOKEN", "").strip() or None
    with admin_api(url, state_dir, token) as call:
        try:
            yield call
        except OutgateError as error:
            if token and error.status == 401:
                raise OutgateError("OUTGATE_APPROVER_TOKEN is not this Outgate's approver token") from None
            raise


def _pending(call: Call) -> list[Approval]:
    return list(call("GET", "/v1/approvals")["approvals"])


def _answer(call: Call, approval_id: str, decision: str, as_json: bool = False) -> None:
    if not (name := quote(approval_id.strip(), safe="", errors="replace").replace(".", "%2E")):
        raise UsageError("the id is empty: take one from `outgate approvals list`")
    body = {"decision": "approve", "flow": True} if decision == "flow" else {"decision": decision}
    answer = call("POST", f"/v1/approvals/{name}", json=body)
    typer.echo(json.dumps(answer) if as_json else f"{_DONE[decision]} {name}.")
    if "notice" in answer and not as_json:
        _write("", answer["notice"], fg="yellow")


def _be_on_call(call: Call) -> None:
    from outgate._client.calls import OutgateError

    _pending(call)  # a wrong address or token ends the command; a later outage does not
    typer.echo("Waiting for requests that need a person. Ctrl-C ends this.")
    skipped: set[str] = set()
    trouble = ""
    while True:
        try:
            waiting = _pending(call)
            if trouble:
                trouble = ""
                typer.echo("Waiting again.")
            skipped &= {approval["id"] for approval in waiting}
            approval = next((each for each in waiting if each["id"] not in skipped), None)
            if approval is None:
                _read_line(_POLL_SECONDS)
            elif (decision := _ask(call, approval)) == "skip":
                skipped.add(approval["id"])
            elif decision:
                _answer(call, approval["id"], decision)
        except OutgateError as error:
            if error.status in (401, 403):
                raise
            if not trouble:
                typer.echo(f"\noutgate: {printable(trouble := str(error))}", err=True)
            time.sleep(_POLL_SECONDS)


def _ask(call: Call, approval: Approval) -> str | None:
    """None if it ended before the person answered."""
    is_folded = _show(approval, whole=False)
    # Keys that were meant for the last prompt, or typed before this one could be read, answer nothing.
    time.sleep(_DEAF_SECONDS)
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    answers = _ANSWERS | ({b"f": "flow", b"flow": "flow"} if approval["flows"] else {})
    offer = ", f (yes, and permit the flow)" if approval["flows"] else ""
    while True:
        more = ", r (read on)" if is_folded else ""
        typer.secho(f"Approve? Type y (yes){offer}, n (no){more} or s (skip): ", nl=False, bold=True)
        while (line := _read_line(_POLL_SECONDS)) is None:
            if all(each["id"] != approval["id"] for each in _pending(call)):
                typer.echo(
                    "\nIt is no longer waiting: it timed out, was answered elsewhere, or its task ended."
                )
                return None
        if decision := answers.get(line.strip().lower()):
            return decision
        if is_folded and line.strip().lower() in (b"r", b"read", b"read on"):
            is_folded = _show(approval, whole=True)


def _read_line(seconds: float) -> bytes | None:
    # Not sys.stdin, whose buffer would keep type-ahead out of the terminal's flush.
    if not select.select([sys.stdin], [], [], seconds)[0]:
        return None
    if not (line := os.read(sys.stdin.fileno(), 4096)):
        raise EOFError
    return line


def _show(approval: Approval, *, whole: bool) -> bool:
    """Whether there is more to read. The summary comes last, so that nothing can push it off the screen."""
    left = max(0, round(datetime.fromisoformat(approval["expires_at"]).timestamp() - time.time()))
    typer.echo()
    _write("", f"Approval {approval['id']}", bold=True)
    _write("  ", f"Task {approval['task']}, {approval['kind']}, risk class {approval['risk']}, {left} s left")
    label, is_folded = None, False
    for quoted in approval["quotes"]:
        if label != (label := quoted["label"]):
            _write("  ", f"{label}:")
        text, rest = (quoted["text"], "") if whole else fold(quoted["text"])
        _write("    | ", text, fg="cyan")
        if rest:
            is_folded = True
            _write("    ", f"{len(rest)} more characters follow.")
    for entry in approval["flows"]:
        _write("  ", f"The flow would permit, for the rest of the task: {in_words(entry)}")
    if not approval.get("waiting", True):
        _write("  ", "The agent has stopped waiting. An approval takes effect when it retries.", fg="yellow")
    _write("  > ", approval["summary"], bold=True)
    return is_folded


def _write(margin: str, text: str, **style: Any) -> None:
    """Lines are broken here: if the terminal did it, a page's text could begin a line and pass for ours."""
    from rich.console import Console
    from rich.text import Text

    shown = "\n".join(map(printable, text.split("\n")))
    shown = shown.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
    width = max(shutil.get_terminal_size().columns - len(margin) - 3, 10)
    lines = Text(shown).wrap(Console(), width) if sys.stdout.isatty() else shown.split("\n")
    # The rest is indented, so that the end of one field cannot pass for another field.
    typer.echo(margin + f"\n{margin}  ".join(typer.style(str(line).rstrip(), **style) for line in lines))
