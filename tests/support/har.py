"""Small HAR files, and the commands that read them, run in this process."""

import json
from concurrent.futures import ThreadPoolExecutor

from typer.testing import CliRunner

from outgate._base.errors import UsageError
from outgate._cli import build_app

TEXT = "The auditors arrive on Thursday, and the safe behind the café's map opens with the brass key."
SIGNED_IN = {"Cookie": "session=1"}


def pairs(fields):
    return [{"name": name, "value": value} for name, value in dict(fields).items()]


def entry(url, text="", *, post=None, headers=(), answer=(), status=200, content=None, at=0, **more):
    """`text` is the page that answers. `post` is a body's text, or a whole postData."""
    request = {"method": "GET" if post is None else "POST", "url": url, "headers": pairs(headers)}
    if post is not None:
        request["postData"] = {"mimeType": "text/plain", "text": post} if isinstance(post, str) else post
    response = {
        "status": status,
        "headers": pairs({"Content-Type": "text/html", **dict(answer)}),
        "content": content or {"mimeType": "text/html", "text": text},
    }
    started = at if isinstance(at, str) else f"2031-03-04T10:00:{at:02}.000Z"
    return {"startedDateTime": started, "request": request, "response": response, **more}


def har(*entries, creator="WebInspector"):
    log = {"version": "1.2", "creator": {"name": creator}, "entries": entries}
    return json.dumps({"log": log}, indent=1).encode()


def command(*arguments, stdin=None):
    """The result has .exit_code, .stdout and .stderr. A usage error is raised."""
    unset = dict.fromkeys(["OUTGATE_POLICY", "OUTGATE_PROFILE", "OUTGATE_ALLOW"])
    app, words = build_app(arguments[0]), list(map(str, arguments))
    with ThreadPoolExecutor(1) as thread:  # Playwright may have an event loop running in this one
        result = thread.submit(CliRunner().invoke, app, words, input=stdin, env=unset).result()
    if isinstance(result.exception, UsageError) or not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return result


def replayed(path, *flags):
    result = command("replay", "--json", *flags, path)
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def reasons(path, *flags):
    return [event["reason"] for event in replayed(path, *flags)]
